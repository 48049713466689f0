//! What a client said in its `initialize`. It is sealed into the session's id, and so takes no memory here.

use std::hash::{BuildHasher, Hash};
use std::sync::LazyLock;

use http::HeaderMap;
use serde::{Deserialize, Serialize};

use super::endpoint::Arrival;
use super::rejection::Rejection;
use crate::gateway::Snapshot;
use crate::json::Value;
use crate::mcp::{Capabilities, Revision, RpcError, header};
use crate::store::{Keys, Purpose};
use crate::text::shorten;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "SealedFields", into = "SealedFields")]
pub(super) struct ClientSession {
    /// `None` for a client that has not said.
    pub revision: Option<Revision>,
    pub capabilities: Capabilities,
    pub client: Option<String>,
    /// Tells one client's session from another's. 0 without a session.
    pub nonce: u64,
}

type SealedFields = (Option<Revision>, Capabilities, Option<String>, u64);

impl From<SealedFields> for ClientSession {
    fn from((revision, capabilities, client, nonce): SealedFields) -> Self {
        Self { revision, capabilities, client, nonce }
    }
}

impl From<ClientSession> for SealedFields {
    fn from(session: ClientSession) -> Self {
        (session.revision, session.capabilities, session.client, session.nonce)
    }
}

/// Names one session of one owner on one endpoint.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SessionKey(u64);

/// Keyed, so that no client can aim at another's entry.
pub(super) fn keyed_hash(value: impl Hash) -> u64 {
    static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
    HASHER.hash_one(value)
}

impl ClientSession {
    pub fn new() -> Self {
        Self { nonce: rand::random::<u64>().max(1), ..Self::default() }
    }

    /// The session that a request's headers name. A request without one is served too.
    pub fn named_in(headers: &HeaderMap, arrival: &Arrival, keys: &Keys) -> Result<Self, Rejection> {
        let said = headers.get(header::PROTOCOL_VERSION).map(|version| String::from_utf8_lossy(version.as_bytes()));
        let said = said
            .map(|version| version.parse().map_err(|_| RpcError::unsupported_version(&shorten(&version, 40))))
            .transpose()?;
        let Some(id) = headers.get(header::SESSION_ID).filter(|_| !said.is_some_and(Revision::is_stateless)) else {
            return Ok(Self { revision: said, ..Self::default() });
        };
        let open = |id| keys.open(Purpose::Session, &[&arrival.principal.owner, arrival.endpoint.name()], id);
        id.to_str().ok().and_then(open).ok_or_else(Rejection::unknown_session)
    }

    pub fn id(&self, arrival: &Arrival, keys: &Keys) -> String {
        keys.seal(Purpose::Session, &[&arrival.principal.owner, arrival.endpoint.name()], self)
    }

    pub fn key(&self, arrival: &Arrival) -> SessionKey {
        SessionKey(keyed_hash((&arrival.principal.owner, arrival.endpoint.name(), self.nonce)))
    }
}

/// The client's name in its `clientInfo`, fit for the audit log.
pub(super) fn client_name(info: Option<Value<'_>>, snapshot: &Snapshot) -> Option<String> {
    Some(shorten(&snapshot.config.masker.text(&shorten(&info?.str_at("name")?, 1024)), 100).into())
}
