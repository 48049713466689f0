//! One tool under one caller's policies.

use std::sync::{Arc, OnceLock};

use serde_json::Value as Schema;

use crate::catalog::Pin;
use crate::mcp::definition::Definition;
use crate::mcp::header::Mirror;
use crate::mcp::schema::declared_properties;
use crate::policy::{Definitions, Layers, Rules, Target, TargetKind};
use crate::refusal::{Code, Refusal};

pub struct CompiledTool {
    pub rules: Arc<Rules>,
    pub definition: Arc<Definition>,
    pin: Pin,
    pub mirrors: Vec<Mirror>,
    /// Whether it has arguments of its own with the names that route a call on the fleet endpoint.
    pub takes_site: bool,
    pub takes_target_site: bool,
    output: OnceLock<Output>,
}

/// What a tool's listing promises of `structuredContent`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Nothing,
    Anything,
    Object,
}

impl CompiledTool {
    pub(super) fn new(
        definition: &Arc<Definition>,
        pin: Pin,
        layers: &Layers,
        prefix: &str,
        listed_name: Option<String>,
    ) -> Self {
        let tree = definition.tree();
        let input = tree.get("inputSchema").unwrap_or(&Schema::Null);
        let (target, declared) =
            (Target::named(TargetKind::Tool, prefix, &definition.name), declared_properties(input));
        Self {
            rules: Arc::new(layers.rules(&target.listed_as(listed_name), Some(input))),
            definition: definition.clone(),
            pin,
            // Invalid annotations were taken out when the definition was read.
            mirrors: Mirror::all_of(input).into_iter().flatten().collect(),
            takes_site: declared.iter().any(|name| name == "site"),
            takes_target_site: declared.iter().any(|name| name == "target_site"),
            output: OnceLock::new(),
        }
    }

    pub fn listed_name(&self) -> &str {
        self.rules.listed_name()
    }

    /// As policies and records know it, with its upstream's prefix.
    pub fn name(&self) -> &str {
        self.rules.name()
    }

    pub(super) fn check_pin(&self) -> Result<(), Refusal> {
        let name = self.name();
        match self.pin {
            _ if self.rules.definitions != Definitions::Block => Ok(()),
            Pin::Matches => Ok(()),
            Pin::ChangedFrom(_) => Err(Refusal::new(
                Code::DefinitionChanged,
                format!(
                    "The site has changed the definition of `{name}`, which is off until an administrator accepts the change. Tell the user."
                ),
            )),
            Pin::Unknown => Err(Refusal::new(
                Code::StoreUnavailable,
                format!(
                    "Sitewarden cannot reach its store to see whether `{name}` has changed, so the call did not run. Try again later."
                ),
            )),
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.check_pin().is_err()
    }

    pub fn is_listed(&self) -> bool {
        self.rules.is_on() && !self.is_blocked()
    }

    /// The site's definition, less any wording that has not been accepted.
    pub fn trusted_definition(&self) -> Schema {
        match &self.pin {
            _ if self.rules.definitions == Definitions::Accept => self.definition.tree(),
            Pin::Matches => self.definition.tree(),
            unaccepted => self.definition.worded_as(unaccepted.changed_from().map(AsRef::as_ref)),
        }
    }

    pub fn listing(&self) -> Schema {
        self.rules.listing(self.trusted_definition())
    }

    pub fn output(&self) -> Output {
        *self.output.get_or_init(|| match self.listing().get("outputSchema") {
            None => Output::Nothing,
            Some(schema) if schema.get("type").is_some() => Output::Object,
            Some(_) => Output::Anything,
        })
    }
}
