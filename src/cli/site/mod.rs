//! `site`: bringing sites in and out.

mod discover;
mod import;
mod review;
mod sheet;
mod write;

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::json;

use super::context::{CommandContext, find_site, visit};
use super::load;
use super::output::{self, outln, some_of};
use super::{BOLD, CommandResult, Exit, GOOD, Global, WARN};

use crate::config::SiteId;
use crate::config::edit::{EditLock, Editor};
use crate::gateway::{NodeStatus, Site};
use crate::resolve::CompiledCatalog;
use crate::text::count;
use crate::toml_schema::Severity;
use discover::{Credentials, SiteSpec};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find a site's MCP servers, pick their presets and write sites/ID.toml
    #[command(
        after_help = "The password is asked for, or taken from SITEWARDEN_SITE_PASSWORD; a token from SITEWARDEN_SITE_TOKEN.\n\n\
        Examples:\n  sitewarden site add acme https://acme.example --user agent --tags retail\n  \
        sitewarden site add shop https://shop.example/wp-json/flowmattic/v1/mcp-server/ID --token"
    )]
    Add(Add),
    /// Add or update many sites from a spreadsheet. It is safe to run again
    #[command(
        after_help = "Columns: id, name, url, upstream, user, password, token, tags, policies.\nOnly id and one of url (the home page) and upstream (the MCP URL) are needed."
    )]
    Import { file: PathBuf },
    /// List the sites
    List,
    /// Remove a site, with the secrets that `site add` wrote for it. Its audit records stay
    Remove { id: String },
    /// List unclassified tools and changed definitions, and propose levels
    Review(review::Review),
    /// Accept a site's changed definitions, and so the same changes on every other site
    Accept {
        id: String,
        /// Only this tool's
        #[arg(long)]
        tool: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Add {
    /// A short name in a-z, 0-9 and -, which becomes part of its URL here
    id: SiteId,
    /// The site's home page, or the URL of its MCP server
    url: String,
    /// The name that replies give it [default: the site's own]
    #[arg(long)]
    name: Option<String>,
    /// The WordPress user whose Application Password is used
    #[arg(long, env = "SITEWARDEN_SITE_USER")]
    user: Option<String>,
    /// Sign in with a token, in place of a user and password
    #[arg(long)]
    token: bool,
    /// For reaching sites by group, as in sites = ["tag:retail"]
    #[arg(long, value_delimiter = ',')]
    tags: Vec<String>,
    /// Policies of yours, beside the presets
    #[arg(long, value_delimiter = ',')]
    policies: Vec<String>,
    /// Roots for a private certificate
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Allow http:// off loopback
    #[arg(long)]
    insecure_http: bool,
}

impl Command {
    pub async fn run(self, global: &Global) -> CommandResult {
        match self {
            Self::Add(add) => add.run(&CommandContext::without_mistakes(global).await?, global).await,
            Self::Import { file } => import::run(&CommandContext::without_mistakes(global).await?, &file, global).await,
            Self::List => list(&CommandContext::despite_mistakes(global).await?, global).await,
            Self::Remove { id } => remove(&CommandContext::despite_mistakes(global).await?, &id, global).await,
            Self::Review(review) => review.run(&CommandContext::without_mistakes(global).await?, global).await,
            Self::Accept { id, tool } => {
                accept(&CommandContext::without_mistakes(global).await?, &id, tool.as_deref(), global).await
            }
        }
    }
}

/// Asks on the terminal, if there is one.
fn ask(question: &str) -> anyhow::Result<Option<String>> {
    if !std::io::stdin().is_terminal() {
        return Ok(None);
    }
    anstream::eprint!("{question}");
    let mut answer = String::new();
    Ok((std::io::stdin().read_line(&mut answer)? > 0).then(|| answer.trim().to_owned()))
}

impl Add {
    fn credentials(&self) -> anyhow::Result<Credentials> {
        let secret = |variable: &str, question: &str| match std::env::var(variable) {
            Ok(secret) => Ok(secret),
            Err(_) if std::io::stdin().is_terminal() => Ok(rpassword::prompt_password(question)?.trim().to_owned()),
            Err(_) => Err(anyhow::anyhow!("there is no terminal to ask on: set {variable}")),
        };
        if self.token || (self.user.is_none() && std::env::var("SITEWARDEN_SITE_TOKEN").is_ok()) {
            return secret("SITEWARDEN_SITE_TOKEN", "Token: ").map(Credentials::Token);
        }
        let user =
            if self.user.is_some() { self.user.clone() } else { ask("WordPress user (empty for no sign-in): ")? };
        match user.filter(|user| !user.is_empty()) {
            Some(user) => Ok(Credentials::Password {
                user,
                password: secret("SITEWARDEN_SITE_PASSWORD", "Application Password: ")?,
            }),
            None => Ok(Credentials::None),
        }
    }

    async fn run(self, context: &CommandContext, global: &Global) -> CommandResult {
        let id = &self.id.0;
        ensure!(
            !context.config().sites.contains_key(id),
            "the site `{id}` exists already: edit its file, or remove it first"
        );
        context.config().library.find_all(&self.policies)?;
        let url = discover::address(&self.url, self.insecure_http)?;
        let spec = SiteSpec {
            id: id.clone(),
            name: self.name.clone(),
            home: Some(url),
            upstream: None,
            credentials: self.credentials()?,
            tags: self.tags,
            policies: self.policies,
            ca_file: self.ca_file.map(std::path::absolute).transpose()?,
        };
        let found = discover::discover(&spec, context).await?;
        write::include_sites(context.config())?;
        let path = write::new_site(context.config(), &spec, &found)?;
        context.admin().record(Some(id), "site add", &format!("Added the site {id}.")).await?;

        context.gateway.apply(load::checked(global, None, Severity::Error)?.config);
        let (snapshot, controls) = (context.gateway.snapshot(), context.controls());
        let site = find_site(&snapshot, id)?;
        for failure in visit(&[site], async |site| site.load(&controls, site.timeout()).await)
            .await
            .into_iter()
            .filter_map(Result::err)
        {
            anstream::eprintln!(
                "Its tools could not be listed: {}",
                output::plain(&snapshot.config.masker.text(&failure.cause))
            );
        }
        show_tools(&site.compiled(&snapshot.config, None, &controls), site, &path, global)
    }
}

fn show_tools(catalog: &CompiledCatalog, site: &Site, path: &std::path::Path, global: &Global) -> CommandResult {
    let names = |reason: &dyn Fn(&crate::policy::Rules) -> bool| {
        catalog.tools().filter(|tool| reason(&tool.rules)).map(|tool| tool.rules.name()).collect::<Vec<_>>()
    };
    let unclassified = names(&|rules| !rules.is_on() && rules.level.is_none());
    let (on, off) = (names(&|rules| rules.is_on()), names(&|rules| !rules.is_on() && rules.level.is_some()));
    if global.json {
        return output::json(
            &json!({"id": site.id(), "file": path, "on": on, "off": off, "unclassified": unclassified}),
        )
        .map(|()| Exit::Success);
    }
    outln!(
        "Added {BOLD}{}{BOLD:#} with {}, in {}.",
        output::plain(&site.label.title),
        count(site.config.upstreams.len(), "MCP server"),
        path.display()
    );
    let groups = [
        (GOOD, "On", on, ""),
        (WARN, "Off", off, "To allow changes, add a policy with a `max_level` to the site's `policies`."),
        (WARN, "Off, because no policy knows them", unclassified, "`sitewarden site review` proposes levels."),
    ];
    for (style, title, tools, advice) in groups.iter().filter(|(_, _, tools, _)| !tools.is_empty()) {
        outln!("\n{style}{title}{style:#} ({}): {}", tools.len(), output::plain(&some_of(tools, 40)));
        if !advice.is_empty() {
            outln!("{advice}");
        }
    }
    Ok(Exit::Success)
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
    let mut changes = site.changed_definitions(&context.controls());
    let waiting: Vec<_> = changes.iter().map(|changed| output::plain(&changed.tool).to_string()).collect();
    changes.retain(|changed| tool.is_none_or(|tool| tool == changed.tool));
    ensure!(
        !changes.is_empty() || waiting.is_empty(),
        "that tool has not changed; these have: {}",
        some_of(&waiting, 20)
    );
    let tools: Vec<_> = changes.iter().map(|changed| output::plain(&changed.tool)).collect();
    let done = match changes.is_empty() {
        true => format!("No definition on {id} waits to be accepted."),
        false => context.admin().accept(&Vec::from_iter(&changes), &[id]).await?,
    };
    if global.json {
        output::json(&json!({"accepted": tools}))?
    } else {
        outln!("{}", output::plain(&done))
    }
    Ok(Exit::Success)
}
