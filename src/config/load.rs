//! Reading the main file, the files that it includes and the policies, all or as much as can be.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, anyhow};

use super::context::{FileContext, Files, Paths, is_loopback};
use super::cross_check::check_across_files;
use super::digests::Digests;
use super::file::{CallerFile, ConfigFile, IncludedFile, Name, SiteFile, SiteId};
use super::services::Tls;
use super::settings::Config;
use crate::disk::dir_of;
use crate::mask::{KnownSecrets, Masker};
use crate::policy::{LayerKind, Library};
use crate::toml_schema::{OrderedTable, Problems, Reader, Severity, Source};

/// A configuration with its problems. With an error among them it is fit only for reporting.
#[derive(Debug)]
pub struct Loaded {
    pub config: Config,
    pub problems: Problems,
    pub paths: Paths,
    /// Whether the main file is sound enough to say where the data and the store are.
    pub knows_its_data: bool,
    /// Whether the main file has a key that was not understood, which may be a misspelt `[store]`.
    pub has_unread_keys: bool,
    /// The main file and those that it includes, by name.
    pub(super) sources: BTreeMap<String, Arc<Source>>,
    /// The files that could not be read, or not to their end.
    incomplete: BTreeSet<String>,
    pub(super) is_main_sound: bool,
}

impl Loaded {
    /// The main file and those that it includes.
    pub fn sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.sources.values()
    }
    pub(super) fn is_complete(&self, source: &Source) -> bool {
        !self.incomplete.contains(&source.name)
    }

    pub(super) fn is_sound(&self, source: &Source) -> bool {
        self.is_complete(source) && !self.problems.has_error_in(source, 0..usize::MAX)
    }

    /// For a reload: reports the files that may be half written, which would open what their other half closes.
    pub fn refuse_unfinished(&mut self, running: &Config, is_being_written: impl Fn(&Path) -> bool) {
        let config = &self.config;
        let main = config.path.file_name().map(|name| name.to_string_lossy());
        let mut refuse = |source: &Arc<Source>, message: &str, help: &str| {
            self.problems.error(source, 0..0, message).help(help);
            self.incomplete.insert(source.name.clone());
            self.is_main_sound &= main.as_deref() != Some(&source.name);
        };
        let policies = config.library.policies().filter(|policy| !policy.is_preset()).map(|policy| &policy.source);
        for source in policies.chain(self.sources.values()) {
            if is_being_written(&config.dir().join(&source.name)) {
                refuse(
                    source,
                    "this file is still being written",
                    "it is read again once the program that writes it has closed it",
                );
            }
        }
        if let Some(source) = main.as_deref().and_then(|name| self.sources.get(name)).filter(|source| source.is_blank())
        {
            refuse(source, "this file has become empty", "to stop serving, stop the server");
        }
        for policy in config.policies_in_use().iter().filter(|policy| policy.source.is_blank()) {
            if running.library.find(&policy.name).is_ok_and(|before| !before.source.is_blank()) {
                refuse(
                    &policy.source,
                    "this policy is in use, and has become empty",
                    "if it is meant to say nothing, write `deny = []`",
                );
            }
        }
    }
}

/// Fails only where the main file cannot be read at all.
pub fn load(path: &Path) -> anyhow::Result<Loaded> {
    load_with_policies(path, None)
}

/// `policy_dir` stands in for the configured one.
pub fn load_with_policies(path: &Path, policy_dir: Option<&Path>) -> anyhow::Result<Loaded> {
    let mut paths = Paths::default();
    let text = Files { dir: Path::new(""), paths: &mut paths }.read(path).map_err(|cause| match path.exists() {
        true => anyhow!(cause),
        false => {
            anyhow!("there is no {}: write one with `sitewarden init`, or name another with --config", path.display())
        }
    })?;
    load_text(path, &text, paths, policy_dir)
}

/// As if the main file were empty, for a folder that holds only policies.
pub fn load_defaults(path: &Path) -> anyhow::Result<Loaded> {
    load_text(path, "", Paths::default(), None)
}

