//! Deciding calls that wait for a person.

use askama::Template;
use axum::Form;
use axum::extract::{Path, Query};
use serde::Deserialize;

use super::session::Visitor;
use super::{Page, filled, not_found, when};
use crate::call::shown_arguments;
use crate::config::OperatorRole;
use crate::json::indented;
use crate::pages::{self, thousands};
use crate::store::approvals::{Approval, Status, WaitingCall};
use crate::store::{self, State};

#[derive(Template)]
#[template(path = "console/approvals.html")]
struct List<'a> {
    visitor: &'a Visitor,
    approvals: Vec<Approval>,
    decided: Option<Status>,
}

#[derive(Deserialize)]
pub(super) struct Done {
    decided: Option<Status>,
}

#[derive(Template)]
#[template(path = "console/approval.html")]
struct One<'a> {
    visitor: &'a Visitor,
    approval: Approval,
    site: &'a str,
    arguments: Option<String>,
    /// Those of several lines, which JSON makes hard to read.
    long_texts: Vec<String>,
}

async fn visible(visitor: &Visitor) -> store::Result<Vec<Approval>> {
    let all = visitor.gateway.state.run(State::approvals).await?;
    Ok(all.into_iter().filter(|approval| visitor.sees(Some(&approval.site))).collect())
}

pub(super) async fn waiting(visitor: &Visitor) -> store::Result<Vec<Approval>> {
    Ok(visible(visitor).await?.into_iter().filter(|approval| approval.status == Status::Waiting).collect())
}

fn class_of(approval: &Approval) -> &'static str {
    match approval.status {
        Status::Waiting => "warn",
        Status::Approved => "good",
        Status::Denied => "bad",
    }
}

pub(super) async fn list(visitor: Visitor, Query(Done { decided }): Query<Done>) -> Page {
    let mut approvals = visible(&visitor).await?;
    approvals.sort_by_key(|approval| approval.status);
    visitor.page(&List { visitor: &visitor, approvals, decided })
}

async fn find(visitor: &Visitor, id: String) -> Result<(Approval, Option<WaitingCall>), pages::Notice> {
    let (approval, call) =
        visitor.gateway.state.run(move |state| Ok((state.approval(&id)?, state.waiting_call(&id)?))).await?;
    Ok((approval.filter(|approval| visitor.sees(Some(&approval.site))).ok_or_else(not_found)?, call))
}

pub(super) async fn show(visitor: Visitor, Path(id): Path<String>) -> Page {
    let (approval, call) = find(&visitor, id).await?;
    let site = visitor.fleet.site(&approval.site).map_or(approval.site.clone(), |site| site.label.title.clone());
    let shown = call.map(|call| shown_arguments(&call, &visitor.fleet.config));
    let texts = shown.iter().flat_map(|shown| shown.value().scalars());
    let long_texts = texts.filter(|text| text.contains('\n')).take(5).map(String::from).collect();
    let arguments = shown.map(|shown| indented(shown.raw()));
    visitor.page(&One { visitor: &visitor, approval, site: &site, arguments, long_texts })
}

#[derive(Deserialize)]
pub(super) struct Decision {
    form_key: Option<String>,
    decision: Status,
    reason: Option<String>,
}

pub(super) async fn decide(visitor: Visitor, Path(id): Path<String>, Form(form): Form<Decision>) -> Page {
    visitor.permit(&form.form_key, OperatorRole::Approver)?;
    let (approval, _) = find(&visitor, id).await?;
    let (id, by) = (approval.id.clone(), visitor.name.clone());
    let reason = filled(&form.reason).map(|reason| visitor.fleet.config.reason(reason));
    let decided = visitor
        .gateway
        .state
        .run(move |state| state.decide_approval(&id, form.decision, &by, reason.as_deref()))
        .await?;
    let Some(decided) = decided else { return Ok(pages::redirect("/console/approvals")) };
    visitor.did(Some(&decided.site), decided.command(), &decided.sentence()).await;
    // An approved call can run and be gone before its own page has loaded.
    Ok(pages::redirect(&format!("/console/approvals?decided={}", decided.status)))
}
