//! Sorts more records than fit in memory, through a file that has no name and vanishes with the process.

use crate::domain::{Context, Result};
use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write},
    ops::Range,
    os::unix::fs::FileExt,
};

/// Records order as their bytes do, so a record starts with its key, big-endian.
pub struct Sorter {
    budget: usize,
    bytes: Vec<u8>,
    /// The first eight bytes of each record, and where it lies.
    index: Vec<(u64, Range<u32>)>,
    /// One file holds all the runs, since a process may open only so many.
    file: Option<File>,
    runs: Vec<Range<u64>>,
}

/// What is left of one run.
struct Run<'a>(&'a File, Range<u64>);

impl Read for Run<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.1.end - self.1.start).min(buffer.len() as u64) as usize;
        self.0.read_at(&mut buffer[..wanted], self.1.start).inspect(|length| self.1.start += *length as u64)
    }
}

const FULL: &str = "cannot use a temporary file; free some space or set TMPDIR";

impl Sorter {
    pub fn new(budget: usize) -> Self {
        Self { budget, bytes: Vec::new(), index: Vec::new(), file: None, runs: Vec::new() }
    }

    /// Adds the record that the parts make up, of at least eight bytes.
    pub fn push(&mut self, parts: &[&[u8]]) -> Result<()> {
        let start = self.bytes.len();
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        let prefix = self.bytes[start..].first_chunk().map_or(0, |prefix| u64::from_be_bytes(*prefix));
        self.index.push((prefix, start as u32..self.bytes.len() as u32));
        if self.bytes.len() + 16 * self.index.len() >= self.budget { self.spill().or_failed(FULL) } else { Ok(()) }
    }

    fn sort(&mut self) {
        let record = |place: &Range<u32>| &self.bytes[place.start as usize..place.end as usize];
        self.index.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| record(&a.1).cmp(record(&b.1))));
    }

    fn spill(&mut self) -> io::Result<()> {
        self.sort();
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        let mut run = BufWriter::with_capacity(1 << 18, self.file.insert(file));
        for (_, place) in self.index.drain(..) {
            run.write_all(&(place.end - place.start).to_be_bytes())?;
            run.write_all(&self.bytes[place.start as usize..place.end as usize])?;
        }
        self.bytes.clear();
        self.runs.push(self.runs.last().map_or(0, |last| last.end)..run.stream_position()?);
        Ok(())
    }

    /// Gives every record in order. It may be called again.
    pub fn for_each(&mut self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if self.runs.is_empty() {
            self.sort();
            return self
                .index
                .iter()
                .try_for_each(|(_, place)| each(&self.bytes[place.start as usize..place.end as usize]));
        }
        self.spill().or_failed(FULL)?;
        (self.bytes, self.index) = (Vec::new(), Vec::new());
        let (mut readers, mut heads) = (Vec::new(), BinaryHeap::new());
        let runs = self.file.iter().flat_map(|file| self.runs.iter().map(|place| Run(file, place.clone())));
        for (number, run) in runs.enumerate() {
            readers.push(BufReader::with_capacity(1 << 16, run));
            heads.extend(
                next(&mut readers[number], Vec::new()).or_failed(FULL)?.map(|record| Reverse((record, number))),
            );
        }
        while let Some(Reverse((record, number))) = heads.pop() {
            each(&record)?;
            heads.extend(next(&mut readers[number], record).or_failed(FULL)?.map(|record| Reverse((record, number))));
        }
        Ok(())
    }
}

fn next(run: &mut BufReader<Run>, mut record: Vec<u8>) -> io::Result<Option<Vec<u8>>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut length = [0; 4];
    run.read_exact(&mut length)?;
    record.resize(u32::from_be_bytes(length) as usize, 0);
    run.read_exact(&mut record).map(|()| Some(record))
}

#[cfg(test)]
mod tests {
    #[test]
    fn runs_on_disk_merge_in_order_twice() {
        let (mut random, mut sorter) = (fastrand::Rng::with_seed(1), super::Sorter::new(500));
        let mut records: Vec<Vec<u8>> =
            (0..300).map(|_| (0..random.usize(8..20)).map(|_| random.u8(..2)).collect()).collect();
        records.iter().for_each(|record| sorter.push(&[record]).unwrap());
        records.sort();
        for _ in 0..2 {
            let mut seen = Vec::new();
            sorter
                .for_each(|record| {
                    seen.push(record.to_vec());
                    Ok(())
                })
                .unwrap();
            assert_eq!(seen, records);
        }
    }
}
