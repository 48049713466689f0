//! What must hold for any policy and any call.

use std::sync::Arc;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, json};

use super::*;
use crate::json::{Json, Scan};
use crate::refusal::{Code, Refusal};
use crate::testing::{respell, seeded};
use crate::toml_schema::{Problems, Severity, Source};

const DISPATCHER: &str = "mcp-adapter-execute-ability";
const TOOLS: &[&str] = &["crm-list", "crm-tag", "shop-send"];
const NAMES: &[&str] = &["crm-list", "crm/tag", "shop-send", "crm-*", "*-send", "group:crm"];

/// The baseline, the site's layer and the caller's, each of one file.
fn layers(files: [&str; 3]) -> Layers {
    let mut problems = Problems::default();
    let names = ["baseline", "site", "caller"].map(|name| [name.to_owned()]);
    let sources = names.iter().zip(files).map(|([name], text)| (name.clone(), Source::new(name.clone(), text)));
    let groups = ("groups".to_owned(), Source::new("groups", "groups.crm = [\"crm-*\"]"));
    let library = Arc::new(Library::new(sources.chain([groups]), &mut problems));
    assert!(
        !problems.has_at_least(Severity::Error),
        "{:?}",
        problems.sorted().iter().map(ToString::to_string).collect::<Vec<_>>()
    );
    let [baseline, site_policies, caller_policies] = &names;
    Layers::new(&library, LayerSpec { baseline, site_policies, caller_policies, ..LayerSpec::default() })
}

fn schema() -> Value {
    json!({"type": "object", "properties": {"action": {"type": "string"}, "ids": {"type": "array"}, "dry_run": {"type": "boolean"}}})
}

fn rules(layers: &Layers, tool: &str) -> Arc<Rules> {
    Arc::new(layers.rules(&Target::tool(tool), Some(&schema())))
}

fn parse(text: impl ToString) -> Json {
    Json::parse(text.to_string(), Scan::strict(64)).unwrap()
}

/// The level, the items and whether a person must approve; or the refusal's code.
fn summary(decision: Result<Decision, Refusal>) -> Result<(Level, u64, bool), Code> {
    let summary = |ruling: &Ruling| (ruling.level, ruling.items, ruling.approval().is_some());
    decision.map(|decision| summary(decision.ruling())).map_err(|refusal| refusal.code)
}

fn judge(layers: &Layers, tool: &str, arguments: impl ToString) -> Result<(Level, u64, bool), Code> {
    summary(decide(&rules(layers, tool), parse(arguments)))
}

fn any_policy() -> impl Strategy<Value = String> {
    let level = || select(Level::ALL);
    let facts = vec![
        "items = [\"ids\"]",
        "items = [\"ids\"]\nmax_per_call = 2",
        "args.action.none_of = [\"delete\"]",
        "args.action.one_of = [\"add\", \"delete\"]",
        "args.action.default = \"add\"",
        "args.size.max = 10",
        "dry_run = { arg = \"dry_run\" }",
        "",
    ];
    let entry = (
        prop::option::weighted(0.8, level()),
        select(facts),
        prop::option::of((select(&["add", "delete"][..]), level())),
    );
    let entry = entry.prop_map(|(level, fact, case)| {
        let case = case.map(|(action, level)| {
            format!("cases = [{{ when = {{ action = [\"{action}\"] }}, level = \"{level}\" }}]\n")
        });
        format!(
            "{}{}{fact}\n",
            level.map(|level| format!("level = \"{level}\"\n")).unwrap_or_default(),
            case.unwrap_or_default()
        )
    });
    let stopping = || subsequence([NAMES, &["level:destructive_send"]].concat(), 0..=1);
    let entries = prop::collection::btree_map(select(NAMES), entry, 0..4);
    (prop::option::weighted(0.8, level()), subsequence(NAMES, 0..3), stopping(), stopping(), entries).prop_map(
        |(max_level, allow, deny, approve, entries)| {
            let max_level = max_level.map(|level| format!("max_level = \"{level}\"\n")).unwrap_or_default();
            let entries: String = entries.iter().map(|(key, entry)| format!("[tools.\"{key}\"]\n{entry}")).collect();
            format!("{max_level}allow = {allow:?}\ndeny = {deny:?}\napprove = {approve:?}\n{entries}")
        },
    )
}

