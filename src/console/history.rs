//! Searching this node's audit log, newest first.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use askama::Template;
use axum::extract::{Path, Query, RawQuery};
use axum::response::IntoResponse;
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_TYPE};
use serde::Deserialize;

use super::session::OperatorSession;
use super::{Page, filled, not_found};
use crate::audit::{self, ExportFormat, Exporter, Filter, Line, Order, Outcome, Record};
use crate::json::indented;
use crate::pages::ErrorPage;
use crate::policy::Level;

const PAGE: usize = 50;
/// A search for something rare stops after this long, and offers to go on from there.
const SEARCH_TIMEOUT: Duration = Duration::from_millis(120);
const MAX_EXPORT_BYTES: usize = 64 << 20;

#[derive(Default, Deserialize)]
pub(super) struct Search {
    site: Option<String>,
    caller: Option<String>,
    subject: Option<String>,
    tool: Option<String>,
    outcome: Option<String>,
    event: Option<String>,
    since: Option<String>,
    until: Option<String>,
    before: Option<u64>,
    format: Option<ExportFormat>,
}

impl Search {
    fn filter(&self) -> Result<Filter, ErrorPage> {
        let day = |field, later: i64| {
            let parse = |text: &str| {
                jiff::tz::Offset::UTC
                    .to_timestamp(text.parse::<jiff::civil::Date>()?.checked_add(jiff::Span::new().days(later))?.into())
            };
            filled(field)
                .map(parse)
                .transpose()
                .map_err(|_| ErrorPage::new(StatusCode::BAD_REQUEST, "That is not a date", "Write it as 2027-01-31."))
        };
        let members =
            [("site", &self.site), ("caller", &self.caller), ("subject", &self.subject), ("outcome", &self.outcome)];
        let filter =
            members.into_iter().fold(Filter::default(), |filter, (key, field)| filter.with(key, filled(field)));
        let filter = filter.tool(filled(&self.tool)).event(filled(&self.event).unwrap_or("call"));
        Ok(filter.between(day(&self.since, 0)?, day(&self.until, 1)?).before(self.before))
    }

    fn text(field: &Option<String>) -> &str {
        filled(field).unwrap_or_default()
    }
}

/// Runs a search off the serving threads. `each` gets every line, and whether it is one for this visitor.
async fn search<T: Send + 'static>(
    session: &Arc<OperatorSession>,
    filter: Filter,
    order: Order,
    mut found: T,
    mut each: impl FnMut(&mut T, Line<'_>, bool) -> ControlFlow<()> + Send + 'static,
) -> Result<T, ErrorPage> {
    let session = session.clone();
    let search = move || {
        let take = |line: Line<'_>, matches: bool| each(&mut found, line, matches && session.sees(line.word("site")));
        audit::search(&audit::dir(&session.snapshot.config), &filter, order, take).map(|_| found)
    };
    let unreadable = || {
        ErrorPage::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "The audit log cannot be read",
            "`sitewarden audit verify` may say why.",
        )
    };
    tokio::task::spawn_blocking(search).await.ok().and_then(Result::ok).ok_or_else(unreadable)
}

#[derive(Template)]
#[template(path = "console/history.html")]
struct List<'a> {
    session: &'a OperatorSession,
    search: Search,
    /// The filters, for links.
    query: String,
    records: Vec<Record>,
    /// Where the search stopped, if there are older records.
    older: Option<u64>,
}

fn class_of(record: &Record) -> &'static str {
    match record.outcome {
        Some(Outcome::Ok) => "good",
        Some(Outcome::Failed | Outcome::Unknown | Outcome::ToolError) => "bad",
        Some(Outcome::Refused) => "warn",
        Some(Outcome::Cancelled) | None => "",
    }
}

pub(super) async fn list(session: OperatorSession, Query(asked): Query<Search>, RawQuery(query): RawQuery) -> Page {
    let (session, started, before) = (Arc::new(session), Instant::now(), asked.before.unwrap_or(u64::MAX));
    let collect = move |(records, older): &mut (Vec<Record>, Option<u64>), line: Line<'_>, is_wanted: bool| {
        if (is_wanted && records.len() == PAGE)
            || (line.seq.is_multiple_of(1024) && line.seq + 1 < before && started.elapsed() > SEARCH_TIMEOUT)
        {
            *older = Some(line.seq + 1);
            return ControlFlow::Break(());
        }
        records.extend(is_wanted.then(|| line.record()).flatten());
        ControlFlow::Continue(())
    };
    let (records, older) = search(&session, asked.filter()?, Order::NewestFirst, (Vec::new(), None), collect).await?;
    let filters = url::form_urlencoded::parse(query.as_deref().unwrap_or_default().as_bytes())
        .filter(|(key, value)| key != "before" && !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(filters).finish();
    session.page(&List { session: &session, search: asked, query, records, older })
}

