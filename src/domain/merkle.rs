//! The Merkle tree of RFC 6962 over a chain. A leaf is the 32 bytes of an event's `hash`.

use super::digest::Digest;
use serde::{Deserialize, Serialize};
use std::ops::Range;

// RFC 6962 hashes leaves and inner nodes with different prefixes, so that neither can pass for the other.
const LEAF_PREFIX: u8 = 0;
const NODE_PREFIX: u8 = 1;

/// The hash of a leaf.
pub fn leaf(data: &[u8]) -> Digest {
    Digest::of_parts(&[&[LEAF_PREFIX], data])
}

/// The hash of an inner node.
fn node(left: &Digest, right: &Digest) -> Digest {
    Digest::of_parts(&[&[NODE_PREFIX], &left.0, &right.0])
}

/// The root of a tree whose number of leaves is a power of two. Each level is hashed side by side.
fn perfect_root(leaves: &[Digest]) -> Digest {
    let data: Vec<&[u8]> = leaves.iter().map(|leaf| leaf.0.as_slice()).collect();
    let mut level = Digest::of_each_after(&[LEAF_PREFIX], &data);
    while level.len() > 1 {
        let hashes: Vec<[u8; 32]> = level.iter().map(|hash| hash.0).collect();
        let pairs: Vec<&[u8]> = hashes.chunks(2).map(<[_]>::as_flattened).collect();
        level = Digest::of_each_after(&[NODE_PREFIX], &pairs);
    }
    level[0]
}

/// A tree that grows leaf by leaf, in logarithmic memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    /// The number of leaves.
    pub size: u64,
    /// The roots of the tree's perfect subtrees, largest first. There is one for each bit that is set in `size`.
    peaks: Vec<Digest>,
}

impl Tree {
    /// Adds a leaf.
    pub fn push(&mut self, data: &[u8]) {
        self.append(1, leaf(data));
    }

    /// Adds a leaf for each hash. With many, it is faster than `push`.
    pub(crate) fn push_all(&mut self, mut hashes: &[Digest]) {
        while !hashes.is_empty() {
            let size = largest_subtree(self.size, self.size + hashes.len() as u64);
            let (subtree, rest) = hashes.split_at(size as usize);
            self.append(size, perfect_root(subtree));
            hashes = rest;
        }
    }

    /// Adds the next `size` leaves, given only their root.
    ///
    /// Those leaves must form a subtree of every larger tree. If they do not, this adds nothing and gives false.
    pub(crate) fn push_subtree(&mut self, size: u64, root: Digest) -> bool {
        let fits = size.is_power_of_two() && self.size.is_multiple_of(size) && self.size.checked_add(size).is_some();
        if fits {
            self.append(size, root);
        }
        fits
    }

    /// Appends a perfect subtree. Two peaks of equal size merge into one, like a carry in binary addition.
    fn append(&mut self, size: u64, mut root: Digest) {
        let merges = (self.size / size).trailing_ones();
        for _ in 0..merges {
            let left = self.peaks.pop().unwrap_or_default();
            root = node(&left, &root);
        }
        self.peaks.push(root);
        self.size += size;
    }

    pub fn root(&self) -> Digest {
        let Some((smallest, larger)) = self.peaks.split_last() else {
            return Digest::of([]);
        };
        larger.iter().rfold(*smallest, |right, left| node(left, &right))
    }

    /// Whether the number of peaks fits the size. A tree that was read from storage needs this check.
    pub fn is_well_formed(&self) -> bool {
        self.peaks.len() == self.size.count_ones() as usize
    }
}

/// The size of the largest perfect subtree that starts at leaf `start` and has no leaf from `end` on. `end` must be
/// greater than `start`.
pub(crate) fn largest_subtree(start: u64, end: u64) -> u64 {
    let height_that_fits = (end - start).ilog2();
    let height_that_aligns = start.trailing_zeros();
    1 << height_that_fits.min(height_that_aligns)
}

/// The leaves under each hash of the inclusion proof for leaf `index`, starting with that leaf's sibling.
pub(crate) fn sibling_ranges(index: u64, size: u64) -> Vec<Range<u64>> {
    let mut siblings = Vec::new();
    let mut start = 0;
    let mut end = size;
    while end - start > 1 {
        // The left subtree has the largest power of two that is less than the number of leaves.
        let left_size = 1 << (end - start - 1).ilog2();
        let middle = start + left_size;
        if index < middle {
            siblings.push(middle..end);
            end = middle;
        } else {
            siblings.push(start..middle);
            start = middle;
        }
    }
    siblings.reverse();
    siblings
}

/// Builds one inclusion proof from a single pass over the leaves, in logarithmic memory.
pub struct Prover {
    siblings: Vec<Sibling>,
    next_index: u64,
}

/// A subtree whose root is one hash of the proof.
struct Sibling {
    leaves: Range<u64>,
    tree: Tree,
}

impl Prover {
    /// Starts the proof for leaf `index` in a tree of `size` leaves.
    pub fn new(index: u64, size: u64) -> Self {
        let ranges = sibling_ranges(index, size);
        let siblings = ranges.into_iter().map(|leaves| Sibling { leaves, tree: Tree::default() }).collect();
        Self { siblings, next_index: 0 }
    }

    /// Takes the next leaf. Every leaf of the tree must be pushed, in order.
    pub fn push(&mut self, data: &[u8]) {
        let index = self.next_index;
        // The search starts at the end, because the siblings there have the most leaves.
        if let Some(sibling) = self.siblings.iter_mut().rfind(|sibling| sibling.leaves.contains(&index)) {
            sibling.tree.push(data);
        }
        self.next_index += 1;
    }

    /// The hashes of the proof, from the leaf's sibling upwards.
    pub fn path(&self) -> Vec<Digest> {
        self.siblings.iter().map(|sibling| sibling.tree.root()).collect()
    }
}

/// Whether `path` shows that `data` is leaf `index` of the tree with this size and root.
pub fn includes(root: &Digest, size: u64, index: u64, data: &[u8], path: &[Digest]) -> bool {
    let siblings = sibling_ranges(index, size);
    if index >= size || siblings.len() != path.len() {
        return false;
    }
    let mut hash = leaf(data);
    for (leaves, sibling_hash) in siblings.iter().zip(path) {
        let sibling_is_on_the_right = leaves.start > index;
        hash = if sibling_is_on_the_right { node(&hash, sibling_hash) } else { node(sibling_hash, &hash) };
    }
    hash == *root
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
            for leaf in leaves {
                tree.push(&leaf.to_be_bytes());
            }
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
    fn leaves_added_together_give_the_tree_that_they_do_one_by_one() {
        let hashes: Vec<Digest> = (0..150_u8).map(|number| Digest::of([number])).collect();
        for step in [1, 3, 64, 70, 150] {
            let mut one_by_one = Tree::default();
            let mut together = Tree::default();
            for chunk in hashes.chunks(step) {
                chunk.iter().for_each(|hash| one_by_one.push(&hash.0));
                together.push_all(chunk);
                assert_eq!(together, one_by_one);
            }
        }
    }

    #[test]
    fn a_proof_holds_for_its_leaf_alone() {
        for size in 1..20_u8 {
            for index in 0..size {
                let mut tree = Tree::default();
                let mut prover = Prover::new(index.into(), size.into());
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
