//! What commands work with: the sites as a server would see them, and the store and the log beside it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use nix::unistd::{Uid, User};

use super::{Global, load};
use crate::admin::Admin;
use crate::call::Lookup;

use crate::config::Config;
use crate::gateway::{Gateway, Site, Snapshot};
use crate::store::approvals::Identity;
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
    pub identity: Identity,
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
        let user = system_user();
        let gateway = Gateway::for_command(config).await?;
        Ok(Self {
            snapshot: gateway.snapshot(),
            gateway,
            operator: format!("{user} (command line)"),
            identity: Identity::new(&user, None),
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

    /// Waits for what calls have left to do, such as freeing their locks, and closes the sessions that they opened.
    pub async fn finish(&self) {
        self.gateway.calls().close();
        self.gateway.calls().wait().await;
        stream::iter(self.snapshot.sites())
            .for_each_concurrent(CONCURRENCY, |site| site.close_idle_sessions(Duration::ZERO))
            .await;
    }

    pub fn lookup(&self, site: &Arc<Site>) -> Lookup {
        Lookup::for_operator(&self.gateway, &self.operator, site, None)
    }
}

/// Who has logged in, by the kernel's word, which `sudo` and `su` leave as it is. No variable counts, because
/// anyone can set one.
fn system_user() -> String {
    const NOBODY: u32 = u32::MAX;
    let login = std::fs::read_to_string("/proc/self/loginuid").ok().and_then(|text| text.trim().parse().ok());
    let uid = login.filter(|uid| *uid != NOBODY).map_or_else(Uid::current, Uid::from_raw);
    match User::from_uid(uid) {
        Ok(Some(user)) => user.name,
        Ok(None) | Err(_) => format!("uid {uid}"),
    }
}

impl Drop for CommandContext {
    fn drop(&mut self) {
        self.gateway.audit().close();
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
