//! Deciding calls that wait for a person.

use super::action::{Admin, Result};
use crate::store::approvals::{Approval, ApprovalStatus};

impl Admin<'_> {
    /// `None` if there is no such call, or it has been decided already.
    pub async fn decide(self, id: &str, status: ApprovalStatus, reason: Option<&str>) -> Result<Option<Approval>> {
        let reason = self.reason(reason);
        let decided = self.gateway.store().decide_approval(id, status, self.operator, reason.as_deref()).await?;
        if let Some(decided) = &decided {
            let command = if status == ApprovalStatus::Denied { "approval deny" } else { "approval approve" };
            self.record(Some(&decided.site), command, &decided.sentence()).await?;
        }
        Ok(decided)
    }
}
