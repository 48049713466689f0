//! Finding what a site offers: WordPress itself, and the MCP servers that add something to it.

use std::collections::HashSet;

use anyhow::anyhow;
use url::Url;

use super::index::RestIndex;
use super::plugins::{known_server, presets_for};
use super::probe::{Offered, probe};
use super::spec::{Auth, Credentials, SiteSpec, home_of, route_of};
use crate::cli::context::CommandContext;
use crate::config::{Roots, TransportConfig, UpstreamConfig};
use crate::policy::{Library, SignIn};
use crate::upstream::{Diagnosis, Failure, FailureKind, rest_roots};

/// A hostile index could list any number of routes.
const MAX_ROUTES: usize = 64;

pub struct Server {
    pub url: Url,
    pub auth: Auth,
    pub kind: ServerKind,
    pub prefix: Option<String>,
    /// The policies that bind this upstream alone.
    pub policies: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServerKind {
    WordPress,
    /// An MCP server within WordPress.
    Plugin,
    /// One whose URL was given, and so may hold a secret.
    Given {
        is_plugin: bool,
    },
}

#[derive(Default)]
pub struct Discovered {
    pub servers: Vec<Server>,
    /// The policies for the whole site.
    pub presets: Vec<String>,
    /// `None` where only an MCP server's URL is known, which may be a secret.
    pub home: Option<Url>,
    /// The name that WordPress gives itself.
    pub name: Option<String>,
    /// What was found but cannot be used, and why.
    pub notes: Vec<String>,
    /// The routes of servers whose tools the site offers anyway.
    pub redundant: Vec<String>,
}

/// What a site that exists has already.
#[derive(Default)]
pub struct Existing {
    pub urls: Vec<Url>,
    /// As callers know them.
    pub names: HashSet<String>,
    /// Whether it has the `wp_*` tools, built in or from a file.
    pub has_core: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum DiscoverError {
    #[error("the site asks for a sign-in: give a user and its Application Password, or a token")]
    NeedsSignIn,
    #[error("the server signs in with OAuth: run `sitewarden site add` with its own URL and --oauth")]
    NeedsOAuth,
    #[error("the site refused the sign-in: {0}")]
    Refused(Failure),
    #[error("the site cannot be reached: {0}")]
    Unreachable(Failure),
    #[error("nothing was found to connect to: {0}")]
    NothingFound(Failure),
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

pub struct Prober<'a> {
    context: &'a CommandContext,
    spec: &'a SiteSpec,
    credentials: &'a Credentials,
    roots: &'a Roots,
    existing: Existing,
    found: Discovered,
    /// The failure that best explains why nothing was found.
    failure: Option<Failure>,
}

impl<'a> Prober<'a> {
    pub fn new(
        context: &'a CommandContext,
        spec: &'a SiteSpec,
        credentials: &'a Credentials,
        roots: &'a Roots,
        existing: Existing,
    ) -> Self {
        Self { context, spec, credentials, roots, existing, found: Discovered::default(), failure: None }
    }

    pub async fn discover(mut self) -> Result<Discovered, DiscoverError> {
        let url = self
            .spec
            .upstream
            .as_ref()
            .or(self.spec.home.as_ref())
            .ok_or_else(|| anyhow!("a site needs a url or an upstream"))?;
        let (home, is_new_site) = (home_of(url), self.existing.urls.is_empty());
        let may_be_server = self.spec.upstream.is_some()
            || self.credentials.uses_oauth
            || route_of(url).map_or(may_name_a_server(url, &home), |route| !route.is_empty());
        if may_be_server && self.try_given(url).await? {
            self.found.home = self.spec.home.clone().filter(|_| self.spec.upstream.is_some());
        } else {
            self.explore(&home).await?;
        }
        match self.failure.take() {
            _ if !self.found.servers.is_empty() || !is_new_site => Ok(self.found),
            Some(failure) => Err(self.explain(failure)),
            None => {
                let cause = "neither WordPress's REST API nor a known MCP route answers. For any other server, give its own URL";
                Err(DiscoverError::NothingFound(Failure::new(FailureKind::NotRun, cause)))
            }
        }
    }

