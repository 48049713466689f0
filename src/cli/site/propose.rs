//! Proposing a level for a tool that no policy knows.
//!
//! A site's word about its own tools classifies nothing. It is only ever a proposal, for a person to confirm,
//! and it is not believed at all where the tool's own shape says that it can take the site over.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::mcp::schema::{self, has_type};
use crate::policy::{Level, Policy, Rules, Selector};
use crate::resolve::CompiledCatalog;

/// Some plugins call every tool read-only unless its author says otherwise, so such a name casts doubt on it.
const WRITING: &str = "add cancel create delete drop edit exec execute import insert publish purge refund remove reset run save send set update upsert write";
/// In a tool's name or an argument's, whether it reads or writes.
const CODE_SQL_OR_FILES: &str =
    "sql php eval shell cli cmd command script javascript js snippet snippets path paths filepath dir directory";
const IN_A_TOOLS_NAME: &str = "db database file files option options transient htaccess cron";
const IN_AN_ARGUMENTS_NAME: &str = "role roles capability capabilities caps option";
/// Only reading these is ordinary.
const ADMINISTERED: &str = "user users role roles plugin plugins theme themes setting settings password";
const NAMES_ANOTHER_TOOL: &str =
    "name tool toolname ability abilityname abilityid action operation method function route endpoint";
const HOLDS_ITS_ARGUMENTS: &str = "arguments args params parameters input payload body";

#[derive(Clone, Default, Serialize)]
pub struct Unclassified {
    pub tool: String,
    pub description: String,
    pub sites: Vec<String>,
    pub level: Option<Level>,
    /// Where the proposal comes from, or why there is none.
    pub basis: &'static str,
    /// The argument that holds the items, and the most of them.
    pub cap: Option<(String, u64)>,
}

/// The words of `snake_case`, `kebab-case` or `camelCase`, in lower case.
fn words(name: &str) -> Vec<String> {
    static WORD: std::sync::LazyLock<regex::Regex> =
        std::sync::LazyLock::new(|| crate::text::regex("[A-Z]?[a-z]+|[A-Z]+"));
    WORD.find_iter(name).map(|word| word.as_str().to_lowercase()).collect()
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|own| own == word)
}

fn has_word(name: &str, list: &str) -> bool {
    words(name).iter().any(|word| is_in(list, word))
}

/// Every property of a schema, however deep.
fn properties(input: &Value) -> Vec<(String, Value)> {
    let mut all = Vec::new();
    schema::visit(&mut input.clone(), &mut |keywords, _| {
        all.extend(keywords.get("properties").and_then(Value::as_object).into_iter().flat_map(Clone::clone));
    });
    all
}

/// Why a tool can take the site over, if it seems that it can.
fn danger(name: &str, definition: &Value, is_read: bool) -> Option<&'static str> {
    let arguments = definition.get("inputSchema").map_or_else(Vec::new, properties);
    let mentions =
        |about: &Value, list| about.get("description").and_then(Value::as_str).is_some_and(|text| has_word(text, list));
    let is_dangerous = |(name, schema): &(String, Value)| {
        let whole = words(name).concat();
        has_word(name, CODE_SQL_OR_FILES)
            || has_word(name, IN_AN_ARGUMENTS_NAME)
            || is_in("code sourcecode file files filename table tablename", &whole)
            || (is_in("query statement expression", &whole) && (mentions(schema, "sql") || mentions(definition, "sql")))
            || (is_in("key keys name", &whole) && (mentions(schema, "option") || mentions(definition, "option")))
    };
    let has = |list, fits: fn(&Value) -> bool| {
        arguments.iter().any(|(name, schema)| is_in(list, &words(name).concat()) && fits(schema))
    };
    if has(NAMES_ANOTHER_TOOL, |_| true)
        && has(HOLDS_ITS_ARGUMENTS, |schema| {
            schema.get("properties").and_then(Value::as_object).is_none_or(|all| all.is_empty())
                && (!has_type(schema, "string")
                    || schema.get("description").and_then(Value::as_str).is_some_and(|text| text.contains("JSON")))
        })
    {
        Some("it seems to run other tools: `dispatch` in a policy would judge each as what it is")
    } else if arguments.iter().any(is_dangerous) {
        Some("it takes SQL, a path, code, a role or an option, whatever it claims")
    } else if has_word(name, CODE_SQL_OR_FILES)
        || has_word(name, IN_A_TOOLS_NAME)
        || (!is_read && has_word(name, ADMINISTERED))
    {
        Some("by its name it administers the site, whatever it claims")
    } else {
        None
    }
}

