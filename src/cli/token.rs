//! `token`.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use serde_json::json;
use toml_edit::{Array, InlineTable, value};

use super::context::CommandContext;
use super::load;
use super::output::{self, outln};
use super::{CommandResult, Exit, Global, one_of};
use crate::config::edit::{EditLock, Editor};
use crate::config::{Account, Config, Expiry, Name, OperatorRole, SiteFilter, token_digest};
use crate::gateway::published_tokens;
use crate::store::random_token;
use crate::text::{count, nearest, suggestion};
use crate::toml_schema::{Period, Spanned};

#[derive(clap::Subcommand)]
pub enum Token {
    /// Make a token, and add its digest to a caller or an operator. The token is shown once
    #[command(
        after_help = "Examples:\n  sitewarden token new support-bot --sites acme,tag:retail --policies support\n  sitewarden token new oncall --operator approver"
    )]
    New(New),
    /// Revoke a caller's or an operator's tokens, and end the grants and streams that came from them
    Revoke {
        name: String,
        /// Only the token whose digest starts so, as after a rotation
        #[arg(long, value_name = "HEX")]
        digest: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct New {
    /// A caller or operator. One that does not exist is added
    name: Name,
    /// The sites that a new name may reach: ids, tag:NAME or '*'. A new caller needs this; an operator has all by default
    #[arg(long, value_delimiter = ',')]
    sites: Vec<String>,
    /// For a new caller: its policies
    #[arg(long, value_delimiter = ',', conflicts_with = "operator")]
    policies: Vec<String>,
    /// For a new name: make it an operator of the console, with this role
    #[arg(long, value_name = "ROLE", value_parser = one_of(OperatorRole::ALL, OperatorRole::as_str))]
    operator: Option<OperatorRole>,
    /// The last day on which the token works, such as 2027-06-30, or a period such as 30d
    #[arg(long, value_name = "WHEN", value_parser = expiry)]
    expires: Option<String>,
}

/// As the file is to have it.
fn expiry(text: &str) -> Result<String, &'static str> {
    match text.parse::<Period>() {
        Ok(period) => Ok(format!("{:.0}", jiff::Timestamp::now() + period.0)),
        Err(_) => text.parse::<Expiry>().map(|_| text.into()).map_err(
            |_| "write a date such as 2027-06-30, a time such as 2027-06-30T12:00:00Z, or a period such as 30d",
        ),
    }
}

/// The accounts of this name, each with its section of the file.
fn accounts<'a>(config: &'a Config, name: &str) -> impl Iterator<Item = (&'static str, &'a Account)> {
    let caller = config.callers.get(name).map(|caller| ("callers", &caller.account));
    caller.into_iter().chain(config.operators.get(name).map(|operator| ("operators", &operator.account)))
}

impl Token {
    pub async fn run(self, global: &Global) -> CommandResult {
        match self {
            Self::New(new) => new.run(global).await,
            Self::Revoke { name, digest } => revoke(global, &name, &digest.unwrap_or_default().to_lowercase()).await,
        }
    }
}

impl New {
    async fn run(self, global: &Global) -> CommandResult {
        let lock = EditLock::acquire(&global.config)?;
        let context = CommandContext::without_mistakes(global).await?;
        let (config, name) = (context.config(), self.name.0.as_str());
        let existing = accounts(config, name).find(|(section, _)| self.operator.is_none() || *section == "operators");
        let section =
            existing.map_or(if self.operator.is_some() { "operators" } else { "callers" }, |(section, _)| section);
        let path = existing.map_or(config.path.clone(), |(_, account)| config.dir().join(&account.source.name));
        let mut editor = Editor::open(&lock, &path)?;
        let entry = editor.entry(section, name)?;

        let token = random_token("sw_");
        let mut digest = InlineTable::from_iter([("sha256", hex::encode(token_digest(&token)))]);
        if let Some(expires) = &self.expires {
            digest.insert("expires", expires.parse().unwrap_or_else(|_| expires.into()));
        }
        match entry.entry("tokens").or_insert(value(Array::new())) {
            toml_edit::Item::ArrayOfTables(tokens) => tokens.push(digest.into_table()),
            tokens => tokens.as_array_mut().context("`tokens` is not a list")?.push(digest),
        }
        let sites = if self.sites.is_empty() { vec!["*".into()] } else { self.sites.clone() };
        if existing.is_some() {
            let is_same_role = self
                .operator
                .is_none_or(|role| config.operators.get(name).is_some_and(|operator| operator.role == role));
            ensure!(
                self.sites.is_empty() && self.policies.is_empty() && is_same_role,
                "`{name}` exists: change its sites, policies or role in {}",
                path.display()
            );
        } else {
            self.check_new(config)?;
            if let Some(role) = self.operator {
                entry.insert("role", value(role.as_str()));
            }
            entry.insert("sites", value(Array::from_iter(&sites)));
            if !self.policies.is_empty() {
                entry.insert("policies", value(Array::from_iter(&self.policies)));
            }
        }
        editor.save()?;

        let kind = section.trim_end_matches('s');
        let done = match existing {
            Some(_) => format!("Added a token to the {kind} {name}."),
            None if sites == ["*"] => format!("Added the {kind} {name}, who may reach every site."),
            None => format!("Added the {kind} {name}, who may reach {}.", sites.join(", ")),
        };
        // The token is shown even if this fails.
        let recorded = context.admin().record(None, "token new", &done).await;
        if global.json {
            output::json(&json!({"name": name, "kind": kind, "token": token}))?;
        } else {
            outln!("{token}");
            anstream::eprintln!(
                "{done} Only the token's digest is kept, in {}, so copy it now.",
                path.strip_prefix(".").unwrap_or(&path).display()
            );
        }
        recorded?;
        Ok(Exit::Success)
    }

