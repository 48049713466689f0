//! Walking JSON Schemas without mistaking a property named `title` for the keyword.

use serde_json::{Map, Value, json};

pub type Keywords = Map<String, Value>;

/// Keywords that hold one schema or a list of them.
const NESTED: [&str; 15] = [
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
];
/// Keywords that hold schemas by name.
const NAMED: [&str; 5] = ["properties", "patternProperties", "dependentSchemas", "$defs", "definitions"];

pub const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

/// Where a schema lies within its root.
#[derive(Default)]
pub struct SchemaLocation {
    pub pointer: String,
    /// How many schemas stand around it.
    pub depth: usize,
}

pub fn holds_named_schemas(keyword: &str) -> bool {
    NAMED.contains(&keyword)
}

pub fn holds_schemas(keyword: &str) -> bool {
    NESTED.contains(&keyword) || NAMED.contains(&keyword)
}

/// Calls `each` on a schema and then on those within it.
pub fn visit(schema: &mut Value, each: &mut impl FnMut(&mut Keywords, &SchemaLocation)) {
    visit_at(schema, &SchemaLocation::default(), each);
}

fn visit_at(schema: &mut Value, place: &SchemaLocation, each: &mut impl FnMut(&mut Keywords, &SchemaLocation)) {
    let Value::Object(keywords) = schema else { return };
    each(keywords, place);
    let below =
        |steps: String| SchemaLocation { pointer: format!("{}/{steps}", place.pointer), depth: place.depth + 1 };
    for (keyword, value) in keywords {
        match value {
            Value::Object(named) if NAMED.contains(&keyword.as_str()) => {
                for (name, inner) in named {
                    let name = name.replace('~', "~0").replace('/', "~1");
                    visit_at(inner, &below(format!("{keyword}/{name}")), each);
                }
            }
            _ if !NESTED.contains(&keyword.as_str()) => {}
            Value::Array(all) => {
                for (index, inner) in all.iter_mut().enumerate() {
                    visit_at(inner, &below(format!("{keyword}/{index}")), each);
                }
            }
            inner => visit_at(inner, &below(keyword.clone()), each),
        }
    }
}

pub fn has_type(schema: &Value, wanted: &str) -> bool {
    match schema.get("type") {
        Some(Value::Array(types)) => types.iter().any(|kind| kind == wanted),
        Some(kind) => kind == wanted,
        None => alternatives(schema).any(|alternative| has_type(alternative, wanted)),
    }
}

pub fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    ["anyOf", "oneOf"].into_iter().filter_map(|keyword| schema.get(keyword)?.as_array()).flatten()
}

/// The JSON Pointer in a reference within the same schema.
pub fn local_pointer(reference: &str) -> Option<String> {
    let pointer = percent_encoding::percent_decode_str(reference.strip_prefix('#')?).decode_utf8_lossy();
    (pointer.is_empty() || pointer.starts_with('/')).then(|| pointer.into())
}

/// What a schema's `$ref` leads to.
pub fn referenced<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    root.pointer(&local_pointer(schema.get("$ref")?.as_str()?)?)
}

/// The schemas that must hold together with this one.
pub fn parts<'a>(root: &'a Value, schema: &'a Value) -> impl Iterator<Item = &'a Value> {
    referenced(root, schema).into_iter().chain(schema.get("allOf").and_then(Value::as_array).into_iter().flatten())
}

/// A schema, and all its parts and alternatives.
pub fn forms<'a>(root: &'a Value, schema: &'a Value) -> Vec<&'a Value> {
    const MAX_FORMS: usize = 256;
    let (mut forms, mut next) = (vec![schema], 0);
    while let Some(form) = forms.get(next).copied() {
        for inner in parts(root, form).chain(alternatives(form)) {
            if forms.len() < MAX_FORMS && !forms.iter().any(|known| std::ptr::eq(*known, inner)) {
                forms.push(inner);
            }
        }
        next += 1;
    }
    forms
}

/// The names of an object's properties, in any of its forms.
pub fn declared_properties(root: &Value) -> Vec<String> {
    let declared = forms(root, root).into_iter().filter_map(|form| form.get("properties")?.as_object());
    let mut names: Vec<_> = declared.flat_map(|properties| properties.keys().cloned()).collect();
    names.sort();
    names.dedup();
    names
}

/// The object under `key`, made first if it is missing or something else.
pub fn object_at<'a>(parent: &'a mut Keywords, key: &str) -> Option<&'a mut Keywords> {
    let value = parent.entry(key).or_insert(Value::Null);
    if !value.is_object() {
        *value = json!({});
    }
    value.as_object_mut()
}

/// Mends what PHP does to a schema: `[]` for an empty map, and WordPress's `required: true` on a
/// property. Returns whether anything changed.
pub fn repair(schema: &mut Value) -> bool {
    let before = schema.clone();
    let mend_empty = |value: &mut Value| {
        if value.is_null() || value.as_array().is_some_and(Vec::is_empty) {
            *value = json!({});
        }
    };
    mend_empty(schema);
    visit(schema, &mut |keywords, _| {
        for (keyword, value) in keywords.iter_mut() {
            if NAMED.contains(&keyword.as_str()) || ["items", "additionalProperties"].contains(&keyword.as_str()) {
                mend_empty(value);
            }
        }
        let mut required = match keywords.get("required") {
            Some(Value::Array(names)) => names.clone(),
            // `array_filter` leaves gaps in a list's keys, and PHP then writes it as a map.
            Some(Value::Object(names)) => names.values().cloned().collect(),
            _ => Vec::new(),
        };
        required.retain(Value::is_string);
        for (name, property) in keywords.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
            mend_empty(property);
            if property.get("required") == Some(&Value::Bool(true)) && !required.contains(&json!(name)) {
                required.push(json!(name));
            }
        }
        if !required.is_empty() || keywords.get("required").is_some_and(Value::is_array) {
            keywords.insert("required".into(), required.into());
        } else {
            keywords.shift_remove("required");
        }
    });
    *schema != before
}

/// Takes out the keywords under which a part that admits more would make the whole admit less.
pub fn relax(keywords: &mut Keywords) {
    const INVERTING: [&str; 7] =
        ["not", "if", "then", "else", "maxContains", "unevaluatedItems", "unevaluatedProperties"];
    keywords.retain(|keyword, _| !INVERTING.contains(&keyword.as_str()));
    if let Some(forms) = keywords.shift_remove("oneOf") {
        keywords.entry("anyOf").or_insert(forms);
    }
}

/// Before 2026-07-28, clients accept only objects as the schemas of a tool's arguments.
pub fn spell_out_booleans(schema: &mut Value) {
    for property in schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flat_map(Map::values_mut) {
        if let Value::Bool(admits) = *property {
            *property = if admits { json!({}) } else { json!({"not": {}}) };
        }
    }
}