    fn library(&self) -> &'a Library {
        &self.context.config().library
    }

    fn explain(&self, failure: Failure) -> DiscoverError {
        match failure.kind {
            FailureKind::SignIn if self.credentials.uses_oauth => DiscoverError::Refused(failure),
            FailureKind::SignIn
                if self.credentials.token.is_none() && failure.diagnosis == Some(Diagnosis::OffersOAuth) =>
            {
                DiscoverError::NeedsOAuth
            }
            FailureKind::SignIn if self.credentials.password.is_none() && self.credentials.token.is_none() => {
                DiscoverError::NeedsSignIn
            }
            FailureKind::SignIn => DiscoverError::Refused(failure),
            FailureKind::Unreachable => DiscoverError::Unreachable(failure),
            _ => DiscoverError::NothingFound(failure),
        }
    }

    /// Returns false for a URL that seems to be a home page in a folder after all.
    async fn try_given(&mut self, url: &Url) -> Result<bool, DiscoverError> {
        let is_plugin = route_of(url).is_some();
        if is_plugin {
            self.try_core(&home_of(url)).await?;
        }
        if self.existing.urls.contains(url) {
            return Ok(true);
        }
        let (auth, offered) = self.try_server(url).await?;
        let offered = match offered {
            Ok(offered) => offered,
            Err(failure)
                if self.spec.upstream.is_some()
                    && failure.kind != FailureKind::SignIn
                    && self.existing.urls.is_empty() =>
            {
                self.found.notes.push(format!("it was added, but does not answer yet: {failure}"));
                Offered::default()
            }
            Err(failure)
                if is_plugin
                    || self.credentials.uses_oauth
                    || self.spec.upstream.is_some()
                    || url.as_str().contains("mcp") =>
            {
                return Err(self.explain(failure));
            }
            Err(_) => return Ok(false),
        };
        if !self.existing.urls.is_empty() && !self.adds_something(url, &offered) {
            return Err(anyhow!(
                "`{}` exists, and has all that this server offers. To change an address, edit its file",
                self.spec.id
            )
            .into());
        }
        self.take(url, auth, ServerKind::Given { is_plugin }, offered);
        Ok(true)
    }

    async fn explore(&mut self, home: &Url) -> Result<(), DiscoverError> {
        let index = RestIndex::find(home, self.roots).await;
        (self.found.home, self.found.name) = (Some(home.clone()), index.as_ref().and_then(RestIndex::name));
        self.try_core(home).await?;

        let known =
            self.library().plugins().flat_map(|(_, plugin)| &plugin.servers).map(|server| server.route.as_str());
        let mut seen: HashSet<_> = self.existing.urls.iter().filter_map(route_of).collect();
        let routes = known.filter(|route| !route.ends_with('/')).chain(index.iter().flat_map(RestIndex::mcp_routes));
        let mut routes: Vec<_> = routes.filter(|route| seen.insert((*route).into())).collect();
        if routes.len() > MAX_ROUTES {
            self.found
                .notes
                .push(format!("{} further routes were not tried: add each by its own URL", routes.len() - MAX_ROUTES));
            routes.truncate(MAX_ROUTES);
        }
        let roots =
            index.as_ref().map_or_else(|| rest_roots(home, &http::HeaderMap::new()), |index| vec![index.root.clone()]);
        let mut answering = Vec::new();
        for route in routes {
            answering.extend(self.try_route(route, &roots).await?);
        }
        // A server that only dispatches is needed only for what no other has.
        answering.sort_by_key(|(url, ..)| {
            known_server(self.library(), url).is_some_and(|(plugin, _)| self.is_wordpress_own(plugin))
        });
        for (url, auth, offered) in answering {
            if self.adds_something(&url, &offered) || (self.found.servers.is_empty() && self.existing.urls.is_empty()) {
                self.take(&url, auth, ServerKind::Plugin, offered);
            } else if self.existing.urls.is_empty() {
                self.found.redundant.push(route_of(&url).unwrap_or(url.into()));
            }
        }

        if index.is_some() && self.credentials.password.is_none() && !self.existing.has_core {
            self.found.notes.push(format!(
                "WordPress's own tools need an Application Password: run `sitewarden site add {} {home}` to get one",
                self.spec.id
            ));
            self.note_failure(Failure::new(FailureKind::SignIn, "WordPress's own tools need an Application Password"));
        }
        for url in [home.join("mcp").map_err(anyhow::Error::from)?, home.clone()] {
            if self.found.servers.is_empty()
                && self.existing.urls.is_empty()
                && self.failure.as_ref().is_none_or(|failure| failure.kind != FailureKind::SignIn)
            {
                match self.try_server(&url).await? {
                    (auth, Ok(offered)) => self.take(&url, auth, ServerKind::Given { is_plugin: false }, offered),
                    (_, Err(failure)) => self.note_failure(failure),
                }
            }
        }
        Ok(())
    }

