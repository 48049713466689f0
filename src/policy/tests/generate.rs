//! Policies and calls that are few enough in kind to meet each other often.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, json};

use crate::policy::Level;

const TOOLS: &[&str] = &["crm-list", "crm-tag", "shop-send"];
const NAMES: &[&str] = &["crm-list", "crm/tag", "shop-send", "crm-*", "*-send", "*", "group:crm"];
const CONDITIONS: &[&str] = &[
    "action = \"add\"",
    "action = \"delete\"",
    "action = [\"add\", \"delete\"]",
    "action = { none_of = [\"add\"] }",
    "action = \"add\", size = { above = 5 }",
    "size = { above = 5 }",
    "size = { min = 11 }",
    "size = { max = 10 }",
    "\"@items\" = { above = 2 }",
    "\"@before.status\" = \"draft\"",
    "\"@before.status\" = { none_of = [\"draft\"] }",
    "action = \"add\", \"@before.readers\" = { above = 2 }",
    "\"@hours\" = \"Mon-Thu 11:00-17:00\"",
    "\"@site\" = \"acme\"",
    "\"@caller\" = \"other\"",
    "\"@ip\" = \"10.0.0.0/8\"",
    "\"@ip\" = \"10.9.0.0/16\"",
    "\"@hours\" = \"Mon-Fri 09:00-18:00\"",
];
const KEYS: &[&str] = &[
    "items = [\"ids\"]",
    "selects = [\"filter\"]",
    "items = [\"@before.readers\"]",
    "items_when = { action = \"add\" }",
    "before = { tool = \"crm-get\", args.id = \"size\" }",
    "max_per_call = 2",
    "max_per_call = 1",
    "counts = { sum = \"size\" }",
    "args.action.none_of = [\"delete\"]",
    "args.action.one_of = [\"add\", \"delete\"]",
    "args.action.one_of = [\"add\"]",
    "args.action.default = \"add\"",
    "args.action.required = true",
    "args.size.max = 10",
    "args.size.max = 5",
    "strict = true",
    "strict = false",
    "budget = \"9/day\"",
    "dry_run = { arg = \"dry_run\", count = \"matched\" }",
];

/// A policy as lines, each of which can be left out.
#[derive(Clone, Debug)]
pub struct Lines(Vec<Line>);

#[derive(Clone, Debug)]
enum Line {
    Top(String),
    Entry(&'static str, String),
    Rule(String),
}

impl Lines {
    /// Of two lines with one key, the later stands.
    pub fn text(&self) -> String {
        let (mut top, mut rules) = (std::collections::BTreeMap::new(), String::new());
        for line in &self.0 {
            let line = match line {
                Line::Top(line) => line.clone(),
                Line::Entry(name, line) => format!("tools.\"{name}\".{line}"),
                Line::Rule(rule) => {
                    rules += rule;
                    continue;
                }
            };
            top.insert(line.split(" = ").next().unwrap().to_owned(), line);
        }
        format!("{}\n{rules}", top.into_values().collect::<Vec<_>>().join("\n"))
    }

    /// With a line taken out, some put in, or both.
    pub fn changed(&self, out: Option<prop::sample::Index>, more: &Self) -> Self {
        let mut lines = self.0.clone();
        if let Some(out) = out.filter(|_| !lines.is_empty()) {
            lines.remove(out.index(lines.len()));
        }
        Self([lines, more.0.clone()].concat())
    }
}

fn level() -> impl Strategy<Value = Level> {
    select(Level::ALL)
}

fn line() -> impl Strategy<Value = Line> {
    let stopping = || subsequence([NAMES, &["level:destructive_send"]].concat(), 1..=1);
    let case = (select(CONDITIONS), level())
        .prop_map(|(when, level)| format!("{{ when = {{ {when} }}, level = \"{level}\" }}"));
    let then = select(
        &["then = \"deny\"", "then = \"freeze\"", "then = \"approve\"", "then = \"approve\"\napprovers = 2"][..],
    );
    let condition = |key: &'static str| {
        prop::option::of(select(CONDITIONS))
            .prop_map(move |one| one.map_or(String::new(), |one| format!("{key} = {{ {one} }}\n")))
    };
    prop_oneof![
        2 => level().prop_map(|level| Line::Top(format!("max_level = \"{level}\""))),
        2 => subsequence(NAMES, 1..3).prop_map(|names| Line::Top(format!("allow = {names:?}"))),
        1 => subsequence(NAMES, 1..4).prop_map(|names| Line::Top(format!("only = {names:?}"))),
        1 => stopping().prop_map(|names| Line::Top(format!("deny = {names:?}"))),
        1 => stopping().prop_map(|names| Line::Top(format!("approve = {names:?}"))),
        1 => subsequence(TOOLS, 0..3).prop_map(|names| Line::Top(format!("groups.crm = {names:?}"))),
        4 => (select(NAMES), level()).prop_map(|(name, level)| Line::Entry(name, format!("level = \"{level}\""))),
        3 => (select(NAMES), prop::collection::vec(case, 1..3)).prop_map(|(name, cases)| Line::Entry(name, format!("cases = [{}]", cases.join(", ")))),
        8 => (select(NAMES), select(KEYS)).prop_map(|(name, key)| Line::Entry(name, key.into())),
        1 => (select(TOOLS), select(TOOLS)).prop_map(|(name, alias)| Line::Entry(name, format!("aliases = [\"{alias}\"]"))),
        2 => (stopping(), condition("when"), condition("unless"), then).prop_map(|(names, when, unless, then)| {
            Line::Rule(format!("[[rules]]\nname = \"A rule\"\nmatch = {names:?}\n{when}{unless}{then}\n"))
        }),
    ]
}

pub fn lines(count: std::ops::Range<usize>) -> impl Strategy<Value = Lines> {
    prop::collection::vec(line(), count).prop_map(Lines)
}

/// It may extend `parent`.
pub fn policy() -> impl Strategy<Value = String> {
    (lines(0..6), any::<bool>()).prop_map(|(lines, extends)| {
        format!("{}{}", if extends { "extends = [\"parent\"]\n" } else { "" }, lines.text())
    })
}

/// A site's, under which most calls get past the switches.
pub fn site_lines() -> impl Strategy<Value = Lines> {
    let start = [
        Line::Top("max_level = \"destructive_irrecoverable\"".into()),
        Line::Entry("*", "level = \"mutating_with_dry_run\"".into()),
    ];
    (subsequence(start.to_vec(), 1..=2), lines(0..8)).prop_map(|(start, rest)| Lines([start, rest.0].concat()))
}

pub fn site() -> impl Strategy<Value = String> {
    site_lines().prop_map(|lines| lines.text())
}

pub fn calls() -> impl Strategy<Value = Vec<(&'static str, Value)>> {
    let member = |key: &'static str, chance, values: Value| {
        prop::option::weighted(chance, select(values.as_array().unwrap().clone()))
            .prop_map(move |value| value.map(|value| (key, value)))
    };
    let members = [
        member("action", 0.7, json!(["add", "add", "delete", " Delete", "other", 7])),
        member("ids", 0.5, json!([[], [1], [1, 2], [1, 2, 3], "1,2,3"])),
        member("size", 0.6, json!([1, 6, 10, 11, "11"])),
        member("filter", 0.2, json!([{"search": ""}])),
        member("dry_run", 0.3, json!([true, true, false, "true"])),
        member("force", 0.1, json!([true])),
    ];
    prop::collection::vec((select(TOOLS), members.prop_map(|members| members.into_iter().flatten().collect())), 30)
}
