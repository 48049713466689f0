//! Deciding calls that wait for a person.

use askama::Template;
use axum::Form;
use axum::extract::{Path, Query};
use serde::Deserialize;

use super::session::OperatorSession;
use super::{Page, filled, not_found, when};
use crate::call::shown_arguments;
use crate::config::OperatorRole;
use crate::json::indented;
use crate::pages::{self, thousands};
use crate::store::approvals::{Approval, Status, WaitingCall};
use crate::store::{self, Store};

#[derive(Template)]
#[template(path = "console/approvals.html")]
struct List<'a> {
    session: &'a OperatorSession,
    approvals: Vec<Approval>,
    decided: Option<Status>,
}

#[derive(Deserialize)]
pub(super) struct ListQuery {
    decided: Option<Status>,
}

#[derive(Template)]
#[template(path = "console/approval.html")]
struct One<'a> {
    session: &'a OperatorSession,
    approval: Approval,
    site: &'a str,
    arguments: Option<String>,
    /// Those of several lines, which JSON makes hard to read.
    long_texts: Vec<String>,
}

async fn visible(session: &OperatorSession) -> store::Result<Vec<Approval>> {
    let all = session.gateway.state.run(Store::approvals).await?;
    Ok(all.into_iter().filter(|approval| session.sees(Some(&approval.site))).collect())
}

pub(super) async fn waiting(session: &OperatorSession) -> store::Result<Vec<Approval>> {
    Ok(visible(session).await?.into_iter().filter(|approval| approval.status == Status::Waiting).collect())
}

fn class_of(approval: &Approval) -> &'static str {
    match approval.status {
        Status::Waiting => "warn",
        Status::Approved => "good",
        Status::Denied => "bad",
    }
}

pub(super) async fn list(session: OperatorSession, Query(ListQuery { decided }): Query<ListQuery>) -> Page {
    let mut approvals = visible(&session).await?;
    approvals.sort_by_key(|approval| approval.status);
    session.page(&List { session: &session, approvals, decided })
}

async fn find(session: &OperatorSession, id: String) -> Result<(Approval, Option<WaitingCall>), pages::ErrorPage> {
    let (approval, call) =
        session.gateway.state.run(move |state| Ok((state.approval(&id)?, state.waiting_call(&id)?))).await?;
    Ok((approval.filter(|approval| session.sees(Some(&approval.site))).ok_or_else(not_found)?, call))
}

pub(super) async fn show(session: OperatorSession, Path(id): Path<String>) -> Page {
    let (approval, call) = find(&session, id).await?;
    let site = session.snapshot.site(&approval.site).map_or(approval.site.clone(), |site| site.label.title.clone());
    let shown = call.map(|call| shown_arguments(&call, &session.snapshot.config));
    let texts = shown.iter().flat_map(|shown| shown.value().scalars());
    let long_texts = texts.filter(|text| text.contains('\n')).take(5).map(String::from).collect();
    let arguments = shown.map(|shown| indented(shown.raw()));
    session.page(&One { session: &session, approval, site: &site, arguments, long_texts })
}

#[derive(Deserialize)]
pub(super) struct Decision {
    form_key: Option<String>,
    decision: Status,
    reason: Option<String>,
}

pub(super) async fn decide(session: OperatorSession, Path(id): Path<String>, Form(form): Form<Decision>) -> Page {
    session.permit(&form.form_key, OperatorRole::Approver)?;
    let (approval, _) = find(&session, id).await?;
    let (id, by) = (approval.id.clone(), session.name.clone());
    let reason = filled(&form.reason).map(|reason| session.snapshot.config.reason(reason));
    let decided = session
        .gateway
        .state
        .run(move |state| state.decide_approval(&id, form.decision, &by, reason.as_deref()))
        .await?;
    let Some(decided) = decided else { return Ok(pages::redirect("/console/approvals")) };
    session.did(Some(&decided.site), decided.command(), &decided.sentence()).await;
    // An approved call can run and be gone before its own page has loaded.
    Ok(pages::redirect(&format!("/console/approvals?decided={}", decided.status)))
}
