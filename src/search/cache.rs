//! The indexes that were used last.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::index::Index;

const MAX_INDEXES: usize = 32;

/// Callers and sites with the same tools share an index.
#[derive(Default)]
pub struct IndexCache(Mutex<VecDeque<(blake3::Hash, Arc<OnceLock<Index>>)>>);

impl IndexCache {
    /// `key` is a digest of all that the index is made from.
    pub fn slot(&self, key: blake3::Hash) -> Arc<OnceLock<Index>> {
        let mut slots = self.0.lock();
        let known = slots.iter().position(|(own, _)| *own == key).and_then(|at| slots.remove(at));
        let slot = known.map_or_else(Arc::default, |(_, slot)| slot);
        slots.push_front((key, slot.clone()));
        slots.truncate(MAX_INDEXES);
        slot
    }
}
