//! Scans a chain's archived files.
//!
//! For each group of files, the scan opens their footers, plans its steps from the footers alone, and runs the steps in
//! parallel. A fault is a step too, so that it is reported only after the events before it have been delivered.

use super::context::{Consumer, Deferral, MappedBatch, Scan};
use crate::domain::{
    Damage, Error, Result,
    event::{Column, INPUTS, Row, Seq},
    tally::{TALLIED, Tallies},
};
use crate::encoding::{batch::Batch, chain, parquet::GROUP_ROWS};
use crate::storage::{
    archive::{EventFile, OpenFile},
    trail::parallel::{Flow, Sharers, cores, in_order, in_order_sharing},
};
use std::ops::Range;

/// Footers are held in memory for this many files at a time.
const FILES_AT_ONCE: usize = 64;
/// How many footers are fetched from a bucket in parallel.
const FOOTER_WORKERS: usize = 16;
/// A scan of a bucket has this many more workers than cores, so that some fetch while the others decode.
const EXTRA_REMOTE_WORKERS: usize = 2;
/// The same for a scan that defers columns. Its batches are small, so it mostly waits.
const EXTRA_DEFERRING_WORKERS: usize = 6;

enum Step<'a> {
    Read(RowGroup<'a>),
    CheckBytes(&'a OpenFile),
    Fail(Error),
}

struct RowGroup<'a> {
    file: &'a OpenFile,
    index: usize,
    /// The `seq` of the group's first row.
    first: Seq,
    /// How many rows at the group's start are also in an earlier file, and so must not be delivered again.
    repeated_rows: usize,
}

/// What a step produced: the rows that are in their right place, and then the fault that follows them.
struct StepOutput<T> {
    rows: Option<MappedBatch<T>>,
    fault: Option<Error>,
}

impl<T> StepOutput<T> {
    const EMPTY: Self = Self { rows: None, fault: None };

    fn failed(fault: Error) -> Self {
        Self { rows: None, fault: Some(fault) }
    }
}

