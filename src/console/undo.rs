//! Taking writes back: a preview, and then exactly what it has shown.

use askama::Template;
use axum::Form;
use axum::extract::Query;
use http::StatusCode;
use serde::Deserialize;

use super::difference::{self, ShownRow};
use super::session::OperatorSession;
use super::{Page, filled, rollouts};
use crate::admin::{UndoOptions, UndoResult, UndoStep, Write, undo_summary};
use crate::audit::{self, Filter};
use crate::config::OperatorRole;
use crate::pages::ErrorPage;
use crate::toml_schema::Period;

const MAX_WRITES: usize = 200;

#[derive(Default, Deserialize)]
pub(super) struct Search {
    request_id: Option<String>,
    caller: Option<String>,
    site: Option<String>,
    since: Option<String>,
}

#[derive(Template)]
#[template(path = "console/undo.html")]
struct Steps<'a> {
    session: &'a OperatorSession,
    search: Search,
    /// `None` until something is asked for.
    steps: Option<Vec<(UndoStep, Vec<ShownRow>)>>,
    summary: String,
    is_preview: bool,
    /// How many older writes did not fit.
    more: usize,
}

impl<'a> Steps<'a> {
    fn new(session: &'a OperatorSession, search: Search, mut steps: Vec<UndoStep>, is_preview: bool) -> Self {
        steps.sort_by_key(|step| !step.result.is_left());
        let (summary, deadline) = (undo_summary(&steps), difference::deadline());
        let with_rows = |mut step: UndoStep| {
            let rows = difference::shown(std::mem::take(&mut step.fields), deadline);
            (step, rows)
        };
        Self { session, search, steps: Some(steps.into_iter().map(with_rows).collect()), summary, is_preview, more: 0 }
    }

    fn ids(&self, result: UndoResult) -> Vec<&str> {
        let steps = self.steps.iter().flatten().filter(|(step, _)| step.result == result);
        steps.map(|(step, _)| &*step.write.request_id).collect()
    }

    fn callers(&self) -> impl Iterator<Item = &str> {
        let callers = self.session.snapshot.config.callers.values().map(|caller| &caller.account);
        let is_seen =
            |account: &&crate::config::Account| self.session.sites().any(|site| account.sites.includes(&site.config));
        callers.filter(is_seen).map(|account| &*account.name)
    }
}

fn class_of(result: &UndoResult) -> &'static str {
    match result {
        UndoResult::Undone | UndoResult::WouldUndo => "good",
        UndoResult::AlreadyUndone => "",
        UndoResult::Irreversible | UndoResult::ChangedSince => "warn",
        UndoResult::Partial | UndoResult::Failed | UndoResult::Unknown => "bad",
    }
}

/// Those of these writes that are kept, on the operator's sites.
async fn kept<'a>(session: &OperatorSession, ids: impl IntoIterator<Item = &'a str>) -> Result<Vec<Write>, ErrorPage> {
    let mut writes = Vec::new();
    for id in ids {
        let head = session.gateway.store().undoable(id, session.snapshot.config.audit.undo.0).await?;
        writes.extend(head.filter(|head| session.sees(Some(&head.site))).map(Write::kept));
    }
    writes.sort_by_key(|write| std::cmp::Reverse(write.time));
    writes.dedup_by(|a, b| a.request_id == b.request_id);
    Ok(writes)
}

pub(super) async fn preview(session: OperatorSession, Query(search): Query<Search>) -> Page {
    session.require(OperatorRole::Admin)?;
    let (id, since) = (filled(&search.request_id), filled(&search.since));
    if id.is_none() && since.is_none() {
        return session.page(&Steps { steps: None, ..Steps::new(&session, search, Vec::new(), true) });
    }
    let period = since.map(str::parse::<Period>).transpose();
    let period = period
        .map_err(|_| ErrorPage::new(StatusCode::BAD_REQUEST, "That is not a period", "Write it as 1h or 30m."))?;
    let filter = Filter::default()
        .with("request_id", id)
        .with("caller", filled(&search.caller))
        .with("site", filled(&search.site));
    let filter = filter.between(period.map(|period| jiff::Timestamp::now() - period.0), None);

    let rollout = rollouts::find(&session, id.unwrap_or_default()).await?;
    let mut writes = match &rollout {
        Some(rollout) => session.admin().writes_of(rollout).await?,
        None => kept(&session, id).await?,
    };
    if writes.is_empty() && rollout.is_none() {
        let found = session.admin().writes(filter, vec![audit::dir(&session.snapshot.config)]).await;
        let unavailable =
            |error| ErrorPage::new(StatusCode::SERVICE_UNAVAILABLE, "The writes cannot be listed", format!("{error}."));
        writes = found.map_err(unavailable)?;
        writes.retain(|write| session.sees(Some(&write.site)));
    }
    // So that a second preview goes on where the first has ended.
    if writes.len() > MAX_WRITES {
        writes.sort_by_key(|write| write.kept.as_ref().is_none_or(|head| head.end().is_some()));
    }
    let more = writes.len().saturating_sub(MAX_WRITES);
    writes.truncate(MAX_WRITES);
    let steps = session.admin().undo(writes, UndoOptions { is_dry_run: true, is_forced: false }).await?;
    session.page(&Steps { more, ..Steps::new(&session, search, steps, true) })
}

#[derive(Deserialize)]
pub(super) struct Order {
    form_key: Option<String>,
    /// Request ids, with commas between them.
    writes: String,
    force: Option<String>,
    /// What the preview was of.
    #[serde(flatten)]
    search: Search,
}

pub(super) async fn undo(session: OperatorSession, Form(order): Form<Order>) -> Page {
    session.authorize(&order.form_key, OperatorRole::Admin)?;
    let writes = kept(&session, order.writes.split(',').take(MAX_WRITES)).await?;
    let options = UndoOptions { is_dry_run: false, is_forced: order.force.is_some() };
    // It goes on to its end if the browser leaves.
    let running =
        session.gateway.calls().clone().spawn(async move { (session.admin().undo(writes, options).await, session) });
    let interrupted = |_| {
        ErrorPage::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "The undo was interrupted",
            "Preview it again to see what is left.",
        )
    };
    let (steps, session) = running.await.map_err(interrupted)?;
    session.page(&Steps::new(&session, order.search, steps?, false))
}
