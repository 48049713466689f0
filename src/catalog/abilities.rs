//! The abilities behind a dispatcher. No list holds them: its server lists and describes them through tools.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::json::{self, Json, Value};
use crate::mcp::schema;
use crate::policy::{Describes, Lists};
use crate::refusal::Refusal;

const MAX_SCHEMAS: usize = 512;
/// For how long a list tells searches and fan-outs which sites have an ability.
pub const ABILITIES_LIFETIME: Duration = Duration::from_secs(600);

/// The data of a tool's result: its `structuredContent`, or else the JSON in its first text.
pub fn data_of(result: Value<'_>) -> Option<Json> {
    if result.get("isError").and_then(Value::as_bool) == Some(true) {
        return None;
    }
    if let Some(data) = result.get("structuredContent").filter(|data| data.is_object()) {
        return Some(data.expand());
    }
    let content = result.get("content")?.expand();
    let text = content.value().elements().find_map(|block| block.str_at("text"))?;
    Json::parse(text.into_owned(), json::Scan::WHOLE).ok()
}

pub struct Ability {
    pub name: String,
    pub description: Option<String>,
}

impl Ability {
    /// `None` if a lister's data holds no list where the policy says.
    pub fn read_all(data: &Json, at: &Lists) -> Option<Arc<[Self]>> {
        let read = |ability: Value<'_>| {
            let name = at.name.find(ability)?.as_str()?.into();
            Some(Self { name, description: ability.str_at("description").map(Into::into) })
        };
        Some(at.abilities.find(data.value())?.elements().filter_map(read).collect())
    }
}

/// An ability's input schema, as its site describes it.
pub struct AbilitySchema {
    pub tree: serde_json::Value,
    pub digest: blake3::Hash,
}

impl AbilitySchema {
    /// `None` for one that is too deep to read. An ability that takes nothing has no schema, and so an empty one.
    pub fn read(data: &Json, at: &Describes) -> Option<Arc<Self>> {
        let mut tree = at.schema.find(data.value()).map_or(Some(serde_json::Value::Null), Value::deserialize)?;
        schema::repair(&mut tree);
        Some(Arc::new(Self { digest: blake3::hash(&json::to_bytes(&tree)), tree }))
    }
}

/// When the list of abilities was last asked for, and what came of that.
pub type LastListing = Option<(Instant, Result<Arc<[Ability]>, Refusal>)>;

/// What one upstream has said of its abilities.
#[derive(Default)]
pub struct AbilityCache {
    /// Locked while the site is asked, so that all who want the list meanwhile share one call.
    pub listing: tokio::sync::Mutex<LastListing>,
    /// Kept until the catalog is next refreshed.
    schemas: Mutex<HashMap<String, Arc<AbilitySchema>>>,
}

impl AbilityCache {
    pub fn schema(&self, ability: &str) -> Option<Arc<AbilitySchema>> {
        self.schemas.lock().get(ability).cloned()
    }

    /// True too while no list is at hand.
    pub fn may_list(&self, ability: &str) -> bool {
        let Ok(last) = self.listing.try_lock() else { return true };
        !matches!(&*last, Some((when, Ok(listed))) if when.elapsed() < ABILITIES_LIFETIME && listed.iter().all(|one| one.name != ability))
    }

    pub fn keep_schema(&self, ability: &str, schema: Arc<AbilitySchema>) {
        let mut schemas = self.schemas.lock();
        if schemas.len() >= MAX_SCHEMAS {
            schemas.clear();
        }
        schemas.insert(ability.into(), schema);
    }

    pub(super) fn forget_schemas(&self) {
        self.schemas.lock().clear();
    }
}
