//! `audit`: searching, following, exporting, verifying and erasing.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::ensure;
use serde_json::json;

use super::context::CommandContext;
use super::erase::Erase;
use super::filters::Filters;
use super::load;
use super::output::{self, BAD, byte_progress, describe_record, outln, progress};
use super::{CommandResult, Exit, GOOD, Global, WARN, one_of, report};
use crate::audit::{self, ExportFormat, Exporter, Follower, Head, Line, Order, PublicKey, Verification, Verifier};
use crate::config::Config;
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
        /// Check the signed checkpoints with what `audit key` has printed. With --dir, it needs no secret and no configuration
        #[arg(long, value_name = "KEY")]
        public_key: Option<PublicKey>,
    },
    /// Print the public key with which an auditor verifies the log
    Key,
    /// Erase all that is kept of a person or a text, on every node. The chain stays whole
    #[command(after_help = "Example:\n  sitewarden audit erase --person ada@example.com --dry-run")]
    Erase(Erase),
}

impl Command {
    pub async fn run(self, global: &Global) -> CommandResult {
        if let Self::Verify { head, dir: Some(dir), public_key: Some(key) } = &self {
            return verify(dir, Verifier::Auditor(key), head.as_slice(), global);
        }
        let config = load::despite_mistakes(global)?;
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        match self {
            Self::Search(filters) if global.json => export(&config, &filters, ExportFormat::Json, out)?,
            Self::Export { filters, format } => {
                export(&config, &filters, if global.json { ExportFormat::Json } else { format }, out)?
            }
            Self::Search(filters) => {
                let mut is_empty = true;
                filters.each(&config, true, |line| describe_record(line, &mut out).map(|()| is_empty = false))?;
                out.flush()?;
                if is_empty {
                    anstream::eprintln!("No record matches.{}", filters.unknown_names(&config));
                }
            }
            Self::Tail { filters, lines, follow } => {
                tail(&config, &filters, lines, follow || io::stdout().is_terminal(), global.json)?
            }
            Self::Report(report) => report.run(&config, global)?,
            Self::Verify { head, dir, public_key } => {
                let (own, keys) = (audit::dir(&config), load::keys(&config)?);
                let remembered =
                    if dir.is_none() && public_key.is_none() { audit::remembered_head(&own)? } else { None };
                let verifier = public_key.as_ref().map_or(Verifier::Owner(&keys.audit), Verifier::Auditor);
                return verify(
                    &dir.unwrap_or(own),
                    verifier,
                    &Vec::from_iter(head.into_iter().chain(remembered)),
                    global,
                );
            }
            Self::Key if global.json => {
                output::json(&json!({"public_key": load::keys(&config)?.audit.public().to_string()}))?
            }
            Self::Key => outln!("{}", load::keys(&config)?.audit.public()),
            Self::Erase(erase) => return erase.run(&CommandContext::new(config).await?, global).await,
        }
        Ok(Exit::Success)
    }
}

fn export(config: &Config, filters: &Filters, format: ExportFormat, out: impl Write) -> anyhow::Result<()> {
    let mut exporter = Exporter::new(format, out)?;
    let mut is_empty = true;
    filters.each(config, true, |line| exporter.push(line).map(|()| is_empty = false))?;
    if let Some(names) = is_empty.then(|| filters.unknown_names(config)).filter(|names| !names.is_empty()) {
        anstream::eprintln!("No record matches.{names}");
    }
    Ok(exporter.finish()?)
}

fn tail(config: &Config, filters: &Filters, lines: usize, follow: bool, as_json: bool) -> anyhow::Result<()> {
    let [dir] =
        filters.dirs(config)?.try_into().map_err(|_| anyhow::anyhow!("`tail` follows one folder: give --dir once"))?;
    let filter = filters.filter(config)?;
    let print = |line: &Line<'_>| {
        if as_json {
            io::stdout().write_all(&[line.text, b"\n"].concat())
        } else {
            describe_record(line, &mut io::stdout())
        }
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

fn verify(dir: &Path, verifier: Verifier<'_>, witnesses: &[Head], global: &Global) -> CommandResult {
    let size = audit::total_size(dir)?;
    ensure!(size > 0 || !witnesses.is_empty(), "there is no audit log in {}", dir.display());
    let verdict = audit::verify(dir, verifier, witnesses, byte_progress(progress("Verifying", size)))?;
    match (&verdict, global.json) {
        (Verification::Intact { records, erased, head, unsigned }, true) => output::json(
            &json!({"ok": true, "records": records, "erased": erased, "head": head.to_string(), "unsigned": unsigned}),
        )?,
        (Verification::Intact { records, erased, head, unsigned }, false) => {
            outln!(
                "{GOOD}The chain is whole{GOOD:#}: {}, {erased} of them erased.\nIts head is {head}",
                count(*records, "record")
            );
            if *unsigned > 0 {
                let lines = count(*unsigned, "line");
                outln!(
                    "{WARN}Not checked:{WARN:#} {lines} after that head, which the running server had not signed yet."
                );
            }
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
