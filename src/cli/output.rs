//! Writing for people and for programs. Colours are left out where there is no terminal or NO_COLOR is set.

use crate::audit::{Event, Line};
use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::text::visible;

pub const BOLD: Style = Style::new().bold();
pub const QUIET: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const WARN: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// Prints a line, and returns from the function if it cannot, as when a pipe has closed.
macro_rules! outln {
    ($($text:tt)*) => {
        std::io::Write::write_fmt(&mut anstream::stdout(), format_args!("{}\n", format_args!($($text)*)))?
    };
}
pub(super) use outln;

pub fn json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    outln!("{}", serde_json::to_string_pretty(value)?);
    Ok(())
}

/// Text from an agent or a site, on one line and unable to steer the terminal.
pub fn plain(text: &str) -> String {
    visible(text).replace(['\n', '\t'], " ")
}

/// Prints aligned columns, or `empty` if there are no rows.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    empty: &str,
) -> anyhow::Result<()> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| plain(&cell))).collect();
    if rows.is_empty() {
        outln!("{empty}");
        return Ok(());
    }
    let header = header.map(String::from);
    let mut widths = [0; N];
    for row in rows.iter().chain([&header]) {
        widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
    }
    let line = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect::<String>().trim_end().to_owned()
    };
    outln!("{QUIET}{}{QUIET:#}", line(&header));
    for row in &rows {
        outln!("{}", line(row));
    }
    Ok(())
}

/// A bar on standard error, drawn only on a terminal.
pub fn progress(what: &'static str, total: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {percent}%").unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total).with_style(style).with_message(what).with_finish(ProgressFinish::AndClear)
}

/// Advances a bar over bytes. Telling it of every line would cost more than reading the line.
pub fn byte_progress(bar: ProgressBar) -> impl FnMut(u64) {
    let mut untold = 0;
    move |bytes| {
        untold += bytes;
        if untold >= 1 << 20 {
            bar.inc(std::mem::take(&mut untold));
        }
    }
}

/// Asks on the terminal, if there is one.
pub fn ask(question: &str) -> anyhow::Result<Option<String>> {
    if !std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        return Ok(None);
    }
    anstream::eprint!("{question}");
    let mut answer = String::new();
    Ok((std::io::stdin().read_line(&mut answer)? > 0).then(|| answer.trim().to_owned()))
}

/// An audit record, on one line.
pub fn describe_record(line: &Line<'_>, out: &mut impl std::io::Write) -> std::io::Result<()> {
    let text = |key| line.word(key).unwrap_or_default();
    let (time, actor) = (String::from_utf8_lossy(line.time), line.word("subject").unwrap_or(text("caller")));
    let described = match line.event() {
        Some(Event::Call | Event::Intent) => {
            let result = line.word("code").or(line.word("outcome")).unwrap_or("intent");
            let (id, site, tool) = (text("request_id"), text("site"), line.tool().unwrap_or_default());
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
