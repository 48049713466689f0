//! What commands work with: the configuration, the store, and the sites as a server would see them.

use std::path::Path;
use std::sync::Arc;

use annotate_snippets::Renderer;
use anyhow::{Context, anyhow, bail};
use futures_util::{StreamExt, stream};

use super::Global;
use crate::audit::{Entry, Journal};
use crate::config::{self, Caller, Config, Loaded};
use crate::gateway::{Site, Snapshot};
use crate::store::Store;
use crate::store::approvals::{Approval, Status};
use crate::store::controls::Controls;
use crate::store::grants::Grant;
use crate::telemetry::Metrics;
use crate::text::{count, suggestion};
use crate::toml_schema::Severity;
use crate::upstream::Commons;

/// How many sites a command asks at a time.
pub const CONCURRENCY: usize = 32;

/// Prints the problems that are at least this severe.
pub fn show_problems(loaded: &Loaded, least: Severity) {
    for problem in loaded.problems.sorted().into_iter().filter(|problem| problem.severity >= least) {
        anstream::eprintln!("{}\n", problem.render(&Renderer::styled(), &loaded.config.masker));
    }
}

/// Loads the configuration, and fails if it has a problem that is at least this severe.
pub fn load(global: &Global, policy_dir: Option<&Path>, fatal: Severity) -> anyhow::Result<Loaded> {
    sound(config::load_with_policies(&global.config, policy_dir)?, fatal)
}

pub fn sound(loaded: Loaded, fatal: Severity) -> anyhow::Result<Loaded> {
    crate::telemetry::log::mask_with(&loaded.config.masker);
    if let mistakes @ 1.. = loaded.problems.sorted().iter().filter(|problem| problem.severity >= fatal).count() {
        show_problems(&loaded, fatal);
        bail!("the configuration has {}", count(mistakes, "mistake"));
    }
    Ok(loaded)
}

/// Loads as much as can be read. Stopping an agent or reading the log must not wait for some policy to be mended.
pub fn load_despite_mistakes(global: &Global) -> anyhow::Result<Config> {
    let loaded = config::load(&global.config)?;
    crate::telemetry::log::mask_with(&loaded.config.masker);
    if !loaded.knows_its_data {
        show_problems(&loaded, Severity::Error);
        bail!("{} must be mended first: it says where the data is", global.config.display());
    }
    Ok(loaded.config)
}

/// The store, for a command that changes something.
pub struct Desk {
    pub config: Config,
    pub state: Store,
}

impl Desk {
    pub fn open(global: &Global) -> anyhow::Result<Self> {
        Self::of(load_despite_mistakes(global)?)
    }

    pub fn of(config: Config) -> anyhow::Result<Self> {
        let state = Store::open(&config)?;
        state.check().map_err(|error| match error.is::<crate::store::StoreError>() {
            true => {
                error.context("nothing was done. Until the store answers, servers refuse writes and budgeted calls")
            }
            false => error,
        })?;
        Ok(Self { config, state })
    }

    /// The user at the keyboard, as far as the system knows.
    pub fn operator(&self) -> String {
        let user = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
        format!("{} (command line)", user.as_deref().unwrap_or("unknown"))
    }

    /// Returns how many there were.
    pub fn end_grants(&self, is_meant: impl Fn(&Grant) -> bool) -> anyhow::Result<usize> {
        let meant: Vec<_> = self.state.grants()?.into_iter().filter(is_meant).collect();
        meant.iter().try_for_each(|grant| self.state.end_grant(&grant.id))?;
        Ok(meant.len())
    }

    /// So that nobody is asked about the calls of someone who has gone.
    pub fn deny_approvals(&self, is_meant: impl Fn(&Approval) -> bool) -> anyhow::Result<()> {
        for approval in self.state.approvals()?.into_iter().filter(is_meant) {
            self.state.decide_approval(
                &approval.id,
                Status::Denied,
                &self.operator(),
                Some("Access was withdrawn."),
            )?;
        }
        Ok(())
    }

    pub fn append(&self, entries: &[Entry]) -> anyhow::Result<()> {
        let journal = Journal::open(&self.config, &self.state.keys);
        journal
            .and_then(|mut journal| journal.append(entries, true))
            .context("it was done, but could not be recorded in the audit log")
    }

    pub fn entry(&self, site: Option<&str>, command: &str, detail: &str) -> Entry {
        Entry::command(&self.operator(), site, command, &self.config.masker.text(detail))
    }

    pub fn record(&self, site: Option<&str>, command: &str, detail: &str) -> anyhow::Result<()> {
        self.append(&[self.entry(site, command, detail)])
    }
}

/// The sites, with the catalogs that the store has of them.
pub struct Workshop {
    pub snapshot: Snapshot,
    pub controls: Arc<Controls>,
    pub runtime: tokio::runtime::Runtime,
}

impl Workshop {
    /// Reaches no site, and leaves nothing behind where no server has run.
    pub fn offline(config: Config) -> anyhow::Result<Self> {
        Self::with(&Store::existing_or_empty(&config)?, config)
    }

    pub fn with(state: &Store, config: Config) -> anyhow::Result<Self> {
        let commons = Commons::new(&config.limits);
        let snapshot = Snapshot::new(config, state, &commons, &Metrics::new()?, None);
        Ok(Self { snapshot, controls: Arc::new(state.controls()?), runtime: crate::server::runtime(None)? })
    }

    pub fn config(&self) -> &Config {
        &self.snapshot.config
    }

    /// Reads these sites' catalogs from the store.
    pub fn recall<'a>(&self, sites: impl IntoIterator<Item = &'a Arc<Site>>) {
        let feeds = stream::iter(sites.into_iter().flat_map(|site| site.feeds()));
        self.runtime.block_on(feeds.for_each_concurrent(4, async |feed| drop(feed.stored().await)));
    }

    /// Does some work on each site, several at a time, and then closes the sessions that it opened.
    pub fn visit<T>(&self, sites: &[&Arc<Site>], work: impl AsyncFn(&Arc<Site>) -> T) -> Vec<T> {
        let bar = super::output::progress("Asking the sites", sites.len() as u64);
        let visit = async |(index, site): (usize, &&Arc<Site>)| {
            let outcome = work(site).await;
            for feed in site.feeds() {
                feed.upstream.close_sessions(std::time::Duration::ZERO).await;
            }
            bar.inc(1);
            (index, outcome)
        };
        let mut outcomes: Vec<_> = self
            .runtime
            .block_on(stream::iter(sites.iter().enumerate()).map(visit).buffer_unordered(CONCURRENCY).collect());
        outcomes.sort_by_key(|(index, _)| *index);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    pub fn site(&self, id: &str) -> anyhow::Result<&Arc<Site>> {
        self.snapshot.site(id).ok_or_else(|| no_such_site(self.config(), id))
    }

    /// One site, or with `None` all of them.
    pub fn sites(&self, id: Option<&str>) -> anyhow::Result<Vec<&Arc<Site>>> {
        id.map_or_else(|| Ok(self.snapshot.sites().collect()), |id| Ok(vec![self.site(id)?]))
    }
}

pub fn no_such_site(config: &Config, id: &str) -> anyhow::Error {
    anyhow!("there is no site `{id}`: {}", suggestion(id, config.sites.keys().map(String::as_str)))
}

pub fn caller<'a>(config: &'a Config, name: &str) -> anyhow::Result<&'a Caller> {
    let unknown =
        || anyhow!("there is no caller `{name}`: {}", suggestion(name, config.callers.keys().map(String::as_str)));
    config.callers.get(name).map(|caller| &**caller).ok_or_else(unknown)
}
