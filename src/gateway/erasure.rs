//! One node's part of an erasure: its own log, and the store.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Context;
use tokio::task::spawn_blocking;

use super::gateway::Gateway;
use crate::audit::{Entry, Event, Journal, Sought};
use crate::store::erasures::{Erased, Eraser, Erasure};
use crate::text::count;

/// Nodes' clocks differ. One that takes an erasure up much later leaves what has been recorded since.
const CLOCK_SLACK: Duration = Duration::from_secs(300);

impl Gateway {
    /// Also returns the numbers of the records. `progress` is told how many bytes of the log have been read.
    pub async fn erase(
        &self,
        erasure: &Erasure,
        progress: impl FnMut(u64) + Send + 'static,
    ) -> anyhow::Result<(Erased, BTreeSet<u64>)> {
        let sought = Sought::new(&erasure.text, &self.store().keys.audit)?;
        let journal = Journal::open(&self.snapshot().config, &self.store().keys.audit)?;
        let until = erasure.asked + CLOCK_SLACK;
        let find = move || journal.find(&sought, until, progress).map(|matches| (journal, sought, matches));
        let (mut journal, sought, matches) = spawn_blocking(find).await?.context("cannot read the audit log")?;
        let records = matches.seqs.len() as u64;
        if !erasure.is_dry_run {
            // First, so that an erasure that is interrupted has its record too. The text is what must not be kept.
            let mut entry = Entry::new(Event::Erasure);
            entry.text("subject", &*erasure.by).value("records", records);
            entry.text("detail", &*format!("Erasing the payloads of {}.", count(records, "record")));
            self.audit().record_durably(entry).await.context("nothing was erased, because that cannot be recorded")?;
        }
        // Before the log, since only that says which requests were about the person.
        let (holds, is_about) = (|json: &[u8]| sought.is_in(json), |id: &str| matches.ids.contains(id));
        let eraser = Eraser { holds: &holds, is_about: &is_about, is_dry_run: erasure.is_dry_run };
        let erased = Erased { records, kept: matches.in_heads, ..self.store().erase(&eraser).await? };
        if erasure.is_dry_run {
            return Ok((erased, matches.seqs));
        }
        let erase = move || journal.erase(&matches.seqs, &sought).map(|()| matches.seqs);
        Ok((erased, spawn_blocking(erase).await?.context("the erasure is not finished: run it again")?))
    }

    /// Does the erasures that were asked for on other nodes.
    pub(super) async fn follow_erasures(&self) -> anyhow::Result<()> {
        for (id, erasure) in self.store().erasures_due(self.node()).await? {
            let (erased, _) = self.erase(&erasure, |_| {}).await?;
            self.store().note_erased(&id, &erasure, self.node(), erased).await?;
        }
        Ok(())
    }
}
