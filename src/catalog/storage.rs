//! Keeping catalogs, and with them the pins, across restarts.
//!
//! A node with a shared store keeps a copy of its own as well, so that its pins outlast an outage of that
//! store and the loss of its contents.

use std::sync::Arc;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use super::contents::{Catalog, ListEntry, Pin, Tool, shared_definition};
use crate::clock::now_ms;
use crate::json::Json;
use crate::mcp::definition::Definition;
use crate::store::{Result, Store, StoreError, StoredValue, Table, Update};
use crate::upstream::ServerInfo;

const COPY_FILE: &str = "catalogs.db";
/// No site's id is empty, so no catalog's key starts so.
const FIRST_SEEN: &str = "/first-seen/";
const ABILITIES: &str = "/abilities";
const FETCHED_AT: &str = "/asked";

#[derive(Clone)]
pub struct CatalogStorage {
    store: Store,
    copy: Option<Store>,
}

pub(super) struct StoredCatalog {
    pub catalog: Catalog,
    /// In milliseconds since 1970.
    pub fetched_at: Option<u64>,
}

impl CatalogStorage {
    /// For a command, which sees what the nodes have put in the store.
    pub fn new(store: Store) -> Self {
        Self { store, copy: None }
    }

    pub fn for_node(store: Store, data_dir: &std::path::Path) -> anyhow::Result<Self> {
        let copy = if store.is_shared { Some(store.local(&data_dir.join(COPY_FILE))?) } else { None };
        Ok(Self { store, copy })
    }

    /// The node's own copy first.
    fn stores(&self) -> impl Iterator<Item = &Store> {
        self.copy.iter().chain([&self.store])
    }

    /// Keyed, because the URL may be a secret.
    pub fn key(&self, site: &str, url: &url::Url) -> String {
        format!("{site}/{}", self.store.keys.name(&[url.as_str()]))
    }

    pub(super) async fn load(&self, key: &str) -> Result<Option<StoredCatalog>> {
        // A local store reads faster than catalogs are decoded, and a thousand sites' texts would pile up in between.
        static TURNS: Semaphore = Semaphore::const_new(8);
        for store in self.stores() {
            let _turn = if store.is_shared { None } else { Some(TURNS.acquire().await) };
            if let Some(catalog) = read(store, key).await? {
                let fetched_at = store.read(Table::Catalogs, &format!("{key}{FETCHED_AT}")).await?;
                return Ok(Some(StoredCatalog { catalog, fetched_at }));
            }
        }
        Ok(None)
    }

    /// What any node has stored under this key.
    pub(super) async fn load_shared(&self, key: &str) -> Result<Option<Catalog>> {
        read(&self.store, key).await
    }

    /// The site's catalogs under other keys than these, with their keys: those of URLs that it no longer has.
    /// What could be read comes with the error of a store that could not.
    pub(super) async fn orphans(&self, site: &str, in_use: &[String]) -> (Vec<(String, Catalog)>, Result<()>) {
        let mut orphans = Vec::new();
        let read_all = async {
            for store in self.stores() {
                for (key, text) in store.backend(Table::Catalogs).list(Table::Catalogs, &format!("{site}/")).await? {
                    if !key.ends_with(FETCHED_AT) && !key.ends_with(ABILITIES) && !in_use.contains(&key) {
                        orphans.push((key, decode(&text)?));
                    }
                }
            }
            Ok(())
        };
        let outcome = read_all.await;
        (orphans, outcome)
    }

    /// With `None`, only notes that the stored catalog has been found to be current.
    pub(super) async fn save(&self, key: &str, catalog: Option<&Catalog>) -> Result<()> {
        let text = catalog.map(encode).transpose()?;
        let save = async |store: &Store| {
            if let Some(text) = &text {
                store.put(Table::Catalogs, key, StoredValue { value: text.clone(), lifetime: None }).await?;
            }
            store.write(Table::Catalogs, &format!("{key}{FETCHED_AT}"), &now_ms(), None).await
        };
        let copied = match &self.copy {
            Some(copy) => save(copy).await,
            None => Ok(()),
        };
        save(&self.store).await.and(copied)
    }

    /// Removes all that is kept under keys that start so.
    async fn remove_all(store: &Store, prefix: &str) -> Result<()> {
        for (key, _) in store.backend(Table::Catalogs).list(Table::Catalogs, prefix).await? {
            store.remove(Table::Catalogs, &key).await?;
        }
        Ok(())
    }

    pub(super) async fn remove(&self, key: &str) -> Result<()> {
        for store in self.stores() {
            Self::remove_all(store, key).await?;
        }
        Ok(())
    }

