//! What operators decide while the server runs: freezes, revocations and accepted definitions.
//!
//! Every change moves one stamp. Nodes poll it, and so see each change within a second.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Result, Store, Table, random_token};
use crate::config::TokenDigest;
use crate::{disk, json};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub site: Option<String>,
    pub caller: Option<String>,
}

impl Scope {
    pub fn covers(&self, site: &str, caller: &str) -> bool {
        self.site.as_ref().is_none_or(|own| own == site) && self.caller.as_ref().is_none_or(|own| own == caller)
    }

    fn key(&self) -> String {
        format!("{}/{}", self.site.as_deref().unwrap_or("*"), self.caller.as_deref().unwrap_or("*"))
    }
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.site {
            Some(site) => write!(f, "on {site}")?,
            None => write!(f, "on every site")?,
        }
        self.caller.iter().try_for_each(|caller| write!(f, " by {caller}"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Freeze {
    pub scope: Scope,
    /// Selectors of the tools that stay on.
    pub except: Vec<String>,
    /// Whether reads are stopped too.
    pub all_calls: bool,
    pub reason: Option<String>,
    pub by: String,
    pub since: jiff::Timestamp,
}

impl Freeze {
    pub fn sentence(&self) -> String {
        let except =
            if self.except.is_empty() { String::new() } else { format!(", except {}", self.except.join(", ")) };
        let reason = self.reason.as_ref().map(|reason| format!(" Reason: {reason}")).unwrap_or_default();
        format!("{} {} are frozen{except}.{reason}", if self.all_calls { "All calls" } else { "Changes" }, self.scope)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Controls {
    #[serde(skip)]
    pub stamp: Option<Vec<u8>>,
    pub freezes: Vec<Freeze>,
    /// The digests of revoked tokens in hex, and the ids of ended grants and console sessions.
    revoked: HashSet<String>,
    #[serde(skip)]
    accepted: HashSet<blake3::Hash>,
}

impl Controls {
    const COPY: &str = "controls.json";

    /// A node that restarts while the shared store is away must not forget freezes and revocations.
    pub fn keep_copy(&self, data_dir: &Path) {
        if let Err(error) = disk::replace(&data_dir.join(Self::COPY), &json::to_bytes(self), disk::Access::Private) {
            tracing::warn!(%error, "the copy of freezes and revocations cannot be written");
        }
    }

    pub fn from_copy(data_dir: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(data_dir.join(Self::COPY)).ok()?).ok()
    }

    pub fn is_revoked(&self, id: &str) -> bool {
        self.revoked.contains(id)
    }

    pub fn is_token_revoked(&self, digest: &TokenDigest) -> bool {
        !self.revoked.is_empty() && self.is_revoked(&blake3::Hash::from_bytes(*digest).to_hex())
    }

    pub fn is_accepted(&self, definition: &blake3::Hash) -> bool {
        self.accepted.contains(definition)
    }

    /// Only ever grows, so it tells whether what was derived from acceptances is still current.
    pub fn acceptances(&self) -> usize {
        self.accepted.len()
    }
}

impl Store {
    pub fn controls_stamp(&self) -> Result<Option<Vec<u8>>> {
        self.backend.get(Table::Meta, "controls")
    }

    pub fn controls(&self) -> Result<Controls> {
        let keys = |table| Ok(self.backend.list(table, "")?.into_iter().map(|(key, _)| key));
        Ok(Controls {
            stamp: self.controls_stamp()?,
            freezes: self.read_all(Table::Freezes, "")?.into_iter().map(|(_, freeze)| freeze).collect(),
            revoked: keys(Table::Revocations)?.collect(),
            accepted: keys(Table::Accepted)?.filter_map(|digest| digest.parse().ok()).collect(),
        })
    }

    fn announce(&self) -> Result<()> {
        self.write(Table::Meta, "controls", &random_token(""), None)
    }

    pub fn freeze(&self, freeze: &Freeze) -> Result<()> {
        self.write(Table::Freezes, &freeze.scope.key(), freeze, None)?;
        self.announce()
    }

    /// Returns whether there was a freeze of exactly this scope.
    pub fn unfreeze(&self, scope: &Scope) -> Result<bool> {
        let found = self.backend.get(Table::Freezes, &scope.key())?.is_some();
        self.backend.put(Table::Freezes, &scope.key(), None)?;
        self.announce().map(|()| found)
    }

    /// `lifetime` is how long the revoked thing could still have been used.
    pub fn revoke(&self, id: &str, lifetime: Option<Duration>) -> Result<()> {
        self.write(Table::Revocations, id, &jiff::Timestamp::now(), lifetime)?;
        self.announce()
    }

    pub fn accept(&self, definitions: impl IntoIterator<Item = blake3::Hash>) -> Result<()> {
        let entry = super::StoredValue { value: &json::to_bytes(&jiff::Timestamp::now()), lifetime: None };
        definitions
            .into_iter()
            .try_for_each(|digest| self.backend.put(Table::Accepted, &digest.to_hex(), Some(entry)))?;
        self.announce()
    }
}
