//! `audit erase`: on this node, on the others, and what is out of reach.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::context::CommandContext;
use super::filters::address;
use super::output::{self, byte_progress, describe_record, outln, progress};
use super::{CommandResult, Exit, Global, WARN};
use crate::audit::{self, Filter, Order};
use crate::gateway::NodeStatus;
use crate::store::erasures::{Erased, Erasure};
use crate::text::count;

const MAX_SHOWN: usize = 50;
const NODES_TIMEOUT: Duration = Duration::from_secs(300);
const OUT_OF_REACH: &str = "the sites and the resources that they list, backups, exports, the process log, \
    and what webhooks, trace collectors and AI clients were sent";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Erase {
    /// An e-mail address. It is found even where it was masked, hidden or cut off
    #[arg(long, value_name = "ADDRESS", group = "what", value_parser = address)]
    person: Option<String>,
    /// Whole words, found in any letter case, however they are escaped
    #[arg(long, value_name = "TEXT", group = "what")]
    matching: Option<String>,
    /// Only show what would go
    #[arg(long)]
    dry_run: bool,
}

impl Erase {
    pub async fn run(self, context: &CommandContext, global: &Global) -> CommandResult {
        let text = self.person.iter().chain(&self.matching).map(|text| text.trim()).collect::<String>();
        ensure!(
            text.len() >= 3 && text.chars().count() >= 2,
            "so short a text would erase almost everything: give at least 3 characters"
        );
        // A running server's last records reach the file within this time.
        sleep(Duration::from_millis(100)).await;
        let erasure = Erasure { text, by: context.operator.clone(), asked: Timestamp::now(), is_dry_run: self.dry_run };
        let bar = byte_progress(progress("Searching", audit::total_size(&audit::dir(context.config()))?));
        let (here, seqs) = context.gateway.erase(&erasure, bar).await?;
        let (others, behind) = on_other_nodes(context, &erasure, here).await?;
        let total = others.values().fold(here, |total, other| add(total, *other, self.dry_run));
        if total.freezes > 0 {
            // The server has a copy of the freezes, which it renews within this time.
            sleep(Duration::from_secs(1)).await;
        }
        let unreached = unreached(context, total, &behind, self.dry_run);
        if global.json {
            let Erased { records, undo, approvals, rollouts, freezes, .. } = total;
            let nodes = BTreeMap::from_iter(others.iter().map(|(node, erased)| (node, erased.records)));
            output::json(&json!({
                "records": records, "undo": undo, "approvals": approvals, "rollouts": rollouts, "freezes": freezes,
                "dry_run": self.dry_run, "seqs": seqs, "other_nodes": nodes, "nodes_behind": behind, "not_reached": unreached,
            }))?;
        } else {
            if self.dry_run {
                show(context, &seqs)?;
            }
            outln!("{} {}.", if self.dry_run { "This would erase" } else { "Erased" }, summary(total));
            for (node, erased) in &others {
                outln!("On {node}: {}.", count(erased.records, "record"));
            }
            for sentence in &unreached {
                outln!("{WARN}Not reached:{WARN:#} {sentence}");
            }
        }
        Ok(Exit::finding_if(!behind.is_empty() && !self.dry_run))
    }
}

/// Waits for those that are running. Returns what each has erased, and the nodes that have not.
async fn on_other_nodes(
    context: &CommandContext,
    erasure: &Erasure,
    here: Erased,
) -> anyhow::Result<(BTreeMap<String, Erased>, BTreeSet<String>)> {
    let (store, node, deadline) = (context.store(), context.gateway.node(), Instant::now() + NODES_TIMEOUT);
    if !store.is_shared {
        return Ok(Default::default());
    }
    let id = store.pass_on_erasure(erasure, node, here).await?;
    let behind = loop {
        let (behind, running) = (store.nodes_behind(&id).await?, NodeStatus::all(store).await?);
        if Instant::now() > deadline || !behind.iter().any(|node| running.contains_key(node)) {
            break behind;
        }
        sleep(Duration::from_millis(200)).await;
    };
    if erasure.is_dry_run {
        store.forget_erasure(&id).await?;
    }
    let mut others = store.erased_by_node(&id).await?;
    others.remove(node);
    Ok((others, behind))
}

fn add(total: Erased, other: Erased, is_dry_run: bool) -> Erased {
    // In a dry run, every node finds much the same in the store that they share.
    let shared = |total: u64, other: u64| if is_dry_run { total.max(other) } else { total + other };
    Erased {
        records: total.records + other.records,
        kept: total.kept + other.kept,
        undo: shared(total.undo, other.undo),
        approvals: shared(total.approvals, other.approvals),
        rollouts: shared(total.rollouts, other.rollouts),
        freezes: shared(total.freezes, other.freezes),
    }
}

fn show(context: &CommandContext, seqs: &BTreeSet<u64>) -> anyhow::Result<()> {
    let (shown, mut outcome) = (BTreeSet::from_iter(seqs.iter().take(MAX_SHOWN)), Ok(()));
    let filter = Filter::default().before(Some(shown.last().map_or(0, |last| *last + 1)));
    audit::search(&audit::dir(context.config()), &filter, Order::OldestFirst, |line, _| {
        if shown.contains(&line.seq) {
            outcome = describe_record(&line, &mut io::stdout());
        }
        if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    if seqs.len() > shown.len() {
        outln!("And {}.", count(seqs.len() - shown.len(), "more record"));
    }
    Ok(outcome?)
}

fn summary(Erased { records, undo, approvals, rollouts, freezes, .. }: Erased) -> String {
    let others = [
        (undo, "the old values of", "write", ", which then cannot be undone"),
        (approvals, "the details of", "approval", ", which is then denied"),
        (rollouts, "the details of", "rollout", ", which then stops"),
        (freezes, "the reason of", "freeze", ", which stays in force"),
    ];
    let others = others.into_iter().filter(|(number, ..)| *number > 0);
    let others = others.map(|(number, what, noun, effect)| format!(", and {what} {}{effect}", count(number, noun)));
    format!("the arguments and output of {}{}", count(records, "record"), String::from_iter(others))
}

fn unreached(context: &CommandContext, total: Erased, behind: &BTreeSet<String>, is_dry_run: bool) -> Vec<String> {
    let later = if is_dry_run { "" } else { " It takes this erasure up by itself if it runs within 30 days." };
    let mut sentences =
        Vec::from_iter(behind.iter().map(|node| format!("the node {node}, which has not answered.{later}")));
    if total.kept > 0 {
        sentences.push(format!(
            "{} with it in the part that the chain covers, such as `subject`. Retention removes those.",
            count(total.kept, "record")
        ));
    }
    let snapshots = if context.store().is_shared { "the shared store's own files, " } else { "" };
    sentences.push(format!("{snapshots}{OUT_OF_REACH}."));
    sentences
}
