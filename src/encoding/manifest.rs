//! The bytes of a chain's manifest. docs/event-format.md describes them.

use super::chain::Tip;
use crate::domain::{
    Context, Error, Result,
    digest::Digest,
    event::Seq,
    index::{KEY_BITS, Segment},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::ops::RangeInclusive;

/// The version of the manifest and its index that this build writes, and the newest that it reads.
const MANIFEST_FORMAT: u32 = 1;

/// A run's entries are split by key into files of about this many at most, so that one file fits in memory.
const FILE_ENTRIES: u64 = 1 << 20;

/// What is committed of one chain. The default is that of a chain with no manifest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    /// It rises with every commit, so that no two versions have the same bytes.
    pub revision: u64,
    /// The files hold every event up to this one.
    pub tip: Tip,
    /// No event after the last run is dated before this UTC day. `None` promises nothing.
    pub open_day: Option<i64>,
    /// The UTC day of the last indexed event that moved the tenant's clock.
    pub clock_day: Option<i64>,
    /// The index, from the first event on, with no gaps.
    pub runs: Vec<Run>,
}

/// The index of one stretch of a chain. Its files never change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    /// All its segments as one.
    pub whole: Segment,
    /// The SHA-256 of its list of segments.
    pub segments: Digest,
    pub entries: u64,
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u32,
    sha256: Digest,
    #[serde(borrow)]
    manifest: &'a RawValue,
}

impl Manifest {
    /// The `seq` of the last event that the index covers.
    pub fn indexed(&self) -> Seq {
        self.runs.last().map_or(0, |run| run.whole.last)
    }

    /// Drops the runs from `index` on, so that they are built again.
    pub fn drop_runs_from(&mut self, index: usize) {
        self.runs.truncate(index);
        self.open_day = None;
        self.clock_day = None;
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let manifest = serde_json::value::to_raw_value(self).or_failed("cannot write a manifest")?;
        let envelope =
            Envelope { format: MANIFEST_FORMAT, sha256: checksum(MANIFEST_FORMAT, &manifest), manifest: &manifest };
        serde_json::to_vec(&envelope).or_failed("cannot write a manifest")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let envelope: Envelope = serde_json::from_slice(bytes).or_damaged("it is unreadable")?;
        if checksum(envelope.format, envelope.manifest) != envelope.sha256 {
            return Err(Error::damaged("it fails its checksum"));
        }
        if envelope.format > MANIFEST_FORMAT {
            let cause = format!("it has format {}, and this precedent reads up to {MANIFEST_FORMAT}", envelope.format);
            return Err(Error::failed(cause).with_hint("upgrade precedent"));
        }
        let manifest: Self = serde_json::from_str(envelope.manifest.get()).or_damaged("it is unreadable")?;
        let wholes: Vec<Segment> = manifest.runs.iter().map(|run| run.whole).collect();
        if !are_consecutive(1, &wholes) || manifest.indexed() > manifest.tip.seq {
            return Err(Error::damaged("its runs do not follow each other"));
        }
        if manifest.runs.iter().any(|run| run.entries >> KEY_BITS != 0) {
            return Err(Error::damaged("a run has too many entries"));
        }
        Ok(manifest)
    }
}

/// It covers the format too, so that damage to that number is not taken for a newer format.
fn checksum(format: u32, manifest: &RawValue) -> Digest {
    Digest::of(format!("{format}\n{}", manifest.get()))
}

fn are_consecutive(first: Seq, segments: &[Segment]) -> bool {
    let mut next = first;
    for segment in segments {
        if segment.first != next || !(segment.first..1 << KEY_BITS).contains(&segment.last) {
            return false;
        }
        next = segment.last + 1;
    }
    true
}

impl Run {
    /// A run of these segments, and the bytes of their list. There must be at least one.
    pub fn new(segments: &[Segment], entries: u64) -> Result<(Self, Vec<u8>)> {
        let whole = Segment::covering(segments).ok_or_else(|| Error::failed("a run of no events cannot be indexed"))?;
        let bytes = serde_json::to_vec(segments).or_failed("cannot write a run's segments")?;
        Ok((Self { whole, segments: Digest::of(&bytes), entries }, bytes))
    }

    pub fn decode_segments(&self, bytes: &[u8]) -> Result<Vec<Segment>> {
        if Digest::of(bytes) != self.segments {
            return Err(Error::damaged("it fails its checksum"));
        }
        let segments: Vec<Segment> = serde_json::from_slice(bytes).or_damaged("it is unreadable")?;
        if !are_consecutive(self.whole.first, &segments) || Segment::covering(&segments) != Some(self.whole) {
            return Err(Error::damaged("it does not agree with the manifest"));
        }
        Ok(segments)
    }

    /// The name of its folder. Writers that cut the segments alike write the same files.
    pub fn name(&self) -> String {
        format!("{:020}-{:020}-{:.16}", self.whole.first, self.whole.last, self.segments)
    }

    /// How many key files it has: a power of two, each with an equal share of all possible keys.
    pub fn files(&self) -> u64 {
        self.entries.div_ceil(FILE_ENTRIES).next_power_of_two()
    }

    pub fn file_of(&self, key: u64) -> u64 {
        key / self.keys_per_file()
    }

    pub fn keys_in(&self, file: u64) -> RangeInclusive<u64> {
        let first = file * self.keys_per_file();
        first..=first + self.keys_per_file() - 1
    }

    fn keys_per_file(&self) -> u64 {
        (1 << KEY_BITS) / self.files()
    }
}
