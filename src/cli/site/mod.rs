//! `site`: bringing sites in and out.

mod add;
mod authorize;
mod browser;
mod changes;
mod discover;
mod import;
mod index;
mod login;
mod onboard;
mod plugins;
mod probe;
mod propose;
mod review;
mod sheet;
mod snapshot;
mod spec;
mod write;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::json;

use super::context::{CommandContext, find_site};
use super::output::{self, outln};
use super::{CommandResult, Exit, Global, load};
use crate::config::edit::{EditLock, Editor};
use crate::gateway::NodeStatus;
use crate::text::{count, some_of};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a WordPress site or an MCP server, with its presets. Run again, it adds what is new
    #[command(
        after_help = "With no password, it prints the site's own link for making one. A script sets SITEWARDEN_SITE_PASSWORD, or\n\
        SITEWARDEN_SITE_TOKEN.\n\n\
        Examples:\n  sitewarden site add acme https://acme.example --tags retail\n  \
        sitewarden site add acme https://acme.example --token --header X-MCP-API-Key\n  \
        sitewarden site add shop https://shop.example/wp-json/flowmattic/v1/mcp-server/ID --token"
    )]
    Add(add::Add),
    /// Add or update many sites from a spreadsheet. It is safe to run again
    #[command(
        after_help = "Columns: id, name, url, upstream, user, password, token, header, tags, policies.\nOnly one of url (the home page) and upstream (an MCP URL) is needed."
    )]
    Import {
        file: PathBuf,
        /// Also give the sites that exist the servers and presets that they lack
        #[arg(long)]
        add_new: bool,
    },
    /// Sign in to the upstreams of a site that use OAuth. The tokens are kept in the store, and renewed
    Login(login::Login),
    /// List the sites
    List,
    /// Remove a site, with the secrets that `site add` wrote for it. Its audit records stay
    Remove { id: String },
    /// List unclassified tools and changed definitions, and propose levels
    Review(review::Review),
    /// Write catalogs.json, with which `check` and `policy` know the tools where there is no store and no site
    Snapshot,
    /// Accept a site's changed definitions, and so the same changes on every other site
    Accept {
        id: String,
        /// Only this tool's
        #[arg(long)]
        tool: Option<String>,
    },
}

impl Command {
    pub async fn run(self, global: &Global) -> CommandResult {
        match self {
            Self::Add(add) => add.run(&CommandContext::without_mistakes(global).await?, global).await,
            Self::Import { file, add_new } => {
                import::run(&CommandContext::without_mistakes(global).await?, &file, add_new, global).await
            }
            Self::Login(login) => login.run(&CommandContext::without_mistakes(global).await?, global).await,
            Self::List => list(&CommandContext::despite_mistakes(global).await?, global).await,
            Self::Remove { id } => remove(&CommandContext::despite_mistakes(global).await?, &id, global).await,
            Self::Review(review) => review.run(&CommandContext::without_mistakes(global).await?, global).await,
            Self::Snapshot => snapshot::run(&CommandContext::without_mistakes(global).await?, global).await,
            Self::Accept { id, tool } => {
                accept(&CommandContext::without_mistakes(global).await?, &id, tool.as_deref(), global).await
            }
        }
    }
}

async fn list(context: &CommandContext, global: &Global) -> CommandResult {
    let (config, nodes) = (context.config(), NodeStatus::all(context.store()).await?);
    let status = |id: &str| {
        nodes.values().filter_map(|node| node.sites.get(id)).map(|site| site.status).max().unwrap_or_default()
    };
    let policies = |site: &crate::config::SiteConfig| {
        site.upstreams.iter().flat_map(|mount| &mount.policies).chain(&site.policies).cloned().collect::<Vec<_>>()
    };
    if global.json {
        let describe = |site: &std::sync::Arc<crate::config::SiteConfig>| json!({"id": site.id, "name": site.name, "url": site.url, "tags": site.tags, "policies": policies(site), "status": status(&site.id)});
        output::json(&config.sites.values().map(describe).collect::<Vec<_>>())?;
    } else {
        let rows = config.sites.values().map(|site| {
            [
                &site.id,
                &site.name,
                &site.url,
                status(&site.id).as_str(),
                &site.tags.join(", "),
                &policies(site).join(", "),
            ]
            .map(String::from)
        });
        output::table(
            ["ID", "NAME", "URL", "STATUS", "TAGS", "POLICIES"],
            rows,
            "There are no sites yet. Add one with `sitewarden site add ID URL`.",
        )?;
    }
    Ok(Exit::Success)
}

async fn remove(context: &CommandContext, id: &str, global: &Global) -> CommandResult {
    let config = context.config();
    let site = config.sites.get(id).ok_or_else(|| load::no_such_site(config, id))?;
    let path = config.dir().join(&site.source.name);
    context.admin().end_access_to(id).await?;
    let lock = EditLock::acquire(&config.path)?;
    let mut editor = Editor::open(&lock, &path)?;
    editor.remove("sites", id).with_context(|| format!("{} does not define it", path.display()))?;
    if editor.has_content() || path.file_stem().is_none_or(|stem| stem != id) {
        editor.save()?
    } else {
        std::fs::remove_file(&path)?
    }
    context.admin().record(Some(id), "site remove", &format!("Removed the site {id}.")).await?;
    let still_used = crate::config::load(&global.config)?
        .paths
        .files
        .into_iter()
        .filter_map(|file| file.canonicalize().ok())
        .collect();
    let secrets = write::remove_secrets(config, id, &still_used)?;
    let done = format!("Removed the site {id} and {}.", count(secrets, "secret file"));
    context.gateway.catalog_storage().forget_site(id).await?;
    crate::upstream::oauth::forget_site(context.store(), id).await?;
    let naming: Vec<_> = config
        .accounts()
        .filter(|account| account.sites.0.iter().any(|entry| entry.value == id))
        .map(|account| &account.name)
        .collect();
    if global.json {
        return output::json(&json!({"removed": id, "still_named_by": naming})).map(|()| Exit::Success);
    }
    outln!("{done} Revoke its password or token on the site too.");
    if !naming.is_empty() {
        outln!("It is still named in the `sites` of {}.", some_of(&naming, 10));
    }
    Ok(Exit::Success)
}

/// Accepts what the store has, which is what `site review` showed, and never asks the site again.
async fn accept(context: &CommandContext, id: &str, tool: Option<&str>, global: &Global) -> CommandResult {
    let site = find_site(&context.snapshot, id)?;
    site.load_stored().await?;
    let controls = context.controls();
    let changed = site.changed_definitions(&controls).into_iter().map(|changed| (changed.tool, changed.new));
    let mut changes: Vec<_> = changed.chain(site.added_definitions(&controls)).collect();
    let waiting: Vec<_> = changes.iter().map(|(name, _)| output::plain(name).to_string()).collect();
    changes.retain(|(name, _)| tool.is_none_or(|tool| tool == name));
    ensure!(
        !changes.is_empty() || waiting.is_empty(),
        "that tool has not changed; these have: {}",
        some_of(&waiting, 20)
    );
    let tools: Vec<_> = changes.iter().map(|(name, _)| output::plain(name)).collect();
    let done = match changes.is_empty() {
        true => format!("No definition on {id} waits to be accepted."),
        false => context.admin().accept(&changes, &[id]).await?,
    };
    if global.json {
        output::json(&json!({"accepted": tools}))?
    } else {
        outln!("{}", output::plain(&done))
    }
    Ok(Exit::Success)
}
