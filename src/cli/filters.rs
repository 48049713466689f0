//! The options that pick audit records.

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::ensure;
use jiff::Timestamp;

use super::one_of;
use super::output::{byte_progress, progress};
use crate::audit::{self, Event, Filter, Line, Order, Outcome};
use crate::call::PROTOCOL_CODES;
use crate::config::Config;
use crate::refusal::Code;
use crate::text::count;
use crate::toml_schema::Period;

#[derive(clap::Args)]
pub struct Filters {
    /// A site's id
    #[arg(long)]
    pub site: Option<String>,
    /// A caller's name
    #[arg(long)]
    caller: Option<String>,
    /// A person who signed in
    #[arg(long)]
    subject: Option<String>,
    /// A tool's or an ability's exact name
    #[arg(long)]
    tool: Option<String>,
    #[arg(long, value_parser = ["allowed", "refused"])]
    decision: Option<String>,
    /// A refusal's code, such as cap_reached
    #[arg(long, hide_possible_values = true, value_parser = clap::builder::PossibleValuesParser::new(Code::ALL.iter().map(|code| code.as_str()).chain(PROTOCOL_CODES)))]
    code: Option<String>,
    #[arg(long, value_parser = one_of(Outcome::ALL, Outcome::as_str))]
    outcome: Option<Outcome>,
    #[arg(long)]
    request_id: Option<String>,
    /// A date in UTC, a time such as 2027-01-31T12:00:00Z, or so long ago, such as 24h
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| moment(text, 0))]
    pub since: Option<Timestamp>,
    /// Like --since. A date includes that whole day
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| moment(text, 1))]
    pub until: Option<Timestamp>,
    /// Another kind of record than calls, or `all`
    #[arg(long, default_value = "call", value_parser = clap::builder::PossibleValuesParser::new(Event::ALL.iter().map(|event| event.as_str()).chain(["all"])))]
    event: String,
    /// Read these audit folders, such as other nodes', in place of this node's. May be repeated
    #[arg(long = "dir", value_name = "FOLDER")]
    dirs: Vec<PathBuf>,
}

fn moment(text: &str, days_later: i64) -> Result<Timestamp, &'static str> {
    let ago = || Some(Timestamp::now() - text.parse::<Period>().ok()?.0);
    let in_utc = || {
        let later = jiff::Span::new().days(if text.len() == 10 { days_later } else { 0 });
        jiff::tz::Offset::UTC.to_timestamp(text.parse::<jiff::civil::DateTime>().ok()?.checked_add(later).ok()?).ok()
    };
    ago()
        .or_else(|| text.parse().ok())
        .or_else(in_utc)
        .ok_or("write a date such as 2027-01-31, a time such as 2027-01-31T12:00:00Z, or a period such as 24h")
}

impl Filters {
    pub fn dirs(&self, config: &Config) -> anyhow::Result<Vec<PathBuf>> {
        for dir in &self.dirs {
            ensure!(dir.is_dir(), "{} is not a folder", dir.display());
        }
        Ok(if self.dirs.is_empty() { vec![audit::dir(config)] } else { self.dirs.clone() })
    }

    pub fn filter(&self) -> Filter {
        let members = [
            ("request_id", &self.request_id),
            ("subject", &self.subject),
            ("code", &self.code),
            ("site", &self.site),
            ("caller", &self.caller),
            ("decision", &self.decision),
        ];
        let filter =
            members.into_iter().fold(Filter::default(), |filter, (key, value)| filter.with(key, value.as_deref()));
        let filter =
            filter.with("outcome", self.outcome.map(Outcome::as_str)).tool(self.tool.as_deref()).event(&self.event);
        filter.between(self.since, self.until)
    }

    /// Calls `each` with the records that match, oldest first within each folder.
    pub fn each(
        &self,
        config: &Config,
        is_printing: bool,
        mut each: impl FnMut(&Line<'_>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        self.each_line(config, is_printing, |line, matches| if matches { each(line) } else { Ok(()) })
    }

    /// The same with the other records of those days too, and whether each matches.
    pub fn each_line(
        &self,
        config: &Config,
        is_printing: bool,
        mut each: impl FnMut(&Line<'_>, bool) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let dirs = self.dirs(config)?;
        // A bar between the lines of a terminal would garble them.
        let is_hidden = is_printing && io::stdout().is_terminal();
        let bar = if is_hidden {
            indicatif::ProgressBar::hidden()
        } else {
            progress("Reading", dirs.iter().map(|dir| audit::total_size(dir)).sum::<std::io::Result<u64>>()?)
        };
        let (filter, mut advance, mut outcome) = (self.filter(), byte_progress(bar), Ok(()));
        for dir in &dirs {
            let damaged = audit::search(dir, &filter, Order::OldestFirst, |line, matches| {
                advance(line.text.len() as u64);
                outcome = each(&line, matches);
                if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            std::mem::replace(&mut outcome, Ok(()))?;
            if damaged > 0 {
                anstream::eprintln!("{} could not be read: run `sitewarden audit verify`.", count(damaged, "line"));
            }
        }
        Ok(())
    }
}
