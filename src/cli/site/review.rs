//! `site review`: unclassified tools and changed definitions, across the fleet.
//!
//! A site's word about its own tools classifies nothing. It is only ever a proposal, for a person to confirm.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;
use serde_json::{Value, json};
use toml_edit::{Array, value};

use super::ask;
use crate::call::Lookup;
use crate::catalog;
use crate::cli::context::{CommandContext, select_sites, visit};
use crate::cli::output::{self, BAD, outln, plain, some_of};
use crate::cli::{BOLD, CommandResult, Exit, GOOD, Global, QUIET, WARN};
use crate::config::edit::{EditLock, Editor};
use crate::gateway::{Site, changes_across};
use crate::json::Json;
use crate::mcp::schema::has_type;
use crate::policy::{Level, Role, Rules, Selector};
use crate::refusal::Refusal;
use crate::resolve::CompiledCatalog;
use crate::text::{count, shorten};

/// The policy that confirmed levels go to.
const POLICY: &str = "reviewed";
/// Some plugins call every tool read-only unless its author says otherwise, so such a name casts doubt on it.
#[rustfmt::skip]
const WRITING_WORDS: [&str; 22] = [
    "add", "cancel", "create", "delete", "drop", "edit", "exec", "execute", "import", "insert", "publish", "purge", "refund", "remove",
    "reset", "run", "save", "send", "set", "update", "upsert", "write",
];

#[derive(clap::Args)]
pub struct Review {
    /// One site's id. By default, every site
    id: Option<String>,
    /// Write every proposed level without asking
    #[arg(long)]
    yes: bool,
}

#[derive(Clone, Default, Serialize)]
struct Unclassified {
    tool: String,
    description: String,
    sites: Vec<String>,
    level: Option<Level>,
    /// Where the proposal comes from, or why there is none.
    basis: &'static str,
    /// The argument that holds the items, and the most of them.
    cap: Option<(String, u64)>,
}

impl Review {
    pub async fn run(self, context: &CommandContext, global: &Global) -> CommandResult {
        let sites = select_sites(&context.snapshot, self.id.as_deref())?;
        let (mut tools, mut silent) = (BTreeMap::<String, Unclassified>::new(), Vec::new());
        for (site, (found, has_answered)) in
            sites.iter().zip(visit(&sites, async |site| examine(context, site).await).await)
        {
            silent.extend((!has_answered).then(|| site.id()));
            for one in found {
                let known = tools.entry(one.tool.clone()).or_insert_with(|| one.clone());
                // Where sites disagree, the most careful of them is followed.
                if known.level.is_some() && one.level.is_none_or(|level| Some(level) > known.level) {
                    (known.level, known.basis) = (one.level, one.basis);
                }
                known.cap = known.cap.take().into_iter().chain(one.cap).min_by_key(|(_, max)| *max);
                known.sites.push(site.id().into());
            }
        }
        let changes = changes_across(sites.iter().copied(), &context.controls());
        if global.json {
            let changed = changes.iter().map(|(changed, sites)| json!({"tool": changed.tool, "sites": sites, "diff": catalog::diff(&changed.old, &changed.new)}));
            output::json(
                &json!({"unclassified": tools.values().collect::<Vec<_>>(), "changed": changed.collect::<Vec<_>>(), "unreachable": silent}),
            )?;
        }
        for (changed, sites) in changes.iter().filter(|_| !global.json) {
            outln!("{WARN}Changed{WARN:#} {BOLD}{}{BOLD:#} on {}", plain(&changed.tool), some_of(sites, 8));
            for line in catalog::diff(&changed.old, &changed.new) {
                let style = if line.starts_with('+') {
                    GOOD
                } else if line.starts_with('-') {
                    BAD
                } else {
                    QUIET
                };
                outln!("  {style}{}{style:#}", plain(&line));
            }
            outln!(
                "  To accept it everywhere: sitewarden site accept {} --tool {}\n",
                sites.first().map_or("", String::as_str),
                plain(&changed.tool)
            );
        }

        let mut confirmed = Vec::new();
        for tool in tools.values() {
            let level = if global.json { tool.level.filter(|_| self.yes) } else { self.confirm(tool)? };
            confirmed.extend(level.map(|level| (tool, level)));
        }
        if !confirmed.is_empty() {
            write(context, &confirmed).await?;
        }
        let open = tools.len() - confirmed.len();
        if !global.json {
            if !silent.is_empty() {
                outln!(
                    "Not reached, so only their stored lists were read: {}. See `sitewarden doctor`.",
                    some_of(&silent, 10)
                );
            }
            if !confirmed.is_empty() {
                outln!(
                    "Wrote {} to the policy `{POLICY}`, and added it to their sites.",
                    count(confirmed.len(), "level")
                );
            }
            outln!("{} and {}.", count(open, "unclassified tool"), count(changes.len(), "changed definition"));
            if confirmed.is_empty() && tools.values().any(|tool| tool.level.is_some()) {
                outln!("Run this on a terminal to confirm each level, or with --yes to write all that are proposed.");
            }
        }
        Ok(Exit::finding_if(open > 0 || !changes.is_empty() || !silent.is_empty()))
    }