    /// Notes the definitions that a site had when it was added, and that the operator has so taken on trust.
    pub(super) async fn note_first_seen(
        &self,
        site: &str,
        definitions: impl Iterator<Item = &Arc<Definition>>,
    ) -> Result<()> {
        let note = async |definition: &Arc<Definition>| {
            let key = format!("{FIRST_SEEN}{}", definition.digest);
            self.store
                .update(Table::Catalogs, &key, |known: Option<String>| {
                    (known.map_or(Update::Put(site.into(), None), |_| Update::Keep), ())
                })
                .await
        };
        try_join_all(definitions.map(note).collect::<Vec<_>>()).await.map(drop)
    }

    pub(super) async fn was_first_seen_elsewhere(&self, site: &str, definition: &Definition) -> Result<bool> {
        let first: Option<String> =
            self.store.read(Table::Catalogs, &format!("{FIRST_SEEN}{}", definition.digest)).await?;
        Ok(first.is_some_and(|first| first != site))
    }

    /// The abilities that a dispatcher last listed, for commands that reach no site.
    pub(super) async fn ability_names(&self, key: &str) -> Result<Option<Vec<String>>> {
        self.store.read(Table::Catalogs, &format!("{key}{ABILITIES}")).await
    }

    pub(super) async fn save_ability_names(&self, key: &str, names: &[&str]) -> Result<()> {
        self.store.write(Table::Catalogs, &format!("{key}{ABILITIES}"), &names, None).await
    }

    pub(super) fn is_shared(&self) -> bool {
        self.store.is_shared
    }

    pub async fn forget_site(&self, site: &str) -> Result<()> {
        for (key, first) in self.store.read_all::<String>(Table::Catalogs, FIRST_SEEN).await? {
            if first == site {
                self.store.remove(Table::Catalogs, &key).await?;
            }
        }
        self.remove(&format!("{site}/")).await
    }

    /// For a site that a reload has removed. The store's catalogs of it are for `site remove` to delete.
    pub async fn forget_copy_of(&self, site: &str) -> Result<()> {
        match &self.copy {
            Some(copy) => Self::remove_all(copy, &format!("{site}/")).await,
            None => Ok(()),
        }
    }
}

async fn read(store: &Store, key: &str) -> Result<Option<Catalog>> {
    store.backend(Table::Catalogs).get(Table::Catalogs, key).await?.as_deref().map(decode).transpose()
}

#[derive(Serialize, Deserialize)]
struct Encoded<'a> {
    #[serde(rename = "hello")]
    server: ServerInfo,
    /// Each with its pinned definition, where that differs.
    #[serde(borrow)]
    tools: Vec<(&'a RawValue, Option<&'a RawValue>)>,
    retired: Vec<&'a RawValue>,
    /// Prompts, resources and templates.
    listed: [Vec<(String, &'a RawValue)>; 3],
    problems: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    added: Vec<String>,
}

fn encode(catalog: &Catalog) -> Result<bytes::Bytes> {
    fn raw(text: &[u8]) -> Result<&RawValue> {
        serde_json::from_slice(text).map_err(StoreError::new)
    }
    fn entries(list: &[ListEntry]) -> Result<Vec<(String, &RawValue)>> {
        list.iter().map(|entry| Ok((entry.key.clone(), raw(&entry.text)?))).collect()
    }
    let tools = catalog.tools.iter().map(|tool| {
        Ok((raw(&tool.definition.text)?, tool.pin.changed_from().map(|pinned| raw(&pinned.text)).transpose()?))
    });
    Ok(crate::json::to_bytes(&Encoded {
        server: catalog.server.clone(),
        tools: tools.collect::<Result<_>>()?,
        retired: catalog.retired.iter().map(|definition| raw(&definition.text)).collect::<Result<_>>()?,
        listed: [entries(&catalog.prompts)?, entries(&catalog.resources)?, entries(&catalog.templates)?],
        problems: catalog.problems.clone(),
        added: catalog.added.clone(),
    }))
}

fn decode(text: &[u8]) -> Result<Catalog> {
    fn definition(text: &RawValue) -> Arc<Definition> {
        shared_definition(text.get().as_bytes(), || Definition::new(Json::own(text.get().to_owned()).value()))
    }
    let damaged = |error| StoreError::new(format!("a stored catalog is damaged: {error}"));
    let encoded: Encoded = serde_json::from_slice(text).map_err(damaged)?;
    let entry = |(key, text): (String, &RawValue)| ListEntry { key, text: text.get().to_owned().into() };
    let [prompts, resources, templates] = encoded.listed.map(|list| list.into_iter().map(entry).collect());
    let tool = |(current, pinned): (&RawValue, Option<&RawValue>)| Tool {
        definition: definition(current),
        pin: pinned.map_or(Pin::Matches, |pinned| Pin::ChangedFrom(definition(pinned))),
    };
    Ok(Catalog {
        server: encoded.server,
        tools: encoded.tools.into_iter().map(tool).collect(),
        retired: encoded.retired.into_iter().map(definition).collect(),
        prompts,
        resources,
        templates,
        problems: encoded.problems,
        added: encoded.added,
    })
}
