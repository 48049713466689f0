//! Reading a catalog from its upstream.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{Catalog, Listed, Tool, shared_definition};
use crate::json::{self, Json, Value};
use crate::mcp::definition::Definition;
use crate::mcp::{Method, RpcError};
use crate::store::controls::Controls;
use crate::text::{shorten, visible};
use crate::upstream::{Failure, FailureKind, Request, Upstream};

const MAX_PAGES: usize = 1000;
const MAX_ENTRIES: usize = 10_000;
const MAX_BYTES: usize = 32 << 20;
const MAX_RETIRED: usize = 1000;
const MAX_PROBLEMS: usize = 100;

/// `old` has the definitions that were recorded so far.
pub async fn fetch(upstream: &Arc<Upstream>, old: &Catalog, controls: &Controls) -> Result<Catalog, Failure> {
    let mut catalog = Catalog { hello: upstream.hello().await?, ..Catalog::default() };
    let mut definitions = Vec::new();
    let mut problems = Vec::new();
    let notes = read_list(upstream, Method::ListTools, |listed| {
        let name = shorten(&visible(&listed.str_at("name").unwrap_or("?".into())), 80).into_owned();
        match Definition::repaired(listed) {
            Ok((definition, repairs)) => {
                problems.extend(repairs.iter().map(|repair| format!("`{name}` was repaired: {repair}")));
                definitions.push(shared_definition(&definition.text.clone(), || definition));
            }
            Err(reason) => problems.push(format!("`{name}` is left out: {reason}")),
        }
    });
    let note = notes.await?;
    catalog.problems = problems.into_iter().chain(note).take(MAX_PROBLEMS).collect();
    catalog.record(definitions, old, controls);

    let Catalog { hello, prompts, resources, templates, problems, .. } = &mut catalog;
    for (is_offered, method, key, list, before) in [
        (hello.has_prompts, Method::ListPrompts, "name", prompts, &old.prompts),
        (hello.has_resources, Method::ListResources, "uri", resources, &old.resources),
        (hello.has_resources, Method::ListTemplates, "uriTemplate", templates, &old.templates),
    ] {
        if is_offered {
            // The tools matter most, so a failure here keeps what was known and fails nothing else.
            let read = read_list(upstream, method, |listed| list.extend(Listed::read(listed, key))).await;
            problems.extend(read.unwrap_or_else(|failure| {
                list.clone_from(before);
                Some(format!("{method} failed: {failure}"))
            }));
        }
    }
    Ok(catalog)
}

/// Calls `each` with the entries of every page. Returns a note if it had to stop early.
async fn read_list(
    upstream: &Arc<Upstream>,
    method: Method,
    mut each: impl FnMut(Value<'_>),
) -> Result<Option<String>, Failure> {
    let (mut cursors, mut params) = (HashSet::new(), Vec::new());
    let (mut entries, mut bytes) = (0, 0);
    loop {
        let page = match upstream.send(&Request::own(method, &params)).await? {
            Ok(page) => page.value().expand(),
            Err(error) if error.code == RpcError::METHOD_NOT_FOUND && params.is_empty() => return Ok(None),
            Err(error) => {
                return Err(Failure::new(
                    FailureKind::NotRun,
                    format!("it refused {method}: {}", shorten(&error.to_string(), 200)),
                ));
            }
        };
        let list = page.get(method.list_key().unwrap_or_default());
        let list =
            list.ok_or_else(|| Failure::new(FailureKind::NotRun, format!("its answer to {method} holds no list")))?;
        // PHP writes a list with gaps in its keys as a map.
        for entry in list.elements().chain(list.members().map(|(_, entry)| entry)) {
            (entries, bytes) = (entries + 1, bytes + entry.raw().len());
            if entries > MAX_ENTRIES || bytes > MAX_BYTES {
                return Ok(Some(format!("{method} is too long, and was cut after {} entries", entries - 1)));
            }
            each(entry);
        }
        let cursor = page.get("nextCursor").filter(|cursor| cursor.kind() != json::Kind::Null && !cursor.is(""));
        match cursor.map(Value::bytes) {
            None => return Ok(None),
            Some(cursor) if cursors.len() < MAX_PAGES && cursors.insert(blake3::hash(&cursor)) => {
                params = vec![("cursor", cursor)]
            }
            Some(_) => {
                return Ok(Some(format!(
                    "the pages of {method} never end, and only the first {} were read",
                    cursors.len() + 1
                )));
            }
        }
    }
}

impl Catalog {
    /// Takes the current definitions, each beside the recorded one if it has changed.
    fn record(&mut self, definitions: Vec<Arc<Definition>>, old: &Self, controls: &Controls) {
        let accepted = old.tools.iter().map(|tool| tool.unaccepted(controls).unwrap_or(&tool.definition));
        let mut recorded: HashMap<&str, _> =
            old.retired.iter().chain(accepted).map(|definition| (&*definition.name, definition)).collect();
        let mut names = HashSet::new();
        for definition in definitions {
            if names.insert(definition.name.clone()) {
                let recorded =
                    recorded.remove(&*definition.name).filter(|recorded| recorded.digest != definition.digest).cloned();
                let tool = Tool { definition, recorded };
                self.tools.push(Tool { recorded: tool.unaccepted(controls).cloned(), ..tool });
            } else if self.problems.len() < MAX_PROBLEMS {
                self.problems.push(format!("`{}` is listed twice, and the first is served", visible(&definition.name)));
            }
        }
        self.retired = recorded.into_values().cloned().collect();
        self.retired.sort_by(|a, b| a.name.cmp(&b.name));
        self.retired.truncate(MAX_RETIRED);
    }
}

pub(super) fn trusted(text: &serde_json::value::RawValue) -> Arc<Definition> {
    shared_definition(text.get().as_bytes(), || Definition::new(Json::own(text.get().to_owned()).value()))
}
