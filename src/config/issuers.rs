//! The identity providers, and whose word counts for whom.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;
use url::Url;

use super::context::{FileContext, Roots};
use super::file::{IssuerFile, IssuerName, LoginFile};
use crate::toml_schema::{Source, Spanned};

/// What Entra's metadata has in place of a tenant, for an application that serves many.
pub const ANY_TENANT: &str = "{tenantid}";

#[derive(Clone, Debug)]
pub struct Login {
    pub provider: Issuer,
    pub client_id: String,
    pub client_secret: Option<SecretString>,
    pub max_age: Duration,
    pub scopes: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Issuer {
    pub name: Option<String>,
    /// As it is written.
    pub issuer: String,
    pub url: Url,
    pub audience: Option<String>,
    pub jwks_url: Option<Url>,
    pub is_preferred: bool,
    /// What clients are told to ask it for.
    pub scopes: Vec<String>,
    pub roots: Roots,
    pub source: Arc<Source>,
    pub span: Range<usize>,
}

impl Issuer {
    /// The same for all spellings of one issuer.
    pub fn id(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    pub fn is_google(&self) -> bool {
        self.id() == "https://accounts.google.com"
    }

    pub fn is_entra(&self) -> bool {
        self.url.host_str().is_some_and(|host| host.starts_with("login.microsoftonline.") || host == "sts.windows.net")
    }

    /// Its spelling with [`ANY_TENANT`], if it is one of Entra's for many tenants.
    pub fn for_any_tenant(&self) -> Option<String> {
        let folder = format!("{}/", self.id());
        let tenant = ["/common/", "/organizations/"].into_iter().find(|tenant| folder.contains(tenant))?;
        Some(folder.replacen(tenant, &format!("/{ANY_TENANT}/"), 1).trim_end_matches('/').into())
    }

    /// Whether a token's `iss` and `tid` are this issuer's.
    pub fn has_issued(&self, iss: &str, tenant: Option<&str>) -> bool {
        let iss = iss.trim_end_matches('/');
        let is_tenants =
            |(any, tenant): (String, &str)| !tenant.contains('/') && any.replace(ANY_TENANT, tenant) == iss;
        iss == self.id()
            || iss == self.issuer.trim_end_matches('/')
            || (self.is_google() && iss == "accounts.google.com")
            || self.for_any_tenant().zip(tenant).is_some_and(is_tenants)
    }
}

impl FileContext<'_> {
    pub fn login(&mut self, file: &LoginFile) -> Option<Login> {
        let client_secret = file.client_secret.as_ref().and_then(|source| self.secret(source));
        Some(Login {
            provider: self.provider(file.name.as_ref(), &file.issuer, file.ca_file.as_ref())?,
            client_id: file.client_id.clone(),
            client_secret,
            max_age: file.max_age.map_or(Duration::from_secs(7 * 86_400), |period| period.0),
            scopes: file.scopes.clone(),
        })
    }

    pub fn issuer(&mut self, file: &IssuerFile) -> Option<Issuer> {
        let jwks_url = file.jwks_url.as_ref().and_then(|url| self.url(url, &url.span, false));
        let provider = self.provider(file.name.as_ref(), &file.issuer, file.ca_file.as_ref())?;
        // Entra refuses a request with no scope.
        let audience = file.audience.as_ref().filter(|audience| provider.is_entra() || audience.starts_with("api://"));
        let all_of_the_api = || Vec::from_iter(audience.map(|audience| format!("{audience}/.default")));
        Some(Issuer {
            audience: file.audience.clone(),
            jwks_url,
            is_preferred: file.preferred,
            scopes: file.scopes.clone().unwrap_or_else(all_of_the_api),
            ..provider
        })
    }

    fn provider(
        &mut self,
        name: Option<&IssuerName>,
        issuer: &Spanned<String>,
        ca_file: Option<&Spanned<PathBuf>>,
    ) -> Option<Issuer> {
        let (written, roots) = (issuer.replace(ANY_TENANT, "common"), self.roots(ca_file));
        let written = if written == "accounts.google.com" { format!("https://{written}") } else { written };
        Some(Issuer {
            name: name.map(|name| name.0.clone()),
            url: self.url(&written, &issuer.span, false)?,
            issuer: written,
            audience: None,
            jwks_url: None,
            is_preferred: false,
            scopes: Vec::new(),
            roots,
            source: self.source.clone(),
            span: issuer.span.clone(),
        })
    }
}
