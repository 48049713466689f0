//! Making a schema smaller, so that it admits more and never less.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::schema::{DEFINITIONS, holds_schemas, relax, visit};
use crate::text::shorten;

/// Collapses what lies `depth` schemas deep, and cuts descriptions to so many characters.
pub fn collapse(root: &mut Value, depth: usize, description_len: usize) {
    visit(root, &mut |keywords, place| {
        let is_deepest = place.depth >= depth;
        if depth != usize::MAX {
            relax(keywords);
        }
        keywords.retain(|keyword, _| match keyword.as_str() {
            "$schema" | "title" | "examples" => false,
            "description" => description_len > 0,
            keyword => !(is_deepest && (holds_schemas(keyword) || keyword == "required")),
        });
        if let Some(Value::String(description)) = keywords.get_mut("description") {
            *description = shorten(description, description_len).into_owned();
        }
    });
    drop_unused_definitions(root);
    drop_dangling_references(root);
}

/// The pointer of each local `$ref` in a value.
fn references(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Object(members) => {
            let pointer = members.get("$ref").and_then(|to| to.as_str()?.strip_prefix('#'));
            found.extend(
                pointer.map(|pointer| percent_encoding::percent_decode_str(pointer).decode_utf8_lossy().into()),
            );
            members.values().for_each(|inner| references(inner, found));
        }
        Value::Array(all) => all.iter().for_each(|inner| references(inner, found)),
        _ => {}
    }
}

pub(super) fn drop_unused_definitions(root: &mut Value) {
    let (mut used, mut due) = (HashSet::new(), Vec::new());
    let others = root.as_object().into_iter().flatten().filter(|(keyword, _)| !DEFINITIONS.contains(&keyword.as_str()));
    references(&others.map(|(keyword, value)| (keyword.clone(), value.clone())).collect(), &mut due);
    while let Some(pointer) = due.pop() {
        // An anchor could be in any of them.
        if !pointer.is_empty() && !pointer.starts_with('/') {
            return;
        }
        let definition = pointer.splitn(4, '/').take(3).collect::<Vec<_>>().join("/");
        if let Some(found) = root.pointer(&definition).filter(|_| !pointer.is_empty() && used.insert(definition)) {
            references(found, &mut due);
        }
    }
    let Value::Object(keywords) = root else { return };
    for keyword in DEFINITIONS {
        if let Some(Value::Object(all)) = keywords.get_mut(keyword) {
            all.retain(|name, _| used.contains(&format!("/{keyword}/{}", name.replace('~', "~0").replace('/', "~1"))));
        }
        keywords.retain(|own, value| own != keyword || *value != json!({}));
    }
}

/// One would make the TypeScript SDK throw away the whole list.
fn drop_dangling_references(root: &mut Value) {
    let mut all = Vec::new();
    references(root, &mut all);
    let dangling: HashSet<_> = all.into_iter().filter(|to| to.starts_with('/') && root.pointer(to).is_none()).collect();
    visit(root, &mut |keywords, _| {
        let mut own = Vec::new();
        references(&json!({"$ref": keywords.get("$ref").filter(|to| to.is_string())}), &mut own);
        if own.iter().any(|to| dangling.contains(to)) {
            keywords.shift_remove("$ref");
        }
    });
}

/// A part of a schema, as one that stands alone.
pub fn with_definitions_of(root: &Value, part: &Value) -> Value {
    let mut whole = part.clone();
    if let Value::Object(keywords) = &mut whole {
        keywords.extend(DEFINITIONS.iter().filter_map(|keyword| Some(((*keyword).into(), root.get(keyword)?.clone()))));
    }
    whole
}

/// The fullest form of a schema that takes at most `limit` bytes, and whether that lacks anything.
pub fn fit(schema: &Value, limit: usize) -> (Value, bool) {
    let fits = |schema: &Value| crate::json::to_bytes(schema).len() <= limit;
    let mut shortened = schema.clone();
    collapse(&mut shortened, usize::MAX, usize::MAX);
    if fits(&shortened) {
        return (shortened, false);
    }
    for (depth, description_len) in [(4, 300), (3, 160), (2, 100), (2, 0), (1, 80), (1, 0)] {
        let mut form = shortened.clone();
        collapse(&mut form, depth + usize::from(schema.get("properties").is_none()), description_len);
        if fits(&form) {
            return (form, true);
        }
    }
    // Only the names are left, the required ones first, and as many as fit.
    let required = schema.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    let (names, mut room) = (super::schema::declared_properties(schema), limit.saturating_sub(40));
    let fitting = required.chain(names.iter().map(String::as_str)).map_while(|name| {
        room = room.checked_sub(json!(name).to_string().len() + 4)?;
        Some((name, json!({})))
    });
    (json!({"type": "object", "properties": Value::from_iter(fitting)}), true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_collapsed_rules_nothing_out() {
        let form = |name: &str| json!({"type": "object", "properties": {name: {}}, "required": [name]});
        let mut schema = json!({"oneOf": [form("a"), form("b")], "not": form("c")});
        collapse(&mut schema, 0, 0);
        assert_eq!(schema, json!({}));
        let mut schema = json!({"properties": {"x": {"oneOf": [form("a"), form("b")], "not": form("c")}}});
        collapse(&mut schema, 2, 0);
        assert!(!["oneOf", "not"].iter().any(|keyword| schema.to_string().contains(keyword)), "{schema}");
    }
}
