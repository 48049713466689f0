//! Finding a site's MCP servers from its home page, and which presets fit them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use url::Url;

use crate::cli::context::CommandContext;
use crate::config::{Mount, Roots, SiteConfig, UpstreamConfig, is_loopback};
use crate::gateway::Site;
use crate::net::{Client, ConnectOptions};
use crate::toml_schema::Source;
use crate::upstream::{Diagnosis, Failure, FailureKind};

const TIMEOUT: Duration = Duration::from_secs(20);

/// A WordPress plugin with an MCP server.
pub struct Plugin {
    /// Its route under the REST API, or the start of one that ends in a secret.
    route: &'static str,
    /// Parts of the names of its tools or abilities.
    signs: &'static [&'static str],
    pub preset: Option<&'static str>,
    /// For one whose tools have bare names. Its preset then binds its own upstream only.
    pub prefix: Option<&'static str>,
    pub token_header: Option<&'static str>,
}

const fn plugin(route: &'static str, signs: &'static [&'static str], preset: Option<&'static str>) -> Plugin {
    Plugin { route, signs, preset, prefix: None, token_header: None }
}

const PLUGINS: [Plugin; 4] = [
    plugin("/fluent-crm/mcp", &["fluent-crm"], Some("builtin:fluentcrm")),
    Plugin {
        prefix: Some("automator_"),
        ..plugin("/automator/v1/mcp", &["list_recipes", "save_recipe"], Some("builtin:uncanny-automator"))
    },
    plugin("/mcp/mcp-adapter-default-server", &["mcp-adapter-"], None),
    Plugin {
        token_header: Some("x-flowmattic-mcp-token"),
        ..plugin(
            "/flowmattic/v1/mcp-server/",
            &["wf_list_", "tables_get_rows", "flowmattic/"],
            Some("builtin:flowmattic"),
        )
    },
];

pub enum Credentials {
    None,
    Password { user: String, password: String },
    Token(String),
}

/// A site that is to be added.
pub struct SiteSpec {
    pub id: String,
    pub name: Option<String>,
    /// Its home page, though it may turn out to be an MCP URL.
    pub home: Option<Url>,
    pub upstream: Option<Url>,
    pub credentials: Credentials,
    pub tags: Vec<String>,
    pub policies: Vec<String>,
    pub ca_file: Option<PathBuf>,
}

pub struct Server {
    pub url: Url,
    pub plugins: Vec<&'static Plugin>,
}

#[derive(Default)]
pub struct Discovered {
    pub servers: Vec<Server>,
    /// `None` where the URL that was given is the MCP server's, which may be a secret.
    pub home: Option<Url>,
    /// The name that WordPress gives itself.
    pub name: Option<String>,
    /// Set where a given upstream was taken on trust.
    pub warning: Option<String>,
}

/// A URL as people type it, which is often without a scheme.
pub fn address(text: &str, insecure_http: bool) -> anyhow::Result<Url> {
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("https://{text}")) };
    let url = url.ok().filter(|url| {
        matches!(url.scheme(), "http" | "https")
            && url.host_str().is_some_and(|host| text.contains("://") || host.contains('.'))
    });
    let url = url
        .filter(|url| url.as_str().parse::<http::Uri>().is_ok())
        .context("the URL is not a web address, such as https://acme.example")?;
    ensure!(url.username().is_empty() && url.password().is_none(), "the URL holds a user or password: give them apart");
    ensure!(
        url.scheme() == "https" || insecure_http || is_loopback(&url),
        "http:// would send the password in the clear: use https://"
    );
    Ok(url)
}

impl Server {
    /// Its plugins are known by its route, and by the names that it lists.
    fn new(url: Url, names: &[String]) -> Self {
        let route = percent_encoding::percent_decode_str(url.as_str()).decode_utf8_lossy().into_owned();
        let is_here = |plugin: &&Plugin| {
            route.contains(plugin.route)
                || plugin.signs.iter().any(|sign| names.iter().any(|name| name.starts_with(sign)))
        };
        Self { plugins: PLUGINS.iter().filter(is_here).collect(), url }
    }

    pub fn token_header(&self) -> Option<&'static str> {
        self.plugins
            .iter()
            .filter(|plugin| self.url.as_str().contains(plugin.route))
            .find_map(|plugin| plugin.token_header)
    }
}

