//! A session with an upstream.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use super::channel::Channel;
use super::inbox::Inbox;
use crate::mcp::{Capabilities, header};
use crate::upstream::peer::Peer;
use crate::upstream::saved_session::SavedSession;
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
    /// Whether an earlier process had the handshake, so that `info` may be out of date.
    pub is_inherited: bool,
    /// Whether the server has shown that it knows the session.
    pub is_confirmed: AtomicBool,
    has_asked_for_logs: AtomicBool,
}

impl Session {
    /// Before its handshake.
    pub fn new(channel: Channel, key: SessionKey) -> Self {
        let (info, inbox) = (ServerInfo::default(), OnceLock::new());
        Self {
            channel,
            info,
            key,
            inbox,
            is_legacy_sse: false,
            is_inherited: false,
            is_confirmed: false.into(),
            has_asked_for_logs: false.into(),
        }
    }

    pub fn inherited(channel: Channel, key: SessionKey, info: ServerInfo) -> Self {
        Self { info, is_inherited: true, is_confirmed: true.into(), ..Self::new(channel, key) }
    }

    /// `channel` is in the session's revision.
    pub fn resumed(saved: SavedSession, mut channel: Channel) -> Option<Self> {
        channel.enter_session(saved.id.map(TryInto::try_into).transpose().ok()?);
        *channel.cookies.lock() = saved.cookies;
        Some(Self::inherited(channel, saved.owner, saved.info))
    }

    /// `None` for a session with a stream of its own, and for one that takes no handshake to open.
    pub fn saved(&self) -> Option<SavedSession> {
        let Channel { revision, headers, cookies, .. } = &self.channel;
        (self.inbox.get().is_none() && !self.is_stateless()).then(|| SavedSession {
            revision: *revision,
            id: header::text(headers, header::SESSION_ID).map(Into::into),
            cookies: cookies.lock().clone(),
            owner: self.key.clone(),
            info: self.info.clone(),
        })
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
