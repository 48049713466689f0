//! The server's way into the log: a queue, and one thread that writes it in batches.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::{Entry, Event, Head, Journal, Line};

/// How long records that nobody waits for are gathered before they are written.
const GATHER: Duration = Duration::from_millis(25);
const FULL_BATCH: usize = 1 << 20;
const RETRY: Duration = Duration::from_millis(200);
const SYNC_EVERY: Duration = Duration::from_secs(1);
const EXPIRE_EVERY: Duration = Duration::from_secs(600);
/// With this much unwritten, no more calls are admitted.
const BACKLOG: usize = 64 << 20;
/// With this much, records of refusals are only counted. Those of calls that were sent are always kept.
const MAX_HELD: usize = 2 * BACKLOG;

#[derive(Debug)]
pub struct Unavailable;

#[derive(Default)]
struct Queue {
    entries: Vec<Entry>,
    /// Of the entries here and in the batch that is being written.
    size: usize,
    waiting: Vec<oneshot::Sender<()>>,
    /// Set when those who wait have stopped coming.
    is_due: bool,
    dropped: u64,
    is_closing: bool,
}

struct Shared {
    queue: Mutex<Queue>,
    wake: Condvar,
    is_writable: AtomicBool,
    retention_ms: AtomicU64,
    head: Mutex<Head>,
    observer: OnceLock<Observer>,
}

