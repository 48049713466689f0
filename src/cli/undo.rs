//! `undo`.

use std::time::Duration;

use anyhow::ensure;

use super::context::CommandContext;
use super::filters::Filters;
use super::output::{self, BAD, outln, plain};
use super::rows::print_rows;
use super::{CommandResult, Exit, GOOD, Global, WARN};
use crate::admin::{UndoOptions, UndoResult, UndoStep, Write, undo_summary};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  sitewarden undo 3f9c0a1b7d2e4c6a8b5f0e1d\n  sitewarden undo --caller agent --since 1h --dry-run"
)]
#[command(group(clap::ArgGroup::new("writes").required(true).multiple(true).args(["id", "site", "caller", "subject", "tool", "request_id", "since"])))]
pub struct Undo {
    /// A write's request id, as `audit search` shows it, or a rollout's id
    #[arg(conflicts_with = "Filters")]
    id: Option<String>,
    /// Only show what would be done
    #[arg(long)]
    dry_run: bool,
    /// Also overwrite fields that have changed since
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Undo {
    pub async fn run(self, global: &Global) -> CommandResult {
        let context = CommandContext::despite_mistakes(global).await?;
        let rollout = match &self.id {
            Some(id) => context.store().rollout(id.trim()).await?,
            None => None,
        };
        if let Some(rollout) = rollout.as_ref().filter(|_| !self.dry_run) {
            context.admin().settle_rollout(rollout).await?;
        }
        let writes = match &rollout {
            Some(rollout) => context.admin().writes_of(rollout).await?,
            None => self.writes(&context).await?,
        };
        ensure!(
            self.id.is_none() || rollout.is_some() || !writes.is_empty(),
            "no write has this request id: `sitewarden audit search` shows them"
        );
        let options = UndoOptions { is_dry_run: self.dry_run, is_forced: self.force };
        let steps = context.admin().undo(writes, options).await;
        context.finish().await;
        let steps = steps?;
        match (global.json, steps.is_empty()) {
            (true, _) => output::json(&steps)?,
            (false, true) => outln!("No write matches."),
            (false, false) => self.print(&steps)?,
        }
        let is_wanting = |step: &UndoStep| match step.result {
            UndoResult::Irreversible => self.id.is_some(),
            UndoResult::AlreadyUndone => self.id.is_some() && rollout.is_none(),
            result => result.is_left(),
        };
        Ok(Exit::finding_if(steps.iter().any(is_wanting)))
    }

    async fn writes(&self, context: &CommandContext) -> anyhow::Result<Vec<Write>> {
        let id = self.id.as_deref().map(str::trim);
        if let Some(id) = id
            && let Some(head) = context.store().undoable(id, context.config().audit.undo.0).await?
        {
            return Ok(vec![Write::kept(head)]);
        }
        // A running server's last records reach the file within this time.
        tokio::time::sleep(Duration::from_millis(100)).await;
        context
            .admin()
            .writes(self.filters.filter(context.config())?.with("request_id", id), self.filters.dirs(context.config())?)
            .await
    }

    fn print(&self, steps: &[UndoStep]) -> anyhow::Result<()> {
        for UndoStep { write, result, notes, fields } in steps {
            let style = match result {
                UndoResult::Undone | UndoResult::WouldUndo | UndoResult::AlreadyUndone => GOOD,
                UndoResult::Irreversible => WARN,
                _ => BAD,
            };
            let Write { request_id, time, site, actor, tool, target, .. } = write;
            outln!(
                "{style}{:16}{style:#}  {request_id}  {time:.0}  {} by {} on {site}",
                result.words(),
                plain(tool),
                plain(actor)
            );
            [target]
                .into_iter()
                .chain(notes)
                .filter(|line| !line.is_empty())
                .try_for_each(|note| anyhow::Ok(outln!("  {}", plain(note))))?;
            if *result != UndoResult::AlreadyUndone {
                let labels = if matches!(result, UndoResult::Undone | UndoResult::Partial) {
                    ["was", "set to"]
                } else {
                    ["is", "old value"]
                };
                print_rows(fields, labels, Some(200))?;
            }
        }
        outln!("\n{}", undo_summary(steps));
        if !self.force && steps.iter().any(|step| matches!(step.result, UndoResult::ChangedSince | UndoResult::Unknown))
        {
            outln!("With --force, the old values are sent whatever has happened since.");
        }
        if self.dry_run {
            outln!("This was a dry run, and has changed nothing.");
        }
        Ok(())
    }
}
