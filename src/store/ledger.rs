//! The arithmetic of budgets: never more than so many items in any window of a given length.
//!
//! Spending is kept in slots of a hundredth of the window. A slot counts until a whole window after
//! its end, so items come free up to 1% late, and never early.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::clock::millis;
use crate::policy::Quota;

const SLOTS: u64 = 100;
/// A slot that lies further ahead than this was written under a wrong clock, and would never expire.
const MAX_CLOCK_SKEW: u64 = 3_600_000;

#[derive(Clone, Debug)]
pub struct Budget {
    pub key: String,
    pub quota: Quota,
}

/// The end of each slot, and the items spent in it. Oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ledger(Vec<(u64, u64)>);

#[derive(Debug, PartialEq, Eq)]
pub struct Shortfall {
    /// Which of the budgets ran short.
    pub index: usize,
    pub left: u64,
    /// `None` where the call is larger than the whole budget.
    pub wait: Option<Duration>,
}

impl Budget {
    fn window(&self) -> u64 {
        millis(self.quota.window.0)
    }

    /// The end of the slot that `now` lies in.
    pub fn slot(&self, now: u64) -> u64 {
        (now + 1).next_multiple_of(self.window().div_ceil(SLOTS))
    }

    /// The ends of the slots that count at `now`.
    pub fn live_slots(&self, now: u64) -> RangeInclusive<u64> {
        (now + 1).saturating_sub(self.window())..=self.slot(now) + MAX_CLOCK_SKEW
    }

    pub fn lifetime(&self) -> Duration {
        self.quota.window.0 * 2
    }

    /// A stored ledger without the slots that no longer count.
    pub fn current(&self, stored: Option<Ledger>, now: u64) -> Ledger {
        let mut ledger = stored.unwrap_or_default();
        ledger.0.retain(|(end, _)| self.live_slots(now).contains(end));
        ledger
    }

    pub fn left(&self, ledger: &Ledger) -> u64 {
        u64::from(self.quota.count.get()).saturating_sub(ledger.0.iter().map(|(_, items)| items).sum())
    }

    pub fn shortfall(&self, index: usize, ledger: &Ledger, items: u64, now: u64) -> Option<Shortfall> {
        let left = self.left(ledger);
        (left < items).then(|| Shortfall { index, left, wait: self.wait(ledger.clone(), items, now) })
    }

    /// How long until `items` fit.
    fn wait(&self, mut ledger: Ledger, items: u64, now: u64) -> Option<Duration> {
        while !ledger.0.is_empty() {
            let (end, _) = ledger.0.remove(0);
            if self.left(&ledger) >= items {
                return Some(Duration::from_millis(end + self.window() - now));
            }
        }
        None
    }
}

impl Ledger {
    /// Returns the slot that took the items: a later one than `slot` if another node's clock is ahead.
    pub fn add(&mut self, slot: u64, items: u64) -> u64 {
        let (end, spent) = match self.0.last_mut().filter(|(last, _)| *last >= slot) {
            Some(last) => last,
            None => self.0.push_mut((slot, 0)),
        };
        *spent += items;
        *end
    }

    pub fn subtract(&mut self, slot: u64, items: u64) {
        for (_, spent) in self.0.iter_mut().filter(|(end, _)| *end == slot) {
            *spent = spent.saturating_sub(items);
        }
    }
}
