//! The fleet at a glance, with what needs attention first.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Query, State};
use serde::Deserialize;

use super::session::OperatorSession;
use super::{Console, Page, approvals, filled};
use crate::gateway::{NodeStatus, Site, changes_across};
use crate::pages::{Bar, Chart, thousands};
use crate::text::count;
use crate::upstream::HealthStatus;

const MAX_DOWN_SHOWN: usize = 5;
const FIRST_ROWS: usize = 50;

struct Concern {
    class: &'static str,
    kind: &'static str,
    text: String,
    link: Option<String>,
}

struct Row {
    site: Arc<Site>,
    status: HealthStatus,
    chart: Chart,
    calls: Bar,
}

#[derive(Template)]
#[template(path = "console/overview.html")]
struct Overview<'a> {
    session: &'a OperatorSession,
    concerns: Vec<Concern>,
    sites: u64,
    down: u64,
    waiting: u64,
    chart: Chart,
    search: &'a str,
    rows: Vec<Row>,
    /// Rows that are left out.
    more: usize,
}

#[derive(Deserialize)]
pub(super) struct Search {
    search: Option<String>,
    all: Option<String>,
}

pub(super) fn class_of(status: impl std::borrow::Borrow<HealthStatus>) -> &'static str {
    match status.borrow() {
        HealthStatus::Up => "good",
        HealthStatus::Unknown => "",
        HealthStatus::Down => "bad",
    }
}

pub(super) async fn show(
    session: OperatorSession,
    State(console): State<Console>,
    Query(query): Query<Search>,
) -> Page {
    let waiting = approvals::waiting(&session).await.map(|waiting| waiting.len() as u64).ok();
    let (charts, chart) = console.activity.charts(session.sites().map(|site| site.id()));
    let row = |(site, chart): (&Arc<Site>, Chart)| Row {
        site: site.clone(),
        status: site.status(),
        calls: chart.sum(),
        chart,
    };
    let mut rows: Vec<_> = session.sites().zip(charts).map(row).collect();
    rows.sort_by_key(|row| (row.status != HealthStatus::Down, std::cmp::Reverse(row.calls.total())));
    let (sites, down) = (rows.len() as u64, rows.iter().filter(|row| row.status == HealthStatus::Down).count() as u64);
    let concerns = concerns(&session, &rows, waiting);
    let search = filled(&query.search).unwrap_or_default();
    rows.retain(|row| row.site.config.is_found_by(search));
    let more = if query.all.is_some() { 0 } else { rows.len().saturating_sub(FIRST_ROWS) };
    rows.truncate(rows.len() - more);
    session.page(&Overview {
        session: &session,
        concerns,
        sites,
        down,
        waiting: waiting.unwrap_or(0),
        chart,
        search,
        rows,
        more,
    })
}

fn concerns(session: &OperatorSession, rows: &[Row], waiting: Option<u64>) -> Vec<Concern> {
    let (gateway, controls) = (&session.gateway, session.gateway.controls());
    let mut concerns = Vec::new();
    let mut add = |class, kind, text: String, link: Option<String>| concerns.push(Concern { class, kind, text, link });
    if session.sees(None) {
        NodeStatus::without_sites(gateway)
            .problems()
            .into_iter()
            .for_each(|problem| add("bad", "Server", problem, None));
    }
    if waiting.is_none() {
        add("bad", "Approval", "The calls that wait cannot be read from the store.".into(), None);
    }
    if let Some(waiting @ 1..) = waiting {
        add(
            "warn",
            "Approval",
            format!(
                "{} for a decision.",
                if waiting == 1 { "1 call waits".into() } else { format!("{waiting} calls wait") }
            ),
            Some("/console/approvals".into()),
        );
    }
    let mut down = rows.iter().filter_map(|row| Some((&row.site, row.site.outage()?)));
    for (site, failure) in down.by_ref().take(MAX_DOWN_SHOWN) {
        add(
            "bad",
            "Down",
            format!("{}: {}", site.config.name, session.snapshot.config.masker.text(&failure.cause)),
            Some(format!("/console/sites/{}", site.id())),
        );
    }
    if let more @ 1.. = down.count() {
        add("bad", "Down", format!("And {}, listed first below.", count(more, "more site")), None);
    }
    for freeze in session.freezes() {
        add("warn", "Frozen", freeze.sentence(), Some("/console/freezes".into()));
    }
    if let changes @ 1.. = changes_across(session.sites(), &controls).len() {
        add(
            "warn",
            "Changed",
            format!("{} to review.", count(changes, "changed tool definition")),
            Some("/console/definitions".into()),
        );
    }
    concerns
}
