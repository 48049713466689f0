//! The way into the log: a queue, and one thread that writes it in batches.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::entry::Entry;
use super::event::Event;
use super::head::Head;
use super::journal::Journal;
use super::line::Line;
use crate::disk::reserve::{self, Space};

/// How long records that nobody waits for are gathered before they are written.
const LINGER: Duration = Duration::from_millis(25);
const FULL_BATCH: usize = 1 << 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(2);
const EXPIRE_INTERVAL: Duration = Duration::from_secs(600);
/// The free space is measured every second, and after so many bytes.
const MEASURE_BYTES: usize = 256 << 10;
/// With this much unwritten, no more calls are admitted.
const MAX_BACKLOG: usize = 64 << 20;
/// With this much, records of refusals are only counted. Those of calls that were sent are always kept.
const MAX_HELD: usize = 2 * MAX_BACKLOG;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

type Waiter = oneshot::Sender<Result<(), Unavailable>>;

#[derive(Default)]
struct Queue {
    entries: Vec<Entry>,
    /// Of the entries here and in the batch that is being written.
    size: usize,
    waiters: Vec<Waiter>,
    /// Set when no more waiters are about to join.
    is_due: bool,
    dropped: u64,
    is_closing: bool,
}

impl Queue {
    fn push(&mut self, entry: Entry) {
        self.size += entry.size();
        self.entries.push(entry);
    }
}

struct Shared {
    queue: Mutex<Queue>,
    wake: Condvar,
    is_writable: AtomicBool,
    /// 0 while only the reserve is left.
    free_bytes: AtomicU64,
    /// `None` for a command, which only appends.
    retention: Mutex<Option<Duration>>,
    trusted_time: Mutex<Timestamp>,
    head: Mutex<Head>,
    observer: OnceLock<Observer>,
}

type Observer = Box<dyn Fn(Line<'_>) + Send + Sync>;

pub struct Audit {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Audit {
    /// For the server, which also mends the log after a crash, and keeps it within its retention and its disk.
    pub fn for_server(mut journal: Journal, retention: Duration) -> std::io::Result<Self> {
        let unwritten = journal.recover()?;
        let audit = Self::start(journal, Some(retention))?;
        unwritten.into_iter().for_each(|entry| audit.record(entry));
        Ok(audit)
    }

    pub fn for_command(journal: Journal) -> std::io::Result<Self> {
        Self::start(journal, None)
    }

    fn start(journal: Journal, retention: Option<Duration>) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            queue: Mutex::default(),
            wake: Condvar::new(),
            is_writable: AtomicBool::new(true),
            free_bytes: AtomicU64::new(u64::MAX),
            retention: Mutex::new(retention),
            trusted_time: Mutex::new(Timestamp::UNIX_EPOCH),
            head: Mutex::new(journal.head),
            observer: OnceLock::new(),
        });
        let mut writer = Writer {
            shared: shared.clone(),
            journal,
            batch: Vec::new(),
            unsynced_since: None,
            measured_at: Instant::now(),
            unmeasured_bytes: 0,
            last_expiry: None,
            last_checkpoint: None,
        };
        if retention.is_some() {
            writer.measure_space();
        }
        let thread = std::thread::Builder::new().name("audit".into()).spawn(move || writer.run())?;
        Ok(Self { shared, thread: Mutex::new(Some(thread)) })
    }

    pub fn set_retention(&self, retention: Duration) {
        *self.shared.retention.lock() = Some(retention);
    }

    /// A recent time that a wrong clock is unlikely to have put ahead, for deciding what to delete.
    pub fn trusted_time(&self) -> Timestamp {
        *self.shared.trusted_time.lock()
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

    pub fn free_bytes(&self) -> u64 {
        self.shared.free_bytes.load(Ordering::Relaxed)
    }

    /// Whether a call that is admitted now can expect its record to be written.
    pub fn is_available(&self) -> bool {
        self.shared.is_writable.load(Ordering::Relaxed) && self.free_bytes() > 0 && self.backlog() < MAX_BACKLOG
    }

    /// Queues a record that is never dropped.
    pub fn record(&self, entry: Entry) {
        let mut queue = self.shared.queue.lock();
        queue.push(entry);
        let is_first = queue.entries.len() == 1;
        drop(queue);
        if is_first {
            self.shared.wake.notify_one();
        }
    }

    /// Queues a record of something that had no effect, and that a client can repeat at will.
    pub fn record_if_room(&self, entry: Entry) {
        if self.free_bytes() > 0 && self.backlog() <= MAX_HELD {
            self.record(entry);
        } else {
            self.shared.queue.lock().dropped += 1;
        }
    }

    /// Returns once the record is on disk. All who wait at the same time share one `fsync`.
    pub async fn record_durably(&self, entry: Entry) -> Result<(), Unavailable> {
        let (waiter, written) = oneshot::channel();
        let is_first = {
            let mut queue = self.shared.queue.lock();
            queue.push(entry);
            if !queue.is_closing {
                queue.waiters.push(waiter);
            }
            queue.waiters.len() == 1
        };
        if is_first {
            self.gather_waiters().await;
        }
        written.await.map_err(|_| Unavailable("the log has been closed".into()))?
    }

    /// Lets the calls that are about to wait too join the batch. On an idle server that takes no time.
    async fn gather_waiters(&self) {
        let mut gathered = 1;
        loop {
            tokio::task::yield_now().await;
            let mut queue = self.shared.queue.lock();
            if queue.waiters.len() <= gathered || queue.size > FULL_BATCH {
                queue.is_due = true;
                break;
            }
            gathered = queue.waiters.len();
        }
        self.shared.wake.notify_one();
    }

    /// Writes what is queued, and stops.
    pub fn close(&self) {
        self.shared.queue.lock().is_closing = true;
        self.shared.wake.notify_one();
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        self.close();
    }
}

