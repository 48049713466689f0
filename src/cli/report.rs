//! `audit report`: one self-contained page of what AI did in a period. It is made from records' heads alone.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use askama::Template;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use serde_json::json;

use super::filters::Filters;
use super::output::{self, outln};
use super::{Global, load};
use crate::audit::Line;
use crate::config::Config;
use crate::pages::{Bar, Chart, STYLE, thousands};
use crate::policy::Level;
use crate::refusal::Code;

const MAX_ROWS: usize = 1000;

#[derive(clap::Args)]
pub struct Report {
    #[command(flatten)]
    filters: Filters,
    /// A calendar month, such as 2026-12. Without it or --since, the last 30 days
    #[arg(long, value_parser = |text: &str| format!("{text}-01").parse::<Date>().map_err(|_| "write a month as 2026-12"), conflicts_with_all = ["since", "until"])]
    month: Option<Date>,
}

#[derive(Default)]
struct Tally {
    days: BTreeMap<String, Bar>,
    tools: BTreeMap<String, Bar>,
    actors: BTreeMap<String, Bar>,
    items: BTreeMap<String, u64>,
    stopped: BTreeMap<&'static str, u64>,
    approved: u64,
}

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    title: &'a str,
    url: &'a str,
    days: (Date, Date),
    chart: Chart,
    tally: &'a Tally,
}

impl Tally {
    fn add(&mut self, line: &Line<'_>) {
        let (tool, code) = (&*line.tool().unwrap_or_default(), line.word("code"));
        if line.is_auxiliary() || tool.starts_with(crate::mcp::definition::OWN_PREFIX) {
            return;
        }
        // A name that no site has, or a resource's URI, is a client's own text and so a payload of a kind.
        let tool = match line.word("method") {
            _ if code == Some("not_found") => "(a tool that does not exist)",
            Some("tools/call" | "prompts/get") => tool,
            _ => "(resources)",
        };
        let day = str::from_utf8(line.time.get(..10).unwrap_or_default()).unwrap_or_default();
        let mut call = Bar::default();
        call.count(line);
        for (rows, key) in [
            (&mut self.days, day),
            (&mut self.tools, tool),
            (&mut self.actors, line.word("subject").or(line.word("caller")).unwrap_or_default()),
        ] {
            match rows.get_mut(key) {
                Some(row) => row.add(&call),
                None => {
                    rows.entry(if rows.len() < 40 * MAX_ROWS { key } else { "(others)" }.into()).or_default().add(&call)
                }
            }
        }
        if call.writes > 0 {
            *self.items.entry(tool.into()).or_default() += line.number("items").unwrap_or(1);
            self.approved += u64::from(line.word("approved_by").is_some());
        }
        if call.refused > 0 {
            *self.stopped.entry(reason(code, line.word("level").and_then(|level| level.parse().ok()))).or_default() +=
                1;
        }
    }

    fn busiest(rows: &BTreeMap<String, Bar>) -> Vec<(&String, &Bar)> {
        let mut rows: Vec<_> = rows.iter().collect();
        rows.sort_by_key(|(_, bar)| std::cmp::Reverse((bar.writes, bar.total())));
        rows.truncate(MAX_ROWS);
        rows
    }

    fn items_of(&self, tool: &str) -> u64 {
        self.items.get(tool).copied().unwrap_or(0)
    }
}

/// In words for someone who has never seen a policy.
fn reason(code: Option<&str>, level: Option<Level>) -> &'static str {
    match code.and_then(|code| code.parse().ok()) {
        Some(Code::ToolOff | Code::LevelTooHigh) if level.is_some_and(Level::is_destructive) => {
            "Sending or deleting was not allowed"
        }
        Some(Code::ToolOff | Code::LevelTooHigh | Code::Unclassified | Code::DefinitionChanged) => {
            "The action was not allowed"
        }
        Some(Code::Denied | Code::InvalidArgument | Code::UnknownSite) => "The request broke a rule",
        Some(Code::CapReached | Code::BudgetSpent | Code::RateLimited) => "It was too much at once, or in a day",
        Some(Code::ApprovalRequired) => "It had to wait for a person's approval",
        Some(Code::ApprovalDenied) => "A person said no",
        Some(Code::ChangedSince) => "An undo would have overwritten a later edit",
        Some(Code::Frozen) => "Changes were frozen",
        Some(Code::OutcomeUnknown) => "The site did not confirm a change, which may have been made",
        Some(Code::SiteUnavailable | Code::SiteAuthFailed | Code::SiteBadReply) => "The site did not answer",
        Some(Code::SiteBlocked) => "The site's firewall stopped it",
        Some(Code::Overloaded | Code::AuditUnavailable | Code::StoreUnavailable) => "The service was busy",
        None => "It ended in an error, or was cancelled",
    }
}

impl Report {
    pub fn run(mut self, config: &Config, global: &Global) -> anyhow::Result<()> {
        if let Some(first) = self.month {
            let midnight = |day: Date| Offset::UTC.to_timestamp(day.into());
            (self.filters.since, self.filters.until) =
                (Some(midnight(first)?), Some(midnight(first.last_of_month().tomorrow()?)?));
        }
        let until = self.filters.until.unwrap_or_else(Timestamp::now);
        let since = *self.filters.since.get_or_insert(until - Duration::from_secs(30 * 86_400));
        let mut tally = Tally::default();
        self.filters.each(config, false, |line| {
            tally.add(line);
            Ok(())
        })?;

        let site = self.filters.site.as_ref().map(|id| (id, config.sites.get(id)));
        if let Some((id, None)) = site.filter(|_| tally.days.is_empty()) {
            return Err(load::no_such_site(config, id));
        }
        let days =
            (Offset::UTC.to_datetime(since).date(), Offset::UTC.to_datetime(until - Duration::from_millis(1)).date());
        // A period of many years starts where the log does, so that its bars can still be seen.
        let first = tally
            .days
            .keys()
            .next()
            .and_then(|day| day.parse().ok())
            .filter(|_| (days.1 - days.0).get_days() > 366)
            .unwrap_or(days.0);
        let bar =
            |day: Date| Bar { label: day.to_string(), ..tally.days.get(&day.to_string()).cloned().unwrap_or_default() };
        let chart = Chart::new(
            first.series(jiff::Span::new().days(1)).take_while(|day| *day <= days.1).take(10 * 366).map(bar).collect(),
            false,
        );
        if global.json {
            let counts = |rows: &BTreeMap<String, Bar>| {
                rows.iter()
                    .map(|(key, bar)| {
                        (key.clone(), json!({"reads": bar.reads, "changes": bar.writes, "refused": bar.refused}))
                    })
                    .collect::<serde_json::Map<_, _>>()
            };
            let (days, tools, actors) = (counts(&tally.days), counts(&tally.tools), counts(&tally.actors));
            return output::json(
                &json!({"site": self.filters.site, "since": since, "until": until, "days": days, "tools": tools, "actors": actors, "items": tally.items}),
            );
        }
        let (title, url) =
            site.map_or(("All sites", ""), |(id, site)| site.map_or((id, ""), |site| (&site.name, &site.url)));
        outln!(
            "{}",
            Page { title, url, days, chart, tally: &tally }.render().context("the report cannot be rendered")?
        );
        Ok(())
    }
}
