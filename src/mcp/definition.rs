//! A tool's definition, made fit for strict clients.

use bytes::Bytes;
use serde_json::{Value, json};

use super::header::{MIRROR_KEYWORD, Mirror};
use super::schema::{self, Keywords};
use crate::json::{self, Json};

/// Names that begin so are kept for Sitewarden's own tools.
pub const OWN_PREFIX: &str = "sitewarden_";

/// Under `_meta`: the name of the ability that a tool of a WordPress upstream runs.
pub const ABILITY_KEY: &str = "wordpress/ability";

#[derive(Debug)]
pub struct Definition {
    pub name: String,
    /// Of the content, so that it is the same on every site with the same tool.
    pub digest: blake3::Hash,
    /// Kept as text, which takes a fraction of a tree's memory.
    pub text: Bytes,
}

impl Definition {
    /// Reads a definition as a site lists it, with a note for each repair. An error says why the
    /// tool cannot be served.
    pub fn repaired(listed: json::Value<'_>) -> Result<(Self, Vec<&'static str>), &'static str> {
        let mut tool: Keywords = listed.deserialize().ok_or("it is not a readable JSON object")?;
        let name = tool.get("name").and_then(Value::as_str).ok_or("it has no name")?;
        if name.is_empty() || name.len() > 256 || name.trim() != name || name.contains(char::is_control) {
            return Err("its name is empty, padded, too long or holds control characters");
        }
        let mut repairs = Vec::new();
        let input = tool.entry("inputSchema").or_insert(Value::Null);
        if schema::repair(input) {
            repairs.push("its inputSchema was not valid JSON Schema");
        }
        if input.get("type").is_some() && !schema::has_type(input, "object") {
            return Err("its inputSchema is not of type object");
        }
        let input_keywords = input.as_object_mut().ok_or("its inputSchema is not an object")?;
        input_keywords.insert("type".into(), json!("object"));
        if !has_sound_properties(input) {
            return Err("the properties of its inputSchema are not schemas");
        }
        if Mirror::all_of(input).is_none() {
            schema::visit(input, &mut |keywords, _| drop(keywords.shift_remove(MIRROR_KEYWORD)));
            repairs.push("its x-mcp-header annotations were invalid");
        }
        if tool.get_mut("outputSchema").is_some_and(schema::repair) {
            repairs.push("its outputSchema was not valid JSON Schema");
        }
        if drop_mistyped_members(&mut tool) {
            repairs.push("members of the wrong type were left out");
        }
        // Tasks are not offered, so no client must be told to use them.
        if tool
            .shift_remove("execution")
            .is_some_and(|execution| execution.get("taskSupport").is_some_and(|support| support == "required"))
        {
            return Err("it runs only as a task, and Sitewarden makes none");
        }
        Ok((Self::new(Json::of(&tool).value()), repairs))
    }

    /// Takes a definition that is known to be sound.
    pub fn new(tool: json::Value<'_>) -> Self {
        let name = tool.str_at("name").unwrap_or_default().into_owned();
        Self { name, digest: tool.digest(), text: Bytes::copy_from_slice(tool.raw()) }
    }

    pub fn is_ability(&self) -> bool {
        Json::own(self.text.clone()).get("_meta").is_some_and(|meta| meta.get(ABILITY_KEY).is_some())
    }

    pub fn tree(&self) -> Value {
        #[expect(clippy::expect_used, reason = "its text was written from a tree")]
        serde_json::from_slice(&self.text).expect("valid JSON")
    }
}

fn has_sound_properties(schema: &Value) -> bool {
    schema.get("properties").is_none_or(|properties| {
        properties.as_object().is_some_and(|all| all.values().all(|one| one.is_object() || one.is_boolean()))
    })
}

fn drop_mistyped_members(tool: &mut Keywords) -> bool {
    let before = tool.clone();
    tool.retain(|key, value| match key.as_str() {
        "title" | "description" => value.is_string(),
        "annotations" | "_meta" => value.is_object(),
        "outputSchema" => value.as_object().is_some_and(|keywords| !keywords.is_empty()) && has_sound_properties(value),
        "icons" => value.as_array().is_some_and(|icons| icons.iter().all(|icon| icon.get("src").is_some())),
        _ => true,
    });
    if let Some(Value::Object(annotations)) = tool.get_mut("annotations") {
        annotations.retain(|key, value| match key.as_str() {
            "title" => value.is_string(),
            hint => !hint.ends_with("Hint") || value.is_boolean(),
        });
    }
    *tool != before
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repaired(tool: Value) -> Result<Value, &'static str> {
        Definition::repaired(Json::of(&tool).value()).map(|(definition, _)| definition.tree())
    }

    #[test]
    fn what_php_does_to_a_definition_is_mended() {
        let properties = json!({"id": {"type": "integer", "required": true}, "any": [], "map": {"properties": []}});
        let tool = json!({"name": "t", "description": null, "annotations": [], "outputSchema": [],
            "inputSchema": {"properties": properties}});
        let properties = json!({"id": {"type": "integer"}, "any": {}, "map": {"properties": {}}});
        let input = json!({"type": "object", "properties": properties, "required": ["id"]});
        assert_eq!(repaired(tool), Ok(json!({"name": "t", "inputSchema": input})));
        assert_eq!(repaired(json!({"name": "t"})), Ok(json!({"name": "t", "inputSchema": {"type": "object"}})));
    }

    #[test]
    fn what_cannot_be_mended_is_refused() {
        for tool in
            [json!(7), json!({}), json!({"name": "t "}), json!({"name": "t", "inputSchema": {"type": "string"}})]
        {
            assert!(repaired(tool).is_err());
        }
    }
}
