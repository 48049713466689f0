//! `status`: what is wrong now.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use serde_json::json;

use super::context::{CommandContext, load_stored};
use super::output::{self, BAD, outln, plain};
use super::{BOLD, CommandResult, Exit, GOOD, Global, QUIET, WARN};
use crate::config::Config;
use crate::gateway::{NodeStatus, changes_across};
use crate::net::Client;
use crate::server;
use crate::store::approvals::ApprovalStatus;
use crate::text::{count, sentence};
use crate::upstream::HealthStatus;

pub async fn status(global: &Global) -> CommandResult {
    let context = CommandContext::despite_mistakes(global).await?;
    let (mut nodes, controls) = (NodeStatus::all(context.store()).await?, context.controls());
    load_stored(&context.snapshot).await?;
    // On a full disk the node cannot put its status into the store.
    let is_running_here = server::is_running(context.config());
    if is_running_here && let Ok(mut status) = ask_local_node(context.config()).await {
        let node = context.gateway.node();
        status.sites.extend(nodes.remove(node).into_iter().flat_map(|stored| stored.sites));
        nodes.insert(node.into(), status);
    }
    let mut problems: Vec<_> = nodes
        .iter()
        .flat_map(|(node, status)| status.problems().into_iter().map(move |problem| format!("{node}: {problem}")))
        .collect();
    if nodes.is_empty() {
        problems.push(
            if is_running_here { "A server is running, but does not answer." } else { "No server is running." }.into(),
        );
    }
    let known = || nodes.values().flat_map(|node| &node.sites).filter(|(id, _)| context.snapshot.site(id).is_some());
    let down: BTreeMap<_, _> =
        known().filter(|(_, site)| site.status == HealthStatus::Down).map(|(id, site)| (id, &site.cause)).collect();
    problems.extend(down.iter().map(|(id, cause)| {
        format!("{id} is down: {} See `sitewarden doctor {id}`.", sentence(cause.as_deref().unwrap_or_default()))
    }));

    let mut notes: Vec<_> = controls.freezes().map(|freeze| freeze.sentence()).collect();
    let waiting =
        context.store().approvals().await?.iter().filter(|approval| approval.status == ApprovalStatus::Waiting).count();
    notes.extend(
        (waiting > 0)
            .then(|| format!("Waiting for approval: {}. See `sitewarden approval list`.", count(waiting, "call"))),
    );
    let changed = changes_across(context.snapshot.sites(), &controls).len();
    notes.extend(
        (changed > 0)
            .then(|| format!("To review: {}. See `sitewarden site review`.", count(changed, "changed definition"))),
    );

    if global.json {
        let freezes: Vec<_> = controls.freezes().collect();
        output::json(
            &json!({"ok": problems.is_empty(), "troubles": problems, "nodes": nodes, "freezes": freezes, "approvals_waiting": waiting, "definitions_changed": changed}),
        )?;
        return Ok(Exit::finding_if(!problems.is_empty()));
    }
    for (node, status) in &nodes {
        outln!(
            "{BOLD}{node}{BOLD:#} runs {} {QUIET}with the audit log at {}{QUIET:#}",
            status.version,
            status.audit_head
        );
    }
    let tried = known().map(|(id, _)| id).collect::<std::collections::BTreeSet<_>>().len();
    let sites = context.config().sites.len();
    outln!(
        "{}: {} up, {} down, {} not tried yet.",
        count(sites, "site"),
        tried - down.len(),
        down.len(),
        sites - tried
    );
    for (style, text) in problems.iter().map(|text| (BAD, text)).chain(notes.iter().map(|text| (WARN, text))) {
        outln!("{style}!{style:#} {}", plain(text));
    }
    if problems.is_empty() && notes.is_empty() {
        outln!("{GOOD}Nothing is wrong.{GOOD:#}");
    }
    Ok(Exit::finding_if(!problems.is_empty()))
}

async fn ask_local_node(config: &Config) -> anyhow::Result<NodeStatus> {
    let mut address = config.admin_listen;
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { IpAddr::from(Ipv4Addr::LOCALHOST) } else { Ipv6Addr::LOCALHOST.into() });
    }

    Client::local().get_json(&format!("http://{address}/status"), 1 << 20, Duration::from_secs(2)).await
}
