//! The little that a session can change after its id is sealed: its log level and subscriptions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::Mutex;

use super::Edge;
use crate::mcp::{LogLevel, RpcError};
use crate::upstream::Watch;

const MAX_DESKS: usize = 100_000;
pub(super) const MAX_SUBSCRIPTIONS: usize = 100;
const IDLE: Duration = Duration::from_secs(3600);

pub(super) type Desks = DashMap<u64, Arc<Mutex<Desk>>, foldhash::fast::RandomState>;

pub(super) struct Desk {
    pub log_level: Option<LogLevel>,
    pub subscriptions: HashMap<String, Arc<Watch>>,
    used: Instant,
}

impl Desk {
    pub fn new() -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { log_level: None, subscriptions: HashMap::new(), used: Instant::now() }))
    }
}

/// Whether a stream holds the desk, or it has something on it and has been used lately.
pub(super) fn is_wanted(desk: &Arc<Mutex<Desk>>) -> bool {
    let held = desk.lock();
    Arc::strong_count(desk) > 1
        || (held.used.elapsed() < IDLE && (held.log_level.is_some() || !held.subscriptions.is_empty()))
}

impl Edge {
    /// A session's desk, made on first use.
    pub(super) fn desk(&self, key: u64) -> Result<Arc<Mutex<Desk>>, RpcError> {
        if !self.desks.contains_key(&key) && self.desks.len() >= MAX_DESKS {
            return Err(RpcError::new(
                RpcError::REFUSED,
                "Too many sessions have subscriptions or a log level: try again later",
            ));
        }
        let desk = self.desks.entry(key).or_insert_with(Desk::new).clone();
        desk.lock().used = Instant::now();
        Ok(desk)
    }

    pub(super) fn log_level(&self, key: u64) -> Option<LogLevel> {
        let desk = self.desks.get(&key)?;
        let mut desk = desk.lock();
        desk.used = Instant::now();
        desk.log_level
    }
}
