//! Keeping one upstream's catalog: filled on demand, kept in the store and refreshed when it is old.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Catalog;
use super::fetch::fetch;
use crate::config::UpstreamConfig;
use crate::intern::Interner;
use crate::store::controls::Controls;
use crate::store::{self, Store, StoredValue, Table, millis, now_ms};
use crate::upstream::{Change, Failure, Upstream};

/// Sites with the same plugins and settings have the same catalog, and share one copy.
static CATALOGS: LazyLock<Interner<Catalog>> = LazyLock::new(Interner::default);

pub struct CatalogCache {
    pub upstream: Arc<Upstream>,
    state: Store,
    key: String,
    current: ArcSwapOption<Catalog>,
    /// Counts the catalogs that have been current.
    version: AtomicU64,
    /// When the upstream was last asked. At first it is a random time within the last period, so that
    /// sites that nobody uses are not all asked at once.
    asked_at: AtomicU64,
    /// When the upstream was first asked.
    asking_since: Mutex<Option<Instant>>,
    loading: tokio::sync::Mutex<Loading>,
    /// The input schemas of a dispatcher's abilities, which no list holds.
    pub(super) schemas: Mutex<HashMap<String, Arc<serde_json::Value>>>,
}

#[derive(Default)]
struct Loading {
    /// Whether what the store holds is known. Until then, nothing may be written over it.
    has_read_store: bool,
    stored: Option<blake3::Hash>,
    last: Option<(Instant, Result<(), Failure>)>,
}

impl CatalogCache {
    /// `previous` is the feed of the same server before a reload changed its settings.
    pub fn new(upstream: Arc<Upstream>, state: &Store, previous: Option<&Self>) -> Arc<Self> {
        let spread = rand::random_range(0..=millis(upstream.config.refresh) / 2);
        let current = previous.and_then(Self::current).filter(|_| upstream.config.http_tools.is_none());
        Arc::new(Self {
            key: Self::key(state, &upstream.site, &upstream.config),
            state: state.clone(),
            asked_at: AtomicU64::new(if current.is_some() { 0 } else { now_ms().saturating_sub(spread) }),
            current: current.into(),
            version: AtomicU64::new(0),
            asking_since: Mutex::default(),
            loading: tokio::sync::Mutex::default(),
            schemas: Mutex::default(),
            upstream,
        })
    }

    /// Keyed, because the URL may be a secret.
    fn key(state: &Store, site: &str, config: &UpstreamConfig) -> String {
        format!("{site}/{}", state.keys.name(&[config.url.as_str()]))
    }

    /// Removes all that the store keeps of a site's catalogs.
    pub fn forget_site(state: &Store, site: &str) -> store::Result<()> {
        let stored = state.backend.list(Table::Catalogs, &format!("{site}/"))?;
        stored.iter().try_for_each(|(key, _)| state.backend.put(Table::Catalogs, key, None))
    }

    pub fn current(&self) -> Option<Arc<Catalog>> {
        self.current.load_full()
    }

    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Whether [`Self::catalog`] would return at once.
    pub fn is_ready(&self) -> bool {
        self.current.load().is_some() && !self.upstream.has_news.load(Ordering::Relaxed)
    }

    /// How long ago the upstream was last asked.
    pub fn age(&self) -> Duration {
        Duration::from_millis(now_ms().saturating_sub(self.asked_at.load(Ordering::Relaxed)))
    }

    /// Whether there is no point in waiting for a first catalog: it is out of reach, or was first asked `patience` ago.
    pub fn is_overdue(&self, max_wait: Duration) -> bool {
        let is_slow = self.asking_since.lock().is_some_and(|since| since.elapsed() >= max_wait);
        self.current.load().is_none() && (is_slow || self.upstream.check().is_err())
    }

    pub fn is_refresh_due(&self) -> bool {
        let is_probe_due = self.upstream.config.http_tools.is_none() && self.upstream.health.is_probe_due();
        (is_probe_due || self.age() >= self.upstream.config.refresh) && self.loading.try_lock().is_ok()
    }

