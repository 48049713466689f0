//! Compiling catalogs, and sharing the work among the sites and callers for whom it comes out the same.

use std::sync::Arc;

use super::catalog::{CompiledCatalog, CompiledUpstream};
use super::tool::CompiledTool;
use crate::catalog::{Pin, Tool};
use crate::intern::{self, Interner};
use crate::mcp::definition::OWN_PREFIX;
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
            for (index, upstream) in upstreams.iter().enumerate() {
                let policies = intern::digest([&upstream.layers.identity(), &upstream.prefix]);
                let listed = upstream.catalog.iter().flat_map(|catalog| &catalog.tools);
                tools.extend(listed.map(|tool| (index, self.tool(tool, upstream, policies, controls))));
            }
            tools.retain(|(_, tool)| !tool.name().starts_with(OWN_PREFIX));
            CompiledCatalog::new(digest, upstreams, tools)
        })
    }

    fn tool(
        &self,
        tool: &Tool,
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
        let key = intern::digest([policies.as_slice(), tool.definition.digest.as_slice(), pinned]);
        self.tools.get(key, || CompiledTool::new(&tool.definition, pin.clone(), &upstream.layers, &upstream.prefix))
    }
}
