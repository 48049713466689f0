//! Writing a site's file, with its secrets in private files beside it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use toml_edit::{Array, ArrayOfTables, InlineTable, Item, Table, TableLike, Value, value};

use super::discover::{Discovered, Server, ServerKind};
use super::spec::{Auth, Password, SiteSpec};
use crate::config::edit::{EditLock, Editor};
use crate::config::{Config, SiteConfig, is_loopback, secret_parts};
use crate::disk::{self, Access};
use crate::policy::{LayerSpec, Layers, Target, TargetKind};

/// The policy that `site review` writes.
pub const REVIEWED: &str = "reviewed";
const MAX_SECRETS_OF_A_KIND: usize = 9;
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

fn keep_secret(config: &Config, name: &str, secret: &str) -> anyhow::Result<()> {
    let dir = config.dir().join("secrets");
    let write = |name, text: &str| {
        disk::replace(&dir.join(name), text.as_bytes(), Access::Private)
            .with_context(|| format!("cannot write in {}", dir.display()))
    };
    if !dir.join(".gitignore").exists() {
        write(".gitignore", "*\n")?;
    }
    write(name, &format!("{secret}\n"))
}

/// `acme.token`, and for the tokens of further servers `acme.2.token` and so on.
fn secret_names(id: &str, kind: &str) -> impl Iterator<Item = String> {
    (1..=MAX_SECRETS_OF_A_KIND)
        .map(move |number| if number == 1 { format!("{id}.{kind}") } else { format!("{id}.{number}.{kind}") })
}

/// Removes a site's secret files, but for those that another part of the configuration reads.
pub fn remove_secrets(config: &Config, id: &str, still_used: &HashSet<PathBuf>) -> std::io::Result<usize> {
    let names = ["password", "token", "url"].into_iter().flat_map(|kind| secret_names(id, kind));
    let files: Vec<_> = names.map(|name| config.dir().join("secrets").join(name)).collect();
    let unused: Vec<_> =
        files.iter().filter(|file| file.canonicalize().is_ok_and(|file| !still_used.contains(&file))).collect();
    unused.iter().try_for_each(std::fs::remove_file).map(|()| unused.len())
}

pub fn new_site(config: &Config, spec: &SiteSpec, found: &Discovered) -> anyhow::Result<PathBuf> {
    let (path, lock) = (config.dir().join(format!("sites/{}.toml", spec.id)), EditLock::acquire(&config.path)?);
    ensure!(!path.exists(), "{} exists, but does not define this site: move it away first", path.display());
    let mut editor = Editor::open(&lock, &path)?;
    let site = editor.entry("sites", &spec.id)?;
    if let Some(name) = spec.name.as_ref().or(found.name.as_ref()) {
        site.insert("name", value(name));
    }
    if let Some(home) = &found.home {
        site.insert("url", value(home.as_str().trim_end_matches('/')));
    }
    if !spec.tags.is_empty() {
        site.insert("tags", value(Array::from_iter(&spec.tags)));
    }
    let is_an_upstreams = |name: &&String| found.servers.iter().any(|server| server.policies.contains(name));
    add_policies(site, found.presets.iter().chain(spec.policies.iter().filter(|name| !is_an_upstreams(name))))?;
    add_upstreams(site, &SiteFile { config, spec, to_secrets: "../secrets".into() }, &found.servers)?;
    editor.save()?;
    Ok(path.strip_prefix(".").map_or(path.clone(), Path::to_owned))
}

/// Takes out the reviewed levels that are below those of presets which the site is about to get. They would be mistakes.
pub fn drop_overruled_reviews(
    lock: &EditLock,
    config: &Config,
    site: &SiteConfig,
    presets: &[String],
) -> anyhow::Result<()> {
    let Some(reviewed) =
        config.library.find(REVIEWED).ok().filter(|_| site.policies.iter().any(|name| name == REVIEWED))
    else {
        return Ok(());
    };
    let names = [presets, &[REVIEWED.into()]].concat();
    let layers = Layers::new(&config.library, LayerSpec { site_policies: &names, ..LayerSpec::default() });
    let is_overruled = |name: &str| {
        let mut targets = site.upstreams.iter().map(|mount| {
            Target::named(TargetKind::Tool, &mount.prefix, name.strip_prefix(&mount.prefix).unwrap_or(name))
        });
        targets.any(|target| layers.overreach(&target).iter().any(|found| found.policy.name == REVIEWED))
    };
    let overruled: Vec<_> =
        reviewed.file.tools.iter().filter(|(selector, _)| is_overruled(&selector.to_string())).collect();
    if overruled.is_empty() {
        return Ok(());
    }
    let mut editor = Editor::open(lock, &config.dir().join(&reviewed.source.name))?;
    for key in overruled.into_iter().filter_map(|(selector, _)| reviewed.source.text().get(selector.span.clone())) {
        editor.remove("tools", key.trim_matches(['"', '\'']));
    }
    editor.save()
}

