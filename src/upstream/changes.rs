//! Telling listeners that a site's lists or resources have changed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tokio::sync::broadcast;

use crate::json::Json;
use crate::mcp::List;

#[derive(Clone, Debug)]
pub enum Change {
    /// The site says that this list has changed.
    Announced(List),
    ResourceUpdated {
        uri: Arc<str>,
    },
    /// A catalog, the configuration or an acceptance has changed, and lists may have with it.
    Catalog,
}

#[derive(Clone, Debug)]
pub struct ChangeEvent {
    /// `None` for every site.
    pub site: Option<Arc<str>>,
    pub change: Change,
}

pub struct ChangeBus {
    events: broadcast::Sender<ChangeEvent>,
    catalog_version: AtomicU64,
}

impl Default for ChangeBus {
    fn default() -> Self {
        Self { events: broadcast::Sender::new(256), catalog_version: AtomicU64::new(0) }
    }
}

impl ChangeBus {
    pub fn subscribe(&self) -> broadcast::Receiver<ChangeEvent> {
        self.events.subscribe()
    }

    /// Counts the changes to any catalog, so that what is derived from all of them can be cached.
    pub fn catalog_version(&self) -> u64 {
        self.catalog_version.load(Ordering::Acquire)
    }

    pub fn publish(&self, site: Option<&Arc<str>>, change: Change) {
        if matches!(change, Change::Catalog) {
            self.catalog_version.fetch_add(1, Ordering::Release);
        }
        // It fails only where nobody listens.
        let _ = self.events.send(ChangeEvent { site: site.cloned(), change });
    }
}

/// One upstream's way onto the bus.
pub(super) struct Notifier {
    pub site: Arc<str>,
    pub bus: Arc<ChangeBus>,
    /// Set when the site says that a list has changed.
    pub is_catalog_stale: AtomicBool,
}

impl Notifier {
    /// Takes a notification that is about the site rather than about a call.
    pub fn on_notification(&self, method: &str, params: &Json) {
        if let Some(list) = List::ALL.into_iter().find(|list| list.changed_notification() == method) {
            self.is_catalog_stale.store(true, Ordering::Relaxed);
            self.bus.publish(Some(&self.site), Change::Announced(list));
        } else if method == "notifications/resources/updated"
            && let Some(uri) = params.value().str_at("uri")
        {
            self.bus.publish(Some(&self.site), Change::ResourceUpdated { uri: uri.into() });
        }
    }
}