    /// The catalog that is at hand or in the store, and else the upstream's.
    pub async fn catalog(&self, controls: &Controls) -> Result<Arc<Catalog>, Failure> {
        let arrived = Instant::now();
        if let Some(catalog) = self.stored().await.filter(|_| self.is_ready()) {
            return Ok(catalog);
        }
        let refreshed = async {
            self.upstream.check()?;
            self.refresh_since(arrived, controls).await
        };
        refreshed.await.or_else(|failure| self.current().ok_or(failure))
    }

    /// The catalog that can be had without reaching the site.
    pub async fn stored(&self) -> Option<Arc<Catalog>> {
        // Whoever asks the upstream has read the store first.
        if self.current.load().is_none() && self.asking_since.lock().is_none() {
            self.read_store(&mut *self.loading.lock().await).await;
        }
        self.current()
    }

    async fn read_store(&self, loading: &mut Loading) {
        if loading.has_read_store || self.upstream.config.http_tools.is_some() {
            return;
        }
        let key = self.key.clone();
        let read = self.state.run(move |state| {
            let stored = state.backend.get(Table::Catalogs, &key)?.and_then(|text| Catalog::from_stored(&text));
            let stored = stored.map(|catalog| (catalog.digest(), CATALOGS.get(catalog.digest(), || catalog)));
            Ok((stored, state.read(Table::Catalogs, &format!("{key}/asked"))?))
        });
        let Ok((stored, asked_at)) = read.await else { return };
        loading.has_read_store = true;
        if let Some((digest, catalog)) = stored {
            loading.stored = Some(digest);
            self.asked_at.fetch_min(asked_at.unwrap_or(0), Ordering::Relaxed);
            self.publish(catalog);
        }
    }

    /// Asks the upstream. Those who ask while it is being asked get that outcome.
    pub async fn refresh(&self, controls: &Controls) -> Result<Arc<Catalog>, Failure> {
        self.refresh_since(Instant::now(), controls).await
    }

    async fn refresh_since(&self, arrived: Instant, controls: &Controls) -> Result<Arc<Catalog>, Failure> {
        let mut loading = self.loading.lock().await;
        let outcome = match &loading.last {
            Some((ended, outcome)) if *ended > arrived && !self.upstream.has_news.load(Ordering::Relaxed) => {
                outcome.clone()
            }
            _ => {
                let outcome = self.ask(&mut loading, controls).await.map_err(Failure::before_call);
                loading.last.insert((Instant::now(), outcome)).1.clone()
            }
        };
        outcome.map(|()| self.current().unwrap_or_default())
    }

    async fn ask(&self, loading: &mut Loading, controls: &Controls) -> Result<(), Failure> {
        self.read_store(loading).await;
        self.asked_at.store(now_ms(), Ordering::Relaxed);
        self.asking_since.lock().get_or_insert_with(Instant::now);
        self.upstream.has_news.store(false, Ordering::Relaxed);
        // Declared tools are the operator's own files, whose changes need no acceptance.
        let is_declared = self.upstream.config.http_tools.is_some();
        let old = self.current().filter(|_| !is_declared).unwrap_or_default();
        let fetched =
            tokio::time::timeout(self.upstream.config.timeout * 4, fetch(&self.upstream, &old, controls)).await;
        let fetched = fetched.unwrap_or_else(|_| Err(Failure::late_list()));
        let catalog = fetched.inspect_err(|failure| self.upstream.health.fail(failure, true))?;
        self.schemas.lock().clear();

        let digest = catalog.digest();
        let catalog = CATALOGS.get(digest, || catalog);
        if loading.has_read_store {
            let (key, text) = (self.key.clone(), (loading.stored != Some(digest)).then(|| catalog.to_stored()));
            let written = self.state.run(move |state| {
                text.iter().try_for_each(|value| {
                    state.backend.put(Table::Catalogs, &key, Some(StoredValue { value, lifetime: None }))
                })?;
                state.write(Table::Catalogs, &format!("{key}/asked"), &now_ms(), None)
            });
            loading.stored = written.await.ok().map(|()| digest);
        }
        self.publish(catalog);
        Ok(())
    }

    fn publish(&self, catalog: Arc<Catalog>) {
        if !self.current.swap(Some(catalog.clone())).is_some_and(|old| Arc::ptr_eq(&old, &catalog)) {
            self.version.fetch_add(1, Ordering::Release);
            self.upstream.announce(Change::Offerings);
        }
    }
}
