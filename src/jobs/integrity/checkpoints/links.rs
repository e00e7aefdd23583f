//! Reads the hashes of a chain's events, which are the leaves of its Merkle tree.

use crate::domain::{
    Error, Result, Tenant,
    event::{Column, Seq},
};
use crate::encoding::chain::{self, Tip};
use crate::storage::trail::{Query, Trail};

/// Passes the `seq` and the hash of each event from `first` to `last` to `each`. Fails if an event does not link to the
/// one before it.
pub fn hashes(
    trail: &Trail,
    tenant: &Tenant,
    first: Seq,
    last: Seq,
    mut each: impl FnMut(Tip) -> Result<()>,
) -> Result<()> {
    let query = Query::of(&[Column::PrevHash, Column::Hash]).seqs(first, last);
    let mut previous: Option<Tip> = None;
    trail.rows(tenant, &query, |row| {
        if let Some(previous) = previous
            && let Err(fault) = chain::check_place(row, previous)
        {
            return Err(Error::damaged(format!(
                "the chain of {tenant} breaks after event #{} ({fault}); run `precedent audit verify`",
                previous.seq
            )));
        }
        let tip = Tip::of(row);
        previous = Some(tip);
        each(tip)?;
        Ok(true)
    })?;
    Ok(())
}
