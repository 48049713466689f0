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
    /// How many of the ledger's units make one of the quota's.
    pub scale: u64,
    /// What a call takes from it, in the ledger's units.
    pub amount: u64,
    /// Set where it counts different sites: the one that is called.
    pub site: Option<String>,
}

/// Oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ledger(Vec<Slot>);

/// When it ends and what was spent in it. In a ledger of sites, each has one slot: that of its last call, with
/// the number of its calls.
#[derive(Clone, Serialize, Deserialize)]
struct Slot(u64, u64, #[serde(default, skip_serializing_if = "Option::is_none")] Option<String>);

#[derive(Debug, PartialEq, Eq)]
pub struct Shortfall {
    /// Which of the budgets ran short.
    pub index: usize,
    pub left: u64,
    /// `None` where the call is larger than the whole budget.
    pub wait: Option<Duration>,
}

impl Budget {
    /// One that counts items, one at a time.
    pub fn new(key: String, quota: Quota) -> Self {
        Self { key, quota, scale: 1, amount: 1, site: None }
    }

    pub fn limit(&self) -> u64 {
        u64::from(self.quota.count.get()) * self.scale
    }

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
        ledger.0.retain(|Slot(end, ..)| self.live_slots(now).contains(end));
        ledger
    }

    pub fn left(&self, ledger: &Ledger) -> u64 {
        self.limit().saturating_sub(ledger.spent())
    }

    fn fits(&self, ledger: &Ledger) -> bool {
        let is_counted = self.site.is_some() && ledger.0.iter().any(|Slot(.., site)| *site == self.site);
        ledger.spent().saturating_add(if is_counted { 0 } else { self.amount }) <= self.limit()
    }

    pub fn shortfall(&self, index: usize, ledger: &Ledger, now: u64) -> Option<Shortfall> {
        (!self.fits(ledger)).then(|| Shortfall { index, left: self.left(ledger), wait: self.wait(ledger.clone(), now) })
    }

    /// How long until the call fits.
    fn wait(&self, mut ledger: Ledger, now: u64) -> Option<Duration> {
        while !ledger.0.is_empty() {
            let Slot(end, ..) = ledger.0.remove(0);
            if self.fits(&ledger) {
                return Some(Duration::from_millis(end + self.window() - now));
            }
        }
        None
    }

    /// Returns the slot that took the amount: a later one than that of `now` if another node's clock is ahead.
    pub fn add_to(&self, ledger: &mut Ledger, now: u64) -> u64 {
        let end = ledger.0.last().map_or(0, |Slot(end, ..)| *end).max(self.slot(now));
        let earlier: u64 = ledger.0.extract_if(.., |slot| self.owns(slot, end)).map(|Slot(_, spent, _)| spent).sum();
        ledger.0.push(Slot(end, earlier + self.amount, self.site.clone()));
        end
    }

    pub fn subtract_from(&self, ledger: &mut Ledger, end: u64) {
        for Slot(_, spent, _) in ledger.0.iter_mut().filter(|slot| self.owns(slot, end)) {
            *spent = spent.saturating_sub(self.amount);
        }
        ledger.0.retain(|Slot(_, spent, _)| *spent > 0);
    }

    fn owns(&self, Slot(own, _, site): &Slot, end: u64) -> bool {
        if self.site.is_some() { *site == self.site } else { *own == end }
    }
}

impl Ledger {
    pub fn spent(&self) -> u64 {
        self.0.iter().map(|Slot(_, spent, site)| if site.is_some() { 1 } else { *spent }).sum()
    }
}
