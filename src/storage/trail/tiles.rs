//! Stores roots of a chain's Merkle subtrees, so that a proof needs a few reads and not every hash.
//!
//! The tile `trees/chain=<tenant>/<level>-<number>` holds up to 256 roots, each over 256^level events. Tiles are only a
//! cache: what one lacks is computed from the events, and callers check each result against a signed root.

use super::{chains::Trail, query::Query};
use crate::domain::{
    Error, Result, Tenant,
    digest::Digest,
    event::{Column, Seq},
    merkle::Tree,
};
use crate::encoding::chain::Tip;
use std::{collections::BTreeMap, ops::Range};

/// How many roots a full tile holds, and how many events a root of level 1 covers.
const WIDTH: u64 = 256;
/// Roots of this level cover 2^48 events, which no chain reaches.
const LEVEL_MAX: u32 = 6;

/// The subtrees of one chain. It keeps the tiles that it has read, which are a few for each level.
pub(crate) struct Subtrees<'a> {
    trail: &'a Trail,
    tenant: &'a Tenant,
    /// The roots of each tile, by level and number. A tile of level 0 is not stored: it holds the events' own hashes.
    tiles: BTreeMap<(u32, u64), Vec<Digest>>,
}

impl<'a> Subtrees<'a> {
    pub fn new(trail: &'a Trail, tenant: &'a Tenant) -> Self {
        Self { trail, tenant, tiles: BTreeMap::new() }
    }

    /// The tree over these leaves, which are counted from 0. They must form a subtree of the chain's tree, as those
    /// from the start of the chain do, and those under each hash of an inclusion proof.
    pub fn tree(&mut self, leaves: Range<u64>) -> Result<Tree> {
        let mut tree = Tree::default();
        self.grow(&mut tree, leaves.start, leaves.end)?;
        Ok(tree)
    }

    /// Grows a tree whose first leaf is `start`, until its next leaf would be `end`.
    pub fn grow(&mut self, tree: &mut Tree, start: u64, end: u64) -> Result<()> {
        loop {
            let rest = start + tree.size..end;
            if rest.is_empty() {
                return Ok(());
            }
            if let Some((size, root)) = self.largest_stored(&rest)?
                && tree.push_subtree(size, root)
            {
                continue;
            }
            if rest.start.is_multiple_of(WIDTH) && rest.end - rest.start > WIDTH {
                // Tiles are written in order, so the rest is most likely not in one either.
                self.each_hash(rest, |hash| tree.push(&hash.0))?;
            } else {
                tree.push(&self.hash(rest.start)?.0);
            }
        }
    }

    /// The hash of the event at this leaf.
    pub fn hash(&mut self, leaf: u64) -> Result<Digest> {
        let hashes = self.tile(0, leaf / WIDTH)?;
        hashes.get((leaf % WIDTH) as usize).copied().ok_or_else(|| self.ends_before(leaf + 1))
    }

    /// The size and the root of the largest stored subtree that `leaves` start with.
    fn largest_stored(&mut self, leaves: &Range<u64>) -> Result<Option<(u64, Digest)>> {
        for level in (1..=LEVEL_MAX).rev() {
            let size = WIDTH.pow(level);
            if !leaves.start.is_multiple_of(size) || leaves.end - leaves.start < size {
                continue;
            }
            let index = leaves.start / size;
            if let Some(root) = self.tile(level, index / WIDTH)?.get((index % WIDTH) as usize) {
                return Ok(Some((size, *root)));
            }
        }
        Ok(None)
    }

    fn tile(&mut self, level: u32, number: u64) -> Result<&[Digest]> {
        if !self.tiles.contains_key(&(level, number)) {
            let roots = self.read_tile(level, number)?;
            self.tiles.insert((level, number), roots);
        }
        Ok(&self.tiles[&(level, number)])
    }

    fn read_tile(&self, level: u32, number: u64) -> Result<Vec<Digest>> {
        if level == 0 {
            let query = hashes_query(&(number * WIDTH..(number + 1) * WIDTH));
            return self.trail.pick(self.tenant, &query, |row| Some(Tip::of(row).hash));
        }
        let bytes = self.trail.archive.store.get(&self.tile_name(level, number))?.unwrap_or_default();
        let (roots, _) = bytes.as_chunks();
        Ok(roots.iter().copied().map(Digest).collect())
    }

    fn tile_name(&self, level: u32, number: u64) -> String {
        format!("trees/chain={}/{level}-{number:012}", self.tenant)
    }

    fn each_hash(&self, leaves: Range<u64>, mut each: impl FnMut(Digest)) -> Result<()> {
        let mut next = leaves.start;
        self.trail.rows(self.tenant, &hashes_query(&leaves), |row| {
            each(Tip::of(row).hash);
            next += 1;
            Ok(true)
        })?;
        if next < leaves.end {
            return Err(self.ends_before(leaves.end));
        }
        Ok(())
    }

    fn ends_before(&self, seq: u64) -> Error {
        Error::damaged(format!("the chain of {} ends before event #{seq}", self.tenant))
    }

    /// Stores the roots of the subtrees that these leaves complete.
    pub fn store(&mut self, leaves: Range<u64>) -> Result<()> {
        for level in 1..=LEVEL_MAX {
            let size = WIDTH.pow(level);
            let end = leaves.end / size;
            let mut next = leaves.start / size;
            while next < end {
                let number = next / WIDTH;
                let mut roots = self.read_tile(level, number)?;
                roots.truncate((next % WIDTH) as usize);
                next = end.min((number + 1) * WIDTH);
                roots.extend(self.roots(level, number * WIDTH + roots.len() as u64..next)?);

                let bytes: Vec<u8> = roots.iter().flat_map(|root| root.0).collect();
                self.trail.archive.store.put(&self.tile_name(level, number), bytes)?;
                self.tiles.insert((level, number), roots);
            }
        }
        Ok(())
    }

    /// Computes roots of one level from the level below, whatever is stored for this one.
    fn roots(&mut self, level: u32, indexes: Range<u64>) -> Result<Vec<Digest>> {
        let size = WIDTH.pow(level);
        let mut roots = Vec::new();
        if level == 1 {
            let mut tree = Tree::default();
            self.each_hash(indexes.start * size..indexes.end * size, |hash| {
                tree.push(&hash.0);
                if tree.size == size {
                    roots.push(std::mem::take(&mut tree).root());
                }
            })?;
            return Ok(roots);
        }
        for index in indexes {
            // Half a subtree is too small for a root of this level to be taken for it.
            let mut tree = self.tree(index * size..index * size + size / 2)?;
            let second_half = self.tree(index * size + size / 2..(index + 1) * size)?;
            tree.push_subtree(size / 2, second_half.root());
            roots.push(tree.root());
        }
        Ok(roots)
    }
}

fn hashes_query(leaves: &Range<u64>) -> Query {
    Query::of(&[Column::Hash]).seqs(leaves.start as Seq + 1, leaves.end as Seq)
}
