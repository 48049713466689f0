//! Compiling catalogs, and sharing the work among the sites and callers for whom it comes out the same.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::catalog::{CompiledCatalog, CompiledUpstream};
use super::tool::CompiledTool;
use crate::catalog::{Pin, Tool};
use crate::intern::{self, Interner};
use crate::mcp::definition::OWN_PREFIX;
use crate::mcp::portable::listed_name;
use crate::store::controls::Controls;

/// Good for one library of policies, because it knows layers by their policies' names.
#[derive(Default)]
pub struct Compiler {
    tools: Interner<CompiledTool>,
    catalogs: Interner<CompiledCatalog>,
}

impl Compiler {
    /// `upstreams` are a site's, in the order of its configuration.
    pub fn compile(&self, upstreams: Vec<CompiledUpstream>, controls: &Controls) -> Arc<CompiledCatalog> {
        // A compiled catalog keeps its catalogs alive, so while it lives their addresses tell them apart.
        let identity = |one: &CompiledUpstream| {
            format!("{}\0{}\0{:?}", one.layers.identity(), one.prefix, one.catalog.as_ref().map(Arc::as_ptr))
        };
        let digest = intern::digest(upstreams.iter().map(identity).chain([controls.acceptances().to_string()]));
        self.catalogs.get(digest, || {
            let mut tools = Vec::new();
            let name_of =
                |upstream: &CompiledUpstream, tool: &Tool| format!("{}{}", upstream.prefix, tool.definition.name);
            let spellings = std::cell::LazyCell::new(|| {
                let names =
                    upstreams.iter().flat_map(|upstream| upstream.tools().map(move |tool| name_of(upstream, tool)));
                let mut counts = HashMap::<_, usize>::new();
                for name in HashSet::<_>::from_iter(names) {
                    *counts.entry(listed_name(&name, |_| false).unwrap_or(name)).or_default() += 1;
                }
                counts
            });
            for (index, upstream) in upstreams.iter().enumerate() {
                let policies = intern::digest([&upstream.layers.identity(), &upstream.prefix]);
                for tool in upstream.tools() {
                    let listed = listed_name(&name_of(upstream, tool), |plain| {
                        spellings.get(plain).is_some_and(|count| *count > 1)
                    });
                    tools.push((index, self.tool(tool, listed, upstream, policies, controls)));
                }
            }
            drop(spellings);
            tools.retain(|(_, tool)| !tool.name().starts_with(OWN_PREFIX));
            CompiledCatalog::new(digest, upstreams, tools)
        })
    }

    fn tool(
        &self,
        tool: &Tool,
        listed_name: Option<String>,
        upstream: &CompiledUpstream,
        policies: blake3::Hash,
        controls: &Controls,
    ) -> Arc<CompiledTool> {
        let pin = tool.pin(controls);
        let pinned: &[u8] = match pin {
            Pin::Matches => b"matches",
            Pin::ChangedFrom(pinned) => pinned.digest.as_slice(),
            Pin::Unknown => b"unknown",
        };
        let key = intern::digest([
            policies.as_slice(),
            tool.definition.digest.as_slice(),
            pinned,
            listed_name.as_ref().map_or(&[], String::as_bytes),
        ]);
        self.tools.get(key, || {
            CompiledTool::new(&tool.definition, pin.clone(), &upstream.layers, &upstream.prefix, listed_name)
        })
    }
}
