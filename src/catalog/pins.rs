//! The definitions that were first seen or last accepted, which every new list is compared with.

use std::collections::HashMap;
use std::sync::Arc;

use super::contents::{Catalog, Pin};
use crate::mcp::definition::Definition;
use crate::store::controls::Controls;

const MAX_RETIRED: usize = 10_000;

/// By tool name.
#[derive(Default)]
pub(super) struct Pins(HashMap<String, Arc<Definition>>);

impl Pins {
    /// Adds the pins that `catalog` has for names that have none yet.
    pub fn learn_from(&mut self, catalog: &Catalog, controls: &Controls) {
        let pinned = catalog.tools.iter().filter_map(|tool| match tool.pin(controls) {
            Pin::Matches => Some(&tool.definition),
            Pin::ChangedFrom(pinned) => Some(pinned),
            Pin::Unknown => None,
        });
        for definition in pinned.chain(&catalog.retired) {
            self.0.entry(definition.name.clone()).or_insert_with(|| definition.clone());
        }
    }

    /// Another node may hold a tool back that this one has only ever seen changed.
    pub fn learn_changes_from(&mut self, catalog: &Catalog, controls: &Controls) {
        for pinned in catalog.tools.iter().filter_map(|tool| tool.pin(controls).changed_from()) {
            self.0.insert(pinned.name.clone(), pinned.clone());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The listed tools that have no pin.
    pub fn lacking(&self, catalog: &Catalog) -> Vec<String> {
        let listed = catalog.tools.iter().filter(|tool| !matches!(tool.pin, Pin::Matches));
        listed.map(|tool| &tool.definition.name).filter(|name| !self.0.contains_key(*name)).cloned().collect()
    }

    /// How well these pins fit a list: by the names that they know, and then by the definitions that match.
    pub fn overlap(&self, catalog: &Catalog) -> (usize, usize) {
        let pairs =
            || catalog.tools.iter().filter_map(|tool| Some((self.0.get(&tool.definition.name)?, &tool.definition)));
        (pairs().count(), pairs().filter(|(pinned, current)| pinned.digest == current.digest).count())
    }

    /// Compares each tool with its pin. If these are all the pins that there are, a tool without one is new.
    pub fn apply(mut self, catalog: &mut Catalog, controls: &Controls, are_complete: bool) {
        for tool in &mut catalog.tools {
            tool.pin = match self.0.remove(&tool.definition.name) {
                _ if matches!(tool.pin, Pin::Matches) || controls.is_accepted(&tool.definition.digest) => Pin::Matches,
                Some(pinned)
                    if pinned.digest != tool.definition.digest
                        && !pinned.differs_only_in_post_types(&tool.definition) =>
                {
                    Pin::ChangedFrom(pinned)
                }
                None if !are_complete => Pin::Unknown,
                Some(_) | None => Pin::Matches,
            };
        }
        catalog.retired = self.0.into_values().collect();
        catalog.retired.sort_by(|a, b| a.name.cmp(&b.name));
        catalog.retired.truncate(MAX_RETIRED);
    }
}