type Observer = Box<dyn Fn(Line<'_>) + Send + Sync>;

pub struct Audit {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Audit {
    pub fn start(mut journal: Journal, retention: Duration) -> std::io::Result<Self> {
        journal.recover()?;
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            wake: Condvar::new(),
            is_writable: AtomicBool::new(true),
            retention_ms: AtomicU64::new(crate::store::millis(retention)),
            head: Mutex::new(journal.head),
            observer: OnceLock::new(),
        });
        let theirs = shared.clone();
        let thread = std::thread::Builder::new().name("audit".into()).spawn(move || theirs.write_batches(journal))?;
        Ok(Self { shared, thread: Mutex::new(Some(thread)) })
    }

    pub fn set_retention(&self, retention: Duration) {
        self.shared.retention_ms.store(crate::store::millis(retention), Ordering::Relaxed);
    }

    pub fn head(&self) -> Head {
        *self.shared.head.lock()
    }

    /// Shows the one observer every record that the server writes after the head that is returned.
    pub fn observe(&self, observer: impl Fn(Line<'_>) + Send + Sync + 'static) -> Head {
        let head = self.shared.head.lock();
        self.shared.observer.get_or_init(|| Box::new(observer));
        *head
    }

    pub fn backlog(&self) -> usize {
        self.shared.queue.lock().size
    }

    /// Whether a call that is admitted now can expect its record to be written.
    pub fn is_available(&self) -> bool {
        self.shared.is_writable.load(Ordering::Relaxed) && self.backlog() < BACKLOG
    }

    /// Queues a record that is never dropped.
    pub fn record(&self, entry: Entry) {
        self.shared.push(entry, None, usize::MAX);
    }

    /// Queues a record of something that had no effect, and that a client can repeat at will.
    pub fn record_if_room(&self, entry: Entry) {
        self.shared.push(entry, None, MAX_HELD);
    }

    /// Returns once the record is on disk. All who wait at the same time share one `fsync`.
    pub async fn record_durably(&self, entry: Entry) -> Result<(), Unavailable> {
        let (written, is_written) = oneshot::channel();
        if self.shared.push(entry, Some(written), usize::MAX) {
            self.shared.gather_waiters().await;
        }
        is_written.await.map_err(|_| Unavailable)
    }

    /// Writes what is queued, and stops.
    pub fn close(&self) {
        self.shared.queue.lock().is_closing = true;
        self.shared.wake.notify_one();
        self.thread.lock().take().map(JoinHandle::join);
    }
}

impl Shared {
    /// Returns whether `waiter` is the first of its batch.
    fn push(&self, entry: Entry, waiter: Option<oneshot::Sender<()>>, room: usize) -> bool {
        let mut queue = self.queue.lock();
        if queue.size > room {
            queue.dropped += 1;
            return false;
        }
        let (is_news, is_first) =
            (queue.entries.is_empty() && waiter.is_none(), waiter.is_some() && queue.waiting.is_empty());
        queue.size += entry.size();
        queue.entries.push(entry);
        let is_closing = queue.is_closing;
        queue.waiting.extend(waiter.filter(|_| !is_closing));
        drop(queue);
        if is_news {
            self.wake.notify_one();
        }
        is_first
    }

    /// Lets the calls that are about to wait too join the batch. On an idle server that takes no time.
    async fn gather_waiters(&self) {
        let mut gathered = 1;
        loop {
            tokio::task::yield_now().await;
            let mut queue = self.queue.lock();
            if std::mem::replace(&mut gathered, queue.waiting.len()) >= gathered || queue.size > FULL_BATCH {
                queue.is_due = true;
                break;
            }
        }
        self.wake.notify_one();
    }

    fn write_batches(&self, mut journal: Journal) {
        let mut batch: Vec<Entry> = Vec::new();
        let (mut unsynced_since, mut expired) = (None::<Instant>, None::<Instant>);
        loop {
            let mut queue = self.queue.lock();
            if batch.is_empty() && queue.entries.is_empty() && !queue.is_closing {
                self.wake.wait_for(&mut queue, SYNC_EVERY);
            }
            if !queue.is_due && !queue.is_closing {
                self.wake.wait_for(&mut queue, if batch.is_empty() { GATHER } else { RETRY });
            }
            if let (dropped @ 1.., true) = (queue.dropped, batch.is_empty()) {
                let mut entry = Entry::new(Event::Recovery);
                entry
                    .text("detail", "Refusals went unrecorded while the log could not be written.")
                    .value("dropped", dropped);
                (queue.dropped, queue.size) = (0, queue.size + entry.size());
                batch.push(entry);
            }
            batch.append(&mut queue.entries);
            queue.is_due = false;
            let (waiting, is_closing) = (std::mem::take(&mut queue.waiting), queue.is_closing);
            drop(queue);

            let sync =
                !waiting.is_empty() || is_closing || unsynced_since.is_some_and(|since| since.elapsed() >= SYNC_EVERY);
            if (sync || !batch.is_empty()) && self.write(&mut journal, &mut batch, sync) {
                unsynced_since = (!sync).then(|| unsynced_since.unwrap_or_else(Instant::now));
                waiting.into_iter().for_each(|waiter| _ = waiter.send(()));
            }
            if is_closing {
                return;
            }
            if expired.is_none_or(|expired| expired.elapsed() >= EXPIRE_EVERY) {
                expired = Some(Instant::now());
                if let Err(error) = journal.expire(Duration::from_millis(self.retention_ms.load(Ordering::Relaxed))) {
                    tracing::warn!(%error, "old audit records could not be removed");
                }
            }
        }
    }

    /// A batch that fails stays, and is tried again with the next.
    fn write(&self, journal: &mut Journal, batch: &mut Vec<Entry>, sync: bool) -> bool {
        let outcome = journal.append(batch, sync);
        match (self.is_writable.swap(outcome.is_ok(), Ordering::Relaxed), &outcome) {
            (true, Err(error)) => {
                tracing::error!(%error, "the audit log cannot be written, so calls are refused until it can")
            }
            (false, Ok(())) => tracing::info!("the audit log is being written again"),
            _ => {}
        }
        if outcome.is_ok() {
            let size: usize = batch.drain(..).map(|entry| entry.size()).sum();
            self.queue.lock().size -= size;
            let mut head = self.head.lock();
            self.observer.get().into_iter().for_each(|observer| journal.last_written().for_each(observer));
            *head = journal.head;
        }
        outcome.is_ok()
    }
}
