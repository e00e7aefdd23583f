//! Recovers the state of one partition's chains when a worker starts on Kafka.

use super::{
    dispatch::Chainer,
    fold::fold_with,
    rebuild::{RebuildScope, each_default_event, rebuild_or_halt},
};
use crate::domain::{Result, Tenant};

use crate::storage::{
    archive::Archive,
    log::{
        StateStore,
        kafka::{broker::Broker, state::Partition, trail_on},
        memory::MemoryStateStore,
    },
};
use std::sync::Arc;

/// The state as of the partition's last commit.
///
/// It comes from the snapshot and the events after it. If those are lost, it is rebuilt from the trail. Chains that
/// the snapshot has as halted are rebuilt too, since their files may have been restored.
pub(super) fn recover_state(
    partition: &mut Partition,
    number: i32,
    broker: &Arc<dyn Broker>,
    archive: &Archive,
    chainer: &Chainer,
) -> Result<MemoryStateStore> {
    let restored = restore_snapshot(partition, chainer)?;
    let scope = if restored.is_some() { RebuildScope::HaltedChains } else { RebuildScope::Everything };
    let share = Some((number, broker.partition_count()));
    let mut state_store = restored.unwrap_or_default();
    state_store.share = share;
    if scope == RebuildScope::HaltedChains && state_store.halted().is_empty() {
        return Ok(state_store);
    }

    let rebuilt = trail_on(broker, archive, None).and_then(|trail| {
        rebuild_or_halt(&mut state_store, &trail, chainer.compiled, &|| Ok(chainer.digester()), scope)?;
        // The tokens are in no state, and the config topic may have been lost along with the snapshot.
        if scope == RebuildScope::Everything && state_store.owns(&Tenant::defaults()) {
            each_default_event(&trail, |event| partition.publish_again(&event))?;
        }
        Ok(())
    });
    match rebuilt {
        Ok(()) => {
            partition.check_position()?;
            // This commit writes a snapshot and no event. After a crash before it, the next worker rebuilds again.
            let was_rebuilt = true;
            partition.commit(&mut state_store, &[], was_rebuilt)?;
        }
        Err(error) if scope == RebuildScope::Everything => return Err(error),
        Err(error) => {
            tracing::warn!("the halted chains cannot be tried again now: {error}");
            // The other chains do not need the archive, so they go on. The failed rebuild may have changed the state
            // halfway, so the snapshot is read again.
            state_store = restore_snapshot(partition, chainer)?.ok_or(error)?;
            state_store.share = share;
        }
    }
    Ok(state_store)
}

fn restore_snapshot(partition: &mut Partition, chainer: &Chainer) -> Result<Option<MemoryStateStore>> {
    let digester = chainer.digester();
    partition.restore(|state_store, event| fold_with(state_store, chainer.compiled, &event, digester))
}
