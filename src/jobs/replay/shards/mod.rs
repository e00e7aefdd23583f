//! One replay on many machines: a plan, shards that run in any order and any number of times, and a merge.
//!
//! A shard does all the work that needs no state. It stores the rows that a limit or a session rule must see in order,
//! and the merge settles those with the same code as a replay on one machine. A chain can therefore be cut anywhere,
//! and the result is exact.

mod merge;
mod plan;
mod planner;
mod result;
mod run;
mod split;

pub use plan::Plan;
pub use planner::SHARDS_MAX;
