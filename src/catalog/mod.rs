//! What each upstream offers. Lists and handshakes are answered from here.

mod abilities;
mod feed;
mod fetch;
mod stored;

use std::sync::{Arc, LazyLock};

use bytes::Bytes;

pub use abilities::data_of;
pub use feed::CatalogCache;

use crate::intern::{self, Interner};
use crate::json::Value;
use crate::mcp::definition::Definition;
use crate::store::controls::Controls;
use crate::upstream::ServerInfo;

#[derive(Debug, Default)]
pub struct Catalog {
    pub hello: ServerInfo,
    pub tools: Vec<Tool>,
    /// Recorded definitions of tools that are gone, so that one cannot come back changed as if it were new.
    retired: Vec<Arc<Definition>>,
    pub prompts: Vec<Listed>,
    pub resources: Vec<Listed>,
    pub templates: Vec<Listed>,
    /// What was wrong with the definitions that were repaired or left out.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Tool {
    pub definition: Arc<Definition>,
    /// The definition that was first seen or last accepted, where the current one differs from it.
    pub recorded: Option<Arc<Definition>>,
}

impl Tool {
    /// The recorded definition, unless the change from it has been accepted.
    pub fn unaccepted(&self, controls: &Controls) -> Option<&Arc<Definition>> {
        self.recorded.as_ref().filter(|_| !controls.is_accepted(&self.definition.digest))
    }
}

/// The lines in which two definitions differ, with some around them. Each starts with `-`, `+` or a space.
pub fn diff(old: &Definition, new: &Definition) -> Vec<String> {
    let (old, new) = (format!("{:#}\n", old.tree()), format!("{:#}\n", new.tree()));
    let diff = similar::TextDiff::configure().timeout(std::time::Duration::from_millis(50)).diff_lines(&old, &new);
    let changes = diff.grouped_ops(2).into_iter().flatten().flat_map(|op| diff.iter_changes(&op).collect::<Vec<_>>());
    changes.map(|change| format!("{} {}", change.tag(), change.value().trim_end())).collect()
}

/// A prompt, a resource or a resource template.
#[derive(Clone, Debug)]
pub struct Listed {
    /// Its name, URI or URI template.
    pub key: String,
    pub text: Bytes,
}

impl Catalog {
    /// Changes whenever anything that is served or stored does.
    fn digest(&self) -> blake3::Hash {
        let definitions = self
            .tools
            .iter()
            .flat_map(|tool| [Some(&tool.definition), tool.recorded.as_ref()])
            .flatten()
            .chain(&self.retired);
        let listed =
            [&self.prompts, &self.resources, &self.templates].into_iter().flatten().map(|listed| &*listed.text);
        let rest = crate::json::to_bytes(&(&self.hello, &self.problems, self.tools.len()));
        intern::digest(definitions.map(|definition| definition.digest.as_slice()).chain(listed).chain([&*rest]))
    }
}

/// Hundreds of sites run the same plugin, so a definition is kept once, under the digest of its text.
static DEFINITIONS: LazyLock<Interner<Definition>> = LazyLock::new(Interner::default);

fn shared_definition(text: &[u8], make: impl FnOnce() -> Definition) -> Arc<Definition> {
    DEFINITIONS.get(blake3::hash(text), make)
}

impl Listed {
    fn read(listed: Value<'_>, key: &str) -> Option<Self> {
        let key = listed.str_at(key).filter(|key| !key.is_empty())?.into_owned();
        let mut tree: serde_json::Map<_, _> = listed.deserialize()?;
        // Strict clients drop a whole list over one `null`, or over PHP's `[]` for an empty map.
        tree.retain(|name, value| {
            !value.is_null() && (value.is_object() || !["annotations", "_meta"].contains(&name.as_str()))
        });
        tree.entry("name").or_insert_with(|| key.as_str().into());
        Some(Self { key, text: crate::json::to_bytes(&tree) })
    }
}
