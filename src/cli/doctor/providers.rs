//! Trying the identity providers, as far as that goes without a person.

use futures_util::future::join_all;

use super::examination::Examination;
use crate::auth::Provider;
use crate::auth::login::{CALLBACK, redeem};
use crate::config::{Config, Issuer, Login};
use crate::oauth::{ServerMetadata, TokenError};
use crate::store::random_token;
use crate::text::count;

pub async fn examine_providers(config: &Config) -> Vec<Examination> {
    let login = config.login.iter().map(|login| examine(config, &login.provider, Some(login)));
    join_all(login.chain(config.issuers.iter().map(|issuer| examine(config, issuer, None)))).await
}

async fn examine(config: &Config, issuer: &Issuer, login: Option<&Login>) -> Examination {
    let site = if login.is_some() { "[login]" } else { "[[issuers]]" }.into();
    let mut found = Examination { site, upstream: issuer.issuer.clone(), steps: Vec::new() };
    let provider = Provider::new(issuer);
    match provider.fetch().await {
        Ok(discovery) => {
            found.passed("Keys", count(discovery.key_count(), "signing key"));
            if let Some(login) = login {
                try_client(config, login, &provider, &discovery.metadata, &mut found).await;
            }
        }
        Err(error) => {
            let mend = "`issuer` must be what the provider's own metadata calls it, and this machine must reach it.";
            found.failed("Keys", format!("{error:#}"), mend);
        }
    }
    found.steps.iter_mut().for_each(|step| step.detail = config.masker.text(&step.detail).into());
    found
}

/// A provider checks the client before the code, so a made-up code shows whether the secret is right.
async fn try_client(
    config: &Config,
    login: &Login,
    provider: &Provider,
    server: &ServerMetadata,
    found: &mut Examination,
) {
    const MEND: &str = "Check `client_id` and `client_secret` against the provider, where secrets can expire.";
    if server.authorization_endpoint.is_none() {
        return found.failed("Client", "it has no sign-in page", "Use it under [[issuers]] in place of [login].");
    }
    let (made_up, redirect_uri) = (random_token(""), format!("{}{CALLBACK}", config.base_url()));
    match redeem(provider, server, login, [&made_up, &made_up, &redirect_uri]).await {
        Err(error @ TokenError::Failed(_)) => found.failed("Client", error.to_string(), MEND),
        Err(error) if error.is("invalid_client") || error.is("unauthorized_client") => {
            found.failed("Client", error.to_string(), MEND)
        }
        _ => found.passed("Client", format!("not refused; its redirect URI must be {redirect_uri}")),
    }
}
