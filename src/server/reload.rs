//! Reloading on SIGHUP, and when a file changes.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{RecommendedWatcher, RecursiveMode, Watcher};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::note;
use super::tls::Certificates;
use crate::audit::Event;
use crate::config::{self, Config, Paths};
use crate::gateway::Gateway;
use crate::toml_schema::Severity;

/// An editor writes a file in several steps. It is read once it has been still for this long.
const SETTLE: Duration = Duration::from_millis(100);
/// Network and container mounts send no events.
const POLL: Duration = Duration::from_secs(5);

pub struct Reloader {
    paths: Arc<Paths>,
    /// The files as they were just before they were last read.
    read: Fingerprint,
    hangup: Signal,
    changed: Arc<Notify>,
    watcher: Option<RecommendedWatcher>,
    certificates: Arc<Certificates>,
}

type Fingerprint = Vec<(PathBuf, Option<(u64, u64, i64, i64)>)>;

fn fingerprint(paths: &Paths) -> Fingerprint {
    let matches = paths.patterns.iter().flat_map(|pattern| Paths::expand(pattern).unwrap_or_default());
    let all: BTreeSet<_> =
        paths.files.iter().map(|path| path.strip_prefix(".").unwrap_or(path).into()).chain(matches).collect();
    let stat =
        |path: &PathBuf| path.metadata().ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
    all.into_iter().map(|path| (path.clone(), stat(&path))).collect()
}

impl Reloader {
    pub fn new(paths: Paths, certificates: Arc<Certificates>) -> std::io::Result<Self> {
        let changed = Arc::new(Notify::new());
        let theirs = changed.clone();
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            if !event.is_ok_and(|event| event.kind.is_access()) {
                theirs.notify_one();
            }
        });
        let watcher =
            watcher.inspect_err(|error| tracing::warn!(%error, "files cannot be watched, so they are polled")).ok();
        let mut reloader = Self {
            read: fingerprint(&paths),
            paths: Arc::new(paths),
            hangup: signal(SignalKind::hangup())?,
            changed,
            watcher,
            certificates,
        };
        reloader.watch_folders();
        Ok(reloader)
    }

    /// Folders, because editors and Kubernetes replace files rather than write to them.
    fn watch_folders(&mut self) {
        let fixed_part =
            |pattern: &String| Path::new(pattern.split(['*', '?', '[']).next().unwrap_or_default()).join("_");
        let files = self.paths.files.iter().cloned().chain(self.paths.patterns.iter().map(fixed_part));
        let folders: BTreeSet<_> = files.map(|file| crate::disk::dir_of(&file).to_owned()).collect();
        for folder in folders {
            // One that does not exist yet is noticed through its parent, or by polling.
            self.watcher.as_mut().map(|watcher| watcher.watch(&folder, RecursiveMode::NonRecursive));
        }
    }

    async fn now(&self) -> Fingerprint {
        let paths = self.paths.clone();
        spawn_blocking(move || fingerprint(&paths)).await.unwrap_or_default()
    }

    pub async fn run(mut self, gateway: Arc<Gateway>) {
        loop {
            let is_asked = tokio::select! {
                _ = self.hangup.recv() => true,
                () = async { tokio::select! { () = self.changed.notified() => {}, () = sleep(POLL) => {} }; sleep(SETTLE).await } => false,
            };
            let mut now = self.now().await;
            if !is_asked && now == self.read {
                continue;
            }
            for _ in (0..5).filter(|_| !is_asked) {
                sleep(SETTLE).await;
                if std::mem::replace(&mut now, self.now().await) == now {
                    break;
                }
            }
            let (gateway, certificates) = (gateway.clone(), self.certificates.clone());
            let (runtime, (done, is_done)) = (tokio::runtime::Handle::current(), tokio::sync::oneshot::channel());
            // A thread that ends, because the allocator keeps an old configuration's memory for the one that made it.
            let _ = std::thread::Builder::new().name("reload".into()).spawn(move || {
                let _within = runtime.enter();
                done.send(reload(&gateway, &certificates))
            });
            if let Ok(Some(paths)) = is_done.await {
                self.paths = Arc::new(paths);
                self.watch_folders();
            }
            // A file that changed while it was being read still differs from how it was before, and is read again.
            let before: std::collections::HashMap<_, _> = now.into_iter().collect();
            self.read = self
                .now()
                .await
                .into_iter()
                .map(|(path, stat)| (path.clone(), before.get(&path).copied().unwrap_or(stat)))
                .collect();
        }
    }
}

/// Returns the files to watch from now on.
fn reload(gateway: &Gateway, certificates: &Certificates) -> Option<Paths> {
    let running = gateway.snapshot();
    let loaded = config::load(&running.config.path);
    let mut errors = Vec::from_iter(loaded.as_ref().err().map(|error| format!("{error:#}")));
    let paths = loaded.ok().map(|loaded| {
        for problem in loaded.problems.sorted() {
            let text = loaded.config.masker.text(&problem.to_string()).into_owned();
            if problem.severity == Severity::Warning { tracing::warn!("{text}") } else { errors.push(text) }
        }
        let config = if errors.is_empty() {
            with_fixed_settings(loaded.config.clone(), &running.config)
        } else {
            running.config.tightened_by(&loaded)
        };
        certificates.take_from(&config);
        gateway.apply(config);
        loaded.paths
    });
    match errors.first() {
        None => {
            tracing::info!(sites = gateway.snapshot().config.sites.len(), "reloaded");
            note(gateway, Event::Reload, "The configuration was reloaded.");
        }
        Some(first) => {
            errors.iter().for_each(|error| tracing::error!("{error}"));
            tracing::error!(
                "the files have mistakes, so the running configuration stays in force: see `sitewarden check`"
            );
            note(
                gateway,
                Event::Reload,
                &format!("A reload failed, and the running configuration stays in force: {first}"),
            );
        }
    }
    gateway.metrics.config_ok.set(errors.is_empty().into());
    gateway.metrics.reloads.with_label_values(&[if errors.is_empty() { "ok" } else { "error" }]).inc();
    paths
}

/// Some settings hold from start to stop.
fn with_fixed_settings(next: Config, running: &Config) -> Config {
    let fixed = |config: &Config| {
        let store = [&config.store.url, &config.store.key]
            .map(|secret| secret.as_ref().map(|secret| secrecy::ExposeSecret::expose_secret(secret).to_owned()));
        (config.listen, config.admin_listen, config.data_dir.clone(), config.workers, config.tls.is_some(), store)
    };
    if fixed(&next) == fixed(running) {
        return next;
    }
    tracing::warn!(
        "listen, admin_listen, data_dir, workers, [store] and turning TLS on or off take effect at the next start"
    );
    let is_moving = (next.listen, next.tls.is_some()) != (running.listen, running.tls.is_some());
    let Config { listen, admin_listen, data_dir, workers, store, public_url, tls, .. } = running.clone();
    let (public_url, tls) = if is_moving { (public_url, tls) } else { (next.public_url.clone(), next.tls.clone()) };
    Config { listen, admin_listen, data_dir, workers, store, public_url, tls, ..next }
}
