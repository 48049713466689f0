//! What a reload has changed, in sentences. No value is shown that could be a secret.

use std::collections::{BTreeMap, BTreeSet};

use crate::config::{Account, Config};
use crate::text::some_of;

const MAX_NAMED: usize = 10;

/// Each sentence after a space.
pub(super) fn summary(old: &Config, new: &Config) -> String {
    let mut sentences = Vec::new();
    if old.baseline != new.baseline {
        let [old, new] = [old, new].map(|config| match config.baseline.as_slice() {
            [] => "empty".into(),
            names => some_of(names, MAX_NAMED),
        });
        sentences.push(format!(" The baseline was {old}, and is now {new}."));
    }
    let mut compare = |kind: &str, of: fn(&Config) -> BTreeMap<&String, String>| {
        let (before, after) = (of(old), of(new));
        let mut by_change = BTreeMap::<_, Vec<_>>::new();
        for name in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            let change = match (before.get(name), after.get(name)) {
                (None, _) => "added",
                (_, None) => "removed",
                (before, after) if before != after => "changed",
                _ => continue,
            };
            by_change.entry(change).or_default().push(name);
        }
        sentences.extend(
            by_change.iter().map(|(change, names)| format!(" {kind} {change}: {}.", some_of(names, MAX_NAMED))),
        );
    };
    compare("Sites", |config| {
        let described = config.sites.iter().map(|(id, site)| {
            let upstreams = Vec::from_iter(site.upstreams.iter().map(|mount| (mount.url(), &mount.policies)));
            (id, format!("{:?}", (&site.policies, &site.tags, upstreams)))
        });
        described.collect()
    });
    compare("Callers", |config| {
        config
            .callers
            .iter()
            .map(|(name, one)| (name, format!("{:?} {}", one.policies, access(&one.account))))
            .collect()
    });
    compare("Operators", |config| {
        config.operators.iter().map(|(name, one)| (name, format!("{} {}", one.role, access(&one.account)))).collect()
    });
    compare("Files", |config| config.digests.files.iter().map(|(name, digest)| (name, digest.clone())).collect());
    sentences.concat()
}

fn access(account: &Account) -> String {
    let sites = Vec::from_iter(account.sites.0.iter().map(|site| &site.value));
    format!("{:?}", (Vec::from_iter(account.entries()), sites, account.expires))
}
