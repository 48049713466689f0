//! The open sessions with one upstream, and which of them a client gets.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::session::{Session, SessionKey};
use crate::upstream::peer::Peer;
use crate::upstream::saved_session::SavedSession;

const MAX_SESSIONS: usize = 1024;
/// WordPress keeps 32 sessions for a user across all of a site's servers, and evicts even busy ones.
const MAX_WORDPRESS_SESSIONS: usize = 16;

/// Held while a session is opened or closed. WordPress loses sessions that one user opens in parallel, on
/// whichever of a site's servers.
pub type HandshakeLock = Arc<tokio::sync::Mutex<()>>;

struct Pooled {
    session: Arc<Session>,
    last_used: Instant,
}

impl Pooled {
    fn is_idle_for(&self, idle: Duration) -> bool {
        Arc::strong_count(&self.session) == 1 && self.last_used.elapsed() >= idle
    }
}

pub(super) struct SessionPool {
    open: HashMap<SessionKey, Pooled, foldhash::fast::RandomState>,
    /// Whether the configuration asks for one session for all.
    is_shared: bool,
    is_stateless: bool,
    /// WordPress keeps nothing of a caller's in a session, so those for whom it has no room can share one.
    pub is_wordpress: bool,
}

impl SessionPool {
    pub fn new(is_shared: bool, is_wordpress: bool) -> Self {
        Self { open: HashMap::default(), is_shared, is_stateless: false, is_wordpress }
    }

    pub fn key_for(&self, peer: Option<&Peer>) -> SessionKey {
        let peer = peer.filter(|_| !self.is_shared && !self.is_stateless)?;
        let key = Some((peer.owner.clone(), peer.capabilities));
        let is_full = self.is_wordpress && self.open.len() >= MAX_WORDPRESS_SESSIONS;
        if is_full && !self.open.contains_key(&key) { None } else { key }
    }

    pub fn find(&mut self, peer: Option<&Peer>) -> Option<Arc<Session>> {
        let pooled = self.open.get_mut(&self.key_for(peer)).filter(|pooled| pooled.session.is_alive())?;
        pooled.last_used = Instant::now();
        Some(pooled.session.clone())
    }

    /// Returns a session that had to make room.
    pub fn insert(&mut self, session: &Arc<Session>) -> Option<Arc<Session>> {
        self.is_stateless = session.is_stateless();
        self.open.insert(session.key.clone(), Pooled { session: session.clone(), last_used: Instant::now() });
        if self.open.len() <= MAX_SESSIONS {
            return None;
        }
        let idle = self.open.values().filter(|pooled| pooled.is_idle_for(Duration::ZERO));
        let oldest = idle.min_by_key(|pooled| pooled.last_used)?.session.clone();
        self.open.remove(&oldest.key);
        Some(oldest)
    }

    /// Returns false, and leaves it alone, if another call has opened a newer session in the meantime.
    pub fn remove(&mut self, session: &Arc<Session>) -> bool {
        let is_current = self.open.get(&session.key).is_some_and(|pooled| Arc::ptr_eq(&pooled.session, session));
        if is_current {
            self.open.remove(&session.key);
            self.is_stateless &= !session.is_stateless();
        }
        is_current
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn take_saveable(&mut self) -> Vec<SavedSession> {
        let mut saved = Vec::new();
        self.open.retain(|_, pooled| pooled.session.saved().map(|one| saved.push(one)).is_none());
        saved
    }

    pub fn take_idle(&mut self, idle: Duration) -> Vec<Arc<Session>> {
        self.open.extract_if(|_, pooled| pooled.is_idle_for(idle)).map(|(_, pooled)| pooled.session).collect()
    }
}
