//! What must hold for any policy and any call, and how files combine.

mod combining;
mod generate;
mod properties;

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::json::{Json, Scan};
use crate::refusal::{Code, Refusal};
use crate::toml_schema::{Problems, Severity, Source};

const DISPATCHER: &str = "mcp-adapter-execute-ability";

/// The files of the baseline, the site's layer and the caller's.
type Files<'a> = [&'a [&'a str]; 3];

/// A file is named after its text, so that it keeps its name wherever it is listed. `parent` is there to extend.
fn layers_with(files: Files<'_>, parent: &str) -> Layers {
    let mut problems = Problems::default();
    let name = |text: &&str| {
        text.strip_prefix("builtin:").map_or_else(|| blake3::hash(text.as_bytes()).to_string(), |_| (*text).into())
    };
    let own = files.into_iter().flatten().filter(|text| !text.starts_with("builtin:")).map(|text| (name(text), *text));
    let others = [("groups".into(), "groups.crm = [\"crm-*\"]"), ("parent".into(), parent)];
    let sources = own.chain(others).map(|(name, text)| (name.clone(), Source::new(name, text)));
    let library = Arc::new(Library::new(sources, &mut problems));
    assert!(
        !problems.has_at_least(Severity::Error),
        "{:?}",
        problems.sorted().iter().map(ToString::to_string).collect::<Vec<_>>()
    );
    let [baseline, site_policies, caller_policies] = &files.map(|files| files.iter().map(name).collect::<Vec<_>>());
    let (site, caller) = ("acme", "agent");
    Layers::new(&library, LayerSpec { baseline, site_policies, caller_policies, site, caller, ..LayerSpec::default() })
}

/// Each of one file.
fn layers([baseline, site, caller]: [&str; 3]) -> Layers {
    layers_with([&[baseline], &[site], &[caller]], "")
}

fn schema() -> Value {
    let properties = json!({"action": {"type": "string"}, "ids": {"type": "array"}, "size": {"type": "integer"}, "filter": {"type": "object"}, "dry_run": {"type": "boolean"}});
    json!({"type": "object", "properties": properties})
}

fn rules(layers: &Layers, tool: &str) -> Arc<Rules> {
    Arc::new(layers.rules(&Target::tool(tool), Some(&schema())))
}

fn parse(text: impl ToString) -> Json {
    Json::parse(text.to_string(), Scan::strict(64)).unwrap()
}

/// The level, the items and how many people must approve; or the refusal's code.
type Summary = Result<(Level, u64, u8), Code>;

/// Every filter matches three items.
fn summary(decision: Result<Decision, Refusal>, facts: &Facts<'_>) -> Summary {
    let permit = decision.and_then(|decision| match decision {
        Decision::Permit(permit) => Ok(permit),
        Decision::NeedsCount(uncounted) => uncounted.counted(Some(3), facts),
        Decision::NeedsState(_) => panic!("the state is given"),
    });
    permit.map(|permit| (permit.level, permit.items, permit.approvers())).map_err(|refusal| refusal.code)
}

fn facts() -> Facts<'static> {
    Facts { ip: "10.1.2.3".parse().ok(), now: "2027-01-04T10:00:00Z".parse().ok(), ..Facts::default() }
}

fn judge(layers: &Layers, tool: &str, arguments: impl ToString) -> Summary {
    summary(decide(&rules(layers, tool), parse(arguments), &facts()), &facts())
}
