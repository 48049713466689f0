//! Records as CSV that is safe to open in a spreadsheet, or as a JSON array.

use std::io::{self, Write};

use super::line::Line;

use crate::string_enum::string_enum;

#[rustfmt::skip]
const COLUMNS: [&str; 27] = [
    "time", "request_id", "caller", "subject", "client", "ip", "site", "method", "tool", "level", "decision", "code", "rule",
    "outcome", "duration_ms", "items", "arguments", "output", "event", "detail", "seq", "node", "via",
    "dry_run", "approved_by", "token", "policy",
];
/// Excel cuts a longer cell, and shifts the rest of it into the next rows.
const MAX_CELL_LEN: usize = 32_000;

string_enum! {
    pub enum ExportFormat {
        Csv = "csv",
        Json = "json",
    }
}

pub enum Exporter<W: Write> {
    Csv(Box<csv::Writer<W>>),
    Json { out: W, is_empty: bool },
}

impl<W: Write> Exporter<W> {
    pub fn new(format: ExportFormat, mut out: W) -> io::Result<Self> {
        if format == ExportFormat::Json {
            return out.write_all(b"[").map(|()| Self::Json { out, is_empty: true });
        }
        // Without the mark, Excel takes UTF-8 for its local code page.
        out.write_all("\u{feff}".as_bytes())?;
        let mut csv = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(out);
        csv.write_record(COLUMNS)?;
        Ok(Self::Csv(Box::new(csv)))
    }

    pub fn push(&mut self, line: &Line<'_>) -> io::Result<()> {
        match self {
            Self::Json { out, is_empty } => {
                out.write_all(if std::mem::take(is_empty) { b"\n" } else { b",\n" })?;
                out.write_all(line.text)
            }
            Self::Csv(csv) => {
                let record = line
                    .json()
                    .map_err(|error| io::Error::other(format!("record {} is damaged: {error}", line.seq)))?;
                let mut cells = COLUMNS.map(|_| String::new());
                for (key, value) in
                    record.value().members().filter(|(_, value)| value.kind() != crate::json::Kind::Null)
                {
                    if let Some(cell) =
                        COLUMNS.iter().position(|column| key.is(column)).and_then(|at| cells.get_mut(at))
                    {
                        *cell = as_text(&value.as_str().unwrap_or_else(|| String::from_utf8_lossy(value.raw())));
                    }
                }
                csv.write_record(cells).map_err(|error| match error.into_kind() {
                    csv::ErrorKind::Io(error) => error,
                    other => io::Error::other(format!("{other:?}")),
                })
            }
        }
    }

    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::Csv(mut csv) => csv.flush(),
            Self::Json { mut out, .. } => out.write_all(b"\n]\n").and_then(|()| out.flush()),
        }
    }
}

/// A cell that starts like a formula gets an apostrophe. So does what follows a semicolon, where
/// spreadsheets in much of Europe start a new cell whatever the quotes say.
fn as_text(text: &str) -> String {
    let is_formula = |part: &str| {
        part.starts_with(['\t', '\r'])
            || part.trim_start_matches([' ', '"', '\n']).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    let text = crate::text::shorten(text, MAX_CELL_LEN);
    text.split_inclusive([';', '\n']).flat_map(|part| [if is_formula(part) { "'" } else { "" }, part]).collect()
}