    fn confirm(&self, tool: &Unclassified) -> anyhow::Result<Option<Level>> {
        outln!("{WARN}Unclassified{WARN:#} {BOLD}{}{BOLD:#} on {}", plain(&tool.tool), some_of(&tool.sites, 8));
        outln!("  {QUIET}{}{QUIET:#}", plain(&shorten(&tool.description, 300)));
        let cap = tool
            .cap
            .as_ref()
            .map(|(argument, max)| format!(", with at most {max} in `{}`", plain(argument)))
            .unwrap_or_default();
        match tool.level {
            Some(level) => outln!("  Proposed: {level}{cap} ({})\n", tool.basis),
            None => outln!("  No proposal: {}\n", tool.basis),
        }
        if self.yes {
            return Ok(tool.level);
        }
        loop {
            let question = if tool.level.is_some() {
                "  Take it? [y, n, or another level] "
            } else {
                "  Its level, or nothing to leave it off: "
            };
            match ask(question)?.as_deref() {
                None | Some("" | "n" | "no") => return Ok(None),
                Some("y" | "yes") => return Ok(tool.level),
                Some(answer) => match answer.parse() {
                    Ok(level) => return Ok(Some(level)),
                    Err(error) => outln!("  {error}"),
                },
            }
        }
    }
}

/// A site's unclassified tools and abilities, and whether it answered.
async fn examine(context: &CommandContext, site: &Arc<Site>) -> (Vec<Unclassified>, bool) {
    let (mut has_answered, controls, lookup) = (true, context.controls(), context.lookup(site));
    for cache in site.caches() {
        has_answered &= cache.refresh(&controls).await.is_ok();
    }
    let catalog = site.compiled(context.config(), None, &controls);
    let is_open = |rules: &Rules| {
        rules.level.is_none()
            && rules.role.is_none()
            && rules.refusal_if_off().is_some_and(|refusal| refusal.code != crate::refusal::Code::ToolOff)
    };
    let mut open: Vec<_> = catalog
        .tools()
        .filter(|tool| is_open(&tool.rules))
        .map(|tool| (tool.rules.clone(), tool.definition.tree()))
        .collect();
    let abilities = lookup.abilities_without_tools(&catalog).await;
    has_answered &= abilities.is_ok();
    let abilities = abilities.into_iter().flatten().filter(|(rules, _)| is_open(rules));
    open.extend(abilities.map(|(rules, description)| (rules, json!({"description": description}))));
    let declared = if open.is_empty() { Ok(None) } else { declarations(&lookup, &catalog).await };
    has_answered &= declared.is_ok();
    let declared = declared.ok().flatten().unwrap_or(Value::Null);
    (open.iter().map(|(rules, definition)| propose(&catalog, rules, definition, &declared)).collect(), has_answered)
}

/// What the site's own context tool says of levels and batch sizes.
async fn declarations(lookup: &Lookup, catalog: &CompiledCatalog) -> Result<Option<Value>, Refusal> {
    let Some(tool) =
        catalog.tools().find(|tool| matches!(tool.rules.role, Some(Role::StatesLimits)) && tool.is_listed())
    else {
        return Ok(None);
    };
    // One release needs this argument, and an earlier one fails on any.
    let takes_include = tool.definition.tree().pointer("/inputSchema/properties/include").is_some();
    let arguments = if takes_include { json!({"include": ["safety", "rate_hints"]}) } else { json!({}) };
    Ok(lookup.call(tool, Json::of(&arguments)).await?.and_then(|data| data.value().deserialize()))
}

