//! What all upstreams share, and what outlives a reload.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::changes::ChangeBus;
use crate::buffers::Buffers;
use crate::config::Limits;

pub struct UpstreamResources {
    pub buffers: Buffers,
    pub changes: Arc<ChangeBus>,
    reply_bytes: AtomicUsize,
}

impl UpstreamResources {
    pub fn new(limits: &Limits) -> Arc<Self> {
        let buffers = Buffers::new(limits.buffer_bytes);
        Arc::new(Self { buffers, changes: Arc::default(), reply_bytes: limits.reply_bytes.into() })
    }

    pub fn set_limits(&self, limits: &Limits) {
        self.buffers.set_limit(limits.buffer_bytes);
        self.reply_bytes.store(limits.reply_bytes, Ordering::Relaxed);
    }

    pub(super) fn reply_bytes(&self) -> usize {
        self.reply_bytes.load(Ordering::Relaxed)
    }
}
