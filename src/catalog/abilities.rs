//! The abilities behind a dispatcher, which its server lists and describes through tools.

use std::sync::Arc;

use serde_json::Value as Schema;

use super::CatalogCache;
use crate::json::{self, Json, Value};
use crate::mcp::{Method, schema};
use crate::policy::Path;
use crate::upstream::{Failure, Request};

const MAX_SCHEMAS: usize = 512;

/// The data of a tool's result: its `structuredContent`, or else the JSON in its first text.
pub fn data_of(result: Value<'_>) -> Option<Json> {
    if result.get("isError").and_then(Value::as_bool) == Some(true) {
        return None;
    }
    result.get("structuredContent").filter(|data| data.is_object()).map(Value::expand).or_else(|| {
        let content = result.get("content")?.expand();
        Json::parse(content.value().elements().find_map(|block| block.str_at("text"))?.into_owned(), json::Scan::WHOLE)
            .ok()
    })
}

impl CatalogCache {
    /// Calls a tool that only tells what the server offers, as `tools/list` does.
    pub async fn ask_tool(&self, tool: &str, arguments: &Json) -> Option<Json> {
        self.try_tool(tool, arguments).await.ok()?
    }

    async fn try_tool(&self, tool: &str, arguments: &Json) -> Result<Option<Json>, Failure> {
        let request = Request { name: Some(tool), arguments: Some(arguments), ..Request::own(Method::CallTool, &[]) };
        self.upstream.check()?;
        Ok(self.upstream.send(&request).await?.ok().and_then(|result| data_of(result.value())))
    }

    /// An ability's input schema, asked of the tool `describer` and kept until the next refresh.
    pub async fn ability_schema(
        &self,
        ability: &str,
        describer: &str,
        name_at: &Path,
        schema_at: &Path,
    ) -> Result<Option<Arc<Schema>>, Failure> {
        if let Some(known) = self.schemas.lock().get(ability) {
            return Ok(Some(known.clone()));
        }
        let arguments = Json::own(name_at.put(Json::empty_object().value(), &json::to_bytes(&ability), true));
        let Some(described) = self.try_tool(describer, &arguments).await? else { return Ok(None) };
        let mut input = schema_at.find(described.value()).and_then(Value::deserialize).unwrap_or_default();
        schema::repair(&mut input);
        let mut schemas = self.schemas.lock();
        if schemas.len() >= MAX_SCHEMAS {
            schemas.clear();
        }
        Ok(Some(schemas.entry(ability.into()).insert_entry(Arc::new(input)).get().clone()))
    }

    /// The names and descriptions of the abilities that the tool `lister` lists.
    pub async fn abilities(&self, lister: &str, list_at: &Path, name_at: &Path) -> Vec<(String, String)> {
        let Some(listed) = self.ask_tool(lister, &Json::empty_object()).await else { return Vec::new() };
        let read = |ability: Value<'_>| {
            Some((name_at.find(ability)?.as_str()?.into(), ability.str_at("description").unwrap_or_default().into()))
        };
        list_at.find(listed.value()).into_iter().flat_map(Value::elements).filter_map(read).collect()
    }
}
