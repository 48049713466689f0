//! Which tools have which words, and how much each says about them.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::vocabulary::VOCABULARY;
use super::words::{READING_VERBS, STOP_WORDS, pairs, stem, stems, words_of_name};
use crate::mcp::schema;
use crate::text::shorten;

// What a word is worth in each part of a tool.
const NAME: f32 = 1.0;
const JOB: f32 = 0.95;
const SUMMARY: f32 = 0.6;
const DETAIL: f32 = 0.25;
/// The share that each further part with the same word adds.
const AGAIN: f32 = 0.1;

/// A first word or two that so many names share is a plugin's prefix.
const PREFIX_TOOLS: usize = 5;
const MAX_TEXT_LEN: usize = 4000;

/// All that a tool is found by.
pub struct Document {
    name: String,
    jobs: &'static str,
    summary: String,
    detail: String,
}

impl Document {
    /// `name` is as callers know it, and `definition` the site's own.
    pub fn new(name: &str, definition: &Value) -> Self {
        let text = |pointer| definition.pointer(pointer).and_then(Value::as_str);
        let description = shorten(text("/description").unwrap_or_default(), MAX_TEXT_LEN);
        let is_end = |(at, _): &(usize, &str)| {
            description.get(at + 1..).is_some_and(|rest| rest.starts_with(char::is_whitespace))
        };
        let end = description.match_indices(['.', '!', '?']).find(is_end).map_or(description.len(), |(at, _)| at);
        let (first, rest) = description.split_at(end);
        let title = shorten(text("/title").or(text("/annotations/title")).unwrap_or_default(), 200);
        let mut detail = rest.to_owned();
        definition.get("inputSchema").into_iter().for_each(|input| add_arguments(input, 0, &mut detail));
        let jobs = VOCABULARY.jobs_of(text("/name").unwrap_or(name));
        Self { name: name.into(), jobs, summary: format!("{title} {first}"), detail }
    }
}

/// Their names and choices, and the descriptions of the outermost.
fn add_arguments(schema: &Value, depth: usize, text: &mut String) {
    if depth > 2 || text.len() > 4 * MAX_TEXT_LEN {
        return;
    }
    for (name, own) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
        let choices = own.get("enum").and_then(Value::as_array).into_iter().flatten().take(30);
        let described = own.get("description").filter(|_| depth == 0);
        for words in choices.chain(described).filter_map(Value::as_str).chain([name.as_str()]) {
            text.extend([" ", &shorten(words, MAX_TEXT_LEN)]);
        }
        add_arguments(own, depth + 1, text);
    }
    schema::alternatives(schema).chain(schema.get("items")).for_each(|form| add_arguments(form, depth, text));
}

pub struct Index {
    pub(super) tools: Vec<Tool>,
    pub(super) postings: HashMap<String, Postings>,
    /// The tools that have two stems side by side in one of their jobs.
    pub(super) pairs: HashMap<(String, String), HashSet<usize>>,
}

pub(super) struct Tool {
    pub name: String,
    /// The stems of its name, without a plugin's prefix.
    pub core: HashSet<String>,
    pub is_read: bool,
}

#[derive(Default)]
pub(super) struct Postings {
    /// Each tool that has the stem, with what it is worth there.
    pub tools: Vec<(usize, f32)>,
    pub rarity: f32,
}

/// Each name's words: those of its plugin's prefix, and the others.
pub(super) fn split_names<'a>(names: impl Iterator<Item = &'a str>) -> Vec<(Vec<String>, Vec<String>)> {
    let names: Vec<_> = names.map(words_of_name).collect();
    let mut shared = HashMap::<&[String], usize>::new();
    names
        .iter()
        .flat_map(|name| [name.get(..1), name.get(..2)])
        .flatten()
        .for_each(|start| *shared.entry(start).or_default() += 1);
    let split = |name: &Vec<String>| {
        let is_prefix = |len: &usize| {
            let is_common =
                name.get(..*len).and_then(|start| shared.get(start)).is_some_and(|tools| *tools >= PREFIX_TOOLS);
            is_common
                && name.len() >= 2 * len
                && name.get(len - 1).is_some_and(|word| !VOCABULARY.verbs.contains(&stem(word)))
        };
        let (prefix, rest) = name.split_at((1..=2).take_while(is_prefix).count());
        let is_version = |word: &str| word.strip_prefix('v').is_some_and(|number| number.parse::<u8>().is_ok());
        (
            prefix.to_vec(),
            rest.iter().filter(|word| !is_version(word) && !STOP_WORDS.contains(&stem(word))).cloned().collect(),
        )
    };
    names.iter().map(split).collect()
}

impl Index {
    pub fn new(documents: Vec<Document>) -> Self {
        let mut index = Self { tools: Vec::new(), postings: HashMap::new(), pairs: HashMap::new() };
        let names = split_names(documents.iter().map(|document| &*document.name));
        for (id, (Document { name, jobs, summary, detail }, (_, core))) in documents.into_iter().zip(names).enumerate()
        {
            let spaced = words_of_name(&name).join(" ");
            let mut worths = HashMap::<String, f32>::new();
            for (worth, text) in [(NAME, &*spaced), (JOB, jobs), (SUMMARY, &summary), (DETAIL, &detail)] {
                for stem in stems(text).filter(|stem| !STOP_WORDS.contains(stem)).collect::<HashSet<_>>() {
                    worths.entry(stem).and_modify(|sum| *sum += AGAIN * worth).or_insert(worth);
                }
            }
            worths
                .into_iter()
                .for_each(|(stem, worth)| index.postings.entry(stem).or_default().tools.push((id, worth)));
            for pair in jobs.split(',').flat_map(|job| pairs(&Vec::from_iter(stems(job)))) {
                index.pairs.entry(pair).or_default().insert(id);
            }
            let is_read = stems(&spaced).any(|stem| READING_VERBS.contains(&stem));
            index.tools.push(Tool { name, core: core.iter().map(|word| stem(word)).collect(), is_read });
        }
        for postings in index.postings.values_mut() {
            let weight: f32 = postings.tools.iter().map(|(_, worth)| worth).sum();
            postings.rarity = (index.tools.len() as f32 / (1.0 + weight)).ln_1p();
        }
        index
    }
}