fn load_text(path: &Path, text: &str, paths: Paths, policy_dir: Option<&Path>) -> anyhow::Result<Loaded> {
    static MAIN: LazyLock<Reader<ConfigFile>> = LazyLock::new(Reader::default);
    static INCLUDED: LazyLock<Reader<IncludedFile>> = LazyLock::new(Reader::default);

    let mut loader = Loader { dir: dir_of(path), problems: Problems::default(), paths, incomplete: BTreeSet::new() };
    let source = Source::new(loader.name_of(path), text);
    let main = MAIN.read(&source, &mut loader.problems);
    let is_main_sound = !loader.problems.has_at_least(Severity::Error);
    // A mistake may have hidden one of these two, and a command would then work on the wrong data.
    let is_whole = |main: &ConfigFile| {
        [(main.data_dir.is_some(), "data"), (main.store.is_some(), "[store")]
            .iter()
            .all(|(is_read, start)| *is_read || !text.lines().any(|line| line.trim_start().starts_with(start)))
    };
    let knows_its_data = is_main_sound || main.as_ref().is_some_and(is_whole);
    let (main, has_unread_keys) = (main.unwrap_or_default(), !is_main_sound);

    let configured = main.policy_dir.as_ref().map_or(Path::new("policies"), |dir| dir);
    let policy_dir = policy_dir.map_or_else(|| loader.dir.join(configured), Path::to_path_buf);
    if let Some(dir) = main.policy_dir.as_ref().filter(|_| !policy_dir.is_dir()) {
        loader.problems.error(&source, dir.span.clone(), format!("{} is not a folder", policy_dir.display()));
    }
    let library = Arc::new(loader.library(&policy_dir));

    let (mut secrets, mut sources) = (Vec::new(), BTreeMap::from([(source.name.clone(), source.clone())]));
    let mut context = loader.context(source.clone(), dir_of(path), &library, &mut secrets);
    let mut config = context.settings(&main, path, policy_dir, &library)?;
    context.add(&main.sites, &main.callers, &mut config);

    for included in loader.included(&main, &source) {
        let source = loader.source(&included);
        // A file that cannot be parsed has been reported, and adds nothing.
        let file = INCLUDED.read(&source, &mut loader.problems).unwrap_or_default();
        sources.insert(source.name.clone(), source.clone());
        loader.context(source, dir_of(&included), &library, &mut secrets).add(&file.sites, &file.callers, &mut config);
    }
    let is_main_sound = !loader.problems.has_error_in(&source, 0..usize::MAX);
    let remembers = |name: &&str| library.expand([*name]).iter().any(|policy| policy.remembers());
    config.remembering = config.listed_in(LayerKind::Site).into_iter().filter(remembers).map(Into::into).collect();
    check_across_files(&config, &mut loader.problems);

    let policies = config.policies_in_use();
    let files = sources.values().chain(policies.iter().map(|policy| &policy.source));
    config.digests = Arc::new(Digests::of(files.map(AsRef::as_ref)));
    config.secrets = Arc::new(KnownSecrets::new(secrets, 8));
    config.masker = Masker::new(config.secrets.clone(), &config.audit.mask);
    Ok(Loaded {
        config,
        problems: loader.problems,
        paths: loader.paths,
        knows_its_data,
        has_unread_keys,
        sources,
        incomplete: loader.incomplete,
        is_main_sound,
    })
}

struct Loader<'a> {
    dir: &'a Path,
    problems: Problems,
    paths: Paths,
    incomplete: BTreeSet<String>,
}

impl Loader<'_> {
    /// Relative to the main file, so that rules in replies and records do not show the machine's layout.
    fn name_of(&self, path: &Path) -> String {
        path.strip_prefix(self.dir).unwrap_or(path).to_string_lossy().into_owned()
    }

    /// A file that cannot be read is reported, and counts as empty.
    fn source(&mut self, path: &Path) -> Arc<Source> {
        let text = Files { dir: Path::new(""), paths: &mut self.paths }.read(path);
        let source = Source::new(self.name_of(path), text.as_deref().unwrap_or_default());
        if let Err(cause) = text {
            self.problems.error(&source, 0..0, cause);
            self.incomplete.insert(source.name.clone());
        }
        source
    }

    fn library(&mut self, dir: &Path) -> Library {
        let named = |path: PathBuf| {
            let name =
                path.strip_prefix(dir.strip_prefix(".").unwrap_or(dir)).or(path.strip_prefix(dir)).unwrap_or(&path);
            (name.with_extension("").to_string_lossy().replace('\\', "/"), path)
        };
        let paths = self.paths.matching(dir, "**/*.toml").unwrap_or_else(|cause| {
            self.problems.error(&Source::new(self.name_of(dir), ""), 0..0, cause);
            Vec::new()
        });
        let files: Vec<_> = paths.into_iter().map(named).map(|(name, path)| (name, self.source(&path))).collect();
        Library::new(files, &mut self.problems)
    }

    fn included(&mut self, main: &ConfigFile, source: &Arc<Source>) -> BTreeSet<PathBuf> {
        let mut all = BTreeSet::new();
        for pattern in &main.include {
            match self.paths.matching(self.dir, pattern) {
                Ok(matches) if matches.is_empty() && !pattern.contains(['*', '?', '[']) => {
                    self.problems.error(source, pattern.span.clone(), "there is no such file");
                }
                Ok(matches) => all.extend(matches),
                Err(cause) => {
                    self.problems.error(source, pattern.span.clone(), cause);
                }
            }
        }
        all
    }

    fn context<'a>(
        &'a mut self,
        source: Arc<Source>,
        dir: &'a Path,
        library: &'a Library,
        secrets: &'a mut Vec<String>,
    ) -> FileContext<'a> {
        FileContext {
            source,
            files: Files { dir, paths: &mut self.paths },
            library,
            problems: &mut self.problems,
            secrets,
        }
    }
}

