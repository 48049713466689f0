//! Durable state behind one narrow trait. What is built on it is written once, for every store.

pub mod approvals;
pub mod budgets;
pub mod controls;
pub mod grants;
mod keys;
mod sqlite;
mod valkey;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use secrecy::ExposeSecret;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use keys::{Keys, Purpose, random_token};

use crate::config::Config;
use crate::policy::Quota;
use crate::string_enum::string_enum;
use crate::{disk, json};

/// The version of everything in the store. A change to any stored form raises it.
const FORMAT: u32 = 1;

string_enum! {
    pub enum Table {
        Meta = "meta",
        Catalogs = "catalogs",
        Accepted = "accepted",
        Budgets = "budgets",
        Rates = "rates",
        Freezes = "freezes",
        Revocations = "revocations",
        Approvals = "approvals",
        /// Things that work once, and have been used.
        Spent = "spent",
        Grants = "grants",
        Certificates = "certificates",
        /// What each node knows of its sites' health.
        Nodes = "nodes",
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the store failed: {0}")]
pub struct StoreError(String);

impl StoreError {
    pub fn from(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// A value to store, and how long it lives.
#[derive(Clone, Copy, Debug)]
pub struct StoredValue<'a> {
    pub value: &'a [u8],
    pub lifetime: Option<Duration>,
}

/// Tables of keys and values. Calls block, so async code goes through [`Store::run`].
pub trait Backend: Send + Sync {
    fn get(&self, table: Table, key: &str) -> Result<Option<Vec<u8>>>;

    /// `None` removes the key.
    fn put(&self, table: Table, key: &str, new: Option<StoredValue<'_>>) -> Result<()>;

    /// Puts `new` only if the key still holds `old`, as one atomic step.
    fn swap(&self, table: Table, key: &str, old: Option<&[u8]>, new: Option<StoredValue<'_>>) -> Result<bool>;

    /// The entries whose keys start with `prefix`, by key.
    fn list(&self, table: Table, prefix: &str) -> Result<Vec<(String, Vec<u8>)>>;

    /// Spends one call of a rate that all nodes share, or says how long to wait. A store that only
    /// one node uses has no such rates.
    fn throttle(&self, _key: &str, _quota: Quota) -> Result<Option<Duration>> {
        Ok(None)
    }

    /// Frees the room of entries that have expired.
    fn sweep(&self) -> Result<()> {
        Ok(())
    }
}

/// What [`Store::update`] does with a value.
pub enum Update<T> {
    Keep,
    Put(T, Option<Duration>),
    Remove,
}

/// The store, and the keys that go with its contents.
#[derive(Clone)]
pub struct Store {
    pub backend: Arc<dyn Backend>,
    pub keys: Arc<Keys>,
    pub is_shared: bool,
}

impl Store {
    /// Does not reach a shared store yet: see [`Self::check`].
    pub fn open(config: &Config) -> anyhow::Result<Self> {
        ensure!(!config.store.is_incomplete, "a secret of [store] is missing: `sitewarden check` shows which");
        let dir = &config.data_dir;
        disk::private_dir(dir).with_context(|| format!("cannot make the data folder {}", dir.display()))?;
        let keys = Arc::new(Keys::load(config)?);
        let backend: Arc<dyn Backend> = match &config.store.url {
            Some(url) => Arc::new(valkey::Valkey::new(url.expose_secret(), config.store.ca_pem.as_deref())?),
            None => Arc::new(sqlite::Sqlite::open(&dir.join(sqlite::FILE))?),
        };
        Ok(Self { backend, keys, is_shared: config.store.url.is_some() })
    }

    /// The store if there is one to read, and else an empty one in memory: for commands that only look,
    /// and that may run where no server ever has.
    pub fn existing_or_empty(config: &Config) -> anyhow::Result<Self> {
        let may_exist = config.store.url.is_some() || config.data_dir.join(sqlite::FILE).exists();
        let existing = may_exist.then(|| Self::open(config).ok()).flatten().filter(|state| state.check().is_ok());
        existing.map_or_else(Self::in_memory, Ok)
    }

    pub fn in_memory() -> anyhow::Result<Self> {
        Ok(Self {
            backend: Arc::new(sqlite::Sqlite::in_memory()?),
            keys: Arc::new(Keys::new(&random_token(""))?),
            is_shared: false,
        })
    }

    /// Refuses a store that a newer release or another key has written. An empty one becomes ours.
    pub fn check(&self) -> anyhow::Result<()> {
        let ours = (FORMAT, self.keys.fingerprint());
        let (format, fingerprint) = self.update(Table::Meta, "format", |found: Option<(u32, String)>| match found {
            Some(found) => (Update::Keep, found),
            None => (Update::Put(ours.clone(), None), ours.clone()),
        })?;
        if format > FORMAT {
            bail!(
                "the store has format {format}, and this release reads up to {FORMAT}: run the newer Sitewarden that wrote it"
            );
        }
        ensure!(
            fingerprint == ours.1,
            "the store was written with another key: restore the `key` file, or set [store] key as on the other nodes"
        );
        Ok(())
    }

    /// Runs store work off the threads that serve calls.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> Result<T> + Send + 'static) -> Result<T> {
        let state = self.clone();
        tokio::task::spawn_blocking(move || work(&state)).await.map_err(StoreError::from)?
    }

    pub fn read<T: DeserializeOwned>(&self, table: Table, key: &str) -> Result<Option<T>> {
        self.backend.get(table, key)?.as_deref().map(decode).transpose()
    }

    pub fn read_all<T: DeserializeOwned>(&self, table: Table, prefix: &str) -> Result<Vec<(String, T)>> {
        self.backend.list(table, prefix)?.into_iter().map(|(key, value)| Ok((key, decode(&value)?))).collect()
    }

    pub fn write(&self, table: Table, key: &str, value: &impl Serialize, lifetime: Option<Duration>) -> Result<()> {
        self.backend.put(table, key, Some(StoredValue { value: &json::to_bytes(value), lifetime }))
    }

    /// Reads, decides and writes as one step. `change` runs again if someone else got in between.
    pub fn update<T: Serialize + DeserializeOwned, R>(
        &self,
        table: Table,
        key: &str,
        mut change: impl FnMut(Option<T>) -> (Update<T>, R),
    ) -> Result<R> {
        loop {
            let old = self.backend.get(table, key)?;
            let (new, outcome) = match change(old.as_deref().map(decode).transpose()?) {
                (Update::Keep, outcome) => return Ok(outcome),
                (Update::Put(value, lifetime), outcome) => (Some((json::to_bytes(&value), lifetime)), outcome),
                (Update::Remove, outcome) => (None, outcome),
            };
            let new = new.as_ref().map(|(value, lifetime)| StoredValue { value, lifetime: *lifetime });
            if self.backend.swap(table, key, old.as_deref(), new)? {
                return Ok(outcome);
            }
        }
    }

    /// True for exactly one of all who ever ask about this id within `lifetime`.
    pub fn use_once(&self, id: &str, lifetime: Duration) -> Result<bool> {
        self.backend.swap(Table::Spent, id, None, Some(StoredValue { value: b"1", lifetime: Some(lifetime) }))
    }
}

fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T> {
    serde_json::from_slice(value).map_err(|error| StoreError(format!("a stored value is damaged: {error}")))
}

/// Milliseconds since 1970, as stored values keep time.
pub fn now_ms() -> u64 {
    u64::try_from(jiff::Timestamp::now().as_millisecond()).unwrap_or(0)
}

pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests;
