//! The tools that Sitewarden adds to every list.

use serde_json::{Value, json};

use super::catalog::CompiledCatalog;
use crate::string_enum::string_enum;

string_enum! {
    pub enum OwnTool {
        Context = "sitewarden_context",
        Resume = "sitewarden_resume",
        Sites = "sitewarden_sites",
        Undo = "sitewarden_undo",
    }
}

impl OwnTool {
    /// Those that are of use with these catalogs.
    pub fn definitions(is_fleet: bool, catalogs: &[&CompiledCatalog]) -> impl Iterator<Item = Value> {
        let is_listed = move |tool: &&Self| match tool {
            Self::Context => true,
            Self::Resume => catalogs.iter().any(|catalog| catalog.needs_approvals()),
            Self::Sites => is_fleet,
            Self::Undo => catalogs.iter().any(|catalog| catalog.can_undo()),
        };
        Self::ALL.iter().filter(is_listed).map(move |tool| tool.definition(is_fleet))
    }

    fn definition(self, is_fleet: bool) -> Value {
        let text = |description: &str| json!({"type": "string", "description": description});
        let tool = text("A tool's name, to get its exact definition on this site too.");
        let (description, properties, required) = match self {
            Self::Context => {
                let description = "What you may do on a site: each tool's safety level, its limits on items, calls and budgets, \
                    and the guidelines to follow. Call it before bulk work or after a refusal.";
                match is_fleet {
                    true => (description, json!({"site": text("One site's id."), "tool": tool}), vec!["site"]),
                    false => (description, json!({"tool": tool}), vec![]),
                }
            }
            Self::Resume => (
                "Runs a call that a person has approved, once, or says that it still waits.",
                json!({"approval_id": text("From the refusal that asked for approval.")}),
                vec!["approval_id"],
            ),
            Self::Undo => (
                "Takes back an edit of yours by restoring the old values, unless they have changed since.",
                json!({"request_id": text("From the reply to that edit.")}),
                vec!["request_id"],
            ),
            Self::Sites => (
                "Lists the sites that you can reach, with their ids, tags and status. Other tools take such an id as `site`.",
                json!({"search": text("Words to find in a site's id, name, URL or tags."), "tool": text("Only sites that offer this tool.")}),
                vec![],
            ),
        };
        let (is_read, level) = if matches!(self, Self::Resume | Self::Undo) {
            (false, "destructive_irrecoverable")
        } else {
            (true, "safe_render")
        };
        json!({
            "name": self,
            "description": description,
            "inputSchema": {"type": "object", "properties": properties, "required": required},
            "annotations": {"readOnlyHint": is_read, "destructiveHint": !is_read},
            "_meta": {"sitewarden/level": level},
        })
    }
}
