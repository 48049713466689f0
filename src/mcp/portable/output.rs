//! Output schemas that no reply can break.
//!
//! Clients throw away a result that does not fit its schema, even that of a write which has run. PHP plugins
//! send `"7"`, `null` or `false` where they have promised a number, and masking changes values too.

use serde_json::{Value, json};

use crate::mcp::schema::{has_type, holds_named_schemas, relax, visit};

/// Has what `type` had, for readers.
const USUAL_TYPE: &str = "x-type";
const DESCRIBING: [&str; 12] = [
    "title",
    "description",
    "properties",
    "additionalProperties",
    "items",
    "prefixItems",
    "allOf",
    "anyOf",
    "$ref",
    "$defs",
    "definitions",
    USUAL_TYPE,
];

/// Leaves only what describes. A root that is an object stays one.
pub fn describe_output(schema: &mut Value) {
    let is_object = schema.get("type").map_or(schema.get("properties").is_some(), |_| has_type(schema, "object"));
    super::mend(schema);
    if is_object {
        super::root::flatten(schema);
    }
    visit(schema, &mut |keywords, place| {
        relax(keywords);
        let is_promised = is_object && place.depth == 0;
        if !is_promised && let Some(usual) = keywords.shift_remove("type") {
            keywords.insert(USUAL_TYPE.into(), usual);
        }
        keywords.retain(|keyword, value| {
            !value.is_boolean() && (keyword == "type" || DESCRIBING.contains(&keyword.as_str()))
        });
        for (keyword, value) in keywords {
            let inner = match value {
                Value::Object(named) if holds_named_schemas(keyword) => Vec::from_iter(named.values_mut()),
                Value::Array(all) => Vec::from_iter(all),
                _ => continue,
            };
            inner.into_iter().filter(|inner| inner.is_boolean()).for_each(|inner| *inner = json!({}));
        }
    });
}
