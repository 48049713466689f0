//! What all upstreams share, and what outlives a reload.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio_util::task::TaskTracker;

use super::changes::ChangeBus;
use super::server::Servers;
use crate::buffers::{Buffers, Share};
use crate::config::Limits;
use crate::store::Store;
use crate::store::locks::Locks;

const OWN_REPLY_BYTES: usize = 32 << 20;

pub struct UpstreamResources {
    pub buffers: Buffers,
    pub changes: Arc<ChangeBus>,
    pub(super) servers: Servers,
    pub(super) store: Store,
    pub(super) locks: Locks,
    /// Work that a stop waits for.
    pub(super) tasks: TaskTracker,
    reply_bytes: AtomicUsize,
}

impl UpstreamResources {
    pub fn new(limits: &Limits, store: &Store, tasks: &TaskTracker) -> Arc<Self> {
        let buffers = Buffers::new(limits.buffer_bytes);
        Arc::new(Self {
            buffers,
            changes: Arc::default(),
            store: store.clone(),
            locks: Locks::default(),
            tasks: tasks.clone(),
            servers: Servers::new(limits.server_concurrency),
            reply_bytes: limits.reply_bytes.into(),
        })
    }

    pub fn set_limits(&self, limits: &Limits) {
        self.buffers.set_limit(limits.buffer_bytes);
        self.servers.set_limit(limits.server_concurrency);
        self.reply_bytes.store(limits.reply_bytes, Ordering::Relaxed);
    }

    /// The limit on replies is there for clients, so one that Sitewarden reads for itself, such as a list, may be larger.
    pub(super) fn reply_bytes(&self, buffers: &Share) -> usize {
        self.reply_bytes.load(Ordering::Relaxed).max(if buffers.is_own { OWN_REPLY_BYTES } else { 0 })
    }
}