    fn check_new(&self, config: &Config) -> anyhow::Result<()> {
        let name = &self.name.0;
        // A slip in a restricted caller's name must not make one who reaches everything.
        let is_slip = |known: &&str| {
            strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase()) == 1
                && name.len() > 4
                && !name.ends_with(|c: char| c.is_ascii_digit())
        };
        if let Some(close) = nearest(name, config.accounts().map(|account| &*account.name))
            .into_iter()
            .find(is_slip)
            .filter(|_| self.sites.is_empty())
        {
            bail!(
                "there is no caller or operator `{name}`: did you mean `{close}`? To add a new one, say which sites it may reach with --sites"
            );
        }
        ensure!(
            !self.sites.is_empty() || self.operator.is_some(),
            "there is no caller `{name}` yet. To add one, say which sites it may reach: --sites acme,tag:retail, or --sites '*' for all"
        );
        for site in self
            .sites
            .iter()
            .map(|entry| entry.trim_start_matches('!'))
            .filter(|site| *site != "*" && !site.starts_with("tag:"))
        {
            config.sites.get(site).ok_or_else(|| load::no_such_site(config, site))?;
        }
        let is_unused = |entry: &&str| {
            entry.starts_with("tag:") && !config.sites.values().any(|site| SiteFilter::matches(entry, site))
        };
        for tag in self.sites.iter().map(|entry| entry.trim_start_matches('!')).filter(is_unused) {
            anstream::eprintln!("No site has `{tag}` yet.");
        }
        config.library.find_all(&self.policies)
    }
}

/// The store is told first, which takes effect even while some file keeps the server from reloading.
async fn revoke(global: &Global, name: &str, prefix: &str) -> CommandResult {
    let context = CommandContext::despite_mistakes(global).await?;
    let config = context.config();
    let mut digests = published_tokens(context.store(), name).await?;
    ensure!(
        accounts(config, name).next().is_some() || !digests.is_empty(),
        "there is no caller or operator `{name}`: {}",
        suggestion(name, config.accounts().map(|account| &*account.name))
    );
    let own: BTreeSet<_> = accounts(config, name)
        .flat_map(|(_, account)| &account.tokens)
        .map(|token| hex::encode(token.digest))
        .collect();
    let unread: usize = accounts(config, name).map(|(_, account)| account.unread_tokens).sum();
    let unknown = unread.saturating_sub(digests.difference(&own).count());
    digests.extend(own);
    digests.retain(|digest| digest.starts_with(prefix));
    ensure!(prefix.is_empty() || !digests.is_empty(), "`{name}` has no token whose digest starts with {prefix}");
    let revoked = context.admin().revoke_tokens(name, &digests, prefix.is_empty()).await?;
    let take_out = || {
        let lock = EditLock::acquire(&global.config)?;
        accounts(config, name).try_for_each(|(section, account)| remove_tokens(&lock, config, section, account, prefix))
    };
    take_out().context("the tokens are revoked, but could not be taken out of the file")?;
    ensure!(
        unknown == 0 || !prefix.is_empty(),
        "{} But {} of `{name}` could not be revoked, because its variable or file cannot be read here and no server has \
         said what it holds. It has been taken out of this file: take it out of every other node's too",
        revoked.summary,
        count(unknown, "token")
    );
    if global.json {
        output::json(&json!({"tokens": digests.len(), "grants": revoked.grants}))?
    } else {
        outln!("{}", revoked.summary)
    }
    if accounts(config, name).any(|(_, account)| !account.people.is_empty()) {
        anstream::eprintln!(
            "The people that `{name}` lists can sign in again. To stop that, take them out of `people`."
        );
    }
    Ok(Exit::Success)
}

fn remove_tokens(
    lock: &EditLock,
    config: &Config,
    section: &str,
    account: &Account,
    prefix: &str,
) -> anyhow::Result<()> {
    let is_kept = |written: String| {
        let is_meant = |token: &Spanned<_>, digest: String| {
            let is_it = written.to_lowercase().contains(&digest)
                || account.source.text().get(token.span.clone()) == Some(written.trim());
            is_it && digest.starts_with(prefix)
        };
        !prefix.is_empty() && !account.tokens.iter().any(|token| is_meant(token, hex::encode(token.digest)))
    };
    let mut editor = Editor::open(lock, &config.dir().join(&account.source.name))?;
    match editor.entry(section, &account.name)?.get_mut("tokens") {
        Some(toml_edit::Item::ArrayOfTables(tokens)) => tokens.retain(|token| is_kept(token.to_string())),
        Some(toml_edit::Item::Value(toml_edit::Value::Array(tokens))) => {
            tokens.retain(|token| is_kept(token.to_string()))
        }
        _ => {}
    }
    editor.save()
}
