//! The tools that Sitewarden adds to every list.

use serde_json::{Value, json};

use super::catalog::CompiledCatalog;
use crate::string_enum::string_enum;

string_enum! {
    pub enum OwnTool {
        Context = "sitewarden_context",
        Read = "sitewarden_read",
        Resume = "sitewarden_resume",
        Sites = "sitewarden_sites",
        Tools = "sitewarden_tools",
        Undo = "sitewarden_undo",
        Write = "sitewarden_write",
    }
}

impl OwnTool {
    /// Those that are of use with these catalogs.
    pub fn definitions(is_fleet: bool, catalogs: &[&CompiledCatalog]) -> impl Iterator<Item = Value> {
        let is_listed = move |tool: &&Self| match tool {
            Self::Context => true,
            Self::Resume => catalogs.iter().any(|catalog| catalog.needs_approvals()),
            Self::Sites | Self::Tools | Self::Read | Self::Write => is_fleet,
            Self::Undo => catalogs.iter().any(|catalog| catalog.can_undo()),
        };
        Self::ALL.iter().filter(is_listed).map(move |tool| tool.definition(is_fleet))
    }

    fn definition(self, is_fleet: bool) -> Value {
        let text = |description: &str| json!({"type": "string", "description": description});
        let tool = text("A tool's name, to get its exact definition on this site too.");
        let sites = text("An id, \"id1,id2\", \"tag:NAME\" or \"all\".");
        let (name, arguments) =
            (json!({"type": "string"}), json!({"type": "object", "properties": {}, "additionalProperties": true}));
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
                "Runs a call or rollout that a person has approved, once, or says that it still waits.",
                json!({"approval_id": text("From the refusal that asked for approval.")}),
                vec!["approval_id"],
            ),
            Self::Undo => (
                "Takes back an edit of yours by restoring the old values, unless they have changed since.",
                json!({"request_id": text("From the reply to that edit, or a rollout's approval_id.")}),
                vec!["request_id"],
            ),
            Self::Tools => (
                "Finds the sites' tools, to run with sitewarden_read or sitewarden_write.",
                json!({
                    "search": text("The job in plain words. A tool's exact name gives its fuller schema."),
                    "site": text("Only on these sites."),
                    "part": text("With an exact name: one argument's whole schema."),
                }),
                vec!["search"],
            ),
            Self::Read => (
                "Runs a read-only tool on one site or many. Sites with equal values share an answer.",
                json!({
                    "site": sites,
                    "tool": name,
                    "arguments": arguments,
                    "select": text("JMESPath, to keep only what you need of each reply: items[?name=='X'].version"),
                }),
                vec!["site", "tool"],
            ),
            Self::Write => (
                "Runs a tool that changes data. Several sites make a rollout, which a person approves once.",
                json!({"site": sites, "tool": name, "arguments": arguments}),
                vec!["site", "tool"],
            ),
            Self::Sites => (
                "Lists the sites that you can reach, with their ids, tags and status. Other tools take such an id as `site`.",
                json!({"search": text("Words to find in a site's id, name, URL or tags."), "tool": text("Only sites that offer this tool.")}),
                vec![],
            ),
        };
        let (is_read, level) = match self {
            Self::Resume | Self::Undo | Self::Write => (false, "destructive_irrecoverable"),
            Self::Read => (true, "readonly"),
            Self::Context | Self::Sites | Self::Tools => (true, "safe_render"),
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
