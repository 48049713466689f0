//! A site that is to be added, as a command line or a sheet's row gives it.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::HeaderName;
use http::header::AUTHORIZATION;
use url::Url;

use crate::config::{Config, OAuthConfig, SiteConfig, SiteId, TransportConfig, UpstreamConfig, is_loopback};
use crate::text::{shorten, visible};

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

impl SiteSpec {
    /// Gives a site without an id that of the site at its address, or else one from its name or its host.
    /// `taken` has the addresses of those that are added with it, by id.
    pub fn with_id(self, config: &Config, taken: &mut HashMap<String, url::Url>) -> anyhow::Result<Self> {
        let url = self.upstream.as_ref().or(self.home.as_ref()).context("it has neither a url nor an upstream")?;
        let home = home_of(self.home.as_ref().unwrap_or(url));
        let slug = |text: &str| {
            let lower = deunicode::deunicode(text).to_lowercase().replace('\'', "");
            let words: Vec<_> = lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
            words.join("-").parse::<SiteId>().ok().map(|id| id.0)
        };
        let id = if self.id.is_empty() {
            let host = home.host_str().unwrap_or("").trim_start_matches("www.");
            // A deeper step may be a secret of an MCP server's URL.
            let folder = self.home.as_ref().and(home.path().split('/').nth(1)).unwrap_or("");
            let candidates = [
                self.name.as_deref().and_then(slug),
                slug(&format!("{host} {folder}")),
                slug(&format!("{host} {} {folder}", home.port_or_known_default().unwrap_or(0))),
            ];
            let known = config
                .sites
                .values()
                .find(|site| site.upstreams.iter().any(|mount| mount.upstream.is_some()) && is_address_of(url, site))
                .map(|site| site.id.clone());
            let earlier = taken.iter().find(|(_, own)| *own == url).map(|(id, _)| id.clone());
            let free =
                candidates.into_iter().flatten().find(|id| !config.sites.contains_key(id) && !taken.contains_key(id));
            known.or(earlier).or(free).context("no id can be made from its name or its host: give it one")?
        } else {
            self.id.parse::<SiteId>().map_err(|help| anyhow::anyhow!("`{}` is not an id: {help}", self.id))?.0
        };
        taken.entry(id.clone()).or_insert_with(|| url.clone());
        Ok(Self { id, ..self })
    }
}

#[derive(Clone, Default)]
pub struct Credentials {
    pub password: Option<Password>,
    pub token: Option<String>,
    /// The header for the token, where the user has named one.
    pub header: Option<HeaderName>,
    /// Whether `site login` has been done for the URL.
    pub uses_oauth: bool,
}

#[derive(Clone, PartialEq)]
pub struct Password {
    pub user: String,
    pub password: String,
}

/// Which of the credentials a server takes, and how.
#[derive(Clone, PartialEq)]
#[expect(clippy::enum_variant_names, reason = "OAuth is a name of its own")]
pub enum Auth {
    None,
    Password,
    Bearer,
    Header(HeaderName),
    OAuth,
}

impl Auth {
    pub fn of(upstream: &UpstreamConfig) -> Self {
        match upstream.auth_headers.keys().next() {
            _ if upstream.oauth.is_some() => Self::OAuth,
            _ if Password::of(upstream).is_some() => Self::Password,
            _ if upstream.auth_headers.contains_key(AUTHORIZATION) => Self::Bearer,
            Some(name) => Self::Header(name.clone()),
            None => Self::None,
        }
    }

    pub fn is_token(&self) -> bool {
        matches!(self, Self::Bearer | Self::Header(_))
    }
}

impl Password {
    pub fn of(upstream: &UpstreamConfig) -> Option<Self> {
        let pair = String::from_utf8(BASE64.decode(upstream.basic_credentials()?).ok()?).ok()?;
        pair.split_once(':').map(|(user, password)| Self { user: user.into(), password: password.into() })
    }
}

impl Credentials {
    /// Leaves `upstream` as it is if there is no such credential here.
    pub fn sign_in(&self, upstream: &mut UpstreamConfig, auth: &Auth) -> anyhow::Result<()> {
        let is_sendable = match (auth, &self.password, &self.token) {
            (Auth::Password, Some(Password { user, password }), _) => upstream.sign_in_as(user, password),
            (Auth::OAuth, ..) => {
                upstream.oauth = Some(OAuthConfig::default());
                true
            }
            (Auth::Bearer, _, Some(token)) => upstream.sign_in_with(token),
            (Auth::Header(name), _, Some(token)) => upstream.add_header(name.clone(), token),
            _ => true,
        };
        ensure!(is_sendable, "the token is not a single line");
        Ok(())
    }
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

/// The home page of the WordPress that a URL belongs to. People paste the address of the page that they are on.
pub fn home_of(url: &Url) -> Url {
    let ends = ["/wp-admin", "/wp-login.php", "/wp-json", "/index.php"].iter().filter_map(|page| url.path().find(page));
    let folder = ends.min().and_then(|end| url.path().get(..end)).unwrap_or(url.path());
    let mut home = url.clone();
    home.set_path(&format!("{}/", folder.trim_end_matches('/')));
    home.set_query(None);
    home.set_fragment(None);
    home
}

/// Whether a URL is this site's, and not that of another in a folder beside it.
pub fn is_address_of(url: &Url, site: &SiteConfig) -> bool {
    let is_beside = |upstream: &UpstreamConfig| match (&upstream.transport, route_of(&upstream.url)) {
        (TransportConfig::WordPress(_), _) | (_, Some(_)) => home_of(&upstream.url) == home_of(url),
        _ => upstream.url.origin() == url.origin(),
    };
    let mut upstreams = site.upstreams.iter().filter_map(|mount| mount.upstream.as_deref()).peekable();
    upstreams.peek().is_none() || upstreams.any(is_beside) || url.as_str().trim_end_matches('/') == site.url
}

/// The route under the REST root that a URL names, in either of WordPress's forms.
pub fn route_of(url: &Url) -> Option<String> {
    let in_query = url.query_pairs().find(|(key, _)| key == "rest_route").map(|(_, route)| route.into_owned());
    in_query
        .or_else(|| Some(url.path().split_once("/wp-json")?.1.into()))
        .map(|route| route.trim_end_matches('/').into())
}

/// A name from a site or a sheet, on one line and with nothing in it that could steer a terminal.
pub fn clean_name(name: &str) -> Option<String> {
    let shown: String =
        name.chars().map(|c| if visible(c.encode_utf8(&mut [0; 4])).len() == c.len_utf8() { c } else { ' ' }).collect();
    Some(shorten(&shown.split_whitespace().collect::<Vec<_>>().join(" "), 100).into_owned())
        .filter(|name| !name.is_empty())
}
