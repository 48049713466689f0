//! `catalogs.json`: what the sites offer, for a repository's own checks, which have no store and reach no site.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::contents::{Catalog, ListEntry, Pin, Tool, shared_definition};
use crate::json::{self, Json};
use crate::mask::Masker;
use crate::mcp::definition::{ABILITY_KEY, Definition};
use crate::mcp::schema;

const FORMAT: u32 = 1;

/// What is known of one upstream.
#[derive(Clone, Default)]
pub struct Offer {
    pub catalog: Option<Arc<Catalog>>,
    /// Those behind its dispatcher, if they were ever listed.
    pub abilities: Option<Vec<String>>,
}

/// Sorted throughout, and with nothing twice, so that a change in git is as small as it was on the sites.
#[derive(Serialize, Deserialize)]
pub struct CatalogFile {
    format: u32,
    catalogs: Vec<SharedCatalog>,
    /// By name and a few digits of a digest, because two sites may differ on one tool.
    definitions: BTreeMap<String, Value>,
}

#[derive(Serialize, Deserialize)]
struct SharedCatalog {
    /// Each as `SITE/N`, where N counts the site's upstreams from 1.
    upstreams: Vec<String>,
    #[serde(flatten)]
    lists: Lists,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Lists {
    tools: Vec<String>,
    prompts: Vec<String>,
    resources: Vec<String>,
    templates: Vec<String>,
    abilities: Option<Vec<String>>,
}

impl CatalogFile {
    pub fn path(dir: &Path) -> PathBuf {
        dir.join("catalogs.json")
    }

    pub fn key(site: &str, upstream: usize) -> String {
        format!("{site}/{}", upstream + 1)
    }

    /// `offers` are by [`Self::key`].
    pub fn new(offers: &BTreeMap<String, Offer>, masker: &Masker) -> Self {
        let (mut file, mut keys) =
            (Self { format: FORMAT, catalogs: Vec::new(), definitions: BTreeMap::new() }, HashMap::new());
        for (upstream, Offer { catalog, abilities }) in offers {
            let Some(catalog) = catalog else { continue };
            let mut key = |tool: &Tool| {
                keys.entry(tool.definition.digest).or_insert_with(|| file.add(&tool.definition, masker)).clone()
            };
            let sorted = |names: &mut dyn Iterator<Item = &String>| {
                let mut names: Vec<_> = names.map(|name| masker.text(name).into_owned()).collect();
                names.sort();
                names
            };
            let tools: Vec<_> = catalog.tools.iter().map(&mut key).collect();
            let [prompts, resources, templates] = [&catalog.prompts, &catalog.resources, &catalog.templates]
                .map(|list| sorted(&mut list.iter().map(|entry| &entry.key)));
            let abilities = abilities.as_ref().map(|names| sorted(&mut names.iter()));
            let lists = Lists {
                tools: Vec::from_iter(std::collections::BTreeSet::from_iter(tools)),
                prompts,
                resources,
                templates,
                abilities,
            };
            match file.catalogs.iter_mut().find(|shared| shared.lists == lists) {
                Some(shared) => shared.upstreams.push(upstream.clone()),
                None => file.catalogs.push(SharedCatalog { upstreams: vec![upstream.clone()], lists }),
            }
        }
        file
    }

    /// Keeps what decisions and reviewers need of a definition, and returns its key.
    fn add(&mut self, definition: &Definition, masker: &Masker) -> String {
        let mut tree = definition.tree();
        if let Some(members) = tree.as_object_mut() {
            members.retain(|key, value| match key.as_str() {
                "_meta" => value.as_object_mut().is_some_and(|meta| {
                    meta.retain(|key, _| key == ABILITY_KEY);
                    !meta.is_empty()
                }),
                key => ["name", "description", "inputSchema", "annotations"].contains(&key),
            });
        }
        if let Some(input) = tree.get_mut("inputSchema") {
            mask_samples(input, masker);
        }
        mask_texts(&mut tree, masker);
        let digest = blake3::hash(&json::to_bytes(&tree));
        let key = format!("{} {:.8}", masker.text(&definition.name), digest.to_hex());
        self.definitions.insert(key.clone(), tree);
        key
    }

    /// By [`Self::key`]. Empty where there is no such file.
    pub fn read(dir: &Path) -> anyhow::Result<HashMap<String, Offer>> {
        let path = Self::path(dir);
        let read = || {
            let Some(text) = crate::disk::if_present(std::fs::read_to_string(&path))? else {
                return Ok(HashMap::new());
            };
            let file: Self = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
            ensure!(file.format <= FORMAT, "a newer release has written it");
            file.offers()
        };
        read().with_context(|| {
            format!("cannot read {}; `sitewarden site snapshot` writes it anew once it is removed", path.display())
        })
    }

    fn offers(&self) -> anyhow::Result<HashMap<String, Offer>> {
        let tool = |key: &String| {
            let text =
                json::to_bytes(self.definitions.get(key).with_context(|| format!("it lacks the definition `{key}`"))?);
            let definition = shared_definition(&text, || Definition::new(Json::own(text.clone()).value()));
            anyhow::Ok(Tool { definition, pin: Pin::Matches })
        };
        let entries = |keys: &[String]| {
            Vec::from_iter(
                keys.iter().map(|key| ListEntry { key: key.clone(), text: json::to_bytes(&json!({"name": key})) }),
            )
        };
        let mut offers = HashMap::new();
        for SharedCatalog { upstreams, lists } in &self.catalogs {
            let catalog = Catalog {
                tools: lists.tools.iter().map(tool).collect::<anyhow::Result<_>>()?,
                prompts: entries(&lists.prompts),
                resources: entries(&lists.resources),
                templates: entries(&lists.templates),
                ..Catalog::default()
            };
            let offer = Offer { catalog: Some(Arc::new(catalog)), abilities: lists.abilities.clone() };
            offers.extend(upstreams.iter().map(|upstream| (upstream.clone(), offer.clone())));
        }
        Ok(offers)
    }
}

/// A site may give its own key as the default of an argument, whose name then shows what that is.
fn mask_samples(input: &mut Value, masker: &Masker) {
    schema::visit(input, &mut |keywords, _| {
        for (name, property) in keywords.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
            for keyword in ["default", "const", "examples", "enum"] {
                let Some(sample) = property.get_mut(keyword) else { continue };
                if masker.json(&json::to_bytes(&json!({name: sample}))).is_some() {
                    *sample = if sample.is_array() { json!([crate::mask::MASKED]) } else { json!(crate::mask::MASKED) };
                }
            }
        }
    });
}

fn mask_texts(value: &mut Value, masker: &Masker) {
    match value {
        Value::String(text) => *text = masker.text(text).into_owned(),
        Value::Array(elements) => elements.iter_mut().for_each(|element| mask_texts(element, masker)),
        Value::Object(members) => members.values_mut().for_each(|member| mask_texts(member, masker)),
        _ => {}
    }
}
