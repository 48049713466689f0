//! One copy of what many sites have in common.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use dashmap::DashMap;

/// Values by the digest of what they were made from. A value lives only while someone uses it.
pub struct Interner<T> {
    values: DashMap<blake3::Hash, Weak<T>, foldhash::fast::RandomState>,
    sweep_at: AtomicUsize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: DashMap::default(), sweep_at: AtomicUsize::new(1024) }
    }
}

impl<T> Interner<T> {
    pub fn find(&self, key: &blake3::Hash) -> Option<Arc<T>> {
        self.values.get(key)?.upgrade()
    }

    pub fn insert(&self, key: blake3::Hash, value: &Arc<T>) {
        if self.values.insert(key, Arc::downgrade(value)).is_none()
            && self.values.len() > self.sweep_at.load(Ordering::Relaxed)
        {
            self.values.retain(|_, value| value.strong_count() > 0);
            self.sweep_at.store(2 * self.values.len() + 1024, Ordering::Relaxed);
        }
    }

    pub fn get(&self, key: blake3::Hash, make: impl FnOnce() -> T) -> Arc<T> {
        self.find(&key).unwrap_or_else(|| {
            let value = Arc::new(make());
            self.insert(key, &value);
            value
        })
    }
}

/// A digest of these parts, each with its length, so that no two lists of parts read alike.
pub fn digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&part.as_ref().len().to_be_bytes()).update(part.as_ref());
    }
    hasher.finalize()
}
