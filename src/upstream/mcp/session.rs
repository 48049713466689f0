//! A session with an upstream.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::channel::Channel;
use super::inbox::Inbox;
use crate::mcp::Capabilities;
use crate::upstream::peer::Peer;
use crate::upstream::server_info::ServerInfo;

/// Whose a session is, and what their client can answer. `None` for the one that is shared.
pub(super) type SessionKey = Option<(Arc<str>, Capabilities)>;

/// With a stateless server it is only the way to reach it, and all callers share it.
pub(super) struct Session {
    pub channel: Channel,
    pub info: ServerInfo,
    pub key: SessionKey,
    /// What the server sends outside any reply.
    pub inbox: OnceLock<Inbox>,
    /// On the HTTP+SSE transport, answers come to the inbox.
    pub is_legacy_sse: bool,
    has_asked_for_logs: AtomicBool,
}

impl Session {
    /// Before its handshake.
    pub fn new(channel: Channel, key: SessionKey) -> Self {
        let (info, inbox) = (ServerInfo::default(), OnceLock::new());
        Self { channel, info, key, inbox, is_legacy_sse: false, has_asked_for_logs: AtomicBool::new(false) }
    }

    pub fn is_stateless(&self) -> bool {
        self.channel.revision.is_stateless()
    }

    pub fn is_alive(&self) -> bool {
        self.inbox.get().is_none_or(Inbox::is_alive)
    }

    pub fn open_inbox(&self) -> &Inbox {
        self.inbox.get_or_init(|| Inbox::open(self.channel.clone(), self.key.is_some()))
    }

    /// True the first time that a client wants logs from a server that must be told so.
    pub fn must_ask_for_logs(&self, peer: Option<&Peer>) -> bool {
        peer.is_some_and(|peer| peer.log_level.is_some())
            && self.info.has_logging
            && !self.is_stateless()
            && !self.has_asked_for_logs.swap(true, Ordering::Relaxed)
    }
}
