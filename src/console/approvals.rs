//! Deciding calls that wait for a person.

use askama::Template;
use axum::Form;
use axum::extract::{Path, Query};
use serde::Deserialize;

use super::difference::{self, ShownRow};
use super::session::OperatorSession;
use super::{Page, filled, not_found, rollouts, when};
use crate::admin::{CallView, SiteGroup};
use crate::config::OperatorRole;
use crate::json::indented;
use crate::pages::{self, thousands};
use crate::store::approvals::{Approval, ApprovalStatus, Undecided};
use crate::store::rollouts::Rollout;
use crate::store::waiting_call::WaitingCall;
use crate::store::{self};

#[derive(Template)]
#[template(path = "console/approvals.html")]
struct List<'a> {
    session: &'a OperatorSession,
    approvals: Vec<Approval>,
    rollouts: Vec<Rollout>,
    decided: Option<ApprovalStatus>,
}

#[derive(Deserialize)]
pub(super) struct ListQuery {
    decided: Option<ApprovalStatus>,
}

#[derive(Template)]
#[template(path = "console/approval.html")]
struct One<'a> {
    session: &'a OperatorSession,
    approval: Approval,
    site: &'a str,
    arguments: Option<String>,
    changes: Vec<ShownRow>,
    /// What the call leaves alone: the short values, and the long ones.
    summary: Vec<ShownRow>,
    texts: Vec<ShownRow>,
    is_unreadable: bool,
    /// For a rollout: each group of sites, with its changes and the rest of its target.
    plan: Vec<(SiteGroup, [Vec<ShownRow>; 2])>,
    /// Why this operator cannot approve it.
    objection: Option<String>,
}

async fn visible(session: &OperatorSession) -> store::Result<Vec<Approval>> {
    let all = session.gateway.store().approvals().await?;
    Ok(all.into_iter().filter(|approval| session.sees_all(approval.all_sites())).collect())
}

pub(super) async fn waiting(session: &OperatorSession) -> store::Result<Vec<Approval>> {
    Ok(visible(session).await?.into_iter().filter(|approval| approval.status == ApprovalStatus::Waiting).collect())
}

fn capitalized(objection: &Undecided) -> String {
    let text = objection.to_string();
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

fn class_of(approval: &Approval) -> &'static str {
    match approval.status {
        ApprovalStatus::Waiting => "warn",
        ApprovalStatus::Approved => "good",
        ApprovalStatus::Denied => "bad",
    }
}

pub(super) async fn list(session: OperatorSession, Query(ListQuery { decided }): Query<ListQuery>) -> Page {
    let mut approvals = visible(&session).await?;
    approvals.sort_by_key(|approval| approval.status);
    session.page(&List { session: &session, approvals, rollouts: rollouts::visible(&session).await?, decided })
}

async fn find(session: &OperatorSession, id: String) -> Result<(Approval, Option<WaitingCall>), pages::ErrorPage> {
    let store = session.gateway.store();
    let (approval, call) = tokio::try_join!(store.approval(&id), store.waiting_call(&id))?;
    Ok((approval.filter(|approval| session.sees_all(approval.all_sites())).ok_or_else(not_found)?, call))
}

pub(super) async fn show(session: OperatorSession, Path(id): Path<String>) -> Page {
    if let Some(rollout) = rollouts::find(&session, &id).await? {
        return Ok(pages::redirect(&format!("/console/rollouts/{}", rollout.id)));
    }
    let (approval, call) = find(&session, id).await?;
    let site = approval.place(session.snapshot.title_of(&approval.site));
    let plan = call.as_ref().map_or(Ok(Vec::new()), |call| SiteGroup::all_of(call, &session.snapshot.config))?;
    let view = call.map(|call| CallView::of(&call, &session.snapshot.config)).transpose()?;
    let arguments = view.as_ref().map(|view| indented(view.arguments.raw()));
    let (changes, unchanged, is_unreadable) =
        view.map_or((Vec::new(), Vec::new(), false), |view| (view.changes, view.unchanged, view.is_unreadable));
    let (summary, texts) = unchanged.into_iter().partition(|row| row.now.as_ref().is_none_or(|now| now.len() <= 200));
    let deadline = difference::deadline();
    let [changes, summary, texts] = [changes, summary, texts].map(|rows| difference::shown(rows, deadline));
    let with_rows = |mut group: SiteGroup| {
        let rows =
            [&mut group.changes, &mut group.unchanged].map(|rows| difference::shown(std::mem::take(rows), deadline));
        (group, rows)
    };
    let plan = plan.into_iter().map(with_rows).collect();
    let objection = approval.objection_to(&session.identity).as_ref().map(capitalized);
    session.page(&One {
        session: &session,
        objection,
        approval,
        site: &site,
        arguments,
        changes,
        summary,
        texts,
        is_unreadable,
        plan,
    })
}

#[derive(Deserialize)]
pub(super) struct Decision {
    form_key: Option<String>,
    decision: ApprovalStatus,
    reason: Option<String>,
}

pub(super) async fn decide(session: OperatorSession, Path(id): Path<String>, Form(form): Form<Decision>) -> Page {
    session.authorize(&form.form_key, OperatorRole::Approver)?;
    // A denial from a page that was loaded before the rollout began still stops it.
    if let Some(rollout) = rollouts::find(&session, &id).await? {
        if form.decision == ApprovalStatus::Denied {
            session.admin().stop_rollout(&rollout.id, filled(&form.reason)).await?;
        }
        return Ok(pages::redirect(&format!("/console/rollouts/{}", rollout.id)));
    }
    let (approval, _) = find(&session, id).await?;
    let decided =
        match session.admin().decide(&approval.id, form.decision, &session.identity, filled(&form.reason)).await? {
            Ok(decided) => decided,
            Err(Undecided::Gone | Undecided::Decided(_)) => return Ok(pages::redirect("/console/approvals")),
            Err(objection) => {
                return Err(pages::ErrorPage::new(
                    http::StatusCode::FORBIDDEN,
                    "You cannot approve this call",
                    capitalized(&objection),
                ));
            }
        };

    // An approved call can run and be gone before its own page has loaded.
    Ok(pages::redirect(&format!("/console/approvals?decided={}", decided.status)))
}
