//! Writing a site's file, with its secrets in private files beside it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use toml_edit::{Array, ArrayOfTables, InlineTable, Item, Table, Value, value};

use super::discover::{Credentials, Discovered, Server, SiteSpec};
use crate::config::edit::{EditLock, Editor};
use crate::config::{Config, SiteConfig, is_loopback, secret_parts};
use crate::disk::{self, Access};

const PATTERN: &str = "sites/*.toml";

/// Makes the main file include the folder that sites are written to.
pub fn include_sites(config: &Config) -> anyhow::Result<()> {
    let lock = EditLock::acquire(&config.path)?;
    let mut editor = Editor::open(&lock, &config.path)?;
    let include = editor
        .document
        .entry("include")
        .or_insert(value(Array::new()))
        .as_array_mut()
        .context("`include` is not a list")?;
    let covers = |pattern: &str| {
        glob::Pattern::new(pattern.trim_start_matches("./")).is_ok_and(|pattern| pattern.matches("sites/any.toml"))
    };
    if include.iter().filter_map(Value::as_str).any(covers) {
        return Ok(());
    }
    include.push(PATTERN);
    editor.save()
}

/// Returns whether the file changed, and how a site's file refers to it.
fn keep_secret(config: &Config, name: &str, secret: &str) -> anyhow::Result<(bool, InlineTable)> {
    let (dir, text) = (config.dir().join("secrets"), format!("{secret}\n"));
    let is_new = std::fs::read_to_string(dir.join(name)).ok().is_none_or(|old| old != text);
    for (name, text) in [(name, &*text), (".gitignore", "*\n")]
        .into_iter()
        .filter(|(own, _)| if *own == name { is_new } else { !dir.join(own).exists() })
    {
        disk::replace(&dir.join(name), text.as_bytes(), Access::Private)
            .with_context(|| format!("cannot write in {}", dir.display()))?;
    }
    Ok((is_new, InlineTable::from_iter([("file", format!("../secrets/{name}"))])))
}

/// Removes a site's secret files, but for those that another part of the configuration reads.
pub fn remove_secrets(config: &Config, id: &str, still_used: &HashSet<PathBuf>) -> std::io::Result<usize> {
    let files = ["password", "token", "url"].map(|kind| config.dir().join(format!("secrets/{id}.{kind}")));
    let unused: Vec<_> =
        files.iter().filter(|file| file.canonicalize().is_ok_and(|file| !still_used.contains(&file))).collect();
    unused.iter().try_for_each(std::fs::remove_file).map(|()| unused.len())
}

pub fn new_site(config: &Config, spec: &SiteSpec, found: &Discovered) -> anyhow::Result<PathBuf> {
    let path = config.dir().join(format!("sites/{}.toml", spec.id));
    ensure!(!path.exists(), "{} exists, but does not define this site: move it away first", path.display());
    let lock = EditLock::acquire(&config.path)?;
    let mut editor = Editor::open(&lock, &path)?;
    let site = editor.entry("sites", &spec.id)?;
    spec.name.as_ref().or(found.name.as_ref()).map(|name| site.insert("name", value(name)));
    found.home.as_ref().map(|home| site.insert("url", value(home.as_str().trim_end_matches('/'))));
    (!spec.tags.is_empty()).then(|| site.insert("tags", value(Array::from_iter(&spec.tags))));

    let plugins = || found.servers.iter().flat_map(|server| &server.plugins);
    let presets = plugins().filter(|plugin| plugin.prefix.is_none()).filter_map(|plugin| plugin.preset);
    let is_an_upstreams = |name: &&str| plugins().any(|plugin| plugin.prefix.is_some() && plugin.preset == Some(name));
    let mut seen = HashSet::new();
    let policies = presets
        .chain(spec.policies.iter().map(String::as_str).filter(|name| !is_an_upstreams(name)))
        .filter(|name| seen.insert(*name));
    site.insert("policies", value(Array::from_iter(policies)));

    let upstreams = found
        .servers
        .iter()
        .map(|server| upstream(config, spec, server, found.servers.len() == 1))
        .collect::<anyhow::Result<ArrayOfTables>>()?;
    site.insert("upstreams", Item::ArrayOfTables(upstreams));
    editor.save()?;
    Ok(path.strip_prefix(".").map_or(path.clone(), Path::to_owned))
}