#[derive(Template)]
#[template(path = "console/record.html")]
struct One<'a> {
    session: &'a OperatorSession,
    record: Record,
    facts: Vec<(String, String)>,
    payloads: Vec<(&'static str, String)>,
    /// Its request id, where this operator can try to take it back.
    undoable: Option<String>,
}

pub(super) async fn show(session: OperatorSession, Path(seq): Path<u64>) -> Page {
    let session = Arc::new(session);
    let take = move |found: &mut Option<_>, line: Line<'_>, is_wanted: bool| {
        *found = (is_wanted && line.seq == seq).then(|| line.record().zip(line.metadata())).flatten();
        if line.seq <= seq { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let filter = Filter::default().before(Some(seq.saturating_add(1)));
    let (record, head) = search(&session, filter, Order::NewestFirst, None, take).await?.ok_or_else(not_found)?;
    let is_shown = |(key, value): &(String, serde_json::Value)| {
        !value.is_null() && !["v", "digest", "event", "tool", "detail"].contains(&key.as_str())
    };
    let facts = head
        .into_iter()
        .filter(is_shown)
        .map(|(key, value)| (key.replace('_', " "), value.as_str().map_or_else(|| value.to_string(), Into::into)));
    let payloads = [
        ("Arguments", &record.arguments),
        ("Its target, as it was judged", &record.before),
        ("Output", &record.output),
    ];
    let payloads = payloads
        .into_iter()
        .filter_map(|(title, payload)| Some((title, indented(payload.as_ref()?.get().as_bytes()))))
        .collect();
    let has_written =
        record.level.is_some_and(Level::is_write) && matches!(record.outcome, Some(Outcome::Ok | Outcome::Unknown));
    let undoable = record.request_id.clone().filter(|_| has_written && record.dry_run.is_none() && session.is_admin());
    session.page(&One { session: &session, facts: facts.collect(), payloads, undoable, record })
}

pub(super) async fn export(session: OperatorSession, Query(asked): Query<Search>) -> Page {
    let (session, format) = (Arc::new(session), asked.format.unwrap_or(ExportFormat::Csv));
    let collect = |(lines, size): &mut (Vec<Vec<u8>>, usize), line: Line<'_>, is_wanted: bool| {
        if is_wanted {
            *size += line.text.len();
            lines.push(line.text.into());
        }
        if *size > MAX_EXPORT_BYTES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let (lines, size) = search(&session, asked.filter()?, Order::OldestFirst, (Vec::new(), 0), collect).await?;
    let too_large = || {
        ErrorPage::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "That is too much for a download",
            "Narrow the filters, or use `sitewarden audit export`, which has no limit.",
        )
    };
    let count = crate::text::count(lines.len(), "record");
    let write = move || {
        let mut file = Vec::new();
        let mut exporter = Exporter::new(format, &mut file)?;
        lines.into_iter().try_for_each(|text| Line::split(&text).map_or(Ok(()), |line| exporter.push(&line)))?;
        exporter.finish().map(|()| file)
    };
    if size > MAX_EXPORT_BYTES {
        return Err(too_large());
    }
    let file = tokio::task::spawn_blocking(write).await.ok().and_then(Result::ok).ok_or_else(too_large)?;
    let site = filled(&asked.site).filter(|site| session.snapshot.site(site).is_some() && session.sees(Some(site)));
    session.admin().record(site, "audit export", &format!("Exported {count} as {format}.")).await?;
    let kind = if format == ExportFormat::Csv { "text/csv; charset=utf-8" } else { "application/json" };
    let of = site.unwrap_or(if filled(&asked.site).is_some() { "one-site" } else { "all-sites" });
    let name = format!("attachment; filename=\"sitewarden-history-{of}.{format}\"");
    Ok(([(CONTENT_TYPE, kind), (CONTENT_DISPOSITION, &name), (CACHE_CONTROL, "no-store")], file).into_response())
}
