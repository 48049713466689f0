//! A field's two values as one text, word by word.

use std::time::{Duration, Instant};

use similar::{ChangeTag, TextDiff};

use crate::admin::Row;

/// Shorter values stand side by side.
const LONG: usize = 80;
/// For a whole page. Past it, differences come out coarser, and no less true.
const TIMEOUT: Duration = Duration::from_millis(100);

pub(super) struct ShownRow {
    pub row: Row,
    /// Empty for short values.
    pub words: Vec<(ChangeTag, String)>,
}

pub(super) fn deadline() -> Instant {
    Instant::now() + TIMEOUT
}

pub(super) fn shown(rows: Vec<Row>, deadline: Instant) -> Vec<ShownRow> {
    let show = |row: Row| {
        let both = row.now.as_ref().zip(row.then.as_ref());
        let long = both.filter(|(now, then)| now != then && now.len().max(then.len()) > LONG);
        ShownRow { words: long.map_or(Vec::new(), |(now, then)| words(now, then, deadline)), row }
    };
    rows.into_iter().map(show).collect()
}

fn words(now: &str, then: &str, deadline: Instant) -> Vec<(ChangeTag, String)> {
    let mut runs: Vec<(ChangeTag, String)> = Vec::new();
    for change in TextDiff::configure().deadline(deadline).diff_words(now, then).iter_all_changes() {
        match runs.last_mut().filter(|(tag, _)| *tag == change.tag()) {
            Some((_, text)) => text.push_str(change.value()),
            None => runs.push((change.tag(), change.value().into())),
        }
    }
    runs
}