    fn is_wordpress_own(&self, plugin: &crate::policy::Plugin) -> bool {
        self.library().plugins().any(|(name, own)| name == Library::WORDPRESS && std::ptr::eq(own, plugin))
    }

    /// A wrong password ends the search, because security plugins lock out an address that keeps trying one.
    async fn try_core(&mut self, home: &Url) -> Result<(), DiscoverError> {
        if self.credentials.password.is_none() || self.existing.has_core {
            return Ok(());
        }
        let upstream =
            UpstreamConfig { transport: TransportConfig::WordPress(None), ..self.upstream(home, &Auth::Password)? };
        match probe(self.context, &self.spec.id, upstream).await? {
            Ok(offered) => self.take(home, Auth::Password, ServerKind::WordPress, offered),
            Err(failure) if failure.kind == FailureKind::Unreachable && self.spec.upstream.is_none() => {
                return Err(self.explain(failure));
            }
            Err(failure) if failure.kind == FailureKind::SignIn || failure.diagnosis == Some(Diagnosis::LockedOut) => {
                return Err(self.explain(failure));
            }
            Err(failure) if failure.diagnosis == Some(Diagnosis::NoRestApi) => {}
            Err(failure) => {
                self.found.notes.push(format!("WordPress's own tools were not added: {failure}"));
                self.failure = Some(failure);
            }
        }
        Ok(())
    }

    /// Tries a route under each root until one has it.
    async fn try_route(&mut self, route: &str, roots: &[Url]) -> Result<Option<(Url, Auth, Offered)>, DiscoverError> {
        for root in roots {
            let url: Url =
                format!("{}{route}", root.as_str().trim_end_matches('/')).parse().map_err(anyhow::Error::from)?;
            let failure = match self.try_server(&url).await? {
                (auth, Ok(offered)) => return Ok(Some((url, auth, offered))),
                (_, Err(failure)) if failure.kind == FailureKind::Unreachable => return Err(self.explain(failure)),
                (_, Err(failure)) => failure,
            };
            let is_absent = failure.diagnosis == Some(Diagnosis::NoRoute)
                || (failure.kind != FailureKind::SignIn
                    && (roots.len() > 1 || failure.diagnosis == Some(Diagnosis::NotFound)));
            if !is_absent {
                self.found.notes.push(self.why_unusable(route, &url, &failure));
            }
            self.note_failure(failure);
            if !is_absent {
                break;
            }
        }
        Ok(None)
    }

    fn why_unusable(&self, route: &str, url: &Url, failure: &Failure) -> String {
        let Some((plugin, server)) = known_server(self.library(), url) else {
            return format!("{route} cannot be used: {failure}");
        };
        let help = server.help.as_ref().map_or(String::new(), |help| format!(" {help}"));
        if failure.kind == FailureKind::SignIn && server.sign_in != SignIn::Password {
            if self.credentials.token.is_some() {
                return format!("{}'s server at {route} refuses the token.{help}", plugin.name);
            }
            let flags = server.header.as_ref().map_or("--token".into(), |header| format!("--header {header}"));
            let (id, home) = (&self.spec.id, home_of(url));
            return format!(
                "{}'s server at {route} needs a token of its own.{help} Then run `sitewarden site add {id} {home} {flags}`",
                plugin.name
            );
        }
        format!("{}'s server at {route} cannot be used: {}{help}", plugin.name, crate::text::sentence(&failure.cause))
    }

