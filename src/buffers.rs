//! The memory that all calls together may hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

const LARGE: usize = 1 << 20;

#[derive(Debug)]
pub struct Buffers {
    held: AtomicUsize,
    limit: AtomicUsize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    /// This one message is over its own limit.
    TooLarge,
    /// There is no room for it beside the others.
    Full,
}

impl Buffers {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { held: AtomicUsize::new(0), limit: AtomicUsize::new(limit) })
    }

    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Ordering::Relaxed);
    }

    pub fn held(&self) -> usize {
        self.held.load(Ordering::Relaxed)
    }

    /// Counts a copy that has been made already, so that others find less room until it is dropped.
    pub fn hold(self: &Arc<Self>, copy: String) -> Bytes {
        self.held.fetch_add(copy.len(), Ordering::Relaxed);
        Lease { buffers: self.clone(), size: copy.len(), max: copy.len() }.attach(copy)
    }

    /// A share that can grow to `most` bytes.
    pub fn lease(self: &Arc<Self>, max: usize) -> Lease {
        Lease { buffers: self.clone(), size: 0, max }
    }
}

/// A share of [`Buffers`], given back on drop.
#[derive(Debug)]
pub struct Lease {
    buffers: Arc<Buffers>,
    size: usize,
    max: usize,
}

impl Lease {
    pub fn cover(&mut self, size: usize) -> Result<(), Overflow> {
        if size > self.max {
            return Err(Overflow::TooLarge);
        }
        if let more @ 1.. = size.saturating_sub(self.size) {
            // A few large replies that nobody reads must leave room for everybody's small ones.
            let limit = self.buffers.limit.load(Ordering::Relaxed);
            let limit = if size > LARGE { (limit - limit / 16).max(size.min(limit)) } else { limit };
            let grow = |held: usize| Some(held + more).filter(|held| *held <= limit);
            self.buffers.held.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow).map_err(|_| Overflow::Full)?;
            self.size = size;
        }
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
        let fresh = self.buffers.lease(self.max);
        Bytes::from_owner(Leased(bytes, std::mem::replace(self, fresh)))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.size > 0 {
            self.buffers.held.fetch_sub(self.size, Ordering::Relaxed);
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
        let copy = buffers.hold("x".repeat(29 * LARGE));
        assert_eq!(buffers.lease(usize::MAX).cover(2 * LARGE), Err(Overflow::Full));
        assert_eq!(buffers.lease(usize::MAX).cover(LARGE), Ok(()));
        drop(copy);
        assert_eq!(buffers.lease(usize::MAX).cover(32 * LARGE), Ok(()));
    }
}
