//! Making and lifting freezes.

use std::sync::Arc;

use jiff::Timestamp;

use super::action::{Admin, AdminError, Result};
use crate::gateway::Gateway;
use crate::policy::Selector;
use crate::refusal::Trigger;
use crate::store::controls::{Freeze, Scope};
use crate::toml_schema::Period;

pub struct FreezeRequest<'a> {
    pub scope: Scope,
    pub except: &'a [Selector],
    pub all_calls: bool,
    pub reason: Option<&'a str>,
    /// `None` is until it is lifted.
    pub period: Option<Period>,
}

/// What the record of an `unfreeze` says.
pub fn lifted_sentence(scope: &Scope) -> String {
    format!("Lifted the freeze {scope}.")
}

impl Admin<'_> {
    pub async fn freeze(
        self,
        FreezeRequest { scope, except, all_calls, reason, period }: FreezeRequest<'_>,
    ) -> Result<Freeze> {
        let since = Timestamp::now();
        let freeze = Freeze {
            scope,
            except: except.iter().map(ToString::to_string).collect(),
            all_calls,
            reason: self.reason(reason),
            by: self.operator.into(),
            since,
            until: period.map(|period| since + period.0),
        };
        // One freeze takes the place of another of its scope, so this one's end would lift that.
        let ends = |freeze: &Freeze| freeze.until.unwrap_or(Timestamp::MAX);
        let controls = self.gateway.controls().clone();
        if let Some(longer) =
            controls.freezes().find(|other| other.scope == freeze.scope && ends(other) > ends(&freeze))
        {
            return Err(AdminError::Outlasted(longer.sentence()));
        }
        self.gateway.store().freeze(&freeze).await?;
        self.apply_and_record(freeze.scope.site_id(), "freeze", &freeze.sentence()).await?;
        Ok(freeze)
    }

    /// Freezes a caller's or person's writes because a rule says so. It holds on this node even if the store is away.
    pub async fn freeze_by_rule(gateway: &Arc<Gateway>, owner: &str, trigger: &Trigger) -> Result<()> {
        let by = format!("{}{}", Freeze::BY_RULE, trigger.rule);
        let (scope, reason) = (Scope::new(None, Some(owner)), Some(trigger.sentence.clone()));
        let freeze = Freeze {
            scope,
            except: Vec::new(),
            all_calls: false,
            reason,
            by: by.clone(),
            since: Timestamp::now(),
            until: None,
        };
        if !gateway.freeze_eventually(freeze.clone()).await {
            return Ok(());
        }
        Admin::new(gateway, &by).apply_and_record(None, "freeze", &freeze.sentence()).await
    }

    /// Returns what was recorded, or `None` if there is no freeze of exactly this scope.
    pub async fn unfreeze(self, scope: &Scope) -> Result<Option<String>> {
        // Or the refusals that caused the freeze would cause the next.
        if let Some(owner) = scope.caller.as_ref().filter(|_| scope.site.is_none()) {
            self.gateway.store().forget_refusals(owner).await?;
        }
        if !self.gateway.store().unfreeze(scope).await? {
            return Ok(None);
        }
        let done = lifted_sentence(scope);
        self.apply_and_record(scope.site_id(), "unfreeze", &done).await?;
        Ok(Some(done))
    }
}
