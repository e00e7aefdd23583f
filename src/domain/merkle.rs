//! The Merkle tree of RFC 6962 over a chain. A leaf is the 32 bytes of an event's `hash`.

use super::digest::Digest;
use serde::{Deserialize, Serialize};
use std::ops::Range;

pub fn leaf(data: &[u8]) -> Digest {
    Digest::of_parts(&[&[0], data])
}

fn node(left: &Digest, right: &Digest) -> Digest {
    Digest::of_parts(&[&[1], &left.0, &right.0])
}

/// A tree that grows leaf by leaf, held as the roots of its perfect subtrees, largest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    pub size: u64,
    peaks: Vec<Digest>,
}

impl Tree {
    pub fn push(&mut self, data: &[u8]) {
        self.join(1, leaf(data));
    }

    /// Adds the root of the next `size` leaves. Gives false unless those form a subtree of every larger tree.
    pub(crate) fn push_subtree(&mut self, size: u64, root: Digest) -> bool {
        let fits = size.is_power_of_two() && self.size.is_multiple_of(size) && self.size.checked_add(size).is_some();
        if fits {
            self.join(size, root);
        }
        fits
    }

    fn join(&mut self, size: u64, mut hash: Digest) {
        for _ in 0..(self.size / size).trailing_ones() {
            hash = node(&self.peaks.pop().unwrap_or_default(), &hash);
        }
        self.peaks.push(hash);
        self.size += size;
    }

    pub fn root(&self) -> Digest {
        self.peaks.iter().rev().copied().reduce(|right, left| node(&left, &right)).unwrap_or_else(|| Digest::of([]))
    }

    /// Whether the peaks fit the size, for a tree that was read from storage.
    pub fn is_well_formed(&self) -> bool {
        self.peaks.len() == self.size.count_ones() as usize
    }
}

/// The size of the largest subtree that starts after `start` leaves and ends by `end`, which lies beyond it.
pub(crate) fn largest_subtree(start: u64, end: u64) -> u64 {
    1 << (end - start).ilog2().min(start.trailing_zeros())
}

/// The leaves under each hash of the inclusion proof for `index`, the leaf's sibling first.
fn siblings(index: u64, size: u64) -> Vec<Range<u64>> {
    let (mut within, mut found) = (0..size, Vec::new());
    while within.end - within.start > 1 {
        let middle = within.start + (1 << (within.end - within.start - 1).ilog2());
        let (left, right) = (within.start..middle, middle..within.end);
        let other;
        (within, other) = if index < middle { (left, right) } else { (right, left) };
        found.push(other);
    }
    found.reverse();
    found
}

/// Builds one inclusion proof from a single pass over the leaves, in logarithmic memory.
pub struct Prover {
    parts: Vec<(Range<u64>, Tree)>,
    next: u64,
}

impl Prover {
    pub fn new(index: u64, size: u64) -> Self {
        Self { parts: siblings(index, size).into_iter().map(|range| (range, Tree::default())).collect(), next: 0 }
    }

    pub fn push(&mut self, data: &[u8]) {
        if let Some((_, tree)) = self.parts.iter_mut().rev().find(|(range, _)| range.contains(&self.next)) {
            tree.push(data);
        }
        self.next += 1;
    }

    pub fn path(&self) -> Vec<Digest> {
        self.parts.iter().map(|(_, tree)| tree.root()).collect()
    }
}

/// Whether `path` shows that `data` is leaf `index` of the tree with this size and root.
pub fn includes(root: &Digest, size: u64, index: u64, data: &[u8], path: &[Digest]) -> bool {
    let sides = siblings(index, size);
    let climb = |hash, (side, other): (&Range<u64>, _)| {
        if side.start > index { node(&hash, other) } else { node(other, &hash) }
    };
    index < size && sides.len() == path.len() && sides.iter().zip(path).fold(leaf(data), climb) == *root
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_root_is_that_of_rfc_6962() {
        let mut tree = Tree::default();
        let long: Vec<u8> = (0x60..0x70).collect();
        for data in [&b""[..], b"\0", b"\x10", b"\x20\x21", b"01", b"@ABC", b"PQRSTUVW", &long] {
            tree.push(data);
        }
        assert!(tree.root().is("5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328"));
    }

    #[test]
    fn subtrees_give_the_root_that_their_leaves_do() {
        let tree_of = |leaves: Range<u64>| {
            let mut tree = Tree::default();
            leaves.for_each(|leaf| tree.push(&leaf.to_be_bytes()));
            tree
        };
        for (start, end) in (0..20).flat_map(|start| (start..40).map(move |end| (start, end))) {
            let mut tree = tree_of(0..start);
            while tree.size < end {
                let size = largest_subtree(tree.size, end);
                assert!(tree.push_subtree(size, tree_of(tree.size..tree.size + size).root()));
            }
            assert_eq!(tree, tree_of(0..end), "from {start} to {end}");
        }
        assert!(!tree_of(0..3).push_subtree(2, Digest::default()));
    }

    #[test]
    fn a_proof_holds_for_its_leaf_alone() {
        for size in 1..20_u8 {
            for index in 0..size {
                let (mut tree, mut prover) = (Tree::default(), Prover::new(index.into(), size.into()));
                for each in 0..size {
                    tree.push(&[each]);
                    prover.push(&[each]);
                }
                for (at, data) in (0..=size).flat_map(|at| [(at, index), (at, index + 1)]) {
                    let holds = includes(&tree.root(), size.into(), at.into(), &[data], &prover.path());
                    assert_eq!(holds, (at, data) == (index, index), "leaf {index} of {size}");
                }
            }
        }
    }
}
