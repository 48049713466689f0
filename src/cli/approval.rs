//! `approval`.

use serde::Serialize;
use serde_json::value::RawValue;

use super::context::CommandContext;
use super::output::{self, outln, plain};
use super::rows::print_rows;
use super::{BOLD, CommandResult, Exit, Global};
use crate::admin::{CallView, Row};
use crate::store::approvals::{self, ApprovalStatus};

#[derive(clap::Subcommand)]
pub enum Approval {
    /// Show the calls that wait, whole and with secrets masked
    List {
        /// Also those that have been approved but not run, or denied
        #[arg(long)]
        all: bool,
    },
    /// Let a waiting call run once
    Approve(Decision),
    /// Refuse a call that has not run
    Deny(Decision),
}

#[derive(clap::Args)]
pub struct Decision {
    /// As `approval list` shows it
    id: String,
    /// Kept in the audit log. The agent sees the reason for a denial
    #[arg(long)]
    reason: Option<String>,
}

impl Approval {
    pub async fn run(self, global: &Global) -> CommandResult {
        let context = CommandContext::despite_mistakes(global).await?;
        let (Decision { id, reason }, status) = match self {
            Self::List { all } => return list(&context, global, all).await,
            Self::Approve(decision) => (decision, ApprovalStatus::Approved),
            Self::Deny(decision) => (decision, ApprovalStatus::Denied),
        };
        let decided = context.admin().decide(&id, status, &context.identity, reason.as_deref()).await??;
        if global.json {
            output::json(&decided)?
        } else {
            outln!("{}", plain(&decided.sentence()))
        }
        Ok(Exit::Success)
    }
}

/// The arguments stay text, so that an approver sees the very numbers that will be sent.
#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    approval: approvals::Approval,
    arguments: Option<Box<RawValue>>,
    changes: Vec<Row>,
    unchanged: Vec<Row>,
    is_unreadable: bool,
}

async fn list(context: &CommandContext, global: &Global, all: bool) -> CommandResult {
    let mut listed = Vec::new();
    for approval in context
        .store()
        .approvals()
        .await?
        .into_iter()
        .filter(|approval| all || approval.status == ApprovalStatus::Waiting)
    {
        let call = context.store().waiting_call(&approval.id).await?;
        listed.push(match call.map(|call| CallView::of(&call, context.config())).transpose()? {
            Some(CallView { arguments, changes, unchanged, is_unreadable }) => {
                Listed { approval, arguments: arguments.value().deserialize(), changes, unchanged, is_unreadable }
            }
            None => {
                Listed { approval, arguments: None, changes: Vec::new(), unchanged: Vec::new(), is_unreadable: false }
            }
        });
    }
    if global.json {
        return output::json(&listed).map(|()| Exit::Success);
    }
    if listed.is_empty() {
        outln!("No call is waiting.");
    }
    for Listed { approval, changes, unchanged, is_unreadable, .. } in listed {
        outln!("{BOLD}{}{BOLD:#}  {}, until {:.0}", approval.id, approval.progress(), approval.expires);
        outln!("  {} Its level is {}.", plain(&approval.request(&approval.site)), approval.level);
        for rule in &approval.rules {
            outln!("  {}", plain(rule));
        }
        if let Some(by) = &approval.decided_by {
            outln!("  Answered by {}", plain(by));
        }
        if is_unreadable {
            outln!("  The target could not be read, so what it holds now is not known.");
        }
        print_rows(&changes, ["is", "would be"], None)?;
        print_rows(&unchanged, ["is", ""], None)?;
        outln!("");
    }
    Ok(Exit::Success)
}
