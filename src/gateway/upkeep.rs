//! What a server does between calls: refreshing catalogs, probing sites, reporting changes, tidying up.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior, interval};

use super::{Gateway, NodeStatus, Site, status};
use crate::audit::{Entry, Event, Head};
use crate::store::Table;
use crate::upstream::Status;

const TICK: Duration = Duration::from_millis(200);
/// So that a restart with hundreds of old catalogs floods nobody.
const REFRESHES_PER_TICK: usize = 8;
const TIDY_EVERY: Duration = Duration::from_secs(60);
const IDLE_SESSION: Duration = Duration::from_secs(600);

/// What has been said about a site, so that each thing is said once.
#[derive(Default)]
pub(super) struct Reported {
    is_down: bool,
    catalogs: u64,
    said: HashSet<blake3::Hash>,
}

impl Gateway {
    /// Runs until it is dropped.
    pub async fn keep_up(self: Arc<Self>) {
        // Apart, so that a store that hangs holds up nothing else.
        tokio::join!(self.watch_store(), self.watch_sites(), self.tidy());
    }

    async fn watch_store(&self) {
        let (mut ticks, mut published) = (ticks(TICK), None::<(Instant, NodeStatus)>);
        for tick in 0u64.. {
            ticks.tick().await;
            self.poll_controls().await;
            if tick % 5 == 0 {
                let now = self.status();
                if published.as_ref().is_none_or(|(when, last)| *last != now || when.elapsed() > status::LIFETIME / 3) {
                    let (node, status) = (self.node.clone(), now.clone());
                    let written =
                        self.state.run(move |state| state.write(Table::Nodes, &node, &status, Some(status::LIFETIME)));
                    published = written.await.ok().map(|()| (Instant::now(), now));
                }
            }
        }
    }

    async fn watch_sites(&self) {
        let mut ticks = ticks(TICK);
        loop {
            ticks.tick().await;
            let snapshot = self.snapshot();
            let mut due: Vec<_> =
                snapshot.sites().flat_map(|site| site.feeds()).filter(|feed| feed.is_refresh_due()).collect();
            due.sort_by_cached_key(|feed| (!feed.upstream.health.is_wanted(), std::cmp::Reverse(feed.age())));
            for feed in due.into_iter().take(REFRESHES_PER_TICK) {
                let (feed, controls) = (feed.clone(), self.controls().clone());
                tokio::spawn(async move { feed.refresh(&controls).await });
            }
            snapshot.sites().for_each(|site| self.report(site));
            // An idle allocator gives nothing back by itself.
            mimalloc::collect(false);
        }
    }

    fn report(&self, site: &Site) {
        let (snapshot, mut reported) = (self.snapshot.load(), site.reported.lock());
        let record = |event, tool: Option<&str>, detail: &str| {
            let mut entry = Entry::new(event);
            entry.text("site", site.id()).text("tool", tool).text("detail", &*snapshot.config.masker.text(detail));
            self.audit.record(entry);
        };
        match (reported.is_down, site.status()) {
            (false, Status::Down) => {
                let cause = site.trouble().map(|failure| failure.cause).unwrap_or_default();
                tracing::warn!(site = site.id(), cause, "the site is down");
                record(Event::SiteDown, None, &format!("{} is down: {cause}", site.label.title));
                reported.is_down = true;
            }
            (true, Status::Up) => {
                tracing::info!(site = site.id(), "the site is up again");
                record(Event::SiteUp, None, &format!("{} is up again.", site.label.title));
                reported.is_down = false;
            }
            _ => {}
        }

        let catalogs = site.feeds().map(|feed| feed.version()).sum();
        if std::mem::replace(&mut reported.catalogs, catalogs) == catalogs {
            return;
        }
        let before = std::mem::take(&mut reported.said);
        let mut is_news = |key: blake3::Hash| reported.said.insert(key) && !before.contains(&key);
        for super::ChangedDefinition { tool, .. } in
            site.changed_definitions(&self.controls()).into_iter().filter(|changed| is_news(changed.new.digest))
        {
            tracing::warn!(site = site.id(), tool, "a tool's definition has changed: see `sitewarden site review`");
            record(
                Event::DefinitionChanged,
                Some(&tool),
                &format!("{} has changed the definition of {tool}.", site.label.title),
            );
        }
        for problem in site.problems().into_iter().filter(|problem| is_news(blake3::hash(problem.as_bytes()))) {
            tracing::warn!(site = site.id(), problem, "a site's list has a fault");
        }
    }

    async fn tidy(&self) {
        let (mut ticks, mut logged) = (ticks(TIDY_EVERY), Head::START);
        loop {
            ticks.tick().await;
            self.rates.sweep();
            let _ = self.state.run(|state| state.backend.sweep()).await;
            for feed in self
                .snapshot()
                .sites()
                .flat_map(|site| site.feeds())
                .filter(|feed| feed.upstream.has_idle_sessions(IDLE_SESSION))
            {
                let upstream = feed.upstream.clone();
                tokio::spawn(async move { upstream.close_sessions(IDLE_SESSION).await });
            }
            if std::mem::replace(&mut logged, self.audit.head()) != logged {
                tracing::info!(head = %logged, "the audit log's head");
            }
        }
    }
}

impl Site {
    /// Definitions that were repaired or left out, and names that clash.
    pub fn problems(&self) -> Vec<String> {
        let (mut problems, mut names) = (Vec::new(), HashSet::new());
        for (mount, catalog) in self.mounts().filter_map(|(mount, feed)| Some((mount, feed.current()?))) {
            problems.extend(catalog.problems.iter().cloned());
            for name in catalog.tools.iter().map(|tool| format!("{}{}", mount.prefix, tool.definition.name)) {
                if name.starts_with(crate::mcp::definition::OWN_PREFIX) {
                    problems.push(format!("`{name}` is left out: such names are kept for Sitewarden's own tools"));
                } else if !names.insert(name.clone()) {
                    problems.push(format!(
                        "`{name}` clashes with a tool of an earlier upstream, which is served: give one a `prefix`"
                    ));
                }
            }
        }
        problems
    }
}

fn ticks(period: Duration) -> tokio::time::Interval {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
