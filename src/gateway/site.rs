//! A site at run time.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{FuturesUnordered, Stream, StreamExt};
use parking_lot::{Mutex, RwLock};
use serde_json::json;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::View;
use super::shelf::Shared;
use crate::catalog::CatalogCache;
use crate::config::{Caller, Config, Mount, SiteConfig};
use crate::json::to_bytes;
use crate::policy::SITE_PROPERTY;
use crate::store::Store;
use crate::store::controls::Controls;
use crate::telemetry::{Metrics, SiteMetrics};
use crate::upstream::{Commons, Failure, Status, Turnstile, Upstream};

pub struct Site {
    pub config: Arc<SiteConfig>,
    /// One for each upstream, in the order of the configuration. `None` while a secret is missing.
    feeds: Vec<Option<Arc<CatalogCache>>>,
    pub label: Label,
    pub metrics: Arc<SiteMetrics>,
    pub(super) reported: Arc<Mutex<super::upkeep::Reported>>,
    queue: Arc<Queue>,
    turnstile: Turnstile,
    shared: Arc<Shared>,
    /// By caller.
    views: RwLock<HashMap<String, Arc<View>, foldhash::fast::RandomState>>,
}

/// The site's name in the forms that replies carry it, ready to be spliced in.
pub struct Label {
    /// `Acme Ltd (acme)`, for sentences.
    pub title: String,
    pub meta: Bytes,
    pub block: Bytes,
    pub structured: Bytes,
}

struct Queue {
    places: Arc<Semaphore>,
    size: usize,
    waiting: AtomicUsize,
}

/// A place among the calls in flight at a site.
pub type Place = OwnedSemaphorePermit;

impl Site {
    pub(super) fn new(
        config: &Arc<SiteConfig>,
        state: &Store,
        commons: &Arc<Commons>,
        metrics: &Arc<Metrics>,
        shared: &Arc<Shared>,
        previous: Option<&Self>,
    ) -> Self {
        let turnstile = previous.map(|site| site.turnstile.clone()).unwrap_or_default();
        let feed = |mount: &Mount| {
            let wanted = mount.upstream.as_ref()?;
            let before =
                || previous.into_iter().flat_map(Self::feeds).filter(|feed| feed.upstream.config.url == wanted.url);
            before().find(|feed| feed.upstream.config == *wanted).cloned().or_else(|| {
                let upstream = Upstream::new(&config.id, wanted.clone(), turnstile.clone(), commons.clone());
                Some(CatalogCache::new(upstream, state, before().next().map(|feed| &**feed)))
            })
        };
        let size = config.max_concurrency;
        let queue = previous.map(|site| site.queue.clone()).filter(|queue| queue.size == size);
        let SiteConfig { id, name, url, .. } = &**config;
        Self {
            feeds: config.upstreams.iter().map(feed).collect(),
            label: Label {
                title: format!("{name} ({id})"),
                meta: to_bytes(&json!({"sitewarden/site": {"id": id, "name": name, "url": url}})),
                block: to_bytes(&json!([{"type": "text", "text": format!("Site: {name} ({id}) {url}")}])),
                structured: to_bytes(&json!({SITE_PROPERTY: id})),
            },
            metrics: previous.map_or_else(|| Arc::new(SiteMetrics::new(metrics, id)), |site| site.metrics.clone()),
            reported: previous.map(|site| site.reported.clone()).unwrap_or_default(),
            queue: queue.unwrap_or_else(|| {
                Arc::new(Queue { places: Arc::new(Semaphore::new(size)), size, waiting: AtomicUsize::new(0) })
            }),
            turnstile,
            shared: shared.clone(),
            views: RwLock::default(),
            config: config.clone(),
        }
    }

    pub fn id(&self) -> &str {
        &self.config.id
    }

    pub fn feeds(&self) -> impl Iterator<Item = &Arc<CatalogCache>> {
        self.feeds.iter().flatten()
    }

