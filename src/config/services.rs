//! The outside services that a configuration names: certificates, the store and webhooks.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::sign::CertifiedKey;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::context::{FileContext, Roots};
use super::file::{StoreFile, TlsFile, WebhookFile, WebhookFormat};
use super::site::secret_parts;
use super::webhook_event::WebhookEvent;
use crate::toml_schema::Spanned;

#[derive(Clone, Debug)]
pub enum Tls {
    /// `None` while the files are unusable.
    Files(Option<Arc<CertifiedKey>>),
    Acme(Acme),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Acme {
    pub email: String,
    pub directory: String,
    pub roots: Roots,
}

#[derive(Clone, Debug, Default)]
pub struct StoreConfig {
    pub url: Option<SecretString>,
    pub key: Option<SecretString>,
    pub ca_pem: Option<String>,
    /// Whether a secret that says which store and key to use is missing.
    pub is_incomplete: bool,
}

#[derive(Clone, Debug)]
pub struct Webhook {
    pub url: Url,
    pub secret: Option<SecretString>,
    pub events: Vec<WebhookEvent>,
    pub format: WebhookFormat,
    pub roots: Roots,
}

impl FileContext<'_> {
    pub fn tls(&mut self, file: &Spanned<TlsFile>) -> Tls {
        match &file.value {
            TlsFile { cert_file: Some(chain), key_file: Some(key), acme: None } => {
                Tls::Files(self.certified_key(chain, key))
            }
            TlsFile { cert_file: None, key_file: None, acme: Some(acme) } => Tls::Acme(Acme {
                email: acme.email.clone(),
                directory: acme.directory.clone().unwrap_or("https://acme-v02.api.letsencrypt.org/directory".into()),
                roots: self.roots(acme.ca_file.as_ref()),
            }),
            _ => {
                self.error(&file.span, "[tls] is incomplete or mixed").help("give cert_file and key_file, or acme");
                Tls::Files(None)
            }
        }
    }

    fn certified_key(&mut self, chain: &Spanned<PathBuf>, key: &Spanned<PathBuf>) -> Option<Arc<CertifiedKey>> {
        let (chain, pem) = self.certificates(chain).zip(self.pem(key))?;
        let private = PrivateKeyDer::from_pem_slice(pem.trim_start_matches('\u{feff}').as_bytes())
            .map_err(|error| error.to_string());
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let certified = private
            .and_then(|private| CertifiedKey::from_der(chain, private, &provider).map_err(|error| error.to_string()));
        let report = |cause| {
            self.error(&key.span, format!("this key cannot be used: {cause}"))
                .help("it must be the certificate's own key, in PEM, with no passphrase");
        };
        certified.map(Arc::new).map_err(report).ok()
    }

    pub fn store(&mut self, file: &Spanned<StoreFile>) -> StoreConfig {
        let url = file.url.as_ref().and_then(|source| {
            let url = self.resolve(source)?;
            match Url::parse(&url).ok().filter(|url| ["redis", "rediss", "valkey", "valkeys"].contains(&url.scheme())) {
                Some(parsed) => self.secrets.extend(parsed.password().map(String::from)),
                None => _ = self.error(&source.span, "this is not a redis:// or rediss:// URL"),
            }
            Some(SecretString::from(url))
        });
        let key = file.key.as_ref().and_then(|source| {
            let key = self.secret(source)?;
            if key.expose_secret().chars().count() < 32 {
                self.error(&source.span, "the key is shorter than 32 characters")
                    .help("make one with `openssl rand -hex 32`");
            }
            Some(key)
        });
        if file.url.is_some() && file.key.is_none() {
            self.error(&file.span, "a shared store needs a `key`")
                .help("give every node the same one: key = { env = \"SITEWARDEN_KEY\" }");
        }
        let is_incomplete =
            file.url.is_some() != url.is_some() || (file.url.is_some() || file.key.is_some()) != key.is_some();
        StoreConfig { url, key, ca_pem: file.ca_file.as_ref().and_then(|path| self.pem(path)), is_incomplete }
    }

    pub fn webhook(&mut self, file: &WebhookFile) -> Option<Webhook> {
        let url = self.resolve(&file.url).and_then(|url| self.url(&url, &file.url.span, file.insecure_http));
        let secret = file.secret.as_ref().and_then(|source| self.secret(source));
        self.secrets.extend(url.iter().flat_map(secret_parts));
        let events = file.events.clone().unwrap_or_else(|| WebhookEvent::DEFAULT.into());
        Some(Webhook { url: url?, secret, events, format: file.format, roots: self.roots(file.ca_file.as_ref()) })
    }
}