fn propose(catalog: &CompiledCatalog, rules: &Rules, definition: &Value, declared: &Value) -> Unclassified {
    let said = |section: &str| {
        declared.get(section)?.as_object()?.iter().find(|(name, _)| rules.target.answers_to(name)).map(|(_, said)| said)
    };
    let hint = |name: &str| definition.get("annotations")?.get(name)?.as_bool();
    let sounds_like_write =
        rules.name().to_lowercase().split(['-', '_', '/', '.']).any(|word| WRITING_WORDS.contains(&word));
    let names_it = |policy: &Arc<crate::policy::Policy>| {
        policy.is_preset()
            && policy.selectors().any(|one| matches!(one.value, Selector::Name(_)) && rules.target.is_named_by(one))
    };
    let own_level = said("safety_levels").and_then(|level| level.as_str()?.parse().ok());
    let (level, basis) = match (own_level, hint("readOnlyHint"), hint("destructiveHint")) {
        _ if catalog.upstreams.iter().flat_map(|upstream| upstream.layers.policies()).any(names_it) => {
            (None, "its preset leaves it off on purpose; `deny` it to settle this")
        }
        (Some(level), ..) => (Some(level), "the site declares this level"),
        (_, Some(true), _) if sounds_like_write => (None, "it claims to be read-only, but its name says otherwise"),
        (_, Some(true), _) => (Some(Level::Readonly), "it claims to be read-only"),
        (_, _, Some(true)) => (Some(Level::HIGHEST), "it says that it is destructive"),
        // Tools that send mail say this too.
        (_, _, Some(false)) if rules.name().contains("send") || rules.name().contains("mail") => {
            (Some(Level::DestructiveSend), "it changes data, and its name suggests that it sends")
        }
        (_, _, Some(false)) => (Some(Level::MutatingWithDryRun), "it says that it changes data, but destroys none"),
        (_, Some(false), None) => (Some(Level::HIGHEST), "it changes data, and does not say that it destroys none"),
        (_, None, None) => (None, "the site says nothing about it"),
    };
    let properties = definition.pointer("/inputSchema/properties").and_then(Value::as_object).into_iter().flatten();
    let lists: Vec<_> = properties.filter(|(_, schema)| has_type(schema, "array")).collect();
    let cap = match lists.as_slice() {
        [(name, schema)] => said("rate_hints")
            .and_then(|hints| hints.get("max_per_call"))
            .or(schema.get("maxItems"))
            .and_then(Value::as_u64)
            .map(|max| ((*name).clone(), max)),
        _ => None,
    };
    let description = definition.get("description").and_then(Value::as_str).unwrap_or_default().into();
    Unclassified {
        tool: rules.name().into(),
        description,
        sites: Vec::new(),
        level,
        basis,
        cap: cap.filter(|(name, _)| !name.contains(['.', '*', ' '])),
    }
}

async fn write(context: &CommandContext, confirmed: &[(&Unclassified, Level)]) -> anyhow::Result<()> {
    let config = context.config();
    let lock = EditLock::acquire(&config.path)?;
    let mut policy = Editor::open(&lock, &config.policy_dir.join(format!("{POLICY}.toml")))?;
    for (tool, level) in confirmed {
        // A site chooses its tools' names, and one named `*` must not classify all the others.
        let is_plain = matches!(tool.tool.parse(), Ok(Selector::Name(_)));
        let key = if is_plain {
            tool.tool.clone()
        } else {
            glob::Pattern::escape(&tool.tool).replace(':', "[:]").replace(',', "?")
        };
        let entry = policy.entry("tools", &key)?;
        entry.insert("level", value(level.as_str()));
        if let Some((argument, max)) = &tool.cap {
            entry.insert("items", value(Array::from_iter([argument])));
            entry.insert("max_per_call", value(i64::try_from(*max).unwrap_or(i64::MAX)));
        }
    }
    policy.save()?;
    let ids: BTreeSet<_> = confirmed.iter().flat_map(|(tool, _)| &tool.sites).collect();
    for site in ids
        .into_iter()
        .filter_map(|id| config.sites.get(id))
        .filter(|site| !site.policies.iter().any(|name| name == POLICY))
    {
        let mut editor = Editor::open(&lock, &config.dir().join(&site.source.name))?;
        let policies = editor
            .entry("sites", &site.id)?
            .entry("policies")
            .or_insert(value(Array::new()))
            .as_array_mut()
            .context("`policies` is not a list")?;
        // First, so that every other policy of the site can overrule it.
        policies.insert(0, POLICY);
        if let Some(second) =
            policies.get_mut(1).filter(|second| second.decor().prefix().and_then(|space| space.as_str()) == Some(""))
        {
            second.decor_mut().set_prefix(" ");
        }
        editor.save()?;
    }
    let levels: Vec<_> = confirmed.iter().map(|(tool, level)| format!("{} as {level}", tool.tool)).collect();
    Ok(context.admin().record(None, "site review", &format!("Classified {}.", some_of(&levels, 50))).await?)
}
