//! Accepting changed definitions.

use std::sync::Arc;

use super::action::{Admin, Result};
use crate::mcp::definition::Definition;
use crate::text::{count, shorten};

impl Admin<'_> {
    /// Acceptance is by content, so it holds on every site that has the same change. `sites` are those on
    /// which the operator has seen them. Returns what was recorded.
    pub async fn accept(self, changes: &[(String, Arc<Definition>)], sites: &[&str]) -> Result<String> {
        self.gateway.store().accept(changes.iter().map(|(_, definition)| definition.digest)).await?;
        let tools: Vec<_> = changes.iter().map(|(tool, _)| tool.as_str()).collect();
        let done = format!(
            "Accepted {} on {}, and wherever else the same change is: {}.",
            count(changes.len(), "changed definition"),
            shorten(&sites.join(", "), 500),
            shorten(&tools.join(", "), 1000)
        );
        let only_site = if let [site] = sites { Some(*site) } else { None };
        self.apply_and_record(only_site, "site accept", &done).await?;
        Ok(done)
    }
}
