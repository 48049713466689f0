//! Noticing that the configuration's files have changed, and which of them are still being written.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::config::Paths;

/// A file can also be changed without being opened, and is then never closed.
const WRITER_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileState {
    inode: u64,
    len: u64,
    changed: (i64, i64),
    pub is_open: bool,
}

/// `None` for a file that cannot be read.
pub type Fingerprint = BTreeMap<PathBuf, Option<FileState>>;

/// The files that have been written to and not closed, by inode, each with its last write.
#[derive(Clone, Default)]
pub struct OpenFiles(Arc<Mutex<HashMap<u64, Instant>>>);

impl OpenFiles {
    fn note(&self, event: &notify::Event) {
        let mut open = self.0.lock();
        open.retain(|_, written| written.elapsed() < WRITER_TIMEOUT);
        for file in event.paths.iter().filter_map(|path| path.metadata().ok()) {
            match event.kind {
                // Only inotify reports that a file is closed.
                EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                    _ = open.insert(file.ino(), Instant::now())
                }
                EventKind::Access(AccessKind::Close(AccessMode::Write)) | EventKind::Modify(ModifyKind::Name(_)) => {
                    _ = open.remove(&file.ino())
                }
                _ => {}
            }
        }
    }

    pub fn state_of(&self, path: &Path) -> Option<FileState> {
        let file = path.metadata().ok()?;
        let is_open = self.0.lock().get(&file.ino()).is_some_and(|written| written.elapsed() < WRITER_TIMEOUT);
        Some(FileState { inode: file.ino(), len: file.len(), changed: (file.ctime(), file.ctime_nsec()), is_open })
    }

    pub fn fingerprint(&self, paths: &Paths) -> Fingerprint {
        // A glob that cannot be expanded stands as one unreadable file, and the reload says why.
        let matches =
            paths.patterns.iter().flat_map(|pattern| Paths::expand(pattern).unwrap_or_else(|_| vec![pattern.into()]));
        paths.files.iter().cloned().chain(matches).map(|path| (key_of(&path).into(), self.state_of(&path))).collect()
    }
}

/// A file's name in a [`Fingerprint`].
pub fn key_of(path: &Path) -> &Path {
    path.strip_prefix(".").unwrap_or(path)
}

pub struct FileWatcher {
    pub open_files: OpenFiles,
    changed: Arc<Notify>,
    watcher: Option<RecommendedWatcher>,
}

impl FileWatcher {
    pub fn new() -> Self {
        let (open_files, changed) = (OpenFiles::default(), Arc::new(Notify::new()));
        let (open, signal) = (open_files.clone(), changed.clone());
        let watcher = notify::recommended_watcher(move |event: notify::Result<notify::Event>| {
            if let Ok(event) = &event {
                if event.kind.is_access() && event.kind != EventKind::Access(AccessKind::Close(AccessMode::Write)) {
                    return;
                }
                open.note(event);
            }
            signal.notify_one();
        });
        let watcher =
            watcher.inspect_err(|error| tracing::warn!(%error, "files cannot be watched, so they are polled")).ok();
        Self { open_files, changed, watcher }
    }

    /// Watches their folders, because editors and Kubernetes replace files rather than write to them.
    pub fn watch(&mut self, paths: &Paths) {
        let Some(watcher) = &mut self.watcher else { return };
        let fixed_part = |pattern: &String| {
            Path::new(pattern.split_once(['*', '?', '[']).map_or(&**pattern, |(fixed, _)| fixed)).join("_")
        };
        // A link's own folder hears nothing of writes to its target.
        let targets = paths.files.iter().filter(|file| file.is_symlink()).filter_map(|file| file.canonicalize().ok());
        let files = paths.files.iter().cloned().chain(targets).chain(paths.patterns.iter().map(fixed_part));
        for folder in files.map(|file| crate::disk::dir_of(&file).to_owned()).collect::<BTreeSet<_>>() {
            // One that does not exist yet is noticed through its parent, or by polling.
            let _ = watcher.watch(&folder, RecursiveMode::NonRecursive);
        }
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}