impl<T: Send, M: Fn(&Batch) -> T + Sync> Scan<'_, M, T> {
    /// The indexes of the files that the scan must open.
    pub(super) fn wanted_files(&self, files: &[EventFile]) -> Result<Range<usize>> {
        // A name does not tell where its file ends. So a file is skipped only if the next file starts early enough, or
        // is also from before the query's first day.
        let is_too_early = |file: &EventFile| file.day < self.query.since.day();
        let can_skip = |file: &EventFile, next: &EventFile| {
            next.first <= self.query.first || (is_too_early(file) && is_too_early(next))
        };
        let mut start = files.windows(2).take_while(|pair| can_skip(&pair[0], &pair[1])).count();
        if start > 0 {
            start = self.trail.archive.covering(files, start)?;
        }
        let end = files.partition_point(|file| file.first <= self.query.last);
        Ok(start..end.max(start))
    }

    /// Delivers the events of `files[wanted]`. Returns the `seq` that comes after them, or `None` if `each` stopped the
    /// scan.
    pub(super) fn read_files(
        &self,
        files: &[EventFile],
        wanted: Range<usize>,
        each: &mut Consumer<T>,
    ) -> Result<Option<Seq>> {
        let mut next = if wanted.start > 0 { files[wanted.start].first.max(self.start) } else { self.start };
        for start in wanted.clone().step_by(FILES_AT_ONCE) {
            let end = wanted.end.min(start + FILES_AT_ONCE);
            let opened = self.open_files(&files[start..end])?;
            let mut steps = Vec::new();
            for (index, file) in (start..end).zip(&opened) {
                let planned = match file {
                    Ok(file) => self.plan_file(file, &files[..index], &mut next, &mut steps),
                    Err(error) => Err(error.clone()),
                };
                if let Err(fault) = planned {
                    steps.push(Step::Fail(fault));
                    break;
                }
            }
            if !self.run_steps(&steps, each)? {
                return Ok(None);
            }
        }
        Ok(Some(next))
    }

    /// Reads the files' footers. The error of a file that cannot be opened is kept until the scan reaches that file.
    fn open_files(&self, files: &[EventFile]) -> Result<Vec<Result<OpenFile>>> {
        let open = |file: &EventFile| self.trail.archive.open(file);
        let mut opened = Vec::new();
        let workers = if self.trail.archive.store.is_remote() { FOOTER_WORKERS } else { cores() };
        in_order(files, workers, open, |_, file| {
            opened.push(file);
            Ok(true)
        })?;
        Ok(opened)
    }

    /// Adds a file's steps to `steps`. `next` is the first `seq` that the `earlier` files do not hold, and is moved
    /// past this file.
    fn plan_file<'a>(
        &self,
        file: &'a OpenFile,
        earlier: &[EventFile],
        next: &mut Seq,
        steps: &mut Vec<Step<'a>>,
    ) -> Result<()> {
        let query = &self.query;
        let mut first = file.file.first;
        if first > *next {
            return Err(self.sequence_error(*next, first));
        }
        if first < *next && query.thorough {
            self.check_overlap(file, earlier)?;
        }
        for index in 0..file.groups() {
            let (earliest, latest) = file.times(index);
            let end = first + file.rows_in(index);
            let has_wanted_times = query.thorough || (latest >= query.since && earliest < query.until);
            let first_wanted = query.first.max(*next).max(first);
            let has_wanted_seqs = first_wanted < end && first <= query.last;
            if has_wanted_times && has_wanted_seqs {
                let repeated_rows = (*next - first).max(0) as usize;
                steps.push(Step::Read(RowGroup { file, index, first, repeated_rows }));
            }
            first = end;
        }
        if query.thorough {
            steps.push(Step::CheckBytes(file));
        }
        *next = first.max(*next);
        Ok(())
    }

    /// Files overlap while they are being merged. Other tools would read both files, so the two must agree.
    fn check_overlap(&self, file: &OpenFile, earlier: &[EventFile]) -> Result<()> {
        for candidate in earlier.iter().rev() {
            let candidate = self.trail.archive.open(candidate)?;
            if candidate.last() >= file.file.first {
                return self.check_same_events(&candidate, file);
            }
        }
        Ok(())
    }

    fn check_same_events(&self, earlier: &OpenFile, later: &OpenFile) -> Result<()> {
        let earlier_events = earlier.events()?;
        let later_events = later.events()?;
        let originals = earlier_events.iter().skip_while(|event| event.seq < later.file.first);
        let mut scratch = String::new();
        for (copy, original) in later_events.iter().zip(originals) {
            if copy.hash != original.hash || chain::check(copy, self.tenant, &mut scratch).is_err() {
                let cause = format!("{} and {} disagree on it", earlier.name(), later.name());
                return Err(Error::damaged(cause).with_damage(Damage::BadFile { seq: original.seq }));
            }
        }
        Ok(())
    }

    fn run_steps(&self, steps: &[Step], each: &mut Consumer<T>) -> Flow {
        let deliver = |_: &Step, output: StepOutput<T>| {
            if let Some(MappedBatch { batch, mapped }) = output.rows
                && !each(&batch, mapped)?
            {
                return Ok(false);
            }
            match output.fault {
                Some(fault) => Err(fault),
                None => Ok(true),
            }
        };
        let extra_workers = match self.deferral {
            _ if !self.trail.archive.store.is_remote() => 0,
            Some(_) => EXTRA_DEFERRING_WORKERS,
            None => EXTRA_REMOTE_WORKERS,
        };
        let alone = Sharers::default();
        let sharers = self.deferral.as_ref().map_or(&alone, |deferral| deferral.sharers);
        in_order_sharing(steps, cores() + extra_workers, sharers, |step| self.run_step(step), deliver)
    }

    fn run_step(&self, step: &Step) -> StepOutput<T> {
        match step {
            Step::Read(group) => self.read_group(group).unwrap_or_else(StepOutput::failed),
            Step::CheckBytes(file) => match file.check_bytes() {
                Ok(()) => StepOutput::EMPTY,
                Err(error) => StepOutput::failed(error.with_damage(Damage::BadFile { seq: file.file.first })),
            },
            Step::Fail(fault) => StepOutput::failed(fault.clone()),
        }
    }

    fn read_group(&self, group: &RowGroup) -> Result<StepOutput<T>> {
        let file = group.file;
        if let Some((columns, value)) = &self.query.probe
            && !file.may_hold(group.index, columns, value)?
        {
            return Ok(StepOutput::EMPTY);
        }
        if self.query.thorough {
            let batch = file.read(group.index, &self.query.columns)?;
            let false_tallies = self.check_tallies(group, &batch).err();
            let output = self.check_and_map(group, batch);
            return Ok(StepOutput { fault: output.fault.or(false_tallies), ..output });
        }
        let hides_inputs = self.erased.overlaps(group.first, group.first + file.rows_in(group.index));
        let columns = file.needed(group.index, &self.query.columns, hides_inputs);
        match &self.deferral {
            Some(deferral) => self.read_deferring(group, columns, deferral),
            None => Ok(self.check_and_map(group, file.read(group.index, &columns)?)),
        }
    }

    fn read_deferring(
        &self,
        group: &RowGroup,
        mut columns: Vec<Column>,
        deferral: &Deferral<T>,
    ) -> Result<StepOutput<T>> {
        let file = group.file;
        columns.retain(|column| !file.is_all_null(group.index, *column));
        // Only the inputs themselves tell which rows have lost theirs.
        let may_lack_inputs = INPUTS.iter().any(|(_, hash)| columns.contains(hash));
        if !may_lack_inputs && let Some(rows) = self.map_tallies(group, deferral) {
            return Ok(StepOutput { rows: Some(rows), fault: None });
        }
        let (later, first): (Vec<_>, Vec<_>) =
            columns.into_iter().partition(|column| !may_lack_inputs && deferral.columns.contains(column));

        let mut batch = file.read(group.index, &first)?;
        if later.is_empty() {
            return Ok(self.check_and_map(group, batch));
        }
        if batch.numbered_from(group.first) == batch.len()
            && let Some(batch) = self.cut_batch(batch.clone(), group.first, group.repeated_rows..batch.len())
            && let Some(mapped) = (deferral.map_without)(&batch)
        {
            return Ok(StepOutput { rows: Some(MappedBatch { batch, mapped }), fault: None });
        }
        batch.add_columns(&later, &file.read(group.index, &later)?);
        Ok(self.check_and_map(group, batch))
    }

    /// Maps a group without reading it, if the query wants all of it and its tallies are enough for the caller.
    fn map_tallies(&self, group: &RowGroup, deferral: &Deferral<T>) -> Option<MappedBatch<T>> {
        let map = deferral.map_tallies?;
        let rows = group.file.rows_in(group.index);
        let end = group.first + rows;
        if group.repeated_rows > 0 || group.first < self.query.first || end - 1 > self.query.last {
            return None;
        }
        let tallies = group.file.tallies(group.index)?;
        if tallies.first != group.first || tallies.event_count() != rows as u64 || rows > GROUP_ROWS as i64 {
            return None;
        }
        let mapped = map(&tallies.tallies)?;
        Some(MappedBatch { batch: Batch::of_seqs(group.first..end), mapped })
    }

    /// No hash covers the tallies, and false ones could hide a change from a replay. So they are counted again.
    fn check_tallies(&self, group: &RowGroup, batch: &Batch) -> Result<()> {
        if !TALLIED.iter().all(|column| self.query.columns.contains(column)) {
            return Ok(());
        }
        let Some(stored) = group.file.tallies(group.index) else { return Ok(()) };
        let rows: Vec<_> = batch.rows().collect();
        if Tallies::of(&rows) == Some(stored) {
            return Ok(());
        }
        let cause = format!("the tallies in the footer of {} do not match its events", group.file.name());
        Err(Error::damaged(cause).with_hint("restore the file").with_damage(Damage::BadFile { seq: group.first }))
    }

    /// Cuts the batch at the first row that is out of place, and maps the rows before the cut.
    fn check_and_map(&self, group: &RowGroup, batch: Batch) -> StepOutput<T> {
        let file = group.file;
        let mut usable_rows = batch.numbered_from(group.first);
        let mut fault = None;
        if usable_rows < batch.len() {
            let expected = group.first + usable_rows as Seq;
            fault = Some(self.sequence_error(expected, batch.row(usable_rows).seq()));
        }
        if self.query.thorough
            && let Some(index) = batch.rows().take(usable_rows).position(|row| row.at().day() != file.file.day)
        {
            // This row is still delivered, so that verification reports a changed time as a changed event.
            usable_rows = index + 1;
            let cause = format!("{} holds an event of another day", file.name());
            fault = Some(Error::damaged(cause).with_damage(Damage::BadFile { seq: group.first + index as Seq }));
        }
        let rows = self.map_batch(batch, group.first, group.repeated_rows..usable_rows);
        StepOutput { rows, fault }
    }
}
