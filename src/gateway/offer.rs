//! One tool under one caller's policies.

use std::sync::{Arc, OnceLock};

use serde_json::Value as Schema;

use crate::catalog::Tool;
use crate::mcp::definition::Definition;
use crate::mcp::header::Mirror;
use crate::policy::{Definitions, Layers, Listing, Rules, Target, TargetKind};

pub struct CompiledTool {
    pub rules: Arc<Rules>,
    pub definition: Arc<Definition>,
    /// The recorded definition, while a change from it waits to be accepted.
    pub recorded: Option<Arc<Definition>>,
    pub mirrors: Vec<Mirror>,
    /// Whether it has arguments of its own with the names that route a call on the fleet endpoint.
    pub takes_site: bool,
    pub takes_target_site: bool,
    /// `None` for a tool without an output schema, and else whether that has room for the site's name.
    output: OnceLock<Option<bool>>,
}

impl CompiledTool {
    pub(super) fn new(tool: &Tool, recorded: Option<&Arc<Definition>>, layers: &Layers, prefix: &str) -> Self {
        let tree = tool.definition.tree();
        let input = tree.get("inputSchema").unwrap_or(&Schema::Null);
        Self {
            rules: Arc::new(layers.rules(&Target::named(TargetKind::Tool, prefix, &tool.definition.name), Some(input))),
            definition: tool.definition.clone(),
            recorded: recorded.cloned(),
            mirrors: Mirror::all_of(input).unwrap_or_default(),
            takes_site: input.pointer("/properties/site").is_some(),
            takes_target_site: input.pointer("/properties/target_site").is_some(),
            output: OnceLock::new(),
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.recorded.is_some() && self.rules.definitions == Definitions::Block
    }

    pub fn is_listed(&self) -> bool {
        self.rules.is_on() && !self.is_blocked()
    }

    /// The site's definition, less any wording that has not been accepted.
    pub fn trusted_definition(&self) -> Schema {
        match self.recorded.as_ref().filter(|_| self.rules.definitions != Definitions::Accept) {
            Some(recorded) => self.definition.worded_as(recorded),
            None => self.definition.tree(),
        }
    }

    pub fn listing(&self) -> Listing {
        self.rules.listing(self.trusted_definition())
    }

    fn output(&self) -> Option<bool> {
        *self.output.get_or_init(|| {
            let listing = self.listing();
            listing.definition.get("outputSchema").map(|_| listing.names_site)
        })
    }

    /// Whether `structuredContent` may gain the site's name.
    pub fn names_site(&self) -> bool {
        self.output() != Some(false)
    }

    /// Whether the output schema says that `structuredContent` is an object.
    pub fn promises_object(&self) -> bool {
        self.output() == Some(true)
    }
}
