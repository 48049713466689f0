//! What every sample site has: a list of plugins, and a notice at the top of its pages.

use serde_json::{Value, json};

/// Each argument's name and type.
type Arguments = &'static [(&'static str, &'static str)];

/// Each tool's name, description and arguments.
pub const TOOLS: [(&str, &str, Arguments); 3] = [
    ("list_plugins", "Lists the installed plugins with their versions.", &[]),
    ("get_notice", "Reads the notice at the top of every page.", &[]),
    ("set_notice", "Changes the notice at the top of every page.", &[("text", "string")]),
];

pub struct Basics {
    forms_version: &'static str,
    notice: String,
}

impl Basics {
    /// Some sites differ, by their place among all.
    pub fn new(place: usize) -> Self {
        let forms_version = if place % 11 == 5 { "4.9.2" } else { "5.1.0" };
        Self { forms_version, notice: if place % 19 == 1 { "Now hiring" } else { "" }.into() }
    }

    pub fn call(&mut self, tool: &str, arguments: &Value) -> Option<Value> {
        if tool == "set_notice" {
            self.notice = arguments.get("text")?.as_str()?.into();
        }
        let plugin =
            |(name, version)| json!({"name": name, "version": version, "status": "active", "auto_update": false});
        match tool {
            "list_plugins" => Some(
                json!({"plugins": ([("backups", "2.4.1"), ("forms", self.forms_version), ("seo", "19.3")].map(plugin))}),
            ),
            "get_notice" | "set_notice" => Some(json!({"text": self.notice})),
            _ => None,
        }
    }
}
