//! An external merge sort, for more records than fit in memory.
//!
//! Whenever the buffer is full, its records are sorted and written to a temporary file as one *run*. Reading merges the
//! runs. The file has no name, so it vanishes with the process.

use crate::domain::{Context, Result};
use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write},
    ops::Range,
    os::unix::fs::FileExt,
};

const WRITE_BUFFER_BYTES: usize = 256 << 10;
/// Each run has a read buffer of this size while the runs are merged.
const READ_BUFFER_BYTES: usize = 64 << 10;
const FILE_FAILURE: &str = "cannot use a temporary file; free some space or set TMPDIR";

/// Sorts records by their bytes. A record should therefore start with its key, in big-endian order.
pub struct Sorter {
    /// How many bytes `buffer` and `index` may take together before they are written out as a run.
    budget: usize,
    /// The records that are not in a run yet, end to end.
    buffer: Vec<u8>,
    index: Vec<IndexEntry>,
    /// One file holds all the runs, since a process may open only so many files.
    file: Option<File>,
    /// Where each run lies in the file.
    runs: Vec<Range<u64>>,
}

/// One record in the buffer.
struct IndexEntry {
    /// The record's first eight bytes, which settle most comparisons without a look at the buffer.
    prefix: u64,
    start: u32,
    end: u32,
}

impl IndexEntry {
    fn record<'a>(&self, buffer: &'a [u8]) -> &'a [u8] {
        &buffer[self.start as usize..self.end as usize]
    }
}

impl Sorter {
    pub fn new(budget: usize) -> Self {
        Self { budget, buffer: Vec::new(), index: Vec::new(), file: None, runs: Vec::new() }
    }

    /// Adds one record, which is the parts joined together. It must have at least eight bytes.
    pub fn push(&mut self, parts: &[&[u8]]) -> Result<()> {
        let start = self.buffer.len();
        for part in parts {
            self.buffer.extend_from_slice(part);
        }
        let prefix = self.buffer[start..].first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes));
        self.index.push(IndexEntry { prefix, start: start as u32, end: self.buffer.len() as u32 });

        let used_bytes = self.buffer.len() + size_of::<IndexEntry>() * self.index.len();
        if used_bytes >= self.budget {
            self.write_run().or_failed(FILE_FAILURE)?;
        }
        Ok(())
    }

    /// Passes every record to `each` in order. This may be called more than once.
    pub fn for_each(&mut self, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if self.runs.is_empty() {
            self.sort_index();
            for entry in &self.index {
                each(entry.record(&self.buffer))?;
            }
            return Ok(());
        }
        self.write_run().or_failed(FILE_FAILURE)?;
        // The merge does not use the buffer, so its memory is given back.
        self.buffer = Vec::new();
        self.index = Vec::new();
        let file = self.file.as_ref().expect("writing a run makes the file");
        merge(file, &self.runs, each)
    }

    fn sort_index(&mut self) {
        let buffer = &self.buffer;
        self.index
            .sort_unstable_by(|a, b| a.prefix.cmp(&b.prefix).then_with(|| a.record(buffer).cmp(b.record(buffer))));
    }

    /// Moves the buffer's records to the end of the file, in order. Each is written after its length, in four bytes.
    fn write_run(&mut self) -> io::Result<()> {
        self.sort_index();
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        let mut writer = BufWriter::with_capacity(WRITE_BUFFER_BYTES, file);
        for entry in self.index.drain(..) {
            let length: u32 = entry.end - entry.start;
            writer.write_all(&length.to_be_bytes())?;
            writer.write_all(entry.record(&self.buffer))?;
        }
        self.buffer.clear();
        let start = self.runs.last().map_or(0, |previous| previous.end);
        // Asking for the position also flushes the writer.
        let end = writer.stream_position()?;
        self.runs.push(start..end);
        Ok(())
    }
}

fn merge(file: &File, runs: &[Range<u64>], mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let mut readers = Vec::new();
    // The heap holds the next record of each run with the run's index, and yields the smallest record first.
    let mut heap = BinaryHeap::new();
    for (run, range) in runs.iter().enumerate() {
        let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, RunReader { file, remaining: range.clone() });
        if let Some(record) = read_record(&mut reader, Vec::new()).or_failed(FILE_FAILURE)? {
            heap.push(Reverse((record, run)));
        }
        readers.push(reader);
    }
    while let Some(Reverse((record, run))) = heap.pop() {
        each(&record)?;
        if let Some(next) = read_record(&mut readers[run], record).or_failed(FILE_FAILURE)? {
            heap.push(Reverse((next, run)));
        }
    }
    Ok(())
}

/// Reads a run's next record into `record`, whose memory is used again. Returns `None` at the end of the run.
fn read_record(run: &mut impl BufRead, mut record: Vec<u8>) -> io::Result<Option<Vec<u8>>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut length = [0; size_of::<u32>()];
    run.read_exact(&mut length)?;
    record.resize(u32::from_be_bytes(length) as usize, 0);
    run.read_exact(&mut record)?;
    Ok(Some(record))
}

/// Reads one run. It reads by offset, so that many readers can share the file.
struct RunReader<'a> {
    file: &'a File,
    remaining: Range<u64>,
}

impl Read for RunReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let remaining_bytes = self.remaining.end - self.remaining.start;
        let wanted = remaining_bytes.min(buffer.len() as u64) as usize;
        let length = self.file.read_at(&mut buffer[..wanted], self.remaining.start)?;
        self.remaining.start += length as u64;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use super::Sorter;
    use fastrand::Rng;

    /// Each byte is 0 or 1, so that some records share their first eight bytes.
    fn random_record(random: &mut Rng) -> Vec<u8> {
        let length = random.usize(8..20);
        (0..length).map(|_| random.u8(..2)).collect()
    }

    #[test]
    fn runs_on_disk_merge_in_order_twice() {
        let mut random = Rng::with_seed(1);
        let mut records: Vec<Vec<u8>> = (0..300).map(|_| random_record(&mut random)).collect();
        let mut sorter = Sorter::new(500);
        for record in &records {
            sorter.push(&[record]).unwrap();
        }
        records.sort();
        for _ in 0..2 {
            let mut seen = Vec::new();
            let collect = |record: &[u8]| {
                seen.push(record.to_vec());
                Ok(())
            };
            sorter.for_each(collect).unwrap();
            assert_eq!(seen, records);
        }
    }
}
