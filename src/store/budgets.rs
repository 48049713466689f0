//! Budgets: never more than so many items in any window of a given length.
//!
//! Spending is kept in slots of a hundredth of the window. A slot counts until a whole window after
//! its end, so items come free up to 1% late, and never early.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Result, Store, Table, Update, millis, now_ms};
use crate::policy::Quota;

const SLOTS: u64 = 100;

#[derive(Clone, Debug)]
pub struct Budget {
    pub key: String,
    pub quota: Quota,
}

/// The end of each slot, and the items spent in it. Oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Ledger(Vec<(u64, u64)>);

/// What was spent, so that it can be given back.
#[derive(Debug, Default)]
pub struct Receipt {
    items: u64,
    slots: Vec<(Budget, u64)>,
}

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

    fn current(&self, ledger: Option<Ledger>, now: u64) -> Ledger {
        let mut ledger = ledger.unwrap_or_default();
        ledger.0.retain(|(end, _)| end + self.window() > now);
        ledger
    }

    fn left(&self, ledger: &Ledger) -> u64 {
        u64::from(self.quota.count.get()).saturating_sub(ledger.0.iter().map(|(_, items)| items).sum())
    }

    fn stored(&self, ledger: Ledger) -> Update<Ledger> {
        Update::Put(ledger, Some(self.quota.window.0 * 2))
    }

    fn shortfall(&self, index: usize, ledger: &Ledger, items: u64, now: u64) -> Option<Shortfall> {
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

impl Store {
    /// Spends from all of the budgets or from none.
    pub fn spend(&self, budgets: &[Budget], items: u64, now: u64) -> Result<Result<Receipt, Shortfall>> {
        let mut receipt = Receipt { items, slots: Vec::new() };
        for (index, budget) in budgets.iter().enumerate() {
            let spent = self.update(Table::Budgets, &budget.key, |ledger| {
                let mut ledger = budget.current(ledger, now);
                if let Some(shortfall) = budget.shortfall(index, &ledger, items, now) {
                    return (Update::Keep, Err(shortfall));
                }
                let end = (now + 1).next_multiple_of(budget.window().div_ceil(SLOTS));
                // Another node's clock may be ahead of ours. Its slot then takes our items too.
                let slot = match ledger.0.last_mut().filter(|(last, _)| *last >= end) {
                    Some(last) => last,
                    None => ledger.0.push_mut((end, 0)),
                };
                slot.1 += items;
                let end = slot.0;
                (budget.stored(ledger), Ok(end))
            });
            match spent {
                Ok(Ok(end)) => receipt.slots.push((budget.clone(), end)),
                Ok(Err(shortfall)) => return self.refund(&receipt).map(|()| Err(shortfall)),
                Err(error) => return self.refund(&receipt).and(Err(error)),
            }
        }
        Ok(Ok(receipt))
    }

    /// Whether [`Self::spend`] would fail, without spending.
    pub fn shortfall(&self, budgets: &[Budget], items: u64, now: u64) -> Result<Option<Shortfall>> {
        let check = |(index, budget): (usize, &Budget)| {
            Ok(budget.shortfall(index, &budget.current(self.read(Table::Budgets, &budget.key)?, now), items, now))
        };
        budgets.iter().enumerate().map(check).find_map(Result::transpose).transpose()
    }

    pub fn refund(&self, receipt: &Receipt) -> Result<()> {
        receipt.slots.iter().try_for_each(|(budget, end)| {
            self.update(Table::Budgets, &budget.key, |ledger: Option<Ledger>| {
                let mut ledger = ledger.unwrap_or_default();
                for (_, items) in ledger.0.iter_mut().filter(|(own, _)| own == end) {
                    *items = items.saturating_sub(receipt.items);
                }
                (budget.stored(ledger), ())
            })
        })
    }

    /// What is left of the budget that has least.
    pub fn budget_left(&self, budgets: &[Budget]) -> Result<Option<u64>> {
        let left =
            |budget: &Budget| Ok(budget.left(&budget.current(self.read(Table::Budgets, &budget.key)?, now_ms())));
        Ok(budgets.iter().map(left).collect::<Result<Vec<_>>>()?.into_iter().min())
    }
}
