//! Mending each keyword: PHP's habits, older dialects, and values that the metaschema forbids.

use std::collections::HashSet;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::mcp::schema::{Keywords, holds_named_schemas, holds_schemas, visit};
use crate::text::regex;

const DIALECT: &str = "https://json-schema.org/draft/2020-12/schema";
const LISTS_OF_SCHEMAS: [&str; 4] = ["allOf", "anyOf", "oneOf", "prefixItems"];
const BOUNDS: [&str; 4] = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"];
const COUNTS: [&str; 8] =
    ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "minContains", "maxContains"];

/// What a site means by a `type`. `None` for one that could be anything, such as "mixed".
pub fn standard_type(name: &str) -> Option<&'static str> {
    Some(match name.trim().to_ascii_lowercase().as_str() {
        "string" | "str" | "text" | "date" | "date-time" | "datetime" | "email" | "uri" | "url" | "uuid" => "string",
        "integer" | "int" => "integer",
        "number" | "float" | "double" | "decimal" | "numeric" => "number",
        "boolean" | "bool" => "boolean",
        "array" | "list" => "array",
        "object" | "dict" | "map" => "object",
        "null" => "null",
        _ => return None,
    })
}

pub(super) fn mend(root: &mut Value) {
    let dialect = root.get("$schema").and_then(Value::as_str);
    let ignores_siblings = dialect.is_some_and(|dialect| dialect.contains("/draft-0"));
    visit(root, &mut |keywords, place| {
        // Before 2019, a reference stood alone.
        if ignores_siblings && keywords.contains_key("$ref") {
            keywords.retain(|keyword, _| {
                ["$ref", "title", "description", "default", "definitions", "$defs"].contains(&keyword.as_str())
            });
        }
        keywords.iter_mut().for_each(|(keyword, value)| respell(keyword, value));
        mend_type(keywords);
        modernize(keywords);
        if keywords
            .get("patternProperties")
            .and_then(Value::as_object)
            .is_some_and(|all| !all.keys().all(|key| is_portable_pattern(key)))
        {
            keywords.retain(|keyword, _| keyword != "patternProperties" && keyword != "additionalProperties");
        }
        keywords.retain(|keyword, value| {
            if keyword == "$schema" { place.depth == 0 && *value == DIALECT } else { is_sound(keyword, value) }
        });
    });
}

fn respell(keyword: &str, value: &mut Value) {
    let is_list = LISTS_OF_SCHEMAS.contains(&keyword) || ["enum", "required"].contains(&keyword);
    // PHP writes a list with gaps in its keys as a map.
    if let Some(map) = value
        .as_object()
        .filter(|map| is_list && (keyword == "enum" || map.keys().all(|key| key.parse::<usize>().is_ok())))
    {
        *value = map.values().cloned().collect();
    }
    match value {
        Value::Array(all) if keyword == "enum" || keyword == "required" => {
            let mut seen = HashSet::new();
            // 1 and 1.0 are one choice.
            let spelling = |one: &Value| {
                one.as_f64().filter(|_| one.is_f64()).map_or_else(|| one.to_string(), |number| number.to_string())
            };
            all.retain(|one| (keyword == "enum" || one.is_string()) && seen.insert(spelling(one)));
        }
        Value::Array(all) if holds_schemas(keyword) && !holds_named_schemas(keyword) => {
            all.iter_mut().for_each(make_schema)
        }
        Value::Object(named) if holds_named_schemas(keyword) => named.values_mut().for_each(make_schema),
        Value::String(_) if keyword == "items" => make_schema(value),
        Value::String(text) if BOUNDS.contains(&keyword) || COUNTS.contains(&keyword) => {
            if let Ok(number) = text.parse() {
                *value = Value::Number(number);
            }
        }
        _ => {}
    }
}

fn make_schema(value: &mut Value) {
    match value {
        Value::Object(_) | Value::Bool(_) => {}
        Value::String(name) => *value = json!({"type": name}),
        _ => *value = json!({}),
    }
}

fn mend_type(keywords: &mut Keywords) {
    // OpenAPI's word for it.
    let is_nullable = keywords.shift_remove("nullable") == Some(Value::Bool(true));
    if let Some(Value::Array(choices)) = keywords.get_mut("enum").filter(|_| is_nullable)
        && !choices.is_empty()
        && !choices.contains(&Value::Null)
    {
        choices.push(Value::Null);
    }
    let Some(written) = keywords.get("type") else { return };
    let names: Vec<_> = match written {
        Value::String(names) => names.split('|').map(standard_type).collect(),
        Value::Array(names) => {
            names.iter().map(|name| if name.is_null() { Some("null") } else { standard_type(name.as_str()?) }).collect()
        }
        _ => Vec::new(),
    };
    let mut seen = HashSet::new();
    let names = names.into_iter().chain(is_nullable.then_some(Some("null"))).filter(|name| seen.insert(*name));
    match names.collect::<Option<Vec<_>>>().as_deref() {
        None | Some([]) => keywords.shift_remove("type"),
        Some([name]) if !written.is_array() => keywords.insert("type".into(), json!(name)),
        Some(names) => keywords.insert("type".into(), json!(names)),
    };
}

