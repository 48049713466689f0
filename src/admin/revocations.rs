//! Taking access away, with all that came from it.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;

use super::action::{Admin, Result};
use crate::auth::operator::{LIFETIME, person_group};
use crate::store::approvals::Approval;
use crate::store::grants::Grant;
use crate::text::count;

/// Picks the grants that fit all that is given.
#[derive(Default)]
pub struct GrantFilter<'a> {
    pub id: Option<&'a str>,
    pub caller: Option<&'a str>,
    pub subject: Option<&'a str>,
}

pub struct Revoked {
    pub grants: usize,
    /// What was recorded.
    pub summary: String,
}

fn fits(wanted: Option<&str>, own: Option<&str>) -> bool {
    wanted.is_none_or(|wanted| own.is_some_and(|own| own.eq_ignore_ascii_case(wanted)))
}

impl GrantFilter<'_> {
    fn picks_owner(&self, caller: &str, subject: Option<&str>) -> bool {
        fits(self.caller, Some(caller)) && fits(self.subject, subject)
    }
}

fn could_have_asked(grant: &Grant, approval: &Approval) -> bool {
    (&grant.caller, &grant.subject) == (&approval.caller, &approval.subject)
        && grant.site().is_none_or(|site| approval.only_site() == Some(site))
}

impl Admin<'_> {
    /// Also denies the calls that wait, and signs a person who is named out of the console. `None` if there
    /// was nothing to end.
    pub async fn revoke_grants(self, filter: GrantFilter<'_>) -> Result<Option<Revoked>> {
        let GrantFilter { id, caller, subject } = filter;
        if let Some(subject) = subject {
            self.gateway.store().revoke(&person_group(subject), Some(LIFETIME)).await?;
        }
        let ended = self
            .end_grants(|grant| {
                fits(id, Some(&grant.id)) && filter.picks_owner(&grant.caller, grant.subject.as_deref())
            })
            .await?;
        let is_theirs = |approval: &Approval| match id {
            Some(_) => ended.iter().any(|grant| could_have_asked(grant, approval)),
            // A caller's own token is no grant, and keeps its calls unless a grant of the caller has ended.
            None if approval.subject.is_none() && ended.is_empty() => false,
            None => filter.picks_owner(&approval.caller, approval.subject.as_deref()),
        };
        self.deny_approvals(is_theirs).await?;
        if ended.is_empty() && subject.is_none() {
            return Ok(None);
        }
        let only = if let [grant] = &*ended { Some(grant) } else { None };
        let named: Vec<_> = [id, caller, subject].into_iter().flatten().collect();
        let holder = only.map_or(String::new(), |grant| format!(" ({} in {})", grant.actor(), grant.client_name));
        let console = if subject.is_some() { ", and any console session of theirs" } else { "" };
        let summary = format!("Ended {} of {}{holder}{console}.", count(ended.len(), "grant"), named.join(", "));
        self.apply_and_record(only.and_then(Grant::site), "grant revoke", &summary).await?;
        Ok(Some(Revoked { grants: ended.len(), summary }))
    }

    /// `digests` are in hex. With `is_all`, the name's grants and waiting calls end too.
    pub async fn revoke_tokens(self, name: &str, digests: &BTreeSet<String>, is_all: bool) -> Result<Revoked> {
        try_join_all(digests.iter().map(|digest| self.gateway.store().revoke(digest, None))).await?;
        let grants = self.end_grants(|grant| is_all && grant.caller == name).await?.len();
        self.deny_approvals(|approval| is_all && approval.caller == name).await?;
        let summary =
            format!("Revoked {} of {name}, and ended {}.", count(digests.len(), "token"), count(grants, "grant"));
        self.apply_and_record(None, "token revoke", &summary).await?;
        Ok(Revoked { grants, summary })
    }

    pub async fn sign_out(self, session: &str) -> Result<()> {
        self.gateway.store().revoke(session, Some(LIFETIME)).await?;
        self.apply_and_record(None, "sign out", "Signed out of the console.").await
    }

    /// For a site that is being removed, so that none that takes its id inherits its grants and waiting calls.
    pub async fn end_access_to(self, site: &str) -> Result<()> {
        self.end_grants(|grant| grant.site() == Some(site)).await?;
        self.deny_approvals(|approval| approval.all_sites().iter().any(|own| own == site)).await
    }

    async fn end_grants(self, is_meant: impl Fn(&Grant) -> bool) -> Result<Vec<Grant>> {
        let mut grants = self.gateway.store().grants().await?;
        grants.retain(is_meant);
        for grant in &grants {
            self.gateway.store().end_grant(&grant.id).await?;
        }
        Ok(grants)
    }

    /// So that nobody is asked about the calls of someone who has gone.
    async fn deny_approvals(self, is_meant: impl Fn(&Approval) -> bool) -> Result<()> {
        let store = self.gateway.store();
        let mut approvals = store.approvals().await?;
        approvals.retain(is_meant);
        for approval in approvals {
            // One that is denied or gone already needs nothing more.
            let _ = store.deny(&approval.id, self.operator, Some("Access was withdrawn.")).await?;
        }
        Ok(())
    }
}
