//! What a running server holds: the sites of the current configuration, and all that outlives a reload.

mod fleet;
mod offer;
mod own_tools;
mod principal;
mod rates;
mod shelf;
mod site;
mod status;
mod upkeep;
mod view;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use arc_swap::ArcSwap;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use fleet::Snapshot;
pub use offer::CompiledTool;
pub use own_tools::OwnTool;
pub use principal::{Credential, Principal};
pub use shelf::{CompiledUpstream, list_result};
pub use site::{Label, Place, Site};
pub use status::{ChangedDefinition, NodeStatus, changes_across};
pub use view::View;

use crate::audit::{Audit, Journal};
use crate::config::Config;
use crate::store::Store;
use crate::store::controls::Controls;
use crate::telemetry::Metrics;
use crate::upstream::{Change, Commons};

const STORE_AWAY: &str = "the store does not answer, so writes and budgeted calls are refused";

pub struct Gateway {
    snapshot: ArcSwap<Snapshot>,
    controls: ArcSwap<Controls>,
    pub state: Store,
    pub audit: Audit,
    pub metrics: Arc<Metrics>,
    pub commons: Arc<Commons>,
    pub rates: rates::Rates,
    pub node: String,
    is_store_up: AtomicBool,
    /// Ticks when someone may have lost access: at a reload, and when the controls change.
    pub access_changed: watch::Sender<()>,
    /// The calls that must end before the process does.
    pub calls: TaskTracker,
    pub stopping: CancellationToken,
    /// Whether spans are sent to a collector.
    pub exports_spans: bool,
}

impl Gateway {
    pub fn open(config: Config, exports_spans: bool) -> anyhow::Result<Arc<Self>> {
        let state = Store::open(&config)?;
        // A node must be able to start while a shared store is away, but never on one that is not its own.
        let controls = match state.check().and_then(|()| Ok(state.controls()?)) {
            Err(error) if state.is_shared && error.is::<crate::store::StoreError>() => {
                tracing::error!(%error, "{STORE_AWAY}");
                None
            }
            checked => Some(checked?),
        };
        let is_store_up = AtomicBool::new(controls.is_some());
        controls.iter().filter(|_| state.is_shared).for_each(|controls| controls.keep_copy(&config.data_dir));
        let controls = controls.or_else(|| Controls::from_copy(&config.data_dir)).unwrap_or_default();
        let journal =
            Journal::open(&config, &state.keys).and_then(|journal| Audit::start(journal, config.audit.retention.0));
        let audit = journal
            .with_context(|| format!("cannot write the audit log in {}", crate::audit::dir(&config).display()))?;
        let (metrics, commons) = (Metrics::new()?, Commons::new(&config.limits));
        Ok(Arc::new(Self {
            node: crate::audit::node_name(&config),
            snapshot: ArcSwap::from_pointee(Snapshot::new(config, &state, &commons, &metrics, None)),
            is_store_up,
            controls: ArcSwap::from_pointee(controls),
            state,
            audit,
            metrics,
            commons,
            rates: rates::Rates::default(),
            access_changed: watch::Sender::new(()),
            calls: TaskTracker::new(),
            stopping: CancellationToken::new(),
            exports_spans,
        }))
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    pub fn controls(&self) -> arc_swap::Guard<Arc<Controls>> {
        self.controls.load()
    }

    pub fn is_store_up(&self) -> bool {
        self.is_store_up.load(Ordering::Relaxed)
    }

    /// Puts a new configuration in force. Calls in flight finish under the old one.
    pub fn apply(&self, config: Config) {
        crate::telemetry::log::mask_with(&config.masker);
        self.commons.set_limits(&config.limits);
        self.audit.set_retention(config.audit.retention.0);
        self.snapshot.store(Arc::new(Snapshot::new(
            config,
            &self.state,
            &self.commons,
            &self.metrics,
            Some(&self.snapshot()),
        )));
        self.announce_change();
    }

    fn announce_change(&self) {
        self.access_changed.send_replace(());
        self.commons.announce(None, Change::Offerings);
    }

    /// Reads the controls again if anyone has changed them, and notes whether the store answers.
    pub async fn poll_controls(&self) {
        let (known, was_up) = (self.controls.load_full(), self.is_store_up());
        let snapshot = self.snapshot();
        let polled = self.state.run(move |state| {
            if !was_up {
                state.check().map_err(crate::store::StoreError::from)?;
            }
            let news = (state.controls_stamp()? != known.stamp || !was_up).then(|| state.controls()).transpose()?;
            news.iter().filter(|_| state.is_shared).for_each(|controls| controls.keep_copy(&snapshot.config.data_dir));
            Ok(news)
        });
        let polled = polled.await;
        match (was_up, &polled) {
            (true, Err(error)) => {
                tracing::error!(%error, "{STORE_AWAY}")
            }
            (false, Ok(_)) => tracing::info!("the store answers again"),
            _ => {}
        }
        let is_up = polled.is_ok();
        if let Ok(Some(controls)) = polled {
            if controls.stamp.is_none() && self.controls().stamp.is_some() {
                tracing::error!("the store has lost its contents, and freezes, revocations and budgets with them");
            }
            self.controls.store(Arc::new(controls));
            self.announce_change();
        }
        self.is_store_up.store(is_up, Ordering::Relaxed);
    }
}
