//! Spending budgets, giving back, and looking at what is left.

use super::ledger::Ledger;
pub use super::ledger::{Budget, Shortfall};
use super::{Result, Store, Table, Update};
use crate::clock::now_ms;

/// What was spent, so that it can be given back.
#[derive(Debug)]
pub struct Receipt {
    slots: Vec<(Budget, u64)>,
}

impl Store {
    /// Spends from all of the budgets or from none.
    pub async fn spend(&self, budgets: &[Budget], now: u64) -> Result<Result<Receipt, Shortfall>> {
        let slots = self.backend(Table::Budgets).spend(budgets, now).await?;
        Ok(slots.map(|slots| Receipt { slots: budgets.iter().cloned().zip(slots).collect() }))
    }

    pub(super) async fn ledger(&self, budget: &Budget, now: u64) -> Result<Ledger> {
        Ok(budget.current(self.read(Table::Budgets, &budget.key).await?, now))
    }

    /// Why [`Self::spend`] would fail, without spending.
    pub async fn shortfall(&self, budgets: &[Budget], now: u64) -> Result<Option<Shortfall>> {
        for (index, budget) in budgets.iter().enumerate() {
            if let Some(shortfall) = budget.shortfall(index, &self.ledger(budget, now).await?, now) {
                return Ok(Some(shortfall));
            }
        }
        Ok(None)
    }

    pub async fn refund(&self, receipt: &Receipt) -> Result<()> {
        for (budget, slot) in &receipt.slots {
            let give_back = |ledger: Option<Ledger>| match ledger {
                Some(mut ledger) => {
                    budget.subtract_from(&mut ledger, *slot);
                    (Update::Put(ledger, Some(budget.lifetime())), ())
                }
                None => (Update::Keep, ()),
            };
            self.update(Table::Budgets, &budget.key, give_back).await?;
        }
        Ok(())
    }

    /// What is left of the budget that has least. `None` without any budget.
    pub async fn budget_left(&self, budgets: &[Budget]) -> Result<Option<u64>> {
        let mut left = Vec::new();
        for budget in budgets {
            left.push(budget.left(&self.ledger(budget, now_ms()).await?) / budget.scale);
        }
        Ok(left.into_iter().min())
    }
}
