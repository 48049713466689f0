//! `audit`: searching, following, exporting, verifying and erasing.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::json;

use super::output::{self, BAD, byte_progress, plain, progress, say};
use super::workshop::{self, Desk};
use super::{Done, Exit, GOOD, Global, one_of, report};
use crate::audit::{
    self, Entry, Event, Exporter, Filter, Follower, Format, Head, Journal, Line, Order, Outcome, Verdict,
};
use crate::call::PROTOCOL_CODES;
use crate::config::Config;
use crate::refusal::Code;
use crate::store::Keys;
use crate::words::count;
use crate::written::Period;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the calls that match, oldest first
    #[command(
        after_help = "Examples:\n  sitewarden audit search --site acme --since 24h --decision refused\n  sitewarden audit search --event command --json"
    )]
    Search(Filters),
    /// Print the last calls that match, and on a terminal those that follow
    Tail {
        #[command(flatten)]
        filters: Filters,
        /// How many to start with
        #[arg(short = 'n', long, default_value_t = 20)]
        lines: usize,
        /// Keep printing, also into a pipe
        #[arg(short, long)]
        follow: bool,
    },
    /// Write the calls that match as CSV or JSON
    Export {
        #[command(flatten)]
        filters: Filters,
        #[arg(long, default_value = "csv", value_parser = one_of(Format::ALL, Format::as_str))]
        format: Format,
    },
    /// Write a page for a client: what AI did on their site, without payloads
    #[command(after_help = "Example:\n  sitewarden audit report --site acme --month 2026-12 > acme.html")]
    Report(report::Report),
    /// Check the hash chain, and name the first bad record
    Verify {
        /// A head that you noted earlier. The log must still hold it, which shows a cut end
        #[arg(long, value_name = "SEQ:HASH")]
        head: Option<Head>,
        /// Another audit folder that was written with the same key, such as a backup's or another node's
        #[arg(long, value_name = "FOLDER")]
        dir: Option<PathBuf>,
    },
    /// Erase the arguments and output of every record that holds a text. The chain stays whole
    Erase {
        /// Found in any letter case, however it is escaped
        #[arg(long, value_name = "TEXT")]
        matching: String,
        /// Only count the records
        #[arg(long)]
        dry_run: bool,
    },
}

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
    fn filter(&self) -> Filter {
        // An ability is recorded under its tool's name.
        let tool =
            self.tool.as_ref().map(|tool| if tool.contains("://") { tool.clone() } else { tool.replace('/', "-") });
        let members = [
            ("request_id", &self.request_id),
            ("subject", &self.subject),
            ("code", &self.code),
            ("tool", &tool),
            ("site", &self.site),
            ("caller", &self.caller),
            ("decision", &self.decision),
        ];
        let filter =
            members.into_iter().fold(Filter::default(), |filter, (key, value)| filter.with(key, value.as_deref()));
        let filter = filter
            .with("outcome", self.outcome.map(Outcome::as_str))
            .with("event", Some(&*self.event).filter(|event| *event != "all"));
        filter.between(self.since, self.until)
    }

    /// Calls `each` with the records that match, oldest first within each folder.
    pub fn each(
        &self,
        config: &Config,
        is_printing: bool,
        mut each: impl FnMut(&Line<'_>) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let dirs = if self.dirs.is_empty() { vec![audit::dir(config)] } else { self.dirs.clone() };
        for dir in &self.dirs {
            ensure!(dir.is_dir(), "{} is not a folder", dir.display());
        }
        // A bar between the lines of a terminal would garble them.
        let is_hidden = is_printing && io::stdout().is_terminal();
        let bar = if is_hidden {
            indicatif::ProgressBar::hidden()
        } else {
            progress("Reading", dirs.iter().map(|dir| audit::total_size(dir)).sum())
        };
        let (filter, mut advance, mut outcome) = (self.filter(), byte_progress(bar), Ok(()));
        for dir in &dirs {
            let damaged = audit::search(dir, &filter, Order::OldestFirst, |line, matches| {
                advance(line.text.len() as u64);
                outcome = if matches { each(&line) } else { Ok(()) };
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

fn describe(line: &Line<'_>, out: &mut impl Write) -> io::Result<()> {
    let text = |key| line.word(key).unwrap_or_default();
    let (time, actor) = (String::from_utf8_lossy(line.time), line.word("subject").unwrap_or(text("caller")));
    let described = match line.event() {
        Some(Event::Call | Event::Intent) => {
            let result = line.word("code").or(line.word("outcome")).unwrap_or("intent");
            let (id, site, tool) = (text("request_id"), text("site"), text("tool"));
            let dry_run = if line.is_dry_run() { " (dry run)" } else { "" };
            format!("{time}  {id}  {site:12}  {actor:12}  {result:18}  {tool}{dry_run}")
        }
        _ => format!(
            "{time}  {:24}  {:12}  {actor:12}  {}",
            text("event"),
            text("site"),
            line.record().and_then(|record| record.detail).unwrap_or_default()
        ),
    };
    writeln!(out, "{}", plain(&described).trim_end())
}

impl Command {
    pub fn run(self, global: &Global) -> Done {
        let config = workshop::load_despite_mistakes(global)?;
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        match self {
            Self::Search(filters) if global.json => export(&config, &filters, Format::Json, out)?,
            Self::Export { filters, format } => {
                export(&config, &filters, if global.json { Format::Json } else { format }, out)?
            }
            Self::Search(filters) => {
                let mut is_empty = true;
                filters.each(&config, true, |line| describe(line, &mut out).map(|()| is_empty = false))?;
                out.flush()?;
                let unknown = filters.site.as_ref().filter(|id| !config.sites.contains_key(*id));
                let hint =
                    unknown.map(|id| format!(" Today {}", workshop::no_such_site(&config, id))).unwrap_or_default();
                is_empty.then(|| anstream::eprintln!("No record matches.{hint}"));
            }
            Self::Tail { filters, lines, follow } => {
                tail(&config, &filters, lines, follow || io::stdout().is_terminal(), global.json)?
            }
            Self::Report(report) => report.run(&config, global)?,
            Self::Verify { head, dir } => return verify(&config, head, dir, global),
            Self::Erase { matching, dry_run } => return erase(&Desk::of(config)?, matching.trim(), dry_run, global),
        }
        Ok(Exit::Fine)
    }
}

fn export(config: &Config, filters: &Filters, format: Format, out: impl Write) -> anyhow::Result<()> {
    let mut exporter = Exporter::new(format, out)?;
    filters.each(config, true, |line| exporter.push(line))?;
    Ok(exporter.finish()?)
}

fn tail(config: &Config, filters: &Filters, lines: usize, follow: bool, as_json: bool) -> anyhow::Result<()> {
    ensure!(filters.dirs.len() <= 1, "`tail` follows one folder: give --dir once");
    let (dir, filter) = (filters.dirs.first().cloned().unwrap_or_else(|| audit::dir(config)), filters.filter());
    let print = |line: &Line<'_>| {
        if as_json { io::stdout().write_all(&[line.text, b"\n"].concat()) } else { describe(line, &mut io::stdout()) }
    };
    let (mut last, mut newest) = (Vec::new(), None);
    audit::search(&dir, &filter, Order::NewestFirst, |line, matches| {
        newest.get_or_insert(line.seq);
        last.extend((matches && last.len() < lines).then(|| line.text.to_vec()));
        if last.len() < lines { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    last.iter().rev().filter_map(|text| Line::split(text)).try_for_each(|line| print(&line))?;
    let (mut follower, mut outcome) = (Follower::after(dir, newest.unwrap_or(0)), Ok(()));
    while follow && outcome.is_ok() {
        std::thread::sleep(Duration::from_millis(100));
        follower.read(|line| {
            outcome = if filter.matches(&line) { print(&line) } else { Ok(()) };
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
    }
    Ok(outcome?)
}

fn verify(config: &Config, witness: Option<Head>, dir: Option<PathBuf>, global: &Global) -> Done {
    let dir = dir.unwrap_or_else(|| audit::dir(config));
    ensure!(audit::total_size(&dir) > 0, "there is no audit log in {}", dir.display());
    ensure!(
        !config.store.is_incomplete || config.store.key.is_some(),
        "the key of [store] is missing: `sitewarden check` shows where it comes from"
    );
    let advance = byte_progress(progress("Verifying", audit::total_size(&dir)));
    let verdict = audit::verify(&dir, &Keys::load(config)?.audit, witness, advance)?;
    match (&verdict, global.json) {
        (Verdict::Intact { records, erased, head }, true) => {
            output::json(&json!({"ok": true, "records": records, "erased": erased, "head": head.to_string()}))?
        }
        (Verdict::Intact { records, erased, head }, false) => {
            say!(
                "{GOOD}The chain is whole{GOOD:#}: {}, {erased} of them erased.\nIts head is {head}",
                count(*records, "record")
            );
        }
        (Verdict::Broken { file, line, seq, problem }, true) => {
            output::json(&json!({"ok": false, "seq": seq, "file": file, "line": line, "problem": problem}))?
        }
        (Verdict::Broken { file, line, seq, problem }, false) => {
            say!("{BAD}The chain breaks at record {seq}{BAD:#} ({file}:{line}): {problem}.")
        }
    }
    Ok(Exit::finding_if(matches!(verdict, Verdict::Broken { .. })))
}

fn erase(desk: &Desk, text: &str, is_trial: bool, global: &Global) -> Done {
    ensure!(text.chars().count() >= 3, "so short a text would erase almost everything: give at least 3 characters");
    // A running server's last records reach the file within this time.
    std::thread::sleep(Duration::from_millis(100));
    let advance = byte_progress(progress("Erasing", audit::total_size(&audit::dir(&desk.config))));
    let erased = audit::erase(&mut Journal::open(&desk.config, &desk.state.keys)?, text, is_trial, advance)?;
    let done = format!(
        "{} the arguments and output of {}.",
        if is_trial { "This would erase" } else { "Erased" },
        count(erased, "record")
    );
    if !is_trial {
        // The text itself is what must not be kept.
        let mut entry = Entry::new(Event::Erasure);
        entry.text("subject", &*desk.operator()).value("records", erased).text("detail", &*done);
        desk.append(&[entry])?;
    }
    if global.json {
        output::json(&json!({"records": erased, "dry_run": is_trial}))?
    } else {
        say!("{done}")
    }
    Ok(Exit::Fine)
}
