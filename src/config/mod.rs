//! Loading and checking the files, into one immutable snapshot.

mod access;
mod context;
mod cross_check;
pub mod edit;
mod file;
mod http_tools;
mod load;
mod secret;
mod services;
mod site;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

pub use access::{Account, Caller, Operator, People, Person, SiteFilter, TokenDigest, has_passed, token_digest};
pub use context::{Paths, Roots, is_loopback, is_loopback_host};
pub use file::{
    AuditSettings, ConfigFile, Expiry, Limits, Name, OperatorRole, Protocol, Sessions, SiteId, Transport, WebhookEvent,
    WebhookFormat,
};
pub use http_tools::{HttpTool, HttpTools, HttpToolsFile, ParameterLocation};
pub use load::{Loaded, load, load_defaults, load_with_policies};
pub use services::{Acme, Issuer, Login, StoreConfig, Tls, Webhook};
pub use site::{Mount, SiteConfig, UpstreamConfig, secret_parts};

use crate::mask::{KnownSecrets, Masker};
use crate::policy::{LayerSpec, Layers, Library};

#[derive(Clone, Debug)]
pub struct Config {
    /// The main file.
    pub path: PathBuf,
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub public_url: url::Url,
    pub trusted_proxies: Vec<ipnet::IpNet>,
    pub allowed_origins: Vec<url::Url>,
    pub data_dir: PathBuf,
    pub policy_dir: PathBuf,
    pub workers: Option<usize>,
    pub tls: Option<Tls>,
    pub audit: AuditSettings,
    pub store: StoreConfig,
    pub limits: Limits,
    pub login: Option<Login>,
    pub issuers: Vec<Issuer>,
    pub webhooks: Vec<Webhook>,
    pub baseline: Vec<String>,
    pub library: Arc<Library>,
    pub sites: BTreeMap<String, Arc<SiteConfig>>,
    pub callers: BTreeMap<String, Arc<Caller>>,
    pub operators: BTreeMap<String, Arc<Operator>>,
    /// Every configured secret.
    pub secrets: Arc<KnownSecrets>,
    /// For all that is written down: the audit log, logs, errors and webhooks.
    pub masker: Masker,
}

impl Config {
    /// The folder that relative paths start from.
    pub fn dir(&self) -> &std::path::Path {
        crate::disk::dir_of(&self.path)
    }

    /// `public_url` without a final slash.
    pub fn base_url(&self) -> &str {
        self.public_url.as_str().trim_end_matches('/')
    }

    /// An operator's reason, fit to be stored and told to agents.
    pub fn reason(&self, text: &str) -> String {
        crate::text::shorten(&self.masker.text(text), 500).into_owned()
    }

    pub fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.callers
            .values()
            .map(|caller| &caller.account)
            .chain(self.operators.values().map(|operator| &operator.account))
    }

    /// The layers between a caller, or nobody in particular, and one upstream of a site.
    pub fn layers(&self, site: &SiteConfig, mount: &Mount, caller: Option<&Caller>) -> Layers {
        Layers::new(&self.library, self.layer_spec(site, mount, caller))
    }

    pub fn layer_spec<'a>(
        &'a self,
        site: &'a SiteConfig,
        mount: &'a Mount,
        caller: Option<&'a Caller>,
    ) -> LayerSpec<'a> {
        LayerSpec {
            baseline: &self.baseline,
            upstream_policies: &mount.policies,
            site_policies: &site.policies,
            caller_policies: caller.map_or(&[], |caller| &caller.policies),
            site: &site.id,
            tags: &site.tags,
            caller: caller.map_or("", |caller| &caller.account.name),
        }
    }

    /// This configuration, less the access that a broken one takes away, and with its certificate.
    /// Offboarding and renewal must not wait for a mistake in some other file to be mended.
    pub fn tightened_by(&self, broken: &Loaded) -> Self {
        let tighten = |running: &Account, next: Option<&Account>| {
            if !broken.has_read(&running.source) {
                return Some(running.clone());
            }
            let (mut account, next) = (running.clone(), next?);
            account.tokens.retain(|token| next.tokens.iter().any(|kept| kept.digest == token.digest));
            account.people.retain(|entry| next.people.contains(entry));
            let exclusions = next.sites.0.iter().filter(|entry| entry.starts_with('!'));
            account
                .sites
                .0
                .extend(exclusions.filter(|new| running.sites.0.iter().all(|old| old.value != new.value)).cloned());
            account.expires = account.expires.into_iter().chain(next.expires).min();
            Some(account)
        };
        let callers = self.callers.iter().filter_map(|(name, caller)| {
            let account = tighten(&caller.account, broken.config.callers.get(name).map(|next| &next.account))?;
            Some((name.clone(), Arc::new(Caller { account, policies: caller.policies.clone() })))
        });
        let operators = self.operators.iter().filter_map(|(name, operator)| {
            let account = tighten(&operator.account, broken.config.operators.get(name).map(|next| &next.account))?;
            Some((name.clone(), Arc::new(Operator { account, role: operator.role })))
        });
        let renewed = broken.config.tls.clone().filter(|tls| matches!(tls, Tls::Files(Some(_))));
        let mut sites = self.sites.clone();
        sites.retain(|id, site| broken.config.sites.contains_key(id) || !broken.has_read(&site.source));
        Self {
            sites,
            callers: callers.collect(),
            operators: operators.collect(),
            tls: renewed.or(self.tls.clone()),
            ..self.clone()
        }
    }
}
