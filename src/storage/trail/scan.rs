//! Scans one chain in order, and fails at the first event that is not there.

use super::{
    Flow, Query, Trail,
    parallel::{cores, in_order},
};
use crate::domain::{
    Damage, Error, Result, Tenant,
    digest::Key,
    event::{Event, Row, Seq, SeqRanges},
};
use crate::encoding::batch::Batch;
use crate::storage::archive::{EventFile, OpenFile};
use std::sync::Arc;

/// Footers are held for this many files at a time.
const FILES_AT_ONCE: usize = 64;
const FETCHING_AHEAD: usize = 2;
const TAIL_BATCH_BYTES: usize = 16 << 20;

/// One step of reading the archive.
enum Unit<'a> {
    /// A row group, the `seq` of its first row, and how many of its rows an earlier file has given.
    Group(&'a OpenFile, usize, Seq, Seq),
    CheckBytes(&'a OpenFile),
    Fault(Error),
}

struct Scan<'a, M> {
    trail: &'a Trail,
    tenant: &'a Tenant,
    query: Query,
    erased: Arc<SeqRanges>,
    map: M,
}

impl Trail {
    /// `map` runs on every core; `each` takes the batches in order, until it gives false.
    pub fn scan<T: Send>(
        &self,
        tenant: &Tenant,
        query: &Query,
        map: impl Fn(&Batch) -> T + Sync,
        mut each: impl FnMut(&Batch, T) -> Flow,
    ) -> Flow {
        let (mut files, mut erased) = self.archive.files_and_erased(tenant)?;
        // A thorough scan is to see an erased input that has come back.
        if query.thorough {
            erased = Arc::default();
        }
        if let Some(under_way) = self.tail.erased.get(tenant) {
            Arc::make_mut(&mut erased).join(under_way);
        }
        let mut scan = Scan { trail: self, tenant, query: query.clone(), erased, map };
        loop {
            let (mut resume, mut caller_failed) = (scan.query.first, false);
            let result = scan.run(&files, &mut |batch, mapped| {
                resume = batch.row(batch.len() - 1).seq() + 1;
                each(batch, mapped).inspect_err(|_| caller_failed = true)
            });
            // Files are rewritten to merge or erase. If that got in the way, carry on from a new listing.
            match if result.is_err() && !caller_failed { self.archive.files(tenant) } else { return result } {
                Ok(now) if !now.starts_with(&files) || (now.len() > files.len() && resume > scan.query.first) => {
                    (files, scan.query.first) = (now, resume)
                }
                _ => return result,
            }
        }
    }
}

