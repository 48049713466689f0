//! The little that a session can change after its id is sealed: its log level and subscriptions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::Mutex;
use serde_json::json;

use super::session::SessionKey;
use crate::mcp::{LogLevel, RpcError};
use crate::upstream::Watch;

const MAX_SESSIONS: usize = 100_000;
pub(super) const MAX_SUBSCRIPTIONS: usize = 100;
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

pub(super) struct SessionState {
    pub log_level: Option<LogLevel>,
    pub subscriptions: HashMap<String, Arc<Watch>>,
    used: Instant,
}

impl SessionState {
    pub fn new() -> Arc<Mutex<Self>> {
        Arc::new(Mutex::new(Self { log_level: None, subscriptions: HashMap::new(), used: Instant::now() }))
    }
}

#[derive(Default)]
pub(super) struct SessionStates(DashMap<SessionKey, Arc<Mutex<SessionState>>, foldhash::fast::RandomState>);

impl SessionStates {
    /// A session's state, made on first use.
    pub fn of(&self, key: SessionKey) -> Result<Arc<Mutex<SessionState>>, RpcError> {
        if !self.0.contains_key(&key) && self.0.len() >= MAX_SESSIONS {
            return Err(RpcError::new(
                RpcError::REFUSED,
                "Too many sessions have subscriptions or a log level: try again later",
            ));
        }
        let state = self.0.entry(key).or_insert_with(SessionState::new).clone();
        state.lock().used = Instant::now();
        Ok(state)
    }

    pub fn log_level(&self, key: SessionKey) -> Option<LogLevel> {
        let state = self.0.get(&key)?;
        let mut state = state.lock();
        state.used = Instant::now();
        state.log_level
    }

    pub fn subscribe(&self, key: SessionKey, uri: &str, watch: Arc<Watch>) -> Result<(), RpcError> {
        let state = self.of(key)?;
        let subscriptions = &mut state.lock().subscriptions;
        if subscriptions.len() >= MAX_SUBSCRIPTIONS {
            return Err(RpcError::new(RpcError::REFUSED, "Too many subscriptions")
                .with_data(&json!({"max": MAX_SUBSCRIPTIONS})));
        }
        subscriptions.insert(uri.into(), watch);
        Ok(())
    }

    pub fn unsubscribe(&self, key: SessionKey, uri: &str) {
        if let Some(state) = self.0.get(&key) {
            state.lock().subscriptions.remove(uri);
        }
    }

    /// Keeps the states that a stream holds, and those that say something and have been used lately.
    pub fn sweep(&self) {
        self.0.retain(|_, shared| {
            let state = shared.lock();
            let is_blank = state.log_level.is_none() && state.subscriptions.is_empty();
            Arc::strong_count(shared) > 1 || (!is_blank && state.used.elapsed() < IDLE_TIMEOUT)
        });
    }
}