/// Returns false for a token that no header can hold.
fn sign_in(upstream: &mut UpstreamConfig, credentials: &Credentials, token_header: Option<&'static str>) -> bool {
    match (credentials, token_header) {
        (Credentials::None, _) => true,
        (Credentials::Password { user, password }, _) => upstream.sign_in_as(user, password),
        (Credentials::Token(token), Some(header)) => upstream.add_header(http::HeaderName::from_static(header), token),
        (Credentials::Token(token), None) => upstream.sign_in_with(token),
    }
}

/// A site that has only this upstream, and no policies of its own.
fn trial_site(context: &CommandContext, id: &str, upstream: UpstreamConfig) -> anyhow::Result<Arc<Site>> {
    context.gateway.trial_site(SiteConfig {
        id: id.into(),
        name: id.into(),
        url: upstream.origin(),
        tags: Vec::new(),
        policies: Vec::new(),
        max_concurrency: 1,
        upstreams: vec![Mount { prefix: String::new(), policies: Vec::new(), upstream: Some(Arc::new(upstream)) }],
        source: Source::new(id, ""),
        offset: 0,
    })
}

/// Whether these credentials differ from those that a site has, and the site turns them away.
pub async fn refuses_new(
    credentials: &Credentials,
    site: &SiteConfig,
    context: &CommandContext,
) -> anyhow::Result<bool> {
    let Some(current) = site.upstreams.iter().find_map(|mount| mount.upstream.as_deref()) else { return Ok(false) };
    let mut upstream = current.clone();
    let header =
        PLUGINS.iter().filter_map(|plugin| plugin.token_header).find(|name| current.auth_headers.contains_key(*name));
    if !sign_in(&mut upstream, credentials, header) || upstream.auth_headers == current.auth_headers {
        return Ok(false);
    }
    let trial = trial_site(context, &site.id, upstream)?;
    let greeted = trial.cache(0).context("the site has no upstream")?.upstream.server_info().await;
    trial.close_idle_sessions(Duration::ZERO).await;
    Ok(greeted.is_err_and(|failure| failure.kind == FailureKind::SignIn))
}

struct Prober<'a> {
    spec: &'a SiteSpec,
    context: &'a CommandContext,
    roots: Roots,
}

pub async fn discover(spec: &SiteSpec, context: &CommandContext) -> anyhow::Result<Discovered> {
    let read_roots = |path: &PathBuf| {
        CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .with_context(|| format!("cannot read {}", path.display()))
    };
    let prober = Prober { spec, context, roots: spec.ca_file.as_ref().map(read_roots).transpose()? };
    let explain = |failure: Failure| match failure.kind {
        FailureKind::SignIn if matches!(spec.credentials, Credentials::None) => {
            anyhow!("the site asks for a sign-in: give a user and its Application Password, or a token")
        }
        FailureKind::SignIn => anyhow!("the site refused the sign-in: {failure}"),
        FailureKind::Unreachable => anyhow!("the site cannot be reached: {failure}"),
        _ => anyhow!("no MCP server was found: {failure}"),
    };
    if let Some(url) = &spec.upstream {
        let (server, warning) = match prober.probe(url).await {
            Ok(server) => (server, None),
            Err(failure) if failure.kind == FailureKind::SignIn => return Err(explain(failure)),
            Err(failure) => {
                (Server::new(url.clone(), &[]), Some(format!("it was added, but does not answer yet: {failure}")))
            }
        };
        return Ok(Discovered { servers: vec![server], home: spec.home.clone(), name: None, warning });
    }
    let url = spec.home.as_ref().context("a site needs a url or an upstream")?;
    let is_bare = url.path() == "/" && url.query().is_none();
    if !is_bare {
        match prober.probe(url).await {
            Ok(server) => return Ok(Discovered { servers: vec![server], ..Discovered::default() }),
            Err(failure) if url.as_str().contains("mcp") || url.as_str().contains("wp-json") => {
                return Err(explain(failure));
            }
            Err(_) => {}
        }
    }
    prober.explore(url).await.map_err(explain)
}

