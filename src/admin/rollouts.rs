//! Stopping a rollout, and finding the writes that it has made.

use std::time::Duration;

use super::action::{Admin, Result};
use super::writes::Write;
use crate::store::rollouts::{PartStatus, Rollout, RolloutState};

/// How long an undo waits for the parts that are under way.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

impl Admin<'_> {
    /// Whether it was running. The parts that are under way go on to their ends.
    pub async fn stop_rollout(self, id: &str, reason: Option<&str>) -> Result<bool> {
        let reason = self.reason(reason).map_or(String::new(), |reason| format!(" The reason given: {reason}"));
        let state = RolloutState::Stopped(format!("A person has stopped it.{reason}"));
        let was_running = self.gateway.store().end_rollout(id, state).await?;
        if was_running {
            self.record(None, "rollout stop", &format!("Stopped the rollout {id}.{reason}")).await?;
        }
        Ok(was_running)
    }

    /// So that no part is sent after its undo has looked for it.
    pub async fn settle_rollout(self, rollout: &Rollout) -> Result<()> {
        self.stop_rollout(&rollout.id, Some("It is being taken back.")).await?;
        let locking =
            self.gateway.locks().acquire(self.gateway.store(), Rollout::lock_key(&rollout.id), self.gateway.calls());
        // A part that takes longer is found as one that the site has not confirmed.
        tokio::time::timeout(SETTLE_TIMEOUT, locking).await.ok().transpose()?;
        Ok(())
    }

    pub async fn writes_of(self, rollout: &Rollout) -> Result<Vec<Write>> {
        let (store, mut writes) = (self.gateway.store(), Vec::new());
        for part in store.parts(rollout).await? {
            let Some(request_id) = part.request_id.clone().filter(|_| part.may_have_run()) else { continue };
            match store.undoable(&request_id, self.gateway.snapshot().config.audit.undo.0).await? {
                Some(head) => writes.push(Write::kept(head)),
                None if part.status == PartStatus::Failed => {}
                None => writes.push(Write {
                    request_id,
                    time: rollout.started,
                    site: part.site,
                    actor: rollout.actor().into(),
                    tool: rollout.tool.clone(),
                    level: rollout.level,
                    target: String::new(),
                    kept: None,
                }),
            }
        }
        Ok(writes)
    }
}
