//! Loading the configuration for a command, and finding what its arguments name.

use std::path::Path;

use annotate_snippets::Renderer;
use anyhow::{anyhow, bail};

use super::Global;
use crate::config::{self, Caller, Config, Loaded};
use crate::store::Keys;
use crate::store::Store;
use crate::text::{count, suggestion};
use crate::toml_schema::Severity;

/// Prints the problems that are at least this severe.
pub fn show_problems(loaded: &Loaded, least: Severity) {
    for problem in loaded.problems.sorted().into_iter().filter(|problem| problem.severity >= least) {
        anstream::eprintln!("{}\n", problem.render(&Renderer::styled(), &loaded.config.masker));
    }
}

/// Loads the configuration, and fails if it has a problem that is at least this severe.
pub fn checked(global: &Global, policy_dir: Option<&Path>, fatal: Severity) -> anyhow::Result<Loaded> {
    sound(config::load_with_policies(&global.config, policy_dir)?, fatal)
}

pub fn sound(loaded: Loaded, fatal: Severity) -> anyhow::Result<Loaded> {
    crate::telemetry::log::mask_with(&loaded.config.masker);
    if let mistakes @ 1.. = loaded.problems.sorted().iter().filter(|problem| problem.severity >= fatal).count() {
        show_problems(&loaded, fatal);
        bail!("the configuration has {}", count(mistakes, "mistake"));
    }
    Ok(loaded)
}

/// Loads as much as can be read. Stopping an agent or reading the log must not wait for some policy to be mended.
pub fn despite_mistakes(global: &Global) -> anyhow::Result<Config> {
    let loaded = config::load(&global.config)?;
    crate::telemetry::log::mask_with(&loaded.config.masker);
    if !loaded.knows_its_data || (loaded.has_unread_keys && !Store::may_exist(&loaded.config)) {
        show_problems(&loaded, Severity::Error);
        bail!("{} must be mended first: it says where the data is", global.config.display());
    }
    Ok(loaded.config)
}

pub fn no_such_site(config: &Config, id: &str) -> anyhow::Error {
    anyhow!("there is no site `{id}`: {}", suggestion(id, config.sites.keys().map(String::as_str)))
}

pub fn caller<'a>(config: &'a Config, name: &str) -> anyhow::Result<&'a Caller> {
    let unknown =
        || anyhow!("there is no caller `{name}`: {}", suggestion(name, config.callers.keys().map(String::as_str)));
    config.callers.get(name).map(|caller| &**caller).ok_or_else(unknown)
}

pub fn keys(config: &Config) -> anyhow::Result<Keys> {
    anyhow::ensure!(
        !config.store.is_incomplete || config.store.key.is_some(),
        "the key of [store] is missing: `sitewarden check` shows where it comes from"
    );
    if config.store.key.is_none() {
        crate::disk::private_dir(&config.data_dir)?;
    }
    Keys::load(config)
}
