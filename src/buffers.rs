//! The memory that all calls together may hold, and each caller's fair share of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use dashmap::DashMap;

const LARGE: usize = 1 << 20;

#[derive(Debug)]
struct Total {
    held: AtomicUsize,
    limit: AtomicUsize,
}

#[derive(Debug)]
pub struct Buffers {
    total: Arc<Total>,
    shares: DashMap<String, Arc<Share>, foldhash::fast::RandomState>,
}

/// What one caller or person holds. Beyond a single message, that is at most half of what the others leave.
#[derive(Debug)]
pub struct Share {
    /// Whether it is that of nobody in particular.
    pub is_own: bool,
    total: Arc<Total>,
    held: AtomicUsize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    /// This one message is over its own limit.
    TooLarge,
    /// There is no room for it beside the others.
    Full,
}

impl Buffers {
    pub fn new(limit: usize) -> Self {
        Self { total: Arc::new(Total { held: AtomicUsize::new(0), limit: limit.into() }), shares: DashMap::default() }
    }

    pub fn set_limit(&self, limit: usize) {
        self.total.limit.store(limit, Ordering::Relaxed);
    }

    pub fn held(&self) -> usize {
        self.total.held.load(Ordering::Relaxed)
    }

    pub fn share(&self, owner: &str) -> Arc<Share> {
        if let Some(share) = self.shares.get(owner) {
            return share.clone();
        }
        let new = || Arc::new(Share { is_own: owner.is_empty(), total: self.total.clone(), held: AtomicUsize::new(0) });
        self.shares.entry(owner.into()).or_insert_with(new).clone()
    }

    /// Forgets the shares that nobody uses.
    pub fn sweep(&self) {
        self.shares.retain(|_, share| Arc::strong_count(share) > 1);
    }
}

impl Share {
    /// Counts a copy that has been made already, so that others find less room until it is dropped.
    pub fn hold(self: &Arc<Self>, copy: String) -> Bytes {
        self.total.held.fetch_add(copy.len(), Ordering::Relaxed);
        self.held.fetch_add(copy.len(), Ordering::Relaxed);
        Lease { share: self.clone(), size: copy.len(), max: copy.len() }.attach(copy)
    }

    /// An empty lease that can grow to `max` bytes.
    pub fn lease(self: &Arc<Self>, max: usize) -> Lease {
        Lease { share: self.clone(), size: 0, max }
    }

    pub fn reserve(self: &Arc<Self>, size: usize) -> Result<Lease, Overflow> {
        let mut lease = self.lease(size);
        lease.cover(size)?;
        Ok(lease)
    }
}

/// The room for one message, given back on drop.
#[derive(Debug)]
pub struct Lease {
    share: Arc<Share>,
    size: usize,
    max: usize,
}

impl Lease {
    pub fn cover(&mut self, size: usize) -> Result<(), Overflow> {
        if size > self.max {
            return Err(Overflow::TooLarge);
        }
        let more @ 1.. = size.saturating_sub(self.size) else { return Ok(()) };
        let Share { total, held, .. } = &*self.share;
        let (limit, own) = (total.limit.load(Ordering::Relaxed), held.load(Ordering::Relaxed));
        // A few large replies that nobody reads must leave room for everybody's small ones.
        let ceiling = if size > LARGE { (limit - limit / 16).max(size.min(limit)) } else { limit };
        let is_only_message = own.saturating_sub(self.size) <= LARGE.min(limit / 16);
        let grow = |all: usize| {
            let fair_share = limit.saturating_sub(all.saturating_sub(own)) / 2;
            (all + more <= ceiling && (is_only_message || own + more <= fair_share)).then_some(all + more)
        };
        total.held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow).map_err(|_| Overflow::Full)?;
        held.fetch_add(more, Ordering::Relaxed);
        self.size = size;
        Ok(())
    }

    /// Ties what the lease covers so far to these bytes: it ends when the last slice of them is dropped.
    pub fn attach(&mut self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        struct Leased<T>(T, #[expect(dead_code, reason = "held for its drop")] Lease);
        impl<T: AsRef<[u8]>> AsRef<[u8]> for Leased<T> {
            fn as_ref(&self) -> &[u8] {
                self.0.as_ref()
            }
        }
        let fresh = self.share.lease(self.max);
        Bytes::from_owner(Leased(bytes, std::mem::replace(self, fresh)))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.size > 0 {
            self.share.total.held.fetch_sub(self.size, Ordering::Relaxed);
            self.share.held.fetch_sub(self.size, Ordering::Relaxed);
        }
    }
}

/// Gathers a body's chunks into one piece, within a lease.
pub struct BodyBuffer {
    lease: Lease,
    expected: usize,
    bytes: Vec<u8>,
}

impl BodyBuffer {
    /// `expected` is the length that was announced, or 0. One over the limit is refused at once.
    pub fn new(lease: Lease, expected: u64) -> Result<Self, Overflow> {
        let expected =
            usize::try_from(expected).ok().filter(|expected| *expected <= lease.max).ok_or(Overflow::TooLarge)?;
        Ok(Self { lease, expected, bytes: Vec::new() })
    }

    /// Takes room for the whole at once, so that many large bodies cannot starve each other halfway.
    pub fn reserve(mut self) -> Result<Self, Overflow> {
        self.lease.cover(self.expected).map(|()| self)
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<(), Overflow> {
        self.lease.cover(self.bytes.len() + chunk.len())?;
        self.bytes.reserve(self.expected.saturating_sub(self.bytes.len()));
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    pub fn finish(mut self) -> Bytes {
        self.lease.attach(self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_bodies_and_their_copies_leave_room_for_small_ones() {
        let buffers = Buffers::new(32 * LARGE);
        let copy = buffers.share("a").hold("x".repeat(29 * LARGE));
        assert_eq!(buffers.share("b").reserve(2 * LARGE).err(), Some(Overflow::Full));
        assert!(buffers.share("b").reserve(LARGE).is_ok());
        drop(copy);
        assert!(buffers.share("b").reserve(32 * LARGE).is_ok());
    }

    #[test]
    fn each_caller_leaves_as_much_as_it_takes() {
        for size in [1000, LARGE, 4 * LARGE] {
            let (buffers, mut leases) = (Buffers::new(128 * LARGE), Vec::new());
            for owner in ["a", "b", "c"] {
                let before = buffers.held();
                leases.extend(std::iter::from_fn(|| buffers.share(owner).reserve(size).ok()));
                let (taken, left) = (buffers.held() - before, 128 * LARGE - buffers.held());
                assert!(taken <= left && left <= taken + 2 * size, "{owner}: {taken} taken, {left} left");
            }
            leases.clear();
            assert_eq!(buffers.held(), 0);
        }
    }
}
