//! Bringing one site in, or up to date: what `site add` and each row of `site import` do.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::discover::{DiscoverError, Discovered, Existing, Prober};
use super::plugins::presets_for;
use super::probe::{check_sign_in, offered_by};
use super::spec::{Auth, Credentials, Password, SiteSpec, is_address_of};
use super::write;
use crate::cli::context::CommandContext;
use crate::config::{Roots, SiteConfig, TransportConfig, UpstreamConfig};
use crate::gateway::Site;
use crate::string_enum::string_enum;
use crate::upstream::FailureKind;

string_enum! {
    pub enum Outcome {
        Added = "added",
        Updated = "updated",
        Unchanged = "unchanged",
        Failed = "failed",
    }
}

pub struct Onboarded {
    pub outcome: Outcome,
    pub file: PathBuf,
    pub found: Discovered,
}

fn upstreams(site: &SiteConfig) -> impl Iterator<Item = &UpstreamConfig> {
    site.upstreams.iter().filter_map(|mount| mount.upstream.as_deref())
}

pub fn stored_password(site: &SiteConfig) -> Option<Password> {
    upstreams(site).find_map(Password::of)
}

pub fn roots_for(spec: &SiteSpec, context: &CommandContext) -> anyhow::Result<Roots> {
    let Some(path) = &spec.ca_file else {
        return Ok(context
            .config()
            .sites
            .get(&spec.id)
            .and_then(|site| upstreams(site).find_map(|upstream| upstream.roots.clone())));
    };
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map(Some)
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Unless `adds_new`, a site that exists gains only a server whose token is given.
pub async fn onboard(spec: &SiteSpec, adds_new: bool, context: &CommandContext) -> Result<Onboarded, DiscoverError> {
    let (config, roots) = (context.config(), roots_for(spec, context)?);
    config.library.find_all(&spec.policies)?;
    let Some(site) = context.snapshot.site(&spec.id) else {
        let found = Prober::new(context, spec, &spec.credentials, &roots, Existing::default()).discover().await?;
        write::include_sites(config)?;
        return Ok(Onboarded { outcome: Outcome::Added, file: write::new_site(config, spec, &found)?, found });
    };
    if !spec.upstream.as_ref().or(spec.home.as_ref()).is_none_or(|url| is_address_of(url, &site.config)) {
        return Err(anyhow!(
            "`{}` exists with another address: edit {}, or remove the site first",
            spec.id,
            site.config.source.name
        )
        .into());
    }
    check_new_credentials(spec, &site.config, context, false).await?;
    let mut found = find_new(spec, site, &roots, context).await?;
    let is_token_for_new_server = found.servers.iter().any(|server| server.auth.is_token());
    if !adds_new {
        keep_only_token_servers(&mut found, is_token_for_new_server);
    }
    if !is_token_for_new_server {
        check_new_credentials(spec, &site.config, context, true).await?;
    }
    let is_token_used =
        is_token_for_new_server || upstreams(&site.config).any(|upstream| Auth::of(upstream).is_token());
    if spec.credentials.token.is_some() && !is_token_used {
        let notes: String = found.notes.iter().map(|note| format!(" {}", crate::text::sentence(note))).collect();
        return Err(anyhow!("no server of the site takes this token, so the site was left as it is.{notes}").into());
    }
    let has_changed = write::update_site(config, &site.config, spec, &found, !is_token_for_new_server)?;
    let outcome = if has_changed { Outcome::Updated } else { Outcome::Unchanged };
    Ok(Onboarded { outcome, file: site.config.source.name.clone().into(), found })
}

/// A sheet that is imported to change passwords must not switch tools on.
fn keep_only_token_servers(found: &mut Discovered, has_one: bool) {
    if found.servers.iter().any(|server| !server.auth.is_token()) || !(has_one || found.presets.is_empty()) {
        found.notes.push("it has further tools, which `--add-new` would bring in".into());
    }
    found.servers.retain(|server| server.auth.is_token());
    found.presets.retain(|_| has_one);
}

/// An old copy of a sheet, or a slip, must not replace the only copy of a secret that works.
async fn check_new_credentials(
    spec: &SiteSpec,
    site: &SiteConfig,
    context: &CommandContext,
    is_token: bool,
) -> anyhow::Result<()> {
    let Some(current) = upstreams(site)
        .find(|upstream| if is_token { Auth::of(upstream).is_token() } else { Auth::of(upstream) == Auth::Password })
    else {
        return Ok(());
    };
    let mut changed = current.clone();
    spec.credentials.sign_in(&mut changed, &Auth::of(current))?;
    let is_in_use = upstreams(site).any(|upstream| upstream.auth_headers.values().eq(changed.auth_headers.values()));
    if is_in_use {
        return Ok(());
    }
    let kind = if is_token { "token" } else { "password" };
    if let Err(failure) = check_sign_in(context, &site.id, changed).await? {
        ensure!(
            failure.kind == FailureKind::SignIn,
            "the new {kind} could not be checked, so the site was left as it is: {failure}"
        );
        anyhow::bail!("the site refuses this {kind}, so the site was left as it is");
    }
    Ok(())
}

/// The servers and presets that a site lacks. That nothing can be found now is no failure of a site that exists.
async fn find_new(
    spec: &SiteSpec,
    site: &Arc<Site>,
    roots: &Roots,
    context: &CommandContext,
) -> Result<Discovered, DiscoverError> {
    let (mut existing, mut presets) = (Existing::default(), Vec::new());
    let credentials = Credentials {
        password: spec.credentials.password.clone().or_else(|| stored_password(&site.config)),
        ..spec.credentials.clone()
    };
    // Under the new password, which the site's own upstreams do not have yet.
    let renewed = |mount: &crate::config::Mount| {
        let mut mount = mount.clone();
        if let Some(upstream) = mount.upstream.as_mut().filter(|upstream| Auth::of(upstream) == Auth::Password) {
            credentials.sign_in(Arc::make_mut(upstream), &Auth::Password)?;
        }
        anyhow::Ok(mount)
    };
    let mounts = site.config.upstreams.iter().map(renewed).collect::<anyhow::Result<_>>()?;
    let trial = context.gateway.trial_site(SiteConfig { upstreams: mounts, ..(*site.config).clone() })?;
    let loaded = trial.load(&context.controls(), 4 * trial.timeout()).await;
    for (index, mount) in trial.config.upstreams.iter().enumerate() {
        let Some(upstream) = &mount.upstream else { continue };
        let names = offered_by(context, &trial, index).await.names;
        let fitting = presets_for(&context.config().library, &upstream.url, &names)
            .into_iter()
            .filter(|(_, plugin)| plugin.prefix().is_none());
        presets.extend(fitting.map(|(preset, _)| preset.to_owned()));
        existing.names.extend(names.iter().map(|name| format!("{}{name}", mount.prefix)));
        existing.has_core |= !matches!(upstream.transport, TransportConfig::Mcp(_));
        existing.urls.push(upstream.url.clone());
    }
    trial.close_idle_sessions(Duration::ZERO).await;
    let found = match loaded {
        Err(failure) if failure.kind == FailureKind::SignIn && spec.credentials.token.is_none() => {
            Err(DiscoverError::Refused(failure))
        }
        // Without its present lists, whatever is found would seem new.
        Err(failure) if failure.kind != FailureKind::SignIn => Err(DiscoverError::Unreachable(failure)),
        _ => Prober::new(context, spec, &credentials, roots, existing).discover().await,
    };
    let mut found = match found {
        Err(DiscoverError::Unreachable(failure)) => Discovered {
            notes: vec![format!("it was not searched for anything new: {failure}")],
            ..Discovered::default()
        },
        found => found?,
    };
    found.presets.extend(presets);
    let library = &context.config().library;
    let in_use = library.expand(
        site.config.upstreams.iter().flat_map(|mount| &mount.policies).chain(&site.config.policies).map(String::as_str),
    );
    found.presets.retain(|preset| in_use.iter().all(|policy| policy.name != *preset));
    Ok(found)
}
