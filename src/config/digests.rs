//! Which files a configuration was read from, and what differs between two, for the audit log.

use std::collections::{BTreeMap, BTreeSet};

use sha2::{Digest, Sha256};

use crate::toml_schema::Source;

/// Each digest is the start of a SHA-256, so that `sha256sum` finds the file in a repository's history.
#[derive(Clone, Debug, Default)]
pub struct Digests {
    /// Of all the files together.
    pub all: String,
    pub files: BTreeMap<String, String>,
}

fn digest_of(text: &str) -> String {
    hex::encode(Sha256::digest(text).iter().take(6).copied().collect::<Vec<_>>())
}

impl Digests {
    pub fn of<'a>(sources: impl Iterator<Item = &'a Source>) -> Self {
        let files = BTreeMap::from_iter(sources.map(|source| (source.name.clone(), digest_of(source.text()))));
        let listing = String::from_iter(files.iter().map(|(name, digest)| format!("{digest} {name}\n")));
        Self { all: digest_of(&listing), files }
    }

    /// While the newer files have a mistake, both sets are in force.
    pub fn restricted_by(&self, newer: &Self) -> Self {
        let running = self.all.split('+').next().unwrap_or(&self.all);
        Self { all: format!("{running}+{}", newer.all), files: self.files.clone() }
    }

    /// The files that differ from `earlier`. `None` is one that is gone.
    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> BTreeMap<&'a str, Option<&'a str>> {
        let names = BTreeSet::from_iter(self.files.keys().chain(earlier.files.keys()));
        let changed = names.into_iter().filter(|name| self.files.get(*name) != earlier.files.get(*name));
        changed.map(|name| (name.as_str(), self.files.get(name).map(String::as_str))).collect()
    }
}