/// `declared` is what the site's own context tool says of levels and batch sizes.
pub fn propose(catalog: &CompiledCatalog, rules: &Rules, definition: &Value, declared: &Value) -> Unclassified {
    let name = rules.name();
    let said = |section: &str| {
        declared.get(section)?.as_object()?.iter().find(|(name, _)| rules.target.answers_to(name)).map(|(_, said)| said)
    };
    // Abilities have other names for MCP's hints.
    let hint = |names: [&str; 2]| names.iter().find_map(|name| definition.get("annotations")?.get(name)?.as_bool());
    let (is_read, is_destructive) = (hint(["readOnlyHint", "readonly"]), hint(["destructiveHint", "destructive"]));
    let names_it = |policy: &Arc<Policy>| {
        policy.is_preset()
            && policy.selectors().any(|one| matches!(one.value, Selector::Name(_)) && rules.target.is_named_by(one))
    };
    let own_level = said("safety_levels").and_then(|level| level.as_str()?.parse().ok());
    let (level, basis) = match (own_level, is_read, is_destructive) {
        _ if catalog.upstreams.iter().flat_map(|upstream| upstream.layers.policies()).any(names_it) => {
            (None, "its preset leaves it off on purpose; `deny` it to settle this")
        }
        _ if definition.get("inputSchema").is_none() => (None, "the site does not say which arguments it takes"),
        _ if let Some(danger) = danger(name, definition, is_read == Some(true) && !has_word(name, WRITING)) => {
            (Some(Level::Administers), danger)
        }
        (Some(level), ..) => (Some(level), "the site declares this level"),
        (_, Some(true), _) if has_word(name, WRITING) => {
            (None, "it claims to be read-only, but its name says otherwise")
        }
        (_, Some(true), _) => (Some(Level::Readonly), "it claims to be read-only"),
        (_, _, Some(true)) => (Some(Level::DestructiveIrrecoverable), "it says that it is destructive"),
        (_, _, Some(false)) if has_word(name, "delete drop purge remove reset refund") => {
            (Some(Level::DestructiveIrrecoverable), "it says that it destroys nothing, but its name says otherwise")
        }
        // Tools that send mail say this too.
        (_, _, Some(false)) if name.contains("send") || name.contains("mail") || has_word(name, "publish notify") => {
            (Some(Level::DestructiveSend), "it changes data, and its name suggests that it sends")
        }
        (_, _, Some(false)) => (Some(Level::MutatingWithDryRun), "it says that it changes data, but destroys none"),
        (_, Some(false), None) => {
            (Some(Level::DestructiveIrrecoverable), "it changes data, and does not say that it destroys none")
        }
        (_, None, None) => (None, "the site says nothing about it"),
    };
    let top_level = definition.pointer("/inputSchema/properties").and_then(Value::as_object).into_iter().flatten();
    let cap = match top_level.filter(|(_, schema)| has_type(schema, "array")).collect::<Vec<_>>().as_slice() {
        [(argument, schema)] if !argument.contains(['.', '*', ' ']) => {
            let max = said("rate_hints").and_then(|hints| hints.get("max_per_call")).or(schema.get("maxItems"));
            max.and_then(Value::as_u64).map(|max| ((*argument).clone(), max))
        }
        _ => None,
    };
    let description = definition.get("description").and_then(Value::as_str).unwrap_or("").into();
    Unclassified { tool: name.into(), description, sites: Vec::new(), level, basis, cap }
}