/// Adds to a site's or an upstream's `policies`.
pub fn add_policies<'a>(table: &mut dyn TableLike, names: impl IntoIterator<Item = &'a String>) -> anyhow::Result<()> {
    let list =
        table.entry("policies").or_insert(value(Array::new())).as_array_mut().context("`policies` is not a list")?;
    for name in names {
        if list.iter().all(|own| own.as_str() != Some(name)) {
            // Presets stand first, for readers: the order changes no decision.
            let presets =
                list.iter().take_while(|own| own.as_str().is_some_and(|own| own.starts_with("builtin:"))).count();
            list.insert(if name.starts_with("builtin:") { presets } else { list.len() }, name);
            if !list.to_string().contains('\n') {
                list.fmt();
            }
        }
    }
    Ok(())
}

pub fn upstream_tables(site: &mut dyn TableLike) -> Vec<&mut dyn TableLike> {
    match site.get_mut("upstreams") {
        Some(Item::ArrayOfTables(tables)) => tables.iter_mut().map(|table| table as _).collect(),
        Some(Item::Value(Value::Array(tables))) => {
            tables.iter_mut().filter_map(|table| Some(table.as_inline_table_mut()? as _)).collect()
        }
        _ => Vec::new(),
    }
}

struct SiteFile<'a> {
    config: &'a Config,
    spec: &'a SiteSpec,
    /// The folder of secrets, as the site's file must name it.
    to_secrets: String,
}

impl SiteFile<'_> {
    /// Keeps a secret under the first name that holds it already, or that `written` does not refer to.
    fn secret(&self, kind: &str, secret: &str, written: &str) -> anyhow::Result<Value> {
        let holds_it = |name: &String| {
            std::fs::read_to_string(self.config.dir().join("secrets").join(name))
                .is_ok_and(|own| own.trim_end() == secret)
        };
        let name = secret_names(&self.spec.id, kind)
            .find(|name| holds_it(name) || !written.contains(&format!("secrets/{name}")));
        let name = name.with_context(|| {
            format!("the site has {MAX_SECRETS_OF_A_KIND} such secrets already: add this {kind} to its file")
        })?;
        keep_secret(self.config, &name, secret)?;
        Ok(InlineTable::from_iter([("file", format!("{}/{name}", self.to_secrets))]).into())
    }

    /// `others` are the site's upstreams so far, whose password and certificate a new one shares.
    fn upstream(&self, server: &Server, others: &[Table]) -> anyhow::Result<Table> {
        let (mut table, credentials) = (Table::new(), &self.spec.credentials);
        let written: String = others.iter().map(Table::to_string).collect();
        let shared = |key: &str, fits: fn(&Item) -> bool| {
            others.iter().filter_map(|other| other.get(key)).find(|item| fits(item)).cloned()
        };
        let is_secret = matches!(server.kind, ServerKind::Given { .. }) && !secret_parts(&server.url).is_empty();
        let url = if server.kind == ServerKind::WordPress {
            server.url.as_str().trim_end_matches('/')
        } else {
            server.url.as_str()
        };
        table.insert("url", value(if is_secret { self.secret("url", url, &written)? } else { url.into() }));
        match server.kind {
            ServerKind::WordPress => _ = table.insert("protocol", value("wordpress")),
            ServerKind::Plugin | ServerKind::Given { is_plugin: true } => _ = table.insert("session", value("shared")),
            ServerKind::Given { is_plugin: false } => {}
        }
        let token = || self.secret("token", credentials.token.as_deref().context("there is no token")?, &written);
        let inline = |entries: Vec<(String, Value)>| value(InlineTable::from_iter(entries));
        match (&server.auth, shared("auth", |auth| auth.get("user").is_some())) {
            (Auth::None, _) => None,
            (Auth::Password, Some(auth)) => table.insert("auth", auth),
            (Auth::Password, None) => {
                let Password { user, password } =
                    credentials.password.as_ref().context("the site's password is not in an `auth`: give it again")?;
                table.insert(
                    "auth",
                    inline(vec![
                        ("user".into(), user.into()),
                        ("password".into(), self.secret("password", password, &written)?),
                    ]),
                )
            }
            (Auth::OAuth, _) => table.insert("auth", inline(vec![("oauth".into(), InlineTable::new().into())])),
            (Auth::Bearer, _) => table.insert("auth", inline(vec![("bearer".into(), token()?)])),
            (Auth::Header(name), _) => table.insert("headers", inline(vec![(name.as_str().to_uppercase(), token()?)])),
        };
        if let Some(prefix) = &server.prefix {
            table.insert("prefix", value(prefix));
        }
        if !server.policies.is_empty() {
            add_policies(&mut table, &server.policies)?;
        }
        if let Some(roots) = self
            .spec
            .ca_file
            .as_ref()
            .map(|path| value(&*path.to_string_lossy()))
            .or_else(|| shared("ca_file", |_| true))
        {
            table.insert("ca_file", roots);
        }
        if server.url.scheme() == "http" && !is_loopback(&server.url) {
            table.insert("insecure_http", value(true));
        }
        Ok(table)
    }
}