impl<T: Send, M: Fn(&Batch) -> T + Sync> Scan<'_, M> {
    fn run(&self, files: &[EventFile], each: &mut dyn FnMut(&Batch, T) -> Flow) -> Flow {
        // A file can be passed over unopened if the next one is unwanted too, or starts early enough.
        let early = |file: &EventFile| file.day < self.query.since.day();
        let mut passed = files
            .windows(2)
            .take_while(|pair| pair[1].first <= self.query.first || (early(&pair[0]) && early(&pair[1])))
            .count();
        if passed > 0 {
            passed = self.trail.archive.covering(files, passed)?;
        }
        let mut next = if passed > 0 { files[passed].first } else { self.trail.start(self.tenant) };
        let wanted = &files[passed..files.partition_point(|file| file.first <= self.query.last).max(passed)];
        for (number, chunk) in wanted.chunks(FILES_AT_ONCE).enumerate() {
            let mut opened = Vec::new();
            in_order(
                chunk,
                8,
                |file| self.trail.archive.open(file),
                |_, file| {
                    opened.push(file);
                    Ok(true)
                },
            )?;
            let mut units = Vec::new();
            for (index, file) in opened.iter().enumerate() {
                let earlier = &files[..passed + number * FILES_AT_ONCE + index];
                if let Err(fault) =
                    file.as_ref().map_err(Error::clone).and_then(|file| self.plan(file, earlier, &mut next, &mut units))
                {
                    units.push(Unit::Fault(fault));
                    break;
                }
            }
            let take = |_: &Unit, (batch, fault): (Option<(Batch, T)>, Option<Error>)| {
                let go_on = batch.map_or(Ok(true), |(batch, mapped)| each(&batch, mapped))?;
                fault.filter(|_| go_on).map_or(Ok(go_on), Err)
            };
            // Further workers fetch from a bucket while the others decode.
            let workers = cores() + if self.trail.archive.store.is_remote() { FETCHING_AHEAD } else { 0 };
            if !in_order(&units, workers, |unit| self.work(unit), take)? {
                return Ok(false);
            }
        }
        match files.get(passed + wanted.len()) {
            _ if next > self.query.last => Ok(true),
            Some(later) => Err(self.gap(next, later.first)),
            None => self.tail(next, each),
        }
    }

    fn gap(&self, wanted: Seq, found: Seq) -> Error {
        let (tenant, url) = (self.tenant, &self.trail.archive.store.url);
        if found > wanted {
            return Error::damaged(format!("events #{wanted} to #{} of {tenant} are missing from {url}", found - 1))
                .with_hint("restore their file, or check --archive")
                .with_damage(Damage::Gap { seq: wanted });
        }
        Error::damaged(format!("event #{found} of {tenant} stands where #{wanted} belongs in {url}"))
            .with_hint("restore its file")
            .with_damage(Damage::OutOfOrder { seq: wanted })
    }

    fn plan<'a>(
        &self,
        file: &'a OpenFile,
        earlier: &[EventFile],
        next: &mut Seq,
        units: &mut Vec<Unit<'a>>,
    ) -> Result<()> {
        let mut first = file.file.first;
        if first > *next {
            return Err(self.gap(*next, first));
        }
        if first < *next && self.query.thorough {
            self.compare_overlap(file, earlier)?;
        }
        for group in 0..file.groups() {
            let ((earliest, latest), end) = (file.times(group), first + file.rows_in(group));
            let in_range = self.query.thorough || (latest >= self.query.since && earliest < self.query.until);
            if in_range && end > self.query.first.max(*next).max(first) && first <= self.query.last {
                units.push(Unit::Group(file, group, first, (*next - first).max(0)));
            }
            first = end;
        }
        if self.query.thorough {
            units.push(Unit::CheckBytes(file));
        }
        *next = first.max(*next);
        Ok(())
    }

    /// Files overlap while they are being merged. Other tools would read both, so both must say the same.
    fn compare_overlap(&self, file: &OpenFile, earlier: &[EventFile]) -> Result<()> {
        let covering = earlier
            .iter()
            .rev()
            .map(|other| self.trail.archive.open(other))
            .find(|other| other.as_ref().map_or(true, |other| other.last() >= file.file.first));
        let Some(covering) = covering.transpose()? else { return Ok(()) };
        let (theirs, mut scratch) = (covering.events()?, String::new());
        for (mine, theirs) in file.events()?.iter().zip(theirs.iter().skip_while(|event| event.seq < file.file.first)) {
            if mine.hash != theirs.hash || crate::encoding::chain::check(mine, self.tenant, &mut scratch).is_err() {
                let cause = format!("{} and {} disagree on it", covering.name(), file.name());
                return Err(Error::damaged(cause).with_damage(Damage::BadFile { seq: theirs.seq }));
            }
        }
        Ok(())
    }

    /// The rows that are in place, mapped, and the fault after them.
    fn work(&self, unit: &Unit) -> (Option<(Batch, T)>, Option<Error>) {
        let (file, group, first, given) = match unit {
            Unit::Fault(fault) => return (None, Some(fault.clone())),
            Unit::CheckBytes(file) => {
                return (
                    None,
                    file.check_bytes()
                        .map_err(|error| error.with_damage(Damage::BadFile { seq: file.file.first }))
                        .err(),
                );
            }
            Unit::Group(file, group, first, given) => (*file, *group, *first, *given),
        };
        let read = || {
            if let Some((columns, value)) = &self.query.probe
                && !file.may_hold(group, columns, value)?
            {
                return Ok(None);
            }
            let erasing = self.erased.overlaps(first, first + file.rows_in(group));
            let columns = if self.query.thorough {
                self.query.columns.clone()
            } else {
                file.needed(group, &self.query.columns, erasing)
            };
            file.read(group, &columns).map(Some)
        };
        let batch = match read() {
            Ok(Some(batch)) => batch,
            other => return (None, other.err()),
        };
        let mut sound = batch.numbered_from(first);
        let mut fault = (sound < batch.len()).then(|| self.gap(first + sound as Seq, batch.row(sound).seq()));
        if let Some(strayed) = batch
            .rows()
            .take(if self.query.thorough { sound } else { 0 })
            .position(|row| row.at().day() != file.file.day)
        {
            // The row is still given, so that a changed time is reported as a changed event.
            sound = strayed + 1;
            let cause = format!("{} holds an event of another day", file.name());
            fault = Some(Error::damaged(cause).with_damage(Damage::BadFile { seq: first + strayed as Seq }));
        }
        (self.deliverable(batch, first, given, sound), fault)
    }

    /// Cuts a batch down to its sound rows that the query wants, and maps them.
    fn deliverable(&self, mut batch: Batch, first: Seq, given: Seq, sound: usize) -> Option<(Batch, T)> {
        batch.narrow(0, sound.min(self.query.last.saturating_sub(first - 1).max(0) as usize));
        batch.narrow(given.max(self.query.first - first) as usize, usize::MAX);
        let batch = Some(batch.hiding(&self.erased)).filter(|batch| !batch.is_empty())?;
        let mapped = (self.map)(&batch);
        Some((batch, mapped))
    }

    /// Accepts the next `seq`, skips an identical repeat, and halts on anything else.
    fn tail(&self, start: Seq, each: &mut dyn FnMut(&Batch, T) -> Flow) -> Flow {
        let (mut waiting, mut estimated_bytes, mut seen, mut go_on) = (Vec::<Event>::new(), 0, Vec::new(), true);
        let mut flush = |events: Vec<Event>| match events.first() {
            Some(first) => self
                .deliverable(Batch::of_events(&events)?, first.seq, 0, events.len())
                .map_or(Ok(true), |(batch, mapped)| each(&batch, mapped)),
            None => Ok(true),
        };
        let read = self.trail.tail.read(self.tenant, start, &mut |event| {
            let (next, mark) = (start + seen.len() as Seq, Key::of(&event.hash));
            match usize::try_from(event.seq - start).ok().map(|index| seen.get(index)) {
                None => return Ok(true),
                Some(Some(earlier)) if *earlier == mark => return Ok(true),
                Some(Some(_)) => {
                    let cause = format!("the chain of {} forks in the log", self.tenant);
                    return Err(Error::damaged(cause).with_damage(Damage::BadFile { seq: event.seq }));
                }
                Some(None) if event.seq != next => return Err(self.gap(next, event.seq)),
                Some(None) => seen.push(mark),
            }
            estimated_bytes += event.estimated_bytes();
            if event.seq >= self.query.first {
                waiting.push(event);
            }
            if estimated_bytes >= TAIL_BATCH_BYTES {
                estimated_bytes = 0;
                go_on = flush(std::mem::take(&mut waiting))?;
            }
            Ok(go_on && next < self.query.last)
        });
        if !(go_on && flush(waiting)?) {
            return Ok(false);
        }
        read?;
        let (next, end) = (start + seen.len() as Seq, self.trail.tail.tips.get(self.tenant).map_or(0, |tip| tip.seq));
        if next <= end.min(self.query.last) { Err(self.gap(next, end + 1)) } else { Ok(true) }
    }
}