struct Writer {
    shared: Arc<Shared>,
    journal: Journal,
    /// A batch that fails stays, and is tried again with the next.
    batch: Vec<Entry>,
    unsynced_since: Option<Instant>,
    measured_at: Instant,
    unmeasured_bytes: usize,
    /// When old records were last removed, and under which retention.
    last_expiry: Option<(Instant, Duration)>,
    last_checkpoint: Option<Instant>,
}

impl Writer {
    fn run(mut self) {
        loop {
            self.maintain();
            let (waiters, is_closing) = self.take_batch();
            let is_sync_due = self.unsynced_since.is_some_and(|since| is_closing || since.elapsed() >= SYNC_INTERVAL);
            if is_sync_due || !self.batch.is_empty() {
                let outcome = self.write(is_sync_due || is_closing || !waiters.is_empty());
                for waiter in waiters {
                    let _ = waiter.send(outcome.clone());
                }
            }
            if is_closing {
                // A command that has written nothing has nothing to sign.
                if self.journal.head != Head::START {
                    self.checkpoint(false);
                }
                return;
            }
        }
    }

    /// It also finds out whether the log has lost its end.
    fn checkpoint(&mut self, is_open: bool) {
        self.last_checkpoint = Some(Instant::now());
        // On a full disk, that has been said already.
        let has_room = self.shared.free_bytes.load(Ordering::Relaxed) > 0 && self.batch.is_empty();
        if let Some(error) = self.journal.checkpoint(is_open).err().filter(|_| has_room) {
            tracing::warn!(%error, "the audit log's newest records are not signed");
        }
        *self.shared.head.lock() = self.journal.head;
    }

