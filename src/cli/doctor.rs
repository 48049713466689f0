//! `doctor`: trying each step to a site.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::timeout;

use super::output::{self, BAD, outln, plain, some_of};
use super::workshop::{self, Desk, Workshop};
use super::{BOLD, CommandResult, Exit, GOOD, Global};
use crate::catalog::CatalogCache;
use crate::config::UpstreamConfig;
use crate::gateway::Site;
use crate::policy::Role;
use crate::text::count;
use crate::toml_schema::Severity;
use crate::upstream::{Failure, FailureKind};

#[derive(Serialize)]
struct Step {
    step: &'static str,
    ok: bool,
    detail: String,
    mend: Option<String>,
}

#[derive(Default, Serialize)]
struct Examination {
    site: String,
    upstream: String,
    steps: Vec<Step>,
}

impl Examination {
    fn passed(&mut self, step: &'static str, detail: impl Into<String>) {
        self.steps.push(Step { step, ok: true, detail: detail.into(), mend: None });
    }

    fn failed(&mut self, step: &'static str, detail: impl Into<String>, mend: impl Into<String>) {
        self.steps.push(Step { step, ok: false, detail: detail.into(), mend: Some(mend.into()) });
    }

    fn is_well(&self) -> bool {
        self.steps.iter().all(|step| step.ok)
    }
}

pub fn doctor(global: &Global, id: Option<&str>) -> CommandResult {
    let desk = Desk::of(workshop::load(global, None, Severity::Error)?.config)?;
    let workshop = Workshop::with(&desk.state, desk.config)?;
    let examine = async |site: &Arc<Site>| {
        let mut all = Vec::new();
        if site
            .config
            .upstreams
            .iter()
            .any(|mount| mount.upstream.as_ref().is_none_or(|upstream| upstream.lacks_secret))
        {
            let mut found =
                Examination { site: site.id().into(), upstream: site.config.url.clone(), steps: Vec::new() };
            found.failed("secrets", "a secret of this site is missing", "`sitewarden check` shows which");
            return vec![found];
        }
        for (index, feed) in site.feeds().enumerate() {
            let mut found =
                Examination { site: site.id().into(), upstream: feed.upstream.config.origin(), steps: Vec::new() };
            if reach(&feed.upstream.config, &mut found).await.is_some() {
                talk(&workshop, site, index, feed, &mut found).await;
            }
            found.steps.iter_mut().for_each(|step| step.detail = workshop.config().masker.text(&step.detail).into());
            all.push(found);
        }
        all
    };
    let all: Vec<_> = workshop.visit(&workshop.sites(id)?, examine).into_iter().flatten().collect();
    let ill = all.iter().filter(|one| !one.is_well()).count();
    if global.json {
        return output::json(&all).map(|()| Exit::finding_if(ill > 0));
    }
    for one in all.iter().filter(|one| all.len() <= 5 || !one.is_well()) {
        outln!("{BOLD}{}{BOLD:#} at {}", one.site, one.upstream);
        for Step { step, ok, detail, mend } in &one.steps {
            let (style, mark) = if *ok { (GOOD, "ok  ") } else { (BAD, "FAIL") };
            outln!("  {style}{mark}{style:#}  {step:10}  {}", plain(detail));
            if let Some(mend) = mend {
                outln!("        {BOLD}{:10}{BOLD:#}  {mend}", "To mend");
            }
        }
        outln!("");
    }
    match all.len() {
        0 => outln!("There are no sites yet. Add one with `sitewarden site add ID URL`."),
        tried => outln!("{} of {} well.", tried - ill, count(tried, "upstream")),
    }
    Ok(Exit::finding_if(ill > 0))
}

async fn reach(config: &UpstreamConfig, found: &mut Examination) -> Option<()> {
    let (host, port) = (config.url.host_str()?.trim_matches(['[', ']']), config.url.port_or_known_default()?);
    let resolved = tokio::net::lookup_host((host, port)).await.map(Vec::from_iter);
    let addresses = resolved
        .map_err(|error| {
            found.failed(
                "DNS",
                format!("{host} does not resolve: {error}"),
                "Check the spelling of the host, and the domain's DNS records.",
            )
        })
        .ok()?;
    found.passed("DNS", some_of(&addresses.iter().map(|address| address.ip().to_string()).collect::<Vec<_>>(), 3));
    let connected = timeout(Duration::from_secs(10), tokio::net::TcpStream::connect(&*addresses))
        .await
        .map_err(std::io::Error::from)
        .flatten();
    let mend = "See whether the web server runs, and whether a firewall lets this machine through.";
    connected.map_err(|error| found.failed("Connection", format!("port {port}: {error}"), mend)).ok()?;
    found.passed("Connection", format!("port {port}"));
    Some(())
}

