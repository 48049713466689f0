//! What commands work with: the sites as a server would see them, and the store and the log beside it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Global, load};
use crate::admin::Admin;
use crate::call::Lookup;
use crate::catalog::CatalogStorage;
use crate::config::Config;
use crate::gateway::{Gateway, Site, SiteResources, Snapshot};
use crate::store::controls::Controls;
use crate::store::{self, Store};
use crate::toml_schema::Severity;

/// How many sites a command asks at a time.
pub const CONCURRENCY: usize = 32;

/// For a command that reaches sites or changes something.
pub struct CommandContext {
    pub gateway: Arc<Gateway>,
    pub snapshot: Arc<Snapshot>,
    /// The user at the keyboard, as far as the system knows.
    pub operator: String,
}

impl CommandContext {
    /// Stopping an agent must not wait for some policy to be mended.
    pub async fn despite_mistakes(global: &Global) -> anyhow::Result<Self> {
        Self::new(load::despite_mistakes(global)?).await
    }

    pub async fn without_mistakes(global: &Global) -> anyhow::Result<Self> {
        Self::new(load::checked(global, None, Severity::Error)?.config).await
    }

    pub async fn new(config: Config) -> anyhow::Result<Self> {
        let user = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
        let gateway = Gateway::for_command(config).await?;
        Ok(Self {
            snapshot: gateway.snapshot(),
            gateway,
            operator: format!("{} (command line)", user.as_deref().unwrap_or("unknown")),
        })
    }

    pub fn config(&self) -> &Config {
        &self.snapshot.config
    }

    pub fn store(&self) -> &Store {
        self.gateway.store()
    }

    pub fn controls(&self) -> Arc<Controls> {
        self.gateway.controls().clone()
    }

    pub fn admin(&self) -> Admin<'_> {
        Admin::new(&self.gateway, &self.operator)
    }

    pub fn lookup(&self, site: &Arc<Site>) -> Lookup {
        Lookup::for_operator(&self.gateway, &self.operator, site, None)
    }
}

impl Drop for CommandContext {
    fn drop(&mut self) {
        self.gateway.audit().close();
    }
}

/// For a command that only reads. It reaches no site, and leaves nothing behind where no server has run.
pub struct OfflineContext {
    pub snapshot: Snapshot,
    pub controls: Controls,
}

impl OfflineContext {
    /// Policies can be tried where the store is out of reach, as in a repository's own checks.
    pub async fn new(config: Config) -> anyhow::Result<Self> {
        let open = async || {
            let store = Store::open(&config)?;
            store.check().await?;
            anyhow::Ok(store)
        };
        let store = match Store::may_exist(&config) {
            true => open().await.or_else(|error| {
                let error = crate::telemetry::log::masked(&format!("{error:#}"));
                anstream::eprintln!("The sites' stored lists are not used, because the store cannot be read: {error}");
                Store::in_memory()
            }),
            false => Store::in_memory(),
        }?;
        let (controls, resources) = (store.controls().await?, SiteResources::new(&config, CatalogStorage::new(store))?);
        Ok(Self { snapshot: Snapshot::new(config, &resources, None), controls })
    }

    pub fn config(&self) -> &Config {
        &self.snapshot.config
    }
}

pub fn find_site<'a>(snapshot: &'a Snapshot, id: &str) -> anyhow::Result<&'a Arc<Site>> {
    snapshot.site(id).ok_or_else(|| load::no_such_site(&snapshot.config, id))
}

/// One site, or with `None` all of them.
pub fn select_sites<'a>(snapshot: &'a Snapshot, id: Option<&str>) -> anyhow::Result<Vec<&'a Arc<Site>>> {
    id.map_or_else(|| Ok(snapshot.sites().collect()), |id| Ok(vec![find_site(snapshot, id)?]))
}

/// Reads every site's catalogs from the store.
pub async fn load_stored(snapshot: &Snapshot) -> store::Result<()> {
    stream::iter(snapshot.sites()).map(Ok).try_for_each_concurrent(CONCURRENCY, |site| site.load_stored()).await
}

/// Does some work on each site, several at a time, and then closes the sessions that it opened.
pub async fn visit<T>(sites: &[&Arc<Site>], work: impl AsyncFn(&Arc<Site>) -> T) -> Vec<T> {
    let bar = super::output::progress("Asking the sites", sites.len() as u64);
    let visit = async |(index, site): (usize, &&Arc<Site>)| {
        let outcome = work(site).await;
        site.close_idle_sessions(Duration::ZERO).await;
        bar.inc(1);
        (index, outcome)
    };
    let mut outcomes: Vec<_> =
        stream::iter(sites.iter().enumerate()).map(visit).buffer_unordered(CONCURRENCY).collect().await;
    outcomes.sort_by_key(|(index, _)| *index);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}