    pub fn mounts(&self) -> impl Iterator<Item = (&Mount, &Arc<CatalogCache>)> {
        self.config.upstreams.iter().zip(&self.feeds).filter_map(|(mount, feed)| Some((mount, feed.as_ref()?)))
    }

    /// Each upstream with its catalog, where one is at hand.
    pub fn catalogs(&self) -> impl Iterator<Item = (&Mount, Option<Arc<crate::catalog::Catalog>>)> {
        self.config
            .upstreams
            .iter()
            .zip(&self.feeds)
            .map(|(mount, feed)| (mount, feed.as_ref().and_then(|feed| feed.current())))
    }

    /// That of its worst upstream.
    pub fn status(&self) -> Status {
        self.feeds().map(|feed| feed.upstream.health.status()).max().unwrap_or_default()
    }

    pub fn trouble(&self) -> Option<Failure> {
        self.feeds().find_map(|feed| feed.upstream.health.trouble())
    }

    pub fn is_ready(&self) -> bool {
        self.feeds().all(|feed| feed.is_ready())
    }

    /// Fills the catalogs that are missing. The work goes on even if nobody waits for it any more.
    pub fn load(&self, controls: &Arc<Controls>) -> impl Stream<Item = Result<(), Failure>> + Unpin + use<> {
        let load = |feed: &Arc<CatalogCache>| {
            let (feed, controls) = (feed.clone(), controls.clone());
            tokio::spawn(async move { feed.catalog(&controls).await.map(drop) })
        };
        let loads: FuturesUnordered<_> = self.feeds().filter(|feed| !feed.is_ready()).map(load).collect();
        loads.map(|loaded| loaded.unwrap_or(Ok(())))
    }

    pub fn load_all(
        &self,
        controls: &Arc<Controls>,
        max_wait: Duration,
    ) -> impl Future<Output = Result<(), Failure>> + use<> {
        let loaded = tokio::time::timeout(max_wait, self.load(controls).collect::<Vec<_>>());
        async { loaded.await.map_err(|_| Failure::late_list())?.into_iter().collect() }
    }

    pub fn is_overdue(&self, max_wait: Duration) -> bool {
        self.feeds().all(|feed| feed.is_ready() || feed.is_overdue(max_wait))
    }

    /// The longest that any of its upstreams may take.
    pub fn timeout(&self) -> Duration {
        self.feeds().map(|feed| feed.upstream.config.timeout).max().unwrap_or_default()
    }

    /// What a caller, or nobody in particular, sees of the catalogs at hand.
    pub fn view(&self, config: &Config, caller: Option<&Caller>, controls: &Controls) -> Arc<View> {
        let name = caller.map_or("", |caller| &caller.account.name);
        let stamp = self.feeds().map(|feed| feed.version()).sum::<u64>() + controls.acceptances() as u64;
        if let Some(view) = self.views.read().get(name).filter(|view| view.stamp == stamp) {
            return view.clone();
        }
        let view = Arc::new(View::new(self, config, caller, controls, &self.shared, stamp));
        self.views.write().insert(name.into(), view.clone());
        view
    }

    /// Waits for a place. `None` if too many wait already, or if none comes free in time.
    pub async fn enter(&self, max_wait: Duration) -> Option<Place> {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        let Queue { places, size, waiting } = &*self.queue;
        let (ahead, _waiting) = (waiting.fetch_add(1, Ordering::Relaxed), Waiting(waiting));
        (ahead < (size * 16).max(64)).then_some(())?;
        tokio::time::timeout(max_wait, places.clone().acquire_owned()).await.ok()?.ok()
    }

    pub fn enter_at_once(&self) -> Option<Place> {
        self.queue.places.clone().try_acquire_owned().ok()
    }

    pub fn in_flight(&self) -> usize {
        self.queue.size - self.queue.places.available_permits()
    }

    pub fn queued(&self) -> usize {
        self.queue.waiting.load(Ordering::Relaxed)
    }
}
