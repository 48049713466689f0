//! `status`: what is wrong now.

use std::collections::BTreeMap;

use serde_json::json;

use super::output::{self, BAD, outln, plain};
use super::workshop::{Desk, Workshop};
use super::{BOLD, CommandResult, Exit, GOOD, Global, QUIET, WARN};
use crate::gateway::{NodeStatus, changes_across};
use crate::store::approvals;
use crate::text::{count, sentence};
use crate::upstream::Status;

pub fn status(global: &Global) -> CommandResult {
    let Desk { config, state } = Desk::open(global)?;
    let (nodes, workshop) = (NodeStatus::all(&state)?, Workshop::with(&state, config)?);
    workshop.recall(workshop.snapshot.sites());
    let mut troubles: Vec<_> = nodes
        .iter()
        .flat_map(|(node, status)| status.troubles().into_iter().map(move |trouble| format!("{node}: {trouble}")))
        .collect();
    if nodes.is_empty() {
        troubles.push("No server is running.".into());
    }
    let known =
        || nodes.iter().flat_map(|(_, node)| &node.sites).filter(|(id, _)| workshop.snapshot.site(id).is_some());
    let down: BTreeMap<_, _> =
        known().filter(|(_, site)| site.status == Status::Down).map(|(id, site)| (id, &site.trouble)).collect();
    troubles.extend(down.iter().map(|(id, cause)| {
        format!("{id} is down: {} See `sitewarden doctor {id}`.", sentence(cause.as_deref().unwrap_or_default()))
    }));

    let mut notes: Vec<_> = workshop.controls.freezes.iter().map(|freeze| freeze.sentence()).collect();
    let waiting = state.approvals()?.iter().filter(|approval| approval.status == approvals::Status::Waiting).count();
    notes.extend(
        (waiting > 0)
            .then(|| format!("Waiting for approval: {}. See `sitewarden approval list`.", count(waiting, "call"))),
    );
    let changed = changes_across(workshop.snapshot.sites(), &workshop.controls).len();
    notes.extend(
        (changed > 0)
            .then(|| format!("To review: {}. See `sitewarden site review`.", count(changed, "changed definition"))),
    );

    if global.json {
        let nodes: BTreeMap<_, _> = nodes.iter().map(|(node, status)| (node, status)).collect();
        let freezes = &workshop.controls.freezes;
        output::json(
            &json!({"ok": troubles.is_empty(), "troubles": troubles, "nodes": nodes, "freezes": freezes, "approvals_waiting": waiting, "definitions_changed": changed}),
        )?;
        return Ok(Exit::finding_if(!troubles.is_empty()));
    }
    for (node, status) in &nodes {
        outln!(
            "{BOLD}{node}{BOLD:#} runs {} {QUIET}with the audit log at {}{QUIET:#}",
            status.version,
            status.audit_head
        );
    }
    let tried = known().map(|(id, _)| id).collect::<std::collections::BTreeSet<_>>().len();
    let sites = workshop.config().sites.len();
    outln!(
        "{}: {} up, {} down, {} not tried yet.",
        count(sites, "site"),
        tried - down.len(),
        down.len(),
        sites - tried
    );
    for (style, text) in troubles.iter().map(|text| (BAD, text)).chain(notes.iter().map(|text| (WARN, text))) {
        outln!("{style}!{style:#} {}", plain(text));
    }
    if troubles.is_empty() && notes.is_empty() {
        outln!("{GOOD}Nothing is wrong.{GOOD:#}");
    }
    Ok(Exit::finding_if(!troubles.is_empty()))
}
