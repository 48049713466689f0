//! Locks that hold across nodes and commands, and lapse when their holder dies.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, oneshot};
use tokio::time::{Instant, sleep};
use tokio_util::task::TaskTracker;

use super::{Result, Store, StoredValue, Table};

const LEASE: Duration = Duration::from_secs(5);
const RENEWAL: Duration = Duration::from_secs(1);

type Turn = tokio::sync::Mutex<()>;

/// Within a process, those who want a lock take turns, so that only one of them asks the store.
#[derive(Default)]
pub struct Locks(Mutex<HashMap<String, Weak<Turn>>>);

/// Dropping it frees the lock.
pub struct Lock {
    lease: Arc<Lease>,
    _freed: oneshot::Sender<()>,
}

struct Lease {
    key: String,
    holder: StoredValue,
    ends: Mutex<Instant>,
    is_left_to_lapse: AtomicBool,
}

impl Locks {
    /// Waits for as long as it takes. One that is given up on in mid-claim lapses.
    pub async fn acquire(&self, store: &Store, key: String, tasks: &TaskTracker) -> Result<Lock> {
        // Chance gives other nodes their turns too.
        let pause = || sleep(Duration::from_millis(rand::random_range(2..20)));
        let turns = self.turns_at(&key);
        let turn = match turns.clone().try_lock_owned() {
            Ok(turn) => turn,
            Err(_) => {
                let turn = turns.lock_owned().await;
                pause().await;
                turn
            }
        };
        let holder = StoredValue::json(&rand::random::<u64>(), Some(LEASE));
        let lease = Arc::new(Lease { key, holder, ends: Instant::now().into(), is_left_to_lapse: false.into() });
        while !lease.write(store, None).await? {
            pause().await;
        }
        let (freed, is_freed) = oneshot::channel();
        tasks.spawn(lease.clone().hold(store.clone(), turn, is_freed));
        Ok(Lock { lease, _freed: freed })
    }

    fn turns_at(&self, key: &str) -> Arc<Turn> {
        let mut all = self.0.lock();
        all.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            if all.len() == all.capacity() {
                all.retain(|_, turns| turns.strong_count() > 0);
            }
            let turns = Arc::default();
            all.insert(key.into(), Arc::downgrade(&turns));
            turns
        })
    }
}

impl Lease {
    async fn write(&self, store: &Store, old: Option<&[u8]>) -> Result<bool> {
        let started = Instant::now();
        let is_ours = store.backend(Table::Locks).swap(Table::Locks, &self.key, old, Some(self.holder.clone())).await?;
        *self.ends.lock() = if is_ours { started + LEASE } else { started };
        Ok(is_ours)
    }

    async fn hold(self: Arc<Self>, store: Store, _turn: OwnedMutexGuard<()>, mut is_freed: oneshot::Receiver<()>) {
        let own = Some(&*self.holder.value);
        while tokio::time::timeout(RENEWAL, &mut is_freed).await.is_err() {
            if let Err(error) = self.write(&store, own).await {
                tracing::warn!(%error, "a target's lock could not be renewed");
            }
        }
        if !self.is_left_to_lapse.load(Ordering::Acquire)
            && let Err(error) = store.backend(Table::Locks).swap(Table::Locks, &self.key, own, None).await
        {
            tracing::warn!(%error, "a target's lock is left to lapse");
        }
    }
}

impl Lock {
    pub fn is_held(&self) -> bool {
        Instant::now() < *self.lease.ends.lock()
    }

    /// For work that may still be going on elsewhere: the next holder then waits some seconds more.
    pub fn leave_to_lapse(&self) {
        self.lease.is_left_to_lapse.store(true, Ordering::Release);
    }
}