impl FileContext<'_> {
    /// All but the sites and callers.
    fn settings(
        &mut self,
        main: &ConfigFile,
        path: &Path,
        policy_dir: PathBuf,
        library: &Arc<Library>,
    ) -> anyhow::Result<Config> {
        let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let listen = main.listen.as_ref().map_or(loopback(8700), |address| address.0);
        let admin_listen = main.admin_listen.as_ref().map_or(loopback(8701), |address| address.0);
        let tls = main.tls.as_ref().map(|tls| self.tls(tls));
        let reachable = if listen.ip().is_unspecified() { loopback(listen.port()) } else { listen };
        let public_url = match &main.public_url {
            Some(url) => url.0.clone(),
            None => format!("{}://{reachable}", if tls.is_some() { "https" } else { "http" })
                .parse()
                .context("invalid `listen`")?,
        };
        if let Some(written) = &main.listen {
            if !listen.ip().is_loopback() && tls.is_none() && main.trusted_proxies.is_empty() {
                self.error(&written.span, "tokens would cross the network in the clear")
                    .help("add [tls], or list the proxies that end TLS in trusted_proxies");
            } else if listen.ip().is_unspecified() && main.public_url.is_none() {
                self.warning(&written.span, "only requests to this machine's loopback names will be served")
                    .help("set public_url to the address that clients use");
            }
            if listen == admin_listen && listen.port() != 0 {
                self.error(&written.span, "`listen` and `admin_listen` are the same")
                    .help("metrics need a port of their own");
            }
        }
        if let (Some(Tls::Acme(_)), Some(written)) = (&tls, &main.tls)
            && (main.public_url.is_none() || (public_url.domain().is_none() && is_loopback(&public_url)))
        {
            self.error(&written.span, "ACME needs a name to certify")
                .help("set public_url, such as \"https://mcp.agency.example\"");
        }
        let operators = main.operators.iter().map(|(name, file)| (name.0.clone(), Arc::new(self.operator(name, file))));
        Ok(Config {
            operators: operators.collect(),
            path: path.into(),
            listen,
            admin_listen,
            public_url,
            trusted_proxies: main.trusted_proxies.iter().map(|network| network.0).collect(),
            allowed_origins: main.allowed_origins.iter().map(|origin| origin.0.clone()).collect(),
            data_dir: self.files.dir.join(main.data_dir.as_deref().unwrap_or(Path::new("data"))),
            policy_dir,
            workers: main.workers,
            tls,
            audit: main.audit.clone(),
            store: main.store.as_ref().map(|store| self.store(store)).unwrap_or_default(),
            limits: main.limits,
            login: main.login.as_ref().and_then(|login| self.login(login)),
            reads_client_documents: main.client_documents.unwrap_or(true),
            issuers: main.issuers.iter().filter_map(|issuer| self.issuer(issuer)).collect(),
            webhooks: main.webhooks.iter().filter_map(|webhook| self.webhook(webhook)).collect(),
            baseline: self.policies(&main.baseline),
            library: library.clone(),
            pending: None,
            remembering: Vec::new(),
            sites: BTreeMap::new(),
            callers: BTreeMap::new(),
            digests: Arc::default(),
            secrets: Arc::default(),
            masker: Masker::default(),
        })
    }

    fn add(
        &mut self,
        sites: &OrderedTable<SiteId, SiteFile>,
        callers: &OrderedTable<Name, CallerFile>,
        config: &mut Config,
    ) {
        for (id, file) in sites.iter() {
            if let Some(other) = config.sites.insert(id.0.clone(), Arc::new(self.site(id, file))) {
                self.error(&id.span, format!("the site `{}` is also in {}", id.0, other.source.name))
                    .help("keep one of the two");
            }
        }
        for (name, file) in callers.iter() {
            if let Some(other) = config.callers.insert(name.0.clone(), Arc::new(self.caller(name, file))) {
                self.error(&name.span, format!("the caller `{}` is also in {}", name.0, other.account.source.name))
                    .help("keep one of the two");
            }
        }
    }
}
