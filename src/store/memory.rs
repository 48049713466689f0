//! What rules remember of a caller or person: their replies and their refusals.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::budgets::Budget;
use super::{Result, Store, Table, Update};
use crate::clock::millis;
use crate::policy::{Question, Quota, Remembered};
use crate::toml_schema::Period;

/// A reply is noted as if it came this much later, so that those of one fan-out need no write each.
const SLACK_MS: u64 = 50;
/// So that a rule whose period is made longer still knows of earlier replies.
const MIN_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// The last reply, and the last from another site than that one's: enough to answer for any site.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Replies(Vec<(String, u64)>);

impl Replies {
    /// False if no answer would change.
    pub fn note(&mut self, site: &str, now: u64) -> bool {
        let mut recent = self.0.iter().filter(|(_, time)| (now..=now + SLACK_MS).contains(time));
        if recent.clone().count() == 2 || recent.any(|(own, _)| own == site) {
            return false;
        }
        self.0.retain(|(own, _)| own != site);
        self.0.insert(0, (site.into(), now + SLACK_MS));
        self.0.truncate(2);
        true
    }

    /// `other_than` is a site whose replies do not count.
    pub fn has_any(&self, within: Duration, other_than: Option<&str>, now: u64) -> bool {
        self.0.iter().any(|(site, time)| Some(&**site) != other_than && time + millis(within) > now)
    }
}

fn replies_key(owner: &str, selector: &str) -> String {
    format!("{owner} | {selector}")
}

/// No policy's name is empty, so no budget's key starts so.
fn refusals_prefix(owner: &str) -> String {
    format!(" refusals | {owner}")
}

/// Refusals are counted like the items of a budget that never runs out.
fn refusals(owner: &str, within: Duration) -> Budget {
    let key = format!("{} | {}", refusals_prefix(owner), millis(within));
    Budget::new(key, Quota { count: NonZeroU32::MAX, window: Period(within) })
}

impl Store {
    pub async fn answer(&self, question: &Question, owner: &str, site: &str, now: u64) -> Result<u64> {
        match question {
            Question::Replies { selector, within, from_other_site } => {
                let replies: Option<Replies> = self.read(Table::Memory, &replies_key(owner, selector)).await?;
                Ok(replies.is_some_and(|replies| replies.has_any(*within, from_other_site.then_some(site), now)).into())
            }
            Question::Refusals { within } => Ok(self.ledger(&refusals(owner, *within), now).await?.spent()),
        }
    }

    pub async fn note_reply(&self, remembered: &Remembered, owner: &str, site: &str, now: u64) -> Result<()> {
        let note = |known: Option<Replies>| {
            let mut replies = known.unwrap_or_default();
            let lifetime = Some(MIN_LIFETIME.max(remembered.within * 2));
            (if replies.note(site, now) { Update::Put(replies, lifetime) } else { Update::Keep }, ())
        };
        self.update(Table::Memory, &replies_key(owner, &remembered.selector), note).await
    }

    /// `windows` are the periods that rules ask about, each once.
    pub async fn note_refusal(&self, owner: &str, windows: &[Duration], now: u64) -> Result<()> {
        let counters: Vec<_> = windows.iter().map(|within| refusals(owner, *within)).collect();
        self.spend(&counters, now).await.map(drop)
    }

    pub async fn forget_refusals(&self, owner: &str) -> Result<()> {
        for (key, _) in
            self.backend(Table::Budgets).list(Table::Budgets, &format!("{} | ", refusals_prefix(owner))).await?
        {
            self.remove(Table::Budgets, &key).await?;
        }
        Ok(())
    }
}
