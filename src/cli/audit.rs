//! `audit`: searching, following, exporting, verifying and erasing.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use serde_json::json;

use super::context::CommandContext;
use super::filters::Filters;
use super::load;
use super::output::{self, BAD, byte_progress, outln, plain, progress};
use super::{CommandResult, Exit, GOOD, Global, one_of, report};
use crate::admin::AdminError;
use crate::audit::{self, Entry, Event, ExportFormat, Exporter, Follower, Head, Journal, Line, Order, Verification};
use crate::config::Config;
use crate::store::Keys;
use crate::text::count;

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
        #[arg(long, default_value = "csv", value_parser = one_of(ExportFormat::ALL, ExportFormat::as_str))]
        format: ExportFormat,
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
    /// Erase the arguments and output of every record that holds a text, and such old values as are kept for undoing. The chain stays whole
    Erase {
        /// Found in any letter case, however it is escaped
        #[arg(long, value_name = "TEXT")]
        matching: String,
        /// Only count the records
        #[arg(long)]
        dry_run: bool,
    },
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
    pub async fn run(self, global: &Global) -> CommandResult {
        let config = load::despite_mistakes(global)?;
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        match self {
            Self::Search(filters) if global.json => export(&config, &filters, ExportFormat::Json, out)?,
            Self::Export { filters, format } => {
                export(&config, &filters, if global.json { ExportFormat::Json } else { format }, out)?
            }
            Self::Search(filters) => {
                let mut is_empty = true;
                filters.each(&config, true, |line| describe(line, &mut out).map(|()| is_empty = false))?;
                out.flush()?;
                let unknown = filters.site.as_ref().filter(|id| !config.sites.contains_key(*id));
                let hint = unknown.map(|id| format!(" Today {}", load::no_such_site(&config, id))).unwrap_or_default();
                if is_empty {
                    anstream::eprintln!("No record matches.{hint}");
                }
            }
            Self::Tail { filters, lines, follow } => {
                tail(&config, &filters, lines, follow || io::stdout().is_terminal(), global.json)?
            }
            Self::Report(report) => report.run(&config, global)?,
            Self::Verify { head, dir } => return verify(&config, head, dir, global),
            Self::Erase { matching, dry_run } => {
                return erase(&CommandContext::new(config).await?, matching.trim(), dry_run, global).await;
            }
        }
        Ok(Exit::Success)
    }
}

fn export(config: &Config, filters: &Filters, format: ExportFormat, out: impl Write) -> anyhow::Result<()> {
    let mut exporter = Exporter::new(format, out)?;
    filters.each(config, true, |line| exporter.push(line))?;
    Ok(exporter.finish()?)
}

fn tail(config: &Config, filters: &Filters, lines: usize, follow: bool, as_json: bool) -> anyhow::Result<()> {
    let [dir] =
        filters.dirs(config)?.try_into().map_err(|_| anyhow::anyhow!("`tail` follows one folder: give --dir once"))?;
    let filter = filters.filter();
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

fn verify(config: &Config, witness: Option<Head>, dir: Option<PathBuf>, global: &Global) -> CommandResult {
    let dir = dir.unwrap_or_else(|| audit::dir(config));
    ensure!(audit::total_size(&dir)? > 0, "there is no audit log in {}", dir.display());
    ensure!(
        !config.store.is_incomplete || config.store.key.is_some(),
        "the key of [store] is missing: `sitewarden check` shows where it comes from"
    );
    let advance = byte_progress(progress("Verifying", audit::total_size(&dir)?));
    let verdict = audit::verify(&dir, &Keys::load(config)?.audit, witness, advance)?;
    match (&verdict, global.json) {
        (Verification::Intact { records, erased, head }, true) => {
            output::json(&json!({"ok": true, "records": records, "erased": erased, "head": head.to_string()}))?
        }
        (Verification::Intact { records, erased, head }, false) => {
            outln!(
                "{GOOD}The chain is whole{GOOD:#}: {}, {erased} of them erased.\nIts head is {head}",
                count(*records, "record")
            );
        }
        (Verification::Broken { file, line, seq, problem }, true) => {
            output::json(&json!({"ok": false, "seq": seq, "file": file, "line": line, "problem": problem}))?
        }
        (Verification::Broken { file, line, seq, problem }, false) => {
            outln!("{BAD}The chain breaks at record {seq}{BAD:#} ({file}:{line}): {problem}.")
        }
    }
    Ok(Exit::finding_if(matches!(verdict, Verification::Broken { .. })))
}

async fn erase(context: &CommandContext, text: &str, is_dry_run: bool, global: &Global) -> CommandResult {
    ensure!(text.chars().count() >= 3, "so short a text would erase almost everything: give at least 3 characters");
    // A running server's last records reach the file within this time.
    std::thread::sleep(Duration::from_millis(100));
    let advance = byte_progress(progress("Erasing", audit::total_size(&audit::dir(context.config()))?));
    let text = &audit::Erasable::new(text)?;
    let writes = context.store().erase_undo(|old| text.is_in(old), is_dry_run).await?;
    let erased = audit::erase(&mut Journal::open(context.config(), &context.store().keys)?, text, is_dry_run, advance)?;
    let done = format!(
        "{} the arguments and output of {}{}.",
        if is_dry_run { "This would erase" } else { "Erased" },
        count(erased, "record"),
        if writes > 0 {
            format!(", and the old values of {}, which then cannot be undone", count(writes, "write"))
        } else {
            String::new()
        }
    );
    if !is_dry_run {
        // The text itself is what must not be kept.
        let mut entry = Entry::new(Event::Erasure);
        entry.text("subject", &*context.operator).value("records", erased).text("detail", &*done);
        context.gateway.audit().record_durably(entry).await.map_err(AdminError::from)?;
    }
    if global.json {
        output::json(&json!({"records": erased, "undo": writes, "dry_run": is_dry_run}))?
    } else {
        outln!("{done}")
    }
    Ok(Exit::Success)
}
