//! What is wrong now: for the metrics, and in the store for commands that run beside the server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Gateway, Site};
use crate::mcp::definition::Definition;
use crate::store::approvals;
use crate::store::controls::Controls;
use crate::store::{self, Store, Table};
use crate::upstream::Status;

/// A node that has said nothing for this long is taken to have stopped.
pub(super) const LIFETIME: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub version: String,
    pub is_config_current: bool,
    pub is_audit_up: bool,
    pub is_store_up: bool,
    /// `SEQ:HASH` of the newest audit record.
    pub audit_head: String,
    pub certificate_expires: Option<jiff::Timestamp>,
    pub sites: BTreeMap<String, SiteStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SiteStatus {
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
}

impl NodeStatus {
    /// What is wrong with the node itself, in sentences.
    pub fn troubles(&self) -> Vec<String> {
        let soon = jiff::Timestamp::now() + Duration::from_secs(7 * 86_400);
        let expiring = self
            .certificate_expires
            .filter(|expires| *expires < soon)
            .map(|expires| format!("The TLS certificate expires at {expires:.0}."));
        let checks = [
            (self.is_audit_up, "The audit log cannot be written, so every call is refused. Is the disk full?"),
            (self.is_store_up, "The store does not answer, so writes and budgeted calls are refused."),
            (
                self.is_config_current,
                "The files have mistakes, so an older configuration is in force. `sitewarden check` shows them.",
            ),
        ];
        checks
            .into_iter()
            .filter(|(is_healthy, _)| !is_healthy)
            .map(|(_, trouble)| trouble.into())
            .chain(expiring)
            .collect()
    }

    /// The nodes that are running, by name.
    pub fn all(state: &Store) -> store::Result<Vec<(String, Self)>> {
        state.read_all(Table::Nodes, "")
    }
}

pub struct ChangedDefinition {
    pub tool: String,
    pub old: Arc<Definition>,
    pub new: Arc<Definition>,
}

/// The changes on these sites, each once with the ids of the sites that have it.
pub fn changes_across<'a>(
    sites: impl Iterator<Item = &'a Arc<Site>>,
    controls: &Controls,
) -> Vec<(ChangedDefinition, Vec<String>)> {
    let mut all: BTreeMap<_, (ChangedDefinition, Vec<String>)> = BTreeMap::new();
    for (site, changed) in
        sites.flat_map(|site| site.changed_definitions(controls).into_iter().map(move |changed| (site, changed)))
    {
        let key = (changed.new.name.clone(), *changed.new.digest.as_bytes(), *changed.old.digest.as_bytes());
        all.entry(key).or_insert((changed, Vec::new())).1.push(site.id().into());
    }
    all.into_values().collect()
}

impl Site {
    /// The definitions that have changed and wait to be accepted.
    pub fn changed_definitions(&self, controls: &Controls) -> Vec<ChangedDefinition> {
        let mut changed = Vec::new();
        for (mount, catalog) in self.mounts().filter_map(|(mount, feed)| Some((mount, feed.current()?))) {
            changed.extend(catalog.tools.iter().filter_map(|tool| {
                let old = tool.unaccepted(controls)?.clone();
                Some(ChangedDefinition {
                    tool: format!("{}{}", mount.prefix, old.name),
                    old,
                    new: tool.definition.clone(),
                })
            }));
        }
        changed
    }
}

impl Gateway {
    pub fn status(&self) -> NodeStatus {
        let snapshot = self.snapshot();
        let site = |site: &Site| SiteStatus {
            status: site.status(),
            trouble: site.trouble().map(|failure| snapshot.config.masker.text(&failure.cause).into()),
        };
        let sites = snapshot
            .sites()
            .map(|one| (one.id().into(), site(one)))
            .filter(|(_, site)| site.status != Status::Unknown)
            .collect();
        NodeStatus { sites, ..self.vitals() }
    }

    /// The node's status without its sites'.
    pub fn vitals(&self) -> NodeStatus {
        let expiry = prometheus::core::Collector::collect(&self.metrics.certificate_expiry);
        let expiry = expiry
            .iter()
            .flat_map(|family| family.get_metric())
            .next()
            .map(|metric| metric.get_gauge().get_value() as i64);
        NodeStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            is_config_current: self.metrics.config_ok.get() == 1,
            is_audit_up: self.audit.is_available(),
            audit_head: self.audit.head().to_string(),
            certificate_expires: expiry.and_then(|seconds| jiff::Timestamp::from_second(seconds).ok()),
            is_store_up: self.is_store_up(),
            sites: BTreeMap::new(),
        }
    }

    /// The metrics, with those that mirror the server's state brought up to date.
    pub async fn scrape(&self) -> String {
        let waiting = self
            .state
            .run(|state| Ok(state.approvals()?.iter().filter(|one| one.status == approvals::Status::Waiting).count()));
        let waiting = if self.is_store_up() { waiting.await.ok() } else { None };
        let (metrics, controls) = (&self.metrics, self.controls());
        let gauge = |count: usize| i64::try_from(count).unwrap_or(i64::MAX);

        // Two scrapes at once would see each other's half-made series.
        static SCRAPING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let _alone = SCRAPING.lock();
        for series in [&metrics.site_up, &metrics.in_flight, &metrics.queued, &metrics.definitions_changed] {
            series.reset();
        }
        for site in self.snapshot().sites() {
            if site.status() != Status::Unknown {
                metrics.site_up.with_label_values(&[site.id()]).set((site.status() == Status::Up).into());
            }
            let changed = site.changed_definitions(&controls).len();
            for (series, count) in [
                (&metrics.in_flight, site.in_flight()),
                (&metrics.queued, site.queued()),
                (&metrics.definitions_changed, changed),
            ] {
                if count > 0 {
                    series.with_label_values(&[site.id()]).set(gauge(count));
                }
            }
        }
        metrics.audit_up.set(self.audit.is_available().into());
        metrics.audit_backlog.set(gauge(self.audit.backlog()));
        metrics.audit_head.set(self.audit.head().seq.cast_signed());
        metrics.store_up.set(self.is_store_up().into());
        metrics.buffered.set(gauge(self.commons.buffers.held()));
        metrics.freezes.set(gauge(controls.freezes.len()));
        waiting.into_iter().for_each(|waiting| metrics.approvals.set(gauge(waiting)));
        metrics.text()
    }
}