    fn note_failure(&mut self, failure: Failure) {
        let is_telling = failure.kind == FailureKind::SignIn
            || (self.failure.is_none()
                && (failure.kind == FailureKind::Blocked || failure.diagnosis == Some(Diagnosis::Redirect)));
        if is_telling && self.failure.as_ref().is_none_or(|known| known.kind != FailureKind::SignIn) {
            self.failure = Some(failure);
        }
    }

    /// The ways of signing in to try at a URL, likeliest first.
    fn auths(&self, url: &Url) -> Vec<Auth> {
        let Credentials { password, token, header, uses_oauth } = self.credentials;
        if *uses_oauth {
            return vec![Auth::OAuth];
        }
        let server = known_server(self.library(), url)
            .map(|(_, server)| server)
            .filter(|server| server.sign_in != SignIn::Password);
        let own_header = server.and_then(|server| server.header.as_ref()?.parse().ok());
        let by_token = token.as_ref().map(|_| header.clone().or(own_header).map_or(Auth::Bearer, Auth::Header));
        let by_password = password.as_ref().map(|_| Auth::Password);
        let auths: Vec<_> = if server.is_some() {
            by_token.into_iter().chain(by_password).collect()
        } else {
            by_password.into_iter().chain(by_token).collect()
        };
        if auths.is_empty() { vec![Auth::None] } else { auths }
    }

    fn upstream(&self, url: &Url, auth: &Auth) -> anyhow::Result<UpstreamConfig> {
        let mut upstream = UpstreamConfig { roots: self.roots.clone(), ..UpstreamConfig::new(url.clone()) };
        self.credentials.sign_in(&mut upstream, auth)?;
        Ok(upstream)
    }

    async fn try_server(&self, url: &Url) -> anyhow::Result<(Auth, Result<Offered, Failure>)> {
        let mut tried = (Auth::None, Err(Failure::late_list()));
        for auth in self.auths(url) {
            let offered = probe(self.context, &self.spec.id, self.upstream(url, &auth)?).await?;
            tried = (auth, offered);
            if tried.1.as_ref().err().is_none_or(|failure| failure.kind != FailureKind::SignIn) {
                break;
            }
        }
        Ok(tried)
    }

    fn prefix_for(&self, url: &Url, offered: &Offered) -> Option<&'a str> {
        presets_for(self.library(), url, &offered.names).into_iter().find_map(|(_, plugin)| plugin.prefix())
    }

    fn adds_something(&self, url: &Url, offered: &Offered) -> bool {
        let prefix = self.prefix_for(url, offered).unwrap_or("");
        let is_new = |name: &String| !self.existing.names.contains(&format!("{prefix}{name}"));
        offered.has_prompts_or_resources || offered.unlisted.is_some() || offered.names.iter().any(is_new)
    }

    fn take(&mut self, url: &Url, auth: Auth, kind: ServerKind, offered: Offered) {
        let is_core = kind == ServerKind::WordPress;
        let prefix = self.prefix_for(url, &offered).filter(|_| !is_core);
        let mut policies = Vec::from_iter(is_core.then(|| Library::WORDPRESS_CORE.to_owned()));
        for (preset, plugin) in presets_for(self.library(), url, &offered.names) {
            if plugin.prefix().is_some() { &mut policies } else { &mut self.found.presets }.push(preset.into());
        }
        if let Some(refusal) = offered.unlisted {
            self.found.notes.push(format!(
                "a dispatcher's abilities could not be listed ({}), so a preset may be missing",
                refusal.code
            ));
        }
        self.existing.names.extend(offered.names.iter().map(|name| format!("{}{name}", prefix.unwrap_or(""))));
        self.found.servers.push(Server { url: url.clone(), auth, kind, prefix: prefix.map(Into::into), policies });
    }
}

/// Whether a URL is more than a bare origin or one of WordPress's own pages.
fn may_name_a_server(url: &Url, home: &Url) -> bool {
    let is_own_page = home.path().trim_end_matches('/') != url.path().trim_end_matches('/');
    !is_own_page && (url.path() != "/" || url.query().is_some())
}
