//! Making and lifting freezes.

use super::action::{Admin, Result};
use crate::policy::Selector;
use crate::store::controls::{Freeze, Scope};

pub struct FreezeRequest<'a> {
    pub scope: Scope,
    pub except: &'a [Selector],
    pub all_calls: bool,
    pub reason: Option<&'a str>,
}

impl Admin<'_> {
    pub async fn freeze(self, FreezeRequest { scope, except, all_calls, reason }: FreezeRequest<'_>) -> Result<Freeze> {
        let freeze = Freeze {
            scope,
            except: except.iter().map(ToString::to_string).collect(),
            all_calls,
            reason: self.reason(reason),
            by: self.operator.into(),
            since: jiff::Timestamp::now(),
        };
        self.gateway.store().freeze(&freeze).await?;
        self.apply_and_record(freeze.scope.site.as_deref(), "freeze", &freeze.sentence()).await?;
        Ok(freeze)
    }

    /// Returns what was recorded, or `None` if there is no freeze of exactly this scope.
    pub async fn unfreeze(self, scope: &Scope) -> Result<Option<String>> {
        if !self.gateway.store().unfreeze(scope).await? {
            return Ok(None);
        }
        let done = format!("Lifted the freeze {scope}.");
        self.apply_and_record(scope.site.as_deref(), "unfreeze", &done).await?;
        Ok(Some(done))
    }
}