fn upstream(config: &Config, spec: &SiteSpec, server: &Server, is_only: bool) -> anyhow::Result<Table> {
    let secret = |kind: &str, text: &str| {
        keep_secret(config, &format!("{}.{kind}", spec.id), text).map(|(_, reference)| Value::from(reference))
    };
    let mut table = Table::new();
    let is_secret = is_only && !secret_parts(&server.url).is_empty();
    table
        .insert("url", value(if is_secret { secret("url", server.url.as_str())? } else { server.url.as_str().into() }));
    let (key, entries) = match (&spec.credentials, server.token_header()) {
        (Credentials::None, _) => ("auth", vec![]),
        (Credentials::Password { user, password }, _) => {
            ("auth", vec![("user".into(), user.into()), ("password".into(), secret("password", password)?)])
        }
        (Credentials::Token(token), None) => ("auth", vec![("bearer".into(), secret("token", token)?)]),
        (Credentials::Token(token), Some(header)) => {
            ("headers", vec![(header.to_uppercase(), secret("token", token)?)])
        }
    };
    (!entries.is_empty()).then(|| table.insert(key, value(InlineTable::from_iter(entries))));
    (!server.plugins.is_empty()).then(|| table.insert("session", value("shared")));
    if let Some((prefix, preset)) = server.plugins.iter().find_map(|plugin| plugin.prefix.zip(plugin.preset)) {
        table.insert("prefix", value(prefix));
        table.insert("policies", value(Array::from_iter([preset])));
    }
    spec.ca_file.as_ref().map(|path| table.insert("ca_file", value(&*path.to_string_lossy())));
    (server.url.scheme() == "http" && !is_loopback(&server.url)).then(|| table.insert("insecure_http", value(true)));
    Ok(table)
}

/// Brings a site that exists up to date with a row's filled cells, and leaves all else in its file
/// alone. Returns whether anything changed.
pub fn update_site(config: &Config, site: &SiteConfig, spec: &SiteSpec) -> anyhow::Result<bool> {
    let urls: Vec<_> = site.upstreams.iter().filter_map(|mount| Some(&mount.upstream.as_ref()?.url)).collect();
    let is_on_its_host = |home: &url::Url| {
        urls.iter().any(|url| url.origin() == home.origin()) || home.as_str().trim_end_matches('/') == site.url
    };
    let is_same_site =
        spec.upstream.as_ref().map_or_else(|| spec.home.as_ref().is_none_or(is_on_its_host), |url| urls.contains(&url));
    ensure!(
        urls.is_empty() || is_same_site,
        "`{}` exists with another address: edit {}, or remove the site first",
        site.id,
        site.source.name
    );

    let lock = EditLock::acquire(&config.path)?;
    let mut editor = Editor::open(&lock, &config.dir().join(&site.source.name))?;
    let before = editor.document.to_string();
    let entry = editor.entry("sites", &site.id)?;
    let mut set = |key: &str, new: Value| match entry.get_mut(key).and_then(Item::as_value_mut) {
        // A comment after the value stays.
        Some(old) => {
            *old = new.decorated(
                old.decor().prefix().cloned().unwrap_or_default(),
                old.decor().suffix().cloned().unwrap_or_default(),
            )
        }
        None => _ = entry.insert(key, value(new)),
    };
    spec.name.as_ref().filter(|name| **name != site.name).into_iter().for_each(|name| set("name", name.into()));
    if !spec.tags.is_empty() && spec.tags != site.tags {
        set("tags", Array::from_iter(&spec.tags).into());
    }
    // A policy that was added by hand may be a restriction, so a row only ever adds to the list.
    let is_listed = |name: &&String| {
        site.policies.contains(name) || site.upstreams.iter().any(|mount| mount.policies.contains(name))
    };
    if !spec.policies.iter().all(|name| is_listed(&name)) {
        set(
            "policies",
            Array::from_iter(site.policies.iter().chain(spec.policies.iter().filter(|name| !is_listed(name)))).into(),
        );
    }
    let (kind, secret) = match &spec.credentials {
        Credentials::None => ("", None),
        Credentials::Password { password, .. } => ("password", Some(password)),
        Credentials::Token(token) => ("token", Some(token)),
    };
    let name = format!("{}.{kind}", site.id);
    ensure!(
        secret.is_none() || before.contains(&format!("secrets/{name}")),
        "`{}` gets its {kind} some other way: change it in {}",
        site.id,
        site.source.name
    );
    if let Credentials::Password { user, .. } = &spec.credentials {
        let upstreams = entry
            .get_mut("upstreams")
            .and_then(Item::as_array_of_tables_mut)
            .into_iter()
            .flat_map(ArrayOfTables::iter_mut);
        let users = upstreams.filter_map(|upstream| upstream.get_mut("auth")?.as_inline_table_mut()?.get_mut("user"));
        users.filter(|own| own.as_str().is_some_and(|own| own != user)).for_each(|own| *own = user.into());
    }
    let is_secret_new =
        secret.map(|secret| keep_secret(config, &name, secret)).transpose()?.is_some_and(|(is_new, _)| is_new);
    let is_file_new = editor.document.to_string() != before;
    is_file_new.then(|| editor.save()).transpose()?;
    Ok(is_secret_new || is_file_new)
}
