//! The sites of one configuration, ready to be called.

use std::collections::HashMap;
use std::sync::Arc;

use super::Site;
use super::shelf::Shared;
use crate::config::{Caller, Config, TokenDigest};
use crate::mask::Masker;
use crate::store::Store;
use crate::telemetry::Metrics;
use crate::upstream::Commons;

pub struct Snapshot {
    pub config: Config,
    sites: HashMap<String, Arc<Site>, foldhash::fast::RandomState>,
    pub(super) tokens: HashMap<TokenDigest, (Arc<Caller>, Arc<str>), foldhash::fast::RandomState>,
    /// For replies under `mask_replies`. Personal data is masked only in what we write down.
    pub reply_masker: Masker,
}

impl Snapshot {
    /// Sessions, catalogs, queues and health carry over from `previous`.
    pub fn new(
        config: Config,
        state: &Store,
        commons: &Arc<Commons>,
        metrics: &Arc<Metrics>,
        previous: Option<&Self>,
    ) -> Self {
        let shared = Arc::<Shared>::default();
        let site = |(id, site): (&String, _)| {
            let previous = previous.and_then(|snapshot| snapshot.site(id)).map(|site| &**site);
            (id.clone(), Arc::new(Site::new(site, state, commons, metrics, &shared, previous)))
        };
        let tokens = config.callers.values().flat_map(|caller| {
            caller
                .account
                .tokens
                .iter()
                .map(|token| (token.digest, (caller.clone(), caller.account.name.as_str().into())))
        });
        let reply_masker = Masker::new(config.secrets.clone(), &[]);
        Self { sites: config.sites.iter().map(site).collect(), tokens: tokens.collect(), reply_masker, config }
    }

    pub fn site(&self, id: &str) -> Option<&Arc<Site>> {
        self.sites.get(id)
    }

    /// By id.
    pub fn sites(&self) -> impl Iterator<Item = &Arc<Site>> {
        self.config.sites.keys().filter_map(|id| self.site(id))
    }

    /// A site that the caller may not reach is one that does not exist.
    pub fn site_for(&self, caller: &Caller, id: &str) -> Option<&Arc<Site>> {
        self.site(id).filter(|site| caller.account.sites.includes(&site.config))
    }

    pub fn sites_for(&self, caller: &Caller) -> impl Iterator<Item = &Arc<Site>> {
        self.sites().filter(|site| caller.account.sites.includes(&site.config))
    }
}
