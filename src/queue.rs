//! A limit on the calls in flight at a site or server. Callers who wait take turns, so none can crowd out another.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

pub struct FairQueue {
    /// How many calls one caller may have waiting.
    max_waiting: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    capacity: usize,
    in_flight: usize,
    /// The first has the next turn.
    lanes: VecDeque<Lane>,
}

/// One caller's waiting calls, oldest first.
struct Lane {
    owner: Arc<str>,
    waiters: VecDeque<oneshot::Sender<ConcurrencyPermit>>,
}

/// A place among the calls in flight. On drop it goes to whoever is next.
pub struct ConcurrencyPermit(Option<Arc<FairQueue>>);

pub enum QueueEntry {
    Granted(ConcurrencyPermit),
    /// Dropping it leaves the queue.
    Waiting(oneshot::Receiver<ConcurrencyPermit>),
    /// This caller has too many calls waiting.
    Full,
}

impl FairQueue {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { max_waiting: (capacity * 16).max(64), state: State { capacity, ..State::default() }.into() })
    }

    /// For calls that another queue has let through, and so bounded.
    pub fn with_long_lanes(capacity: usize) -> Arc<Self> {
        Arc::new(Self { max_waiting: 1 << 16, state: State { capacity, ..State::default() }.into() })
    }

    /// Calls that are in flight or wait already meet it as places come free.
    pub fn set_capacity(&self, capacity: usize) {
        self.state.lock().capacity = capacity;
    }

    pub fn capacity(&self) -> usize {
        self.state.lock().capacity
    }

    pub fn enter(self: &Arc<Self>, owner: &Arc<str>) -> QueueEntry {
        let mut state = self.state.lock();
        if state.in_flight < state.capacity {
            state.in_flight += 1;
            return QueueEntry::Granted(ConcurrencyPermit(Some(self.clone())));
        }
        let (sender, receiver) = oneshot::channel();
        let Some(lane) = state.lanes.iter_mut().find(|lane| lane.owner == *owner) else {
            state.lanes.push_back(Lane { owner: owner.clone(), waiters: [sender].into() });
            return QueueEntry::Waiting(receiver);
        };

        if lane.waiters.len() >= self.max_waiting {
            lane.waiters.retain(|waiter| !waiter.is_closed());
        }
        if lane.waiters.len() >= self.max_waiting {
            return QueueEntry::Full;
        }
        lane.waiters.push_back(sender);
        QueueEntry::Waiting(receiver)
    }

    pub fn in_flight(&self) -> usize {
        self.state.lock().in_flight
    }

    pub fn waiting(&self) -> usize {
        self.state.lock().lanes.iter().flat_map(|lane| &lane.waiters).filter(|waiter| !waiter.is_closed()).count()
    }

    /// The lock is not held while a place is handed over: a waiter who leaves at that moment releases it again.
    fn release(self: &Arc<Self>) {
        while let Some(waiter) = self.next_or_free() {
            match waiter.send(ConcurrencyPermit(Some(self.clone()))) {
                Ok(()) => return,
                // Emptied, so that its drop does not release the place a second time.
                Err(mut unwanted) => unwanted.0 = None,
            }
        }
    }

    /// Whoever has the next turn. With nobody waiting, the place becomes free.
    fn next_or_free(&self) -> Option<oneshot::Sender<ConcurrencyPermit>> {
        let mut state = self.state.lock();
        while state.in_flight <= state.capacity
            && let Some(mut lane) = state.lanes.pop_front()
        {
            if let Some(waiter) = std::iter::from_fn(|| lane.waiters.pop_front()).find(|waiter| !waiter.is_closed()) {
                state.lanes.push_back(lane);
                return Some(waiter);
            }
        }
        state.in_flight -= 1;
        None
    }
}

impl Drop for ConcurrencyPermit {
    fn drop(&mut self) {
        if let Some(queue) = self.0.take() {
            queue.release();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_take_turns_and_each_has_a_bound_of_its_own() {
        let queue = FairQueue::new(1);
        let QueueEntry::Granted(mut permit) = queue.enter(&"hog".into()) else { panic!() };
        let mut waiting = Vec::new();
        for owner in ["hog"; 100].into_iter().chain(["other"; 2]) {
            if let QueueEntry::Waiting(receiver) = queue.enter(&owner.into()) {
                waiting.push((owner, receiver));
            }
        }
        assert_eq!(queue.waiting(), 64 + 2);
        waiting.drain(..10);
        let mut order = Vec::new();
        for _ in 0..5 {
            drop(permit);
            let mut granted =
                waiting.iter_mut().filter_map(|(owner, receiver)| Some((*owner, receiver.try_recv().ok()?)));
            let owner;
            (owner, permit) = granted.next().unwrap();
            order.push(owner);
        }
        assert_eq!(order, ["hog", "other", "hog", "other", "hog"]);
        drop((waiting, permit));
        assert_eq!((queue.in_flight(), queue.waiting()), (0, 0));
    }
}