fn any_calls() -> impl Strategy<Value = Vec<(&'static str, Value)>> {
    let member = |key: &'static str, values: Value| {
        prop::option::of(select(values.as_array().unwrap().clone()))
            .prop_map(move |value| value.map(|value| (key, value)))
    };
    let members = [
        member("action", json!(["add", "add", "delete", " Delete", "other", 7])),
        member("ids", json!([[], [1], [1, 2], [1, 2, 3], "1,2,3"])),
        member("size", json!([1, 10, 11, "11"])),
        member("dry_run", json!([true, false, "true"])),
    ];
    prop::collection::vec((select(TOOLS), members.prop_map(|members| members.into_iter().flatten().collect())), 12)
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn another_layer_never_allows_more([baseline, site, caller] in [any_policy(), any_policy(), any_policy()], calls in any_calls()) {
        let alone = layers(["", &site, ""]);
        for tightened in [[&baseline, &site, ""], ["", &site, &caller], [&baseline, &site, &caller]].map(layers) {
            for (tool, arguments) in &calls {
                if let Ok((level, items, needs_approval)) = judge(&tightened, tool, arguments) {
                    let before = judge(&alone, tool, arguments);
                    prop_assert!(before.is_ok_and(|before| before.0 <= level && before.1 <= items && before.2 <= needs_approval), "{tool} {arguments}: {before:?}");
                }
            }
        }
    }

    #[test]
    fn restricted_layers_allow_only_what_both_allow(old in [any_policy(), any_policy()], new in [any_policy(), any_policy()], calls in any_calls()) {
        let of = |[site, caller]: &[String; 2]| layers(["", site, caller]);
let (both, old, new) = (of(&old).restricted_by(of(&new)), of(&old), of(&new));
        // A default is a fact that stays the old one, so the new rules are asked about the call as it would be sent.
        // Where the two differ on dry runs there are none, and a flag of any form makes a real call.
        for (tool, arguments) in calls.iter().filter(|(_, arguments)| !arguments["dry_run"].is_string()) {
            if let Ok(decision) = decide(&rules(&both, tool), parse(arguments)) {
                let (ruling, sent) = (decision.ruling(), String::from_utf8_lossy(decision.ruling().arguments.raw()));
                for alone in [judge(&old, tool, arguments), judge(&new, tool, &sent)] {
                    prop_assert!(alone.is_ok_and(|alone| alone.0 <= ruling.level && alone.2 <= ruling.approval().is_some()), "{tool} {arguments}: {alone:?}");
                }
            }
        }
    }

    #[test]
    fn a_dispatched_call_is_judged_like_a_direct_one(files in [any_policy(), any_policy(), any_policy()], calls in any_calls()) {
        let layers = layers(files.each_ref().map(String::as_str));
        let dispatcher = Arc::new(layers.rules(&Target::tool(DISPATCHER), None));
        for (tool, arguments) in calls {
            let call = parse(json!({"ability_name": tool.replacen('-', "/", 1), "parameters": arguments}));
            let dispatched = dispatcher.ability_in(call.value()).and_then(|name| {
                let ability = Arc::new(layers.ability_rules(&dispatcher, &Target::tool(&name.unwrap()), Some(&schema())));
                decide_call(&dispatcher, Some(&ability), call)
            });
            prop_assert_eq!(summary(dispatched), judge(&layers, tool, &arguments), "{} {}", tool, arguments);
        }
    }

    #[test]
    fn a_tool_that_is_not_listed_cannot_be_called(files in [any_policy(), any_policy(), any_policy()], calls in any_calls()) {
        let layers = layers(files.each_ref().map(String::as_str));
        for (tool, arguments) in calls {
            prop_assert!(rules(&layers, tool).is_on() || judge(&layers, tool, arguments).is_err());
        }
    }

    #[test]
    fn spelling_never_changes_a_decision(site in any_policy(), calls in any_calls(), seed: u64) {
        let layers = layers(["", &site, ""]);
        for (tool, arguments) in calls {
            prop_assert_eq!(judge(&layers, tool, respell(&arguments, seed)), judge(&layers, tool, arguments));
        }
    }
}

#[test]
fn a_preset_in_the_callers_layer_too_keeps_its_cases() {
    let preset = "extends = [\"builtin:fluentcrm\"]\nmax_level = \"creates_or_mutates_draft\"";
    let layers = layers(["", preset, preset]);
    assert_eq!(
        judge(&layers, "fluent-crm-manage-tag", json!({"action": "create"})),
        Ok((Level::CreatesOrMutatesDraft, 1, false))
    );
    assert_eq!(judge(&layers, "fluent-crm-manage-tag", json!({"action": "delete"})), Err(Code::LevelTooHigh));
}

#[test]
fn a_group_that_names_itself_adds_to_the_presets() {
    let site = "extends = [\"builtin:fluentcrm\"]\nallow = [\"*\"]\ndeny = [\"group:personal-data\"]\n\
        groups.personal-data = [\"mine\", \"group:personal-data\"]";
    let layers = layers(["", site, ""]);
    assert_eq!(
        ["mine", "fluent-crm-list-contacts", "other"].map(|tool| rules(&layers, tool).is_on()),
        [false, false, true]
    );
}

#[test]
fn a_group_from_a_file_that_nobody_names_restricts_and_never_permits() {
    let is_on = |site, caller| rules(&layers(["", site, caller]), "crm-list").is_on();
    assert!(!is_on("allow = [\"group:crm\"]", ""));
    assert!(!is_on("tools.\"group:crm\".level = \"readonly\"", ""));
    assert!(!is_on("allow = [\"*\"]", "deny = [\"group:crm\"]"));
    assert!(is_on("extends = [\"groups\"]\nallow = [\"*\"]", "max_level = \"none\"\nallow = [\"group:crm\"]"));
}