fn add_upstreams(site: &mut dyn TableLike, file: &SiteFile<'_>, servers: &[Server]) -> anyhow::Result<()> {
    for server in servers {
        let copy = |other: &mut dyn TableLike| {
            Table::from_iter(other.iter().filter_map(|(key, item)| Some((key, item.clone().into_value().ok()?))))
        };
        let table = file.upstream(server, &upstream_tables(site).into_iter().map(copy).collect::<Vec<_>>())?;
        match site.entry("upstreams").or_insert(Item::ArrayOfTables(ArrayOfTables::new())) {
            Item::ArrayOfTables(tables) => tables.push(table),
            list => list.as_array_mut().context("`upstreams` is not a list")?.push(table.into_inline_table()),
        }
    }
    Ok(())
}

/// Brings a site that exists up to date with what is given and what was found, and leaves all else in its
/// file alone. Returns whether anything changed.
pub fn update_site(
    config: &Config,
    site: &SiteConfig,
    spec: &SiteSpec,
    found: &Discovered,
    replaces_token: bool,
) -> anyhow::Result<bool> {
    let lock = EditLock::acquire(&config.path)?;
    let mut editor = Editor::open(&lock, &config.dir().join(&site.source.name))?;
    let before = editor.document.to_string();
    let entry = editor.entry("sites", &site.id)?;
    let mut set = |key: &str, new: Value| match entry.get_mut(key).and_then(Item::as_value_mut) {
        // A comment after the value stays.
        Some(old) => {
            let decor = old.decor().clone();
            *old = new;
            *old.decor_mut() = decor;
        }
        None => _ = entry.insert(key, value(new)),
    };
    if let Some(name) = spec.name.as_ref().filter(|name| **name != site.name) {
        set("name", name.into());
    }
    if !spec.tags.is_empty() && spec.tags != site.tags {
        set("tags", Array::from_iter(&spec.tags).into());
    }
    // A policy that was added by hand may be a restriction, so the list only ever grows.
    let is_listed = |name: &&String| {
        site.policies.contains(name) || site.upstreams.iter().any(|mount| mount.policies.contains(name))
    };
    let new_policies: Vec<_> = found.presets.iter().chain(&spec.policies).filter(|name| !is_listed(name)).collect();
    if !new_policies.is_empty() {
        drop_overruled_reviews(
            &lock,
            config,
            site,
            &Vec::from_iter(
                found.presets.iter().chain(found.servers.iter().flat_map(|server| &server.policies)).cloned(),
            ),
        )?;
        add_policies(entry, new_policies)?;
    }

    let password = spec.credentials.password.as_ref();
    let secrets = [
        ("password", password.map(|given| &given.password)),
        ("token", spec.credentials.token.as_ref().filter(|_| replaces_token)),
    ];
    let mut replaced = Vec::new();
    for (kind, secret) in secrets.into_iter().filter_map(|(kind, secret)| Some((kind, secret?))) {
        let upstreams = || site.upstreams.iter().filter_map(|mount| mount.upstream.as_deref());
        let takes_it = |upstream| {
            if kind == "token" { Auth::of(upstream).is_token() } else { Auth::of(upstream) == Auth::Password }
        };
        if upstreams().any(takes_it) && !upstreams().any(|upstream| upstream.secrets.contains(secret)) {
            let name = format!("{}.{kind}", site.id);
            ensure!(
                before.contains(&format!("secrets/{name}")),
                "`{}` gets its {kind} some other way: change it in {}",
                site.id,
                site.source.name
            );
            replaced.push((name, secret));
        }
    }
    for upstream in upstream_tables(entry) {
        let own = upstream.get_mut("auth").and_then(|auth| auth.as_table_like_mut()?.get_mut("user"));
        if let Some((own, given)) =
            own.zip(password).filter(|(own, given)| own.as_str().is_some_and(|own| own != given.user))
        {
            *own = value(&given.user);
        }
    }
    let to_secrets = "../".repeat(Path::new(&site.source.name).components().count() - 1) + "secrets";
    add_upstreams(entry, &SiteFile { config, spec, to_secrets }, &found.servers)?;
    replaced.iter().try_for_each(|(name, secret)| keep_secret(config, name, secret))?;
    let is_file_new = editor.document.to_string() != before;
    if is_file_new {
        editor.save()?;
    }
    Ok(is_file_new || !replaced.is_empty())
}
