//! Reloading on SIGHUP, and when a file changes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::changes;
use super::tls::Certificates;
use super::watch::{FileWatcher, Fingerprint, key_of};
use crate::audit::Event;
use crate::config::{self, Config, Paths};
use crate::gateway::Gateway;
use crate::toml_schema::Severity;

/// An editor writes a file in several steps. It is read once it has been still for this long.
const DEBOUNCE: Duration = Duration::from_millis(100);
const MAX_DEBOUNCES: usize = 5;
/// Network and container mounts send no events.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

pub struct Reloader {
    paths: Arc<Paths>,
    /// The files as they were just before they were last read.
    read: Fingerprint,
    hangup: Signal,
    watcher: FileWatcher,
    certificates: Arc<Certificates>,
}

impl Reloader {
    pub fn new(paths: Paths, certificates: Arc<Certificates>) -> std::io::Result<Self> {
        let mut watcher = FileWatcher::new();
        watcher.watch(&paths);
        let (read, hangup) = (watcher.open_files.fingerprint(&paths), signal(SignalKind::hangup())?);
        Ok(Self { paths: Arc::new(paths), read, hangup, watcher, certificates })
    }

    /// When the newest of the files was written.
    pub fn files_written(&self) -> Timestamp {
        let written = |path: &Path| Timestamp::try_from(path.metadata().ok()?.modified().ok()?).ok();
        self.read.keys().filter_map(|path| written(path)).fold(Timestamp::UNIX_EPOCH, Ord::max)
    }

    pub async fn run(mut self, gateway: Arc<Gateway>) {
        loop {
            let is_asked = tokio::select! {
                _ = self.hangup.recv() => true,
                _ = timeout(POLL_INTERVAL, self.watcher.changed()) => false,
            };
            if let Err(error) = self.reload_if_changed(&gateway, is_asked).await {
                tracing::error!(error = format!("{error:#}"), "the files could not be read again");
            }
        }
    }

    async fn fingerprint(&self) -> anyhow::Result<Fingerprint> {
        let (paths, open_files) = (self.paths.clone(), self.watcher.open_files.clone());
        Ok(spawn_blocking(move || open_files.fingerprint(&paths)).await?)
    }

    /// The files once they are still, or as they are if they stay busy. `None` if they are as they were read.
    async fn changed_files(&self) -> anyhow::Result<Option<Fingerprint>> {
        sleep(DEBOUNCE).await;
        let mut files = self.fingerprint().await?;
        if files == self.read {
            return Ok(None);
        }
        for _ in 0..MAX_DEBOUNCES {
            sleep(DEBOUNCE).await;
            let before = std::mem::replace(&mut files, self.fingerprint().await?);
            if before == files && !files.values().flatten().any(|file| file.is_open) {
                break;
            }
        }
        Ok(Some(files))
    }

    async fn reload_if_changed(&mut self, gateway: &Arc<Gateway>, is_asked: bool) -> anyhow::Result<()> {
        let files = if is_asked { Some(self.fingerprint().await?) } else { self.changed_files().await? };
        let Some(files) = files else { return Ok(()) };
        let (open_files, before) = (self.watcher.open_files.clone(), files.clone());
        let is_being_written = move |path: &Path| {
            let now = open_files.state_of(path);
            now.is_some_and(|file| file.is_open) || before.get(key_of(path)).is_some_and(|before| *before != now)
        };
        let (gateway, certificates) = (gateway.clone(), self.certificates.clone());
        let (runtime, (done, is_done)) = (tokio::runtime::Handle::current(), tokio::sync::oneshot::channel());
        // A thread that ends, because the allocator keeps an old configuration's memory for the one that made it.
        std::thread::Builder::new().name("reload".into()).spawn(move || {
            let _within = runtime.enter();
            done.send(reload(&gateway, &certificates, is_being_written))
        })?;
        if let Some(paths) = is_done.await.context("the reload broke off")? {
            self.watcher.watch(&paths);
            self.paths = Arc::new(paths);
        }
        // A file that changed while it was being read still differs from how it was before, and is read again.
        self.read = self.fingerprint().await?;
        for (path, state) in &mut self.read {
            *state = files.get(path).copied().unwrap_or(*state);
        }
        Ok(())
    }
}

/// Returns the files to watch from now on.
fn reload(gateway: &Gateway, certificates: &Certificates, is_being_written: impl Fn(&Path) -> bool) -> Option<Paths> {
    let running = &gateway.snapshot().config;
    let mut loaded = match config::load(&running.path) {
        Ok(loaded) => loaded,
        Err(error) => {
            report(gateway, running, &[format!("{error:#}")]);
            return None;
        }
    };
    loaded.refuse_unfinished(running, is_being_written);
    let mut errors = Vec::new();
    for problem in loaded.problems.sorted() {
        let text = loaded.config.masker.text(&problem.to_string()).into_owned();
        if problem.severity == Severity::Warning { tracing::warn!("{text}") } else { errors.push(text) }
    }
    let config =
        if errors.is_empty() { with_fixed_settings(loaded.config, running) } else { config::tighten(running, &loaded) };
    certificates.take_from(&config);
    gateway.apply(config);
    report(gateway, running, &errors);
    Some(loaded.paths)
}

fn report(gateway: &Gateway, earlier: &Config, errors: &[String]) {
    let changes = changes::summary(earlier, &gateway.snapshot().config);
    let detail = if let Some(first) = errors.first() {
        errors.iter().for_each(|error| tracing::error!("{error}"));
        tracing::error!(
            "the files have mistakes, so only the changes that tighten are in force: see `sitewarden check`"
        );
        format!("A reload failed, and only the changes that tighten are in force: {first}{changes}")
    } else {
        tracing::info!(sites = gateway.snapshot().config.sites.len(), "reloaded");
        format!("The configuration was reloaded.{changes}")
    };
    gateway.record_configuration(Event::Reload, Some(earlier), &detail);
    gateway.metrics().config_ok.set(errors.is_empty().into());
    gateway.metrics().reloads.with_label_values(&[if errors.is_empty() { "ok" } else { "error" }]).inc();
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
