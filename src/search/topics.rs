//! What a set of tools is about, in a line.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::index::split_names;
use super::vocabulary::VOCABULARY;
use super::words::{READING_VERBS, stem};
use crate::text::shorten;

const MAX_GROUPS: usize = 14;
const MAX_WORDS: usize = 70;

/// Such as "fluent crm (contact, campaign), wp (post, page)": each plugin's prefix, and the commonest things in
/// its tools' names.
pub fn topics<'a>(names: impl Iterator<Item = &'a str>) -> String {
    // By prefix and stem: how many names have it, and the first word for it.
    let mut groups = BTreeMap::<String, BTreeMap<String, (usize, String)>>::new();
    for (prefix, words) in split_names(names) {
        let things = groups.entry(prefix.join(" ")).or_default();
        for word in words.into_iter().filter(|word| word.contains(char::is_alphabetic)) {
            let stem = stem(&word);
            if !VOCABULARY.verbs.contains(&stem) && !READING_VERBS.contains(&stem) {
                things.entry(stem).or_insert((0, word)).0 += 1;
            }
        }
    }
    let mut groups: Vec<_> =
        groups.into_iter().map(|(prefix, things)| (prefix, Vec::from_iter(things.into_values()))).collect();
    groups.retain(|(prefix, things)| !prefix.is_empty() || !things.is_empty());
    groups.sort_by_key(|(_, things)| Reverse(things.iter().map(|(names, _)| names).sum::<usize>()));
    groups.truncate(MAX_GROUPS);
    let each = (MAX_WORDS / groups.len().max(1)).min(20);
    let describe = |(prefix, mut things): (String, Vec<(usize, String)>)| {
        things.sort_by_key(|(names, _)| Reverse(*names));
        let things = things.iter().take(each).map(|(_, word)| shorten(word, 24)).collect::<Vec<_>>().join(", ");
        if prefix.is_empty() { things } else { format!("{} ({things})", shorten(&prefix, 32)) }
    };
    groups.into_iter().map(describe).collect::<Vec<_>>().join("; ")
}