async fn talk(workshop: &Workshop, site: &Site, index: usize, feed: &CatalogCache, found: &mut Examination) {
    let config = &feed.upstream.config;
    if config.http_tools.is_some() {
        return found.passed("List", "its tools are declared in a file, and none was called");
    }
    let hello = feed.upstream.hello().await;
    if let Err(failure @ Failure { kind: FailureKind::Unreachable, .. }) = &hello {
        return found.failed(
            "TLS",
            &failure.cause,
            "Renew the certificate, or have it cover this host name. For a private certificate, set `ca_file`.",
        );
    }
    found.passed("TLS", if config.url.scheme() == "https" { "the certificate is trusted" } else { "not used" });
    let hello = match hello {
        Ok(hello) => hello,
        Err(failure) if failure.kind == FailureKind::SignIn => {
            return found.failed("Sign-in", &failure.cause, mend_sign_in(config, &failure));
        }
        Err(failure) => return found.failed("Handshake", &failure.cause, mend_handshake(&failure)),
    };
    found.passed(
        "Sign-in",
        if config.headers.is_empty() { "none is configured, and none was asked for" } else { "accepted" },
    );
    found.passed("Handshake", hello.revision.map(|revision| format!("MCP {revision}")).unwrap_or_default());
    let catalog = match feed.refresh(&workshop.controls).await {
        Ok(catalog) => catalog,
        Err(failure) => return found.failed("List", &failure.cause, mend_handshake(&failure)),
    };
    let view = site.view(workshop.config(), None, &workshop.controls);
    let on = view.offers_of(index).filter(|offer| offer.is_listed()).count();
    found.passed("List", format!("{}, {on} on under the site's policies", count(catalog.tools.len(), "tool")));
    catalog.problems.iter().for_each(|problem| found.passed("Note", problem));

    // Any WordPress user can list tools. Only a call shows whether this one may use them.
    let tells_context = |offer: &&Arc<crate::gateway::CompiledTool>| {
        matches!(offer.rules.role, Some(Role::StatesLimits)) && offer.is_listed()
    };
    if let Some(offer) = view.offers_of(index).find(tells_context) {
        match feed.ask_tool(&offer.definition.name, &crate::json::Json::empty_object()).await {
            Some(_) => found.passed("Permission", format!("{} answers", offer.definition.name)),
            None => found.failed(
                "Permission",
                format!("{} fails", offer.definition.name),
                "A subscriber can list tools but call none. Give this WordPress user a role that the plugin accepts.",
            ),
        }
    }
}

fn mend_sign_in(config: &UpstreamConfig, failure: &Failure) -> &'static str {
    if failure.cause.contains("firewall") {
        "Allow this machine's address in the site's firewall or security plugin."
    } else if config.headers.is_empty() {
        "Give the upstream an `auth`, or the header that the plugin asks for."
    } else if config.url.scheme() == "http" {
        "WordPress accepts Application Passwords only over HTTPS, so use the https:// URL. Otherwise make a new password or token."
    } else {
        "Make a new Application Password under Users, Profile (the login password does not work), or a new token: Uncanny Automator's last a day. \
         If it is right, the host strips the Authorization header: on Apache, add `CGIPassAuth On` to .htaccess."
    }
}

fn mend_handshake(failure: &Failure) -> &'static str {
    let mends = [
        ("redirects", "Put the address that it redirects to in the upstream's url."),
        (
            "permalinks",
            "With plain permalinks, /wp-json/ROUTE is the home page. Use https://SITE/?rest_route=/ROUTE, which `sitewarden site add` finds by itself.",
        ),
        (
            "no such route",
            "Activate the MCP plugin and switch its server on. If the site has renamed the route, use the new one.",
        ),
        ("maintenance", "Wait for the update to end, or remove the site's .maintenance file."),
        ("error log", "A plugin has a fatal error: look in the site's PHP error log."),
        ("empty body", "Another plugin ends the request early. Exempt the REST API from caching and security plugins."),
        ("in time", "The site is slow. See to its load, or raise the upstream's `timeout`."),
        ("within", "The site is slow. See to its load, or raise the upstream's `timeout`."),
        (
            "session",
            "Give Sitewarden a WordPress user of its own, and set session = \"shared\": a user has only 32 sessions.",
        ),
    ];
    mends
        .iter()
        .find(|(sign, _)| failure.cause.contains(sign))
        .map_or("Check that the URL is the site's MCP endpoint, and that `protocol` is \"auto\".", |(_, mend)| mend)
}
