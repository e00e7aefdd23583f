//! The bytes of a key file: sorted index entries, in pages that can be fetched and checked one by one.
//!
//! The file starts with a directory, so a look-up takes two reads. docs/event-format.md gives the layout.

use crate::domain::{Error, Result, digest::Digest, index::Entry};
use std::ops::{Range, RangeInclusive};

const NUMBER_BYTES: usize = 6;
const CHECKSUM_BYTES: usize = 8;
/// A key and a `seq`.
const ENTRY_BYTES: usize = 2 * NUMBER_BYTES;
/// A page's first key, and its checksum.
const PAGE_RECORD_BYTES: usize = NUMBER_BYTES + CHECKSUM_BYTES;
const PAGES_MAX: usize = 256;
const PAGE_ENTRIES_MIN: usize = 256;

/// The first this many bytes of a file hold its whole directory.
pub(crate) const DIRECTORY_BYTES_MAX: u64 = directory_bytes(PAGES_MAX) as u64;

/// The count of entries, a record for each page, and the directory's own checksum.
const fn directory_bytes(pages: usize) -> usize {
    NUMBER_BYTES + pages * PAGE_RECORD_BYTES + CHECKSUM_BYTES
}

fn page_entries(entries: usize) -> usize {
    entries.div_ceil(PAGES_MAX).max(PAGE_ENTRIES_MIN)
}

fn write_number(out: &mut Vec<u8>, number: u64) {
    out.extend(&number.to_be_bytes()[size_of::<u64>() - NUMBER_BYTES..]);
}

fn read_number(bytes: &[u8]) -> u64 {
    bytes[..NUMBER_BYTES].iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let digest = Digest::of(bytes);
    std::array::from_fn(|index| digest.0[index])
}

fn damaged() -> Error {
    Error::damaged("it is cut short or fails its checksum")
}

/// `entries` are sorted.
pub(crate) fn encode(entries: &[Entry]) -> Vec<u8> {
    let mut body = Vec::with_capacity(entries.len() * ENTRY_BYTES);
    for entry in entries {
        write_number(&mut body, entry.key);
        write_number(&mut body, entry.block as u64);
    }
    let mut file = Vec::new();
    write_number(&mut file, entries.len() as u64);
    for page in body.chunks(page_entries(entries.len()) * ENTRY_BYTES) {
        file.extend(&page[..NUMBER_BYTES]);
        file.extend(checksum(page));
    }
    file.extend(checksum(&file));
    file.extend(body);
    file
}

/// Every entry of a whole file. It fails unless `encode` would write exactly these bytes.
pub(crate) fn decode(file: &[u8]) -> Result<Vec<Entry>> {
    let directory = Directory::decode(file)?;
    let entries = entries_in(&file[directory_bytes(directory.pages.len())..]).collect::<Vec<_>>();
    if !entries.is_sorted() || encode(&entries) != file {
        return Err(damaged());
    }
    Ok(entries)
}

fn entries_in(bytes: &[u8]) -> impl Iterator<Item = Entry> {
    let entry = |bytes: &[u8]| Entry { key: read_number(bytes), block: read_number(&bytes[NUMBER_BYTES..]) as i64 };
    bytes.chunks_exact(ENTRY_BYTES).map(entry)
}

pub(crate) struct Directory {
    entries: usize,
    pages: Vec<Page>,
}

struct Page {
    first_key: u64,
    checksum: [u8; CHECKSUM_BYTES],
}

impl Directory {
    /// `start` is the start of a file.
    pub fn decode(start: &[u8]) -> Result<Self> {
        let entries = read_number(start.get(..NUMBER_BYTES).ok_or_else(damaged)?) as usize;
        let length = directory_bytes(entries.div_ceil(page_entries(entries)));
        let (covered, stated) = start.get(..length).ok_or_else(damaged)?.split_at(length - CHECKSUM_BYTES);
        if checksum(covered) != stated {
            return Err(damaged());
        }
        let page = |record: &[u8]| Page {
            first_key: read_number(record),
            checksum: std::array::from_fn(|index| record[NUMBER_BYTES + index]),
        };
        Ok(Self { entries, pages: covered[NUMBER_BYTES..].chunks_exact(PAGE_RECORD_BYTES).map(page).collect() })
    }

    /// The numbers of the pages that may hold one of the keys.
    pub fn pages_with(&self, keys: &RangeInclusive<u64>) -> Range<usize> {
        let first = self.pages.partition_point(|page| page.first_key < *keys.start()).saturating_sub(1);
        let end = self.pages.partition_point(|page| page.first_key <= *keys.end());
        first..end.max(first)
    }

    /// Where these pages lie in the file.
    pub fn bytes_of(&self, pages: &Range<usize>) -> Range<u64> {
        let offset = |page: usize| {
            let entries_before = self.entries.min(page * page_entries(self.entries));
            (directory_bytes(self.pages.len()) + entries_before * ENTRY_BYTES) as u64
        };
        offset(pages.start)..offset(pages.end)
    }

    /// The entries of these pages, from the bytes that `bytes_of` named.
    pub fn decode_pages(&self, pages: &Range<usize>, bytes: &[u8]) -> Result<Vec<Entry>> {
        let place = self.bytes_of(pages);
        let mut read = bytes.chunks(page_entries(self.entries) * ENTRY_BYTES).zip(&self.pages[pages.clone()]);
        if bytes.len() as u64 != place.end - place.start || read.any(|(bytes, page)| checksum(bytes) != page.checksum) {
            return Err(damaged());
        }
        Ok(entries_in(bytes).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(count: i64, distinct_keys: u64) -> Vec<Entry> {
        let mut random = fastrand::Rng::with_seed(count as u64);
        let mut entries: Vec<_> =
            (1..=count).map(|block| Entry { key: 10 * random.u64(..distinct_keys), block }).collect();
        entries.sort();
        entries
    }

    #[test]
    fn a_look_up_gives_every_entry_of_its_key() {
        for (count, distinct_keys) in [(0, 1), (1, 1), (256, 9), (257, 3), (5000, 4), (70_000, 5000)] {
            let entries = entries(count, distinct_keys);
            let file = encode(&entries);
            assert_eq!(decode(&file).unwrap(), entries);

            let directory = Directory::decode(&file[..file.len().min(DIRECTORY_BYTES_MAX as usize)]).unwrap();
            for key in (0..100).step_by(5) {
                let pages = directory.pages_with(&(key..=key));
                let place = directory.bytes_of(&pages);
                let read = directory.decode_pages(&pages, &file[place.start as usize..place.end as usize]).unwrap();
                let wanted = entries.iter().copied().filter(|entry| entry.key == key);
                assert!(read.into_iter().filter(|entry| entry.key == key).eq(wanted), "key {key} of {count} entries");
            }
        }
    }

    #[test]
    fn any_changed_byte_or_cut_is_noticed() {
        let file = encode(&entries(300, 50));
        for index in 0..file.len() {
            let mut changed = file.clone();
            changed[index] ^= 1;
            assert!(decode(&changed).is_err(), "byte {index}");
            assert!(decode(&file[..index]).is_err(), "cut at {index}");
        }
    }
}
