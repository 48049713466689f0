//! A catalog's form in the store.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::fetch::trusted;
use super::{Catalog, Listed, Tool};
use crate::upstream::ServerInfo;

#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    hello: ServerInfo,
    /// Each with its recorded definition, where that differs.
    #[serde(borrow)]
    tools: Vec<(&'a RawValue, Option<&'a RawValue>)>,
    retired: Vec<&'a RawValue>,
    /// Prompts, resources and templates.
    listed: [Vec<(String, &'a RawValue)>; 3],
    problems: Vec<String>,
}

fn raw(text: &[u8]) -> &RawValue {
    serde_json::from_slice(text).unwrap_or(RawValue::NULL)
}

impl Catalog {
    pub(super) fn to_stored(&self) -> bytes::Bytes {
        crate::json::to_bytes(&Stored {
            hello: self.hello.clone(),
            tools: self
                .tools
                .iter()
                .map(|tool| (raw(&tool.definition.text), tool.recorded.as_ref().map(|old| raw(&old.text))))
                .collect(),
            retired: self.retired.iter().map(|definition| raw(&definition.text)).collect(),
            listed: [&self.prompts, &self.resources, &self.templates]
                .map(|list| list.iter().map(|one| (one.key.clone(), raw(&one.text))).collect()),
            problems: self.problems.clone(),
        })
    }

    pub(super) fn from_stored(text: &[u8]) -> Option<Self> {
        let stored: Stored = serde_json::from_slice(text).ok()?;
        let listed = |(key, text): (String, &RawValue)| Listed { key, text: text.get().to_owned().into() };
        let [prompts, resources, templates] = stored.listed.map(|list| list.into_iter().map(listed).collect());
        Some(Self {
            hello: stored.hello,
            tools: stored
                .tools
                .into_iter()
                .map(|(text, old)| Tool { definition: trusted(text), recorded: old.map(trusted) })
                .collect(),
            retired: stored.retired.into_iter().map(trusted).collect(),
            prompts,
            resources,
            templates,
            problems: stored.problems,
        })
    }
}
