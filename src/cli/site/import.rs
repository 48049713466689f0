//! `site import`.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};

use super::onboard::{Outcome, onboard};
use super::sheet;
use super::spec::SiteSpec;
use crate::cli::context::{CONCURRENCY, CommandContext};
use crate::cli::output::{self, BAD, outln, plain, progress};
use crate::cli::{CommandResult, Exit, Global, WARN};
use crate::text::count;

#[derive(Serialize)]
struct Row {
    row: u64,
    id: Option<String>,
    outcome: Outcome,
    problem: Option<String>,
}

pub async fn run(context: &CommandContext, file: &Path, adds_new: bool, global: &Global) -> CommandResult {
    let text = std::fs::read_to_string(file).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => {
            anyhow!("it is not UTF-8 text: in the spreadsheet, save it as \"CSV UTF-8\"")
        }
        _ => error.into(),
    });
    let sheet = text
        .and_then(|text| sheet::read(&text, context.config()))
        .with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(!sheet.rows.is_empty(), "{} has a header, but no sites under it", file.display());

    let (bar, mut first_rows) = (progress("Importing", sheet.rows.len() as u64), HashMap::new());
    let once = |(row, spec): (u64, anyhow::Result<SiteSpec>)| {
        let first = spec
            .as_ref()
            .ok()
            .map(|spec| *first_rows.entry(spec.id.clone()).or_insert(row))
            .filter(|first| *first != row);
        (row, spec, first)
    };
    let import = async |(row, spec, first): (u64, anyhow::Result<SiteSpec>, Option<u64>)| {
        let id = spec.as_ref().ok().map(|spec| spec.id.clone());
        let imported = async {
            let spec = first.map_or(spec, |first| Err(anyhow!("row {first} has the same id")))?;
            let onboarded = onboard(&spec, adds_new, context).await?;
            let notes = &onboarded.found.notes;
            anyhow::Ok((
                onboarded.outcome,
                (!notes.is_empty()).then(|| context.config().masker.text(&notes.join("; ")).into()),
            ))
        };
        let (outcome, problem) = imported.await.unwrap_or_else(|error| (Outcome::Failed, Some(format!("{error:#}"))));
        bar.inc(1);
        Row { row, id, outcome, problem }
    };
    let rows = stream::iter(sheet.rows.into_iter().map(once)).map(import).buffer_unordered(CONCURRENCY);
    let mut rows: Vec<Row> = rows.collect().await;
    rows.sort_by_key(|row| row.row);
    bar.finish_and_clear();

    let changed = rows.iter().filter(|row| matches!(row.outcome, Outcome::Added | Outcome::Updated));
    let record = async |row: &Row| {
        context.admin().record(row.id.as_deref(), "site import", &format!("The site was {}.", row.outcome)).await
    };
    try_join_all(changed.map(record)).await?;
    let totals = Outcome::ALL
        .iter()
        .map(|outcome| (outcome.as_str(), rows.iter().filter(|row| row.outcome == *outcome).count()));
    let exit = Exit::finding_if(rows.iter().any(|row| row.outcome == Outcome::Failed));
    if global.json {
        let details = [("ignored_columns", json!(sheet.ignored)), ("rows", json!(rows))];
        return output::json(&Value::from_iter(totals.map(|(outcome, total)| (outcome, total.into())).chain(details)))
            .map(|()| exit);
    }
    for (Row { row, id, outcome, .. }, problem) in rows.iter().filter_map(|row| Some((row, row.problem.as_ref()?))) {
        let style = if *outcome == Outcome::Failed { BAD } else { WARN };
        outln!(
            "{style}Row {row}{style:#}{}: {}",
            id.as_ref().map(|id| format!(" ({id})")).unwrap_or_default(),
            plain(problem)
        );
    }
    if !sheet.ignored.is_empty() {
        outln!("Columns that were not used: {}.", plain(&sheet.ignored.join(", ")));
    }
    outln!(
        "{}: {}.",
        count(rows.len(), "row"),
        totals.map(|(outcome, total)| format!("{total} {outcome}")).collect::<Vec<_>>().join(", ")
    );
    Ok(exit)
}
