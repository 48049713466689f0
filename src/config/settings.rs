//! The whole configuration, as it was at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use super::access::{Account, Caller, Operator};
use super::digests::Digests;
use super::file::{AuditSettings, Limits};
use super::issuers::{Issuer, Login};
use super::services::{StoreConfig, Tls, Webhook};
use super::site::{Mount, SiteConfig};
use crate::mask::{KnownSecrets, Masker};
use crate::people::{People, Person, Standing};
use crate::policy::{LayerKind, LayerSpec, Layers, Library, Policy};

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
    pub reads_client_documents: bool,
    pub login: Option<Login>,
    pub issuers: Vec<Issuer>,
    pub webhooks: Vec<Webhook>,
    pub baseline: Vec<String>,
    /// The sites' policies that ask about earlier calls, which every site must then note.
    pub remembering: Vec<String>,
    pub library: Arc<Library>,
    /// Set while the files have a mistake. Its restrictions hold beside those of `library`.
    pub pending: Option<Arc<PendingPolicies>>,
    pub sites: BTreeMap<String, Arc<SiteConfig>>,
    pub callers: BTreeMap<String, Arc<Caller>>,
    pub operators: BTreeMap<String, Arc<Operator>>,
    pub digests: Arc<Digests>,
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

    /// An operator's reason, fit to be stored and told to agents: as written, but for a secret of this configuration.
    pub fn reason(&self, text: &str) -> String {
        crate::text::shorten(&Masker::only(self.secrets.clone()).text(text), 500).into_owned()
    }

    pub fn accounts(&self) -> impl Iterator<Item = &Account> {
        self.callers
            .values()
            .map(|caller| &caller.account)
            .chain(self.operators.values().map(|operator| &operator.account))
    }

    pub fn providers(&self) -> impl Iterator<Item = &Issuer> {
        self.login.iter().map(|login| &login.provider).chain(&self.issuers)
    }

    /// Whether entries of `people` need this issuer's name, because there are others and it is not the login's.
    pub fn is_outside(&self, issuer: &Issuer) -> bool {
        self.login.as_ref().is_none_or(|login| login.provider.id() != issuer.id())
            && self.providers().any(|other| other.id() != issuer.id())
    }

    /// The person under this configuration. `None` if it has lost their issuer.
    pub fn vouch_for(&self, mut person: Person) -> Option<Person> {
        person.standing = Standing::default();
        let issuer = match (&person.issuer, &self.login) {
            (Some(id), _) => self.issuers.iter().find(|issuer| issuer.id() == id)?,
            (None, Some(login)) => &login.provider,
            (None, None) => return Some(person),
        };
        let issuer_names = Vec::from_iter(
            self.providers().filter(|other| other.id() == issuer.id()).filter_map(|other| other.name.clone()),
        );
        let qualified = || format!("{}/{}", issuer_names.first().map_or(issuer.id(), String::as_str), person.subject());
        person.standing = Standing { outside_subject: self.is_outside(issuer).then(qualified), issuer_names };
        Some(person)
    }

    /// The entries that admit people.
    pub fn people_admitted(&self) -> impl Iterator<Item = &People> {
        self.accounts().flat_map(|account| &account.people)
    }

    /// The entries in policies' conditions.
    pub fn people_in_rules(&self) -> impl Iterator<Item = &People> {
        self.library.policies().flat_map(|policy| policy.people_named()).map(|(people, _)| people)
    }

    /// Those that the baseline, a site or a caller names, and all that they extend.
    pub fn policies_in_use(&self) -> Vec<Arc<Policy>> {
        self.library.expand(LayerKind::ALL.iter().flat_map(|layer| self.listed_in(*layer)))
    }

    /// The policies that are named for a layer, by any site or caller.
    pub fn listed_in(&self, layer: LayerKind) -> BTreeSet<&str> {
        let names: Vec<_> = match layer {
            LayerKind::Baseline => self.baseline.iter().collect(),
            LayerKind::Site => self
                .sites
                .values()
                .flat_map(|site| site.upstreams.iter().flat_map(|mount| &mount.policies).chain(&site.policies))
                .collect(),
            LayerKind::Caller => self.callers.values().flat_map(|caller| &caller.policies).collect(),
        };
        names.into_iter().map(String::as_str).collect()
    }

    /// The layers between a caller, or nobody in particular, and one upstream of a site.
    pub fn layers(&self, site: &SiteConfig, mount: &Mount, caller: Option<&Caller>) -> Layers {
        let spec = self.layer_spec(site, mount, caller);
        let layers = Layers::new(&self.library, spec);
        match &self.pending {
            Some(pending) => layers.restricted_by(pending.layers(spec, mount)),
            None => layers,
        }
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
            remembering: &self.remembering,
            ..LayerSpec::default()
        }
    }
}

/// The policies of a reload that failed, and who would be under which.
#[derive(Clone, Debug)]
pub struct PendingPolicies {
    pub(super) library: Arc<Library>,
    pub(super) baseline: Vec<String>,
    pub(super) remembering: Vec<String>,
    pub(super) sites: BTreeMap<String, PendingSite>,
    pub(super) callers: BTreeMap<String, Vec<String>>,
}

#[derive(Clone, Debug)]
pub(super) struct PendingSite {
    pub tags: Vec<String>,
    pub policies: Vec<String>,
    pub upstream_policies: BTreeMap<url::Url, Vec<String>>,
}

impl PendingPolicies {
    pub(super) fn of(config: &Config) -> Self {
        let site = |site: &SiteConfig| PendingSite {
            tags: site.tags.clone(),
            policies: site.policies.clone(),
            upstream_policies: site
                .upstreams
                .iter()
                .filter_map(|mount| Some((mount.url()?.clone(), mount.policies.clone())))
                .collect(),
        };
        Self {
            library: config.library.clone(),
            baseline: config.baseline.clone(),
            remembering: config.remembering.clone(),
            sites: config.sites.iter().map(|(id, one)| (id.clone(), site(one))).collect(),
            callers: config.callers.iter().map(|(name, caller)| (name.clone(), caller.policies.clone())).collect(),
        }
    }

    /// `running` fills in whatever the failed reload says nothing about.
    fn layers(&self, running: LayerSpec<'_>, mount: &Mount) -> Layers {
        let mut spec = LayerSpec { baseline: &self.baseline, remembering: &self.remembering, ..running };
        if let Some(site) = self.sites.get(running.site) {
            (spec.tags, spec.site_policies) = (&site.tags, &site.policies);
            if let Some(policies) = mount.url().and_then(|url| site.upstream_policies.get(url)) {
                spec.upstream_policies = policies;
            }
        }
        if let Some(policies) = self.callers.get(running.caller) {
            spec.caller_policies = policies;
        }
        Layers::new(&self.library, spec)
    }
}