fn modernize(keywords: &mut Keywords) {
    for (bound, exclusive) in [("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")] {
        if keywords.get(exclusive) == Some(&Value::Bool(true))
            && let Some(number) = keywords.shift_remove(bound)
        {
            keywords.insert(exclusive.into(), number);
        }
    }
    if keywords.get("items").is_some_and(Value::is_array) {
        let rest = keywords.shift_remove("additionalItems").unwrap_or(json!({}));
        let first = keywords.insert("items".into(), rest);
        keywords.extend(first.map(|first| ("prefixItems".into(), first)));
    }
    if let Some(Value::Object(mut dependencies)) = keywords.shift_remove("dependencies") {
        dependencies.retain(|_, needed| needed.is_array());
        keywords.entry("dependentRequired").or_insert(dependencies.into());
    }
}

fn is_sound(keyword: &str, value: &Value) -> bool {
    let is_filled_list = value.as_array().is_some_and(|all| !all.is_empty());
    let is_set_of_names = |names: &Value| {
        names
            .as_array()
            .is_some_and(|names| names.iter().filter_map(Value::as_str).collect::<HashSet<_>>().len() == names.len())
    };
    match keyword {
        "title" | "description" | "format" | "$comment" | "$ref" | "contentMediaType" | "contentEncoding" => {
            value.is_string()
        }
        "readOnly" | "writeOnly" | "deprecated" | "uniqueItems" => value.is_boolean(),
        "multipleOf" => value.as_f64().is_some_and(|step| step > 0.0),
        "examples" | "required" => value.is_array(),
        "enum" => is_filled_list,
        "pattern" => value.as_str().is_some_and(is_portable_pattern),
        "$anchor" => value.as_str().is_some_and(|name| {
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        }),
        "dependentRequired" => value.as_object().is_some_and(|all| all.values().all(is_set_of_names)),
        // Validators keep schemas by their ids, and then confuse two tools that have the same.
        "id" | "$id" | "$async" | "$vocabulary" | "$dynamicRef" | "$dynamicAnchor" | "$recursiveRef"
        | "$recursiveAnchor" => false,
        "additionalItems" | "contentSchema" => false,
        _ if BOUNDS.contains(&keyword) => value.is_number(),
        _ if COUNTS.contains(&keyword) => value.is_u64(),
        _ if LISTS_OF_SCHEMAS.contains(&keyword) => is_filled_list,
        _ if holds_named_schemas(keyword) => value.is_object(),
        _ if holds_schemas(keyword) => value.is_object() || value.is_boolean(),
        _ => true,
    }
}

/// Whether JavaScript, with its `u` flag, and Python both read it. PHP's own are often in delimiters.
fn is_portable_pattern(pattern: &str) -> bool {
    static PORTABLE: LazyLock<regex::Regex> = LazyLock::new(|| {
        let escape = r"\\[dDwWsSnrtfv^$\\.*+?()\[\]{}|/]|\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}";
        let class = format!(r"\[\^?(?:{escape}|\\-|[^\\\[\]])+\]");
        let repeat = r"(?:(?:[*+?]|\{\d+(?:,\d*)?\})\??)?";
        regex(&format!(r"\A(?:\((?:\?:)?|[|^$]|\\[bB]|(?:{escape}|{class}|[^\\\[\]{{}}(*+?|^$]){repeat})*\z"))
    });
    let is_delimited = pattern.starts_with("/^") || pattern.starts_with("#^");
    !is_delimited && PORTABLE.is_match(pattern) && regex_automata::util::syntax::parse(pattern).is_ok()
}

/// OpenAI refuses an array without `items`, and an object without `properties`.
pub fn fill_gaps(root: &mut Value) {
    visit(root, &mut |keywords, _| {
        for (kind, keyword) in [("array", "items"), ("object", "properties")] {
            if keywords
                .get("type")
                .is_some_and(|own| own == kind || own.as_array().is_some_and(|all| all.contains(&json!(kind))))
            {
                keywords.entry(keyword).or_insert(json!({}));
            }
        }
    });
}