impl Prober<'_> {
    async fn explore(&self, home: &Url) -> Result<Discovered, Failure> {
        // People paste the address of the page that they are on.
        let folder = ["/wp-admin", "/wp-login.php"].iter().find_map(|page| Some(home.path().split_once(page)?.0));
        let base =
            format!("{}{}", home.origin().ascii_serialization(), folder.unwrap_or(home.path()).trim_end_matches('/'));
        let forms = |route: &str| {
            [format!("{base}/wp-json{route}"), format!("{base}/?rest_route={route}")]
                .into_iter()
                .flat_map(|url| Url::parse(&url))
        };
        let index = self.index(forms("/")).await;
        let mut routes: Vec<_> =
            PLUGINS.iter().map(|plugin| plugin.route).filter(|route| !route.ends_with('/')).collect();
        // A site can rename a route, and other plugins bring their own.
        let listed =
            index.get("routes").and_then(Value::as_object).into_iter().flatten().map(|(route, _)| route.as_str());
        let is_new = |route: &&str| {
            (route.ends_with("/mcp") || route.starts_with("/mcp/"))
                && *route != "/mcp"
                && !route.contains('(')
                && !routes.contains(route)
        };
        routes.extend(listed.filter(is_new).take(8).collect::<Vec<_>>());

        let name = index
            .get("name")
            .and_then(Value::as_str)
            .filter(|name| !name.is_empty())
            .map(|name| name.replace("&#039;", "'").replace("&amp;", "&"));
        let (mut found, mut failures) =
            (Discovered { home: Url::parse(&base).ok(), name, ..Discovered::default() }, Vec::new());
        for route in routes {
            for url in forms(route) {
                match self.probe(&url).await {
                    Ok(server) => found.servers.push(server),
                    Err(failure) if failure.kind == FailureKind::Unreachable => return Err(failure),
                    // The route is there, so its other form would be refused too.
                    Err(failure) if failure.kind == FailureKind::SignIn => failures.push(failure),
                    Err(failure) => {
                        failures.push(failure);
                        continue;
                    }
                }
                break;
            }
        }
        for url in [format!("{base}/mcp"), format!("{base}/")].iter().flat_map(|url| Url::parse(url)) {
            if found.servers.is_empty() && failures.iter().all(|failure| failure.kind != FailureKind::SignIn) {
                match self.probe(&url).await {
                    Ok(server) => found.servers.push(server),
                    Err(failure) => failures.push(failure),
                }
            }
        }
        let telling = failures
            .into_iter()
            .filter(|failure| failure.kind == FailureKind::SignIn || failure.diagnosis == Some(Diagnosis::Redirect));
        let nothing = || {
            Failure::new(
                FailureKind::NotRun,
                "none of the known routes answers. Is an MCP plugin active? For FlowMattic, give the server's own URL",
            )
        };
        if found.servers.is_empty() {
            Err(telling.max_by_key(|failure| failure.kind == FailureKind::SignIn).unwrap_or_else(nothing))
        } else {
            Ok(found)
        }
    }

    /// WordPress's list of its routes, or `null`.
    async fn index(&self, urls: impl Iterator<Item = Url>) -> Value {
        for url in urls {
            if let Ok(index) =
                Client::shared(ConnectOptions::of(&url, &self.roots)).get_json(url.as_str(), 16 << 20, TIMEOUT).await
            {
                return index;
            }
        }
        Value::Null
    }

    async fn probe(&self, url: &Url) -> Result<Server, Failure> {
        let mut config =
            UpstreamConfig { timeout: TIMEOUT, roots: self.roots.clone(), ..UpstreamConfig::new(url.clone()) };
        if !sign_in(&mut config, &self.spec.credentials, Server::new(url.clone(), &[]).token_header()) {
            return Err(Failure::new(FailureKind::SignIn, "the token is not a single line"));
        }
        let site = trial_site(self.context, &self.spec.id, config)
            .map_err(|error| Failure::new(FailureKind::Exhausted, error.to_string()))?;
        let names = self.names(&site).await;
        site.close_idle_sessions(Duration::ZERO).await;
        Ok(Server::new(url.clone(), &names?))
    }

    /// The names of a server's tools, and of its dispatcher's abilities.
    async fn names(&self, site: &Arc<Site>) -> Result<Vec<String>, Failure> {
        let controls = self.context.controls();
        site.load(&controls, 4 * TIMEOUT).await?;
        let catalog = site.compiled(self.context.config(), None, &controls);
        let mut names: Vec<_> = catalog.tools().map(|tool| tool.name().to_owned()).collect();
        match self.context.lookup(site).abilities(&catalog, 0).await {
            Ok(abilities) => names.extend(abilities.iter().map(|ability| ability.name.clone())),
            Err(refusal) => anstream::eprintln!(
                "The abilities of {} could not be listed ({}), so a preset may be missing.",
                site.id(),
                refusal.code
            ),
        }
        Ok(names)
    }
}