    /// Waits for records, and a little for more. Returns those who wait for them, and whether they are the last.
    fn take_batch(&mut self) -> (Vec<Waiter>, bool) {
        let mut queue = self.shared.queue.lock();
        if self.batch.is_empty() && queue.entries.is_empty() && !queue.is_closing {
            self.shared.wake.wait_for(&mut queue, SYNC_INTERVAL);
        }
        if !queue.is_due && !queue.is_closing {
            self.shared.wake.wait_for(&mut queue, if self.batch.is_empty() { LINGER } else { RETRY_INTERVAL });
        }
        let has_room = self.batch.is_empty() && self.shared.free_bytes.load(Ordering::Relaxed) > 0;
        if queue.dropped > 0 && (has_room || queue.is_closing) {
            let mut entry = Entry::new(Event::Recovery);
            entry.text("detail", "Refusals went unrecorded while the log could not be written.");
            entry.value("dropped", std::mem::take(&mut queue.dropped));
            queue.push(entry);
        }
        self.batch.append(&mut queue.entries);
        queue.is_due = false;
        (std::mem::take(&mut queue.waiters), queue.is_closing)
    }

    fn write(&mut self, sync: bool) -> Result<(), Unavailable> {
        let outcome = self.journal.append(&self.batch, sync);
        match (self.shared.is_writable.swap(outcome.is_ok(), Ordering::Relaxed), &outcome) {
            (true, Err(error)) => {
                tracing::error!(%error, "the audit log cannot be written, so calls are refused until it can")
            }
            (false, Ok(())) => tracing::info!("the audit log is being written again"),
            _ => {}
        }
        self.unmeasured_bytes += self.batch.iter().map(Entry::line_len).sum::<usize>();
        outcome.map_err(|error| Unavailable(error.to_string()))?;
        self.unsynced_since = if sync { None } else { self.unsynced_since.or(Some(Instant::now())) };
        let size: usize = self.batch.drain(..).map(|entry| entry.size()).sum();
        self.shared.queue.lock().size -= size;
        let mut head = self.shared.head.lock();
        if let Some(observer) = self.shared.observer.get() {
            self.journal.last_written().for_each(observer);
        }
        *head = self.journal.head;
        Ok(())
    }

    fn maintain(&mut self) {
        let Some(retention) = *self.shared.retention.lock() else { return };
        let is_short_of_room = self.shared.free_bytes.load(Ordering::Relaxed) == 0 || !self.batch.is_empty();
        let interval = if is_short_of_room { SYNC_INTERVAL } else { EXPIRE_INTERVAL };
        if self.last_expiry.is_none_or(|(when, under)| under != retention || when.elapsed() >= interval) {
            self.last_expiry = Some((Instant::now(), retention));
            if let Err(error) = self.expire(retention) {
                tracing::warn!(%error, "old audit records could not be removed");
            }
        }
        if self.last_checkpoint.is_none_or(|when| when.elapsed() >= CHECKPOINT_INTERVAL) {
            self.checkpoint(true);
        }
        if self.unmeasured_bytes >= MEASURE_BYTES
            || self.measured_at.elapsed() >= SYNC_INTERVAL
            || !self.batch.is_empty()
        {
            self.measure_space();
        }
    }

    fn expire(&mut self, retention: Duration) -> std::io::Result<()> {
        *self.shared.trusted_time.lock() = self.journal.trusted_time()?;
        if let Some(unwritten) = self.journal.expire(retention)? {
            self.shared.queue.lock().push(unwritten);
        }
        *self.shared.head.lock() = self.journal.head;
        Ok(())
    }

    fn measure_space(&mut self) {
        (self.measured_at, self.unmeasured_bytes) = (Instant::now(), 0);
        let free = match reserve::maintain(&self.journal.dir) {
            Ok(Space::Free(bytes)) => bytes,
            Ok(Space::Full) => 0,
            Err(error) => return tracing::warn!(%error, "the free space on the disk cannot be measured"),
        };
        match (self.shared.free_bytes.swap(free, Ordering::Relaxed), free) {
            (1.., 0) => tracing::error!("the disk is full, so calls are refused until there is room"),
            (0, 1..) => tracing::info!("the disk has room again"),
            _ => {}
        }
    }
}
