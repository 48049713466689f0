//! `site login`.

use anyhow::{Context, anyhow, ensure};
use serde_json::json;

use super::browser::{Callback, parameter};
use crate::cli::context::{CommandContext, find_site};
use crate::cli::output::{self, outln, plain};
use crate::cli::{BOLD, CommandResult, Exit, Global};
use crate::config::{OAuthConfig, OAuthGrant, UpstreamConfig};
use crate::store::random_token;
use crate::text::count;
use crate::upstream::oauth::{Authority, GrantSlot};

/// A client that was registered by hand needs a redirect URI that is known in advance.
const REGISTERED_PORT: u16 = 8702;

#[derive(clap::Args)]
pub struct Login {
    id: String,
    /// The port of the redirect URI, http://127.0.0.1:PORT/callback [default: 8702 with a client_id, or else any]
    #[arg(long)]
    port: Option<u16>,
}

impl Login {
    pub async fn run(self, context: &CommandContext, global: &Global) -> CommandResult {
        let (site, mut done) = (find_site(&context.snapshot, &self.id)?, Vec::new());
        for cache in site.caches() {
            let upstream = &cache.upstream.config;
            let Some(config) = &upstream.oauth else { continue };
            let url = upstream.public_url();
            let login = log_in(context, &self.id, upstream, config, self.port, global).await;
            login.with_context(|| format!("cannot sign in to {url}"))?;
            let listed = cache.refresh(&context.controls()).await;
            let tools = listed.with_context(|| format!("a token was granted, but {url} does not take it"))?.tools.len();
            if !global.json {
                outln!("Signed in to {BOLD}{url}{BOLD:#}, which has {}.", count(tools, "tool"));
            }
            done.push(json!({"upstream": url, "tools": tools}));
        }
        context.finish().await;
        ensure!(!done.is_empty(), "no upstream of {} uses OAuth: give one `auth = {{ oauth = {{}} }}`", self.id);
        if global.json {
            output::json(&done)?;
        }
        Ok(Exit::Success)
    }
}

/// Gets a grant, and puts it where every node finds it.
pub async fn log_in(
    context: &CommandContext,
    site: &str,
    upstream: &UpstreamConfig,
    config: &OAuthConfig,
    port: Option<u16>,
    global: &Global,
) -> anyhow::Result<()> {
    ensure!(!upstream.lacks_secret, "a secret of this site is missing: `sitewarden check` shows which");
    let authority = Authority::discover(upstream, config).await?;
    let grant = if config.grant == OAuthGrant::ClientCredentials {
        authority.grant_to_client().await
    } else {
        let port = port.unwrap_or(if config.client_id.is_some() { REGISTERED_PORT } else { 0 });
        let callback = Callback::listen(port, "/callback".into()).await?;
        let (redirect_uri, state, verifier) = (callback.url.clone(), random_token(""), random_token(""));
        let client = authority.client(Some(&redirect_uri)).await?;
        let link = authority.authorization_url(&client, &redirect_uri, &state, &verifier)?;
        let instructions = format!(
            "Open this link, as the user that agents are to act as, and approve:\n\n  {BOLD}{link}{BOLD:#}\n\n\
             If the browser is on another machine, paste the address that it ends on. It is not shown."
        );
        let if_ours = move |query: &str| (parameter(query, "state")? == state).then(|| query.to_owned());
        let query = callback
            .wait(&instructions, global, if_ours, |_| None)
            .await?
            .context("no answer came within 10 minutes")?;
        authority.check_answer_from(parameter(&query, "iss").as_deref())?;
        let reason =
            || parameter(&query, "error_description").or(parameter(&query, "error")).unwrap_or("no code came".into());
        let code =
            parameter(&query, "code").ok_or_else(|| anyhow!("the request was declined: {:.200}", plain(&reason())))?;
        authority.redeem(client, &code, &redirect_uri, &verifier).await
    };
    let grant = grant.context("its authorization server gave no token")?;
    GrantSlot::new(context.store(), site, upstream, config).save(&grant).await?;
    if grant.is_final(config) {
        anstream::eprintln!("It gave no refresh token, so this must be done again when the access token expires.");
    }
    let detail = format!("Signed in to {} through {:.200}.", upstream.origin(), authority.issuer());
    context.admin().record(Some(site), "site login", &detail).await?;
    Ok(())
}
