//! Printing a call's fields.

use super::output::{outln, plain};
use super::{BOLD, QUIET};
use crate::admin::Row;
use crate::text::shorten;

/// `labels` name a value's two states. With `limit`, each is cut to so many characters around its first difference.
pub fn print_rows(rows: &[Row], labels: [&str; 2], limit: Option<usize>) -> anyhow::Result<()> {
    for Row { name, now, then } in rows {
        outln!("  {BOLD}{}{BOLD:#}", plain(name));
        let same = now
            .iter()
            .zip(then)
            .flat_map(|(now, then)| now.chars().zip(then.chars()))
            .take_while(|(a, b)| a == b)
            .count();
        for (label, text) in
            labels.into_iter().zip([now, then]).filter_map(|(label, text)| Some((label, text.as_ref()?)))
        {
            let text = limit.map_or_else(|| text.clone(), |limit| excerpt(text, same, limit));
            // Each line has a bar before it, so that none can pass for a line of ours.
            for (label, line) in [label].into_iter().chain(std::iter::repeat("")).zip(text.split('\n')) {
                outln!("    {QUIET}{label:>9} |{QUIET:#} {}", plain(line.trim_end_matches('\r')));
            }
        }
    }
    Ok(())
}

fn excerpt(text: &str, same: usize, limit: usize) -> String {
    let skipped = if same > limit / 2 { same - limit / 4 } else { 0 };
    let rest: String =
        (skipped > 0).then_some('…').into_iter().chain(text.chars().skip(skipped).take(limit + 1)).collect();
    shorten(&rest, limit).into()
}
