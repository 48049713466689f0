//! `site import`.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::{Value, json};

use super::discover::{Wanted, discover, refuses_new};
use super::{sheet, write};
use crate::cli::output::{self, BAD, plain, progress, say};
use crate::cli::workshop::{AT_ONCE, Desk};
use crate::cli::{Done, Exit, Global, WARN};
use crate::config::Config;
use crate::words::{count, words};

words! {
    enum Outcome {
        Added = "added",
        Updated = "updated",
        Unchanged = "unchanged",
        Failed = "failed",
    }
}

#[derive(Serialize)]
struct Row {
    row: u64,
    id: Option<String>,
    outcome: Outcome,
    problem: Option<String>,
}

pub fn run(desk: &Desk, file: &Path, global: &Global) -> Done {
    let text = std::fs::read_to_string(file).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => {
            anyhow!("it is not UTF-8 text: in the spreadsheet, save it as \"CSV UTF-8\"")
        }
        _ => error.into(),
    });
    let sheet = text.and_then(|text| sheet::read(&text)).with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(!sheet.rows.is_empty(), "{} has a header, but no sites under it", file.display());
    write::include_sites(&desk.config)?;

    let (bar, mut first_rows) = (progress("Importing", sheet.rows.len() as u64), HashMap::new());
    let once = |(row, wanted): (u64, anyhow::Result<Wanted>)| {
        let first = wanted
            .as_ref()
            .ok()
            .map(|wanted| *first_rows.entry(wanted.id.clone()).or_insert(row))
            .filter(|first| *first != row);
        (row, wanted, first)
    };
    let import = async |(row, wanted, first): (u64, anyhow::Result<Wanted>, Option<u64>)| {
        let id = wanted.as_ref().ok().map(|wanted| wanted.id.clone());
        let imported = async {
            bring_in(&desk.config, &first.map_or(wanted, |first| Err(anyhow!("row {first} has the same id")))?).await
        };
        let (outcome, problem) = imported.await.unwrap_or_else(|error| (Outcome::Failed, Some(format!("{error:#}"))));
        bar.inc(1);
        Row { row, id, outcome, problem }
    };
    let rows = stream::iter(sheet.rows.into_iter().map(once)).map(import).buffer_unordered(AT_ONCE).collect();
    let mut rows: Vec<Row> = crate::server::runtime(Some(1))?.block_on(rows);
    rows.sort_by_key(|row| row.row);
    bar.finish_and_clear();

    let changed = rows.iter().filter(|row| matches!(row.outcome, Outcome::Added | Outcome::Updated));
    desk.append(
        &changed
            .map(|row| desk.entry(row.id.as_deref(), "site import", &format!("The site was {}.", row.outcome)))
            .collect::<Vec<_>>(),
    )?;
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
        say!(
            "{style}Row {row}{style:#}{}: {}",
            id.as_ref().map(|id| format!(" ({id})")).unwrap_or_default(),
            plain(problem)
        );
    }
    if !sheet.ignored.is_empty() {
        say!("Columns that were not used: {}.", plain(&sheet.ignored.join(", ")));
    }
    say!(
        "{}: {}.",
        count(rows.len(), "row"),
        totals.map(|(outcome, total)| format!("{total} {outcome}")).collect::<Vec<_>>().join(", ")
    );
    Ok(exit)
}

async fn bring_in(config: &Config, wanted: &Wanted) -> anyhow::Result<(Outcome, Option<String>)> {
    config.library.find_all(&wanted.policies)?;
    if let Some(site) = config.sites.get(&wanted.id) {
        // An old copy of a sheet must not replace the only copy of a password that works.
        ensure!(
            !refuses_new(&wanted.credentials, site, config).await,
            "the site refuses this row's password or token, so the site was left as it is"
        );
        return Ok((
            if write::update_site(config, site, wanted)? { Outcome::Updated } else { Outcome::Unchanged },
            None,
        ));
    }
    let found = discover(wanted, config).await?;
    write::new_site(config, wanted, &found)?;
    Ok((Outcome::Added, found.warning))
}
