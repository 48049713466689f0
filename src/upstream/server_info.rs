//! What a server says of itself.

use serde::{Deserialize, Serialize};

use crate::json::Value;
use crate::mcp::Revision;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerInfo {
    pub revision: Option<Revision>,
    pub has_prompts: bool,
    pub has_resources: bool,
    pub has_subscriptions: bool,
    pub has_completions: bool,
    pub has_logging: bool,
    /// Whether it announces changes to any list.
    #[serde(rename = "has_notices")]
    pub announces_changes: bool,
    pub instructions: Option<String>,
}

impl ServerInfo {
    pub(super) fn read(result: Value<'_>, revision: Revision) -> Self {
        let capability = |name| result.get("capabilities")?.get(name);
        let offers = |name, part| capability(name).and_then(|all| all.get(part)?.as_bool()) == Some(true);
        Self {
            revision: Some(revision),
            has_prompts: capability("prompts").is_some(),
            has_resources: capability("resources").is_some(),
            has_subscriptions: offers("resources", "subscribe"),
            has_completions: capability("completions").is_some(),
            has_logging: capability("logging").is_some(),
            announces_changes: ["tools", "prompts", "resources"].into_iter().any(|list| offers(list, "listChanged")),
            instructions: result.str_at("instructions").map(Into::into),
        }
    }
}
