//! `grant`.

use anyhow::Context;
use serde_json::json;

use super::context::CommandContext;
use super::output::{self, outln};
use super::{CommandResult, Exit, Global};
use crate::admin::GrantFilter;
use crate::store::grants;

#[derive(clap::Subcommand)]
pub enum Grant {
    /// List the clients that have signed in through OAuth
    List,
    /// End grants, within a second
    #[command(group = clap::ArgGroup::new("which").required(true).multiple(true))]
    Revoke {
        /// A grant's id
        #[arg(group = "which")]
        id: Option<String>,
        /// All grants of this caller
        #[arg(long, group = "which")]
        caller: Option<String>,
        /// All grants of this person, and their console sessions
        #[arg(long, group = "which")]
        subject: Option<String>,
    },
}

impl Grant {
    pub async fn run(self, global: &Global) -> CommandResult {
        let context = CommandContext::despite_mistakes(global).await?;
        let Self::Revoke { id, caller, subject } = self else { return list_grants(&context, global).await };
        let filter = GrantFilter { id: id.as_deref(), caller: caller.as_deref(), subject: subject.as_deref() };
        let revoked = context
            .admin()
            .revoke_grants(filter)
            .await?
            .context("there is no such grant: `sitewarden grant list` shows them")?;
        if global.json {
            output::json(&json!({"grants": revoked.grants}))?
        } else {
            outln!("{}", output::plain(&revoked.summary))
        }
        // The name may be misspelt.
        Ok(Exit::finding_if(revoked.grants == 0))
    }
}

async fn list_grants(context: &CommandContext, global: &Global) -> CommandResult {
    let mut grants = context.store().grants().await?;
    grants.retain(|grant| !context.controls().is_revoked(&grant.id));
    if global.json {
        let describe = |grant: &grants::Grant| {
            json!({"id": grant.id, "caller": grant.caller, "subject": grant.subject, "client": grant.client_name, "endpoint": grant.endpoint,
                "created": grant.created, "refreshed": grant.refreshed})
        };
        output::json(&grants.iter().map(describe).collect::<Vec<_>>())?;
    } else {
        let row = |grant: &grants::Grant| {
            [
                &grant.id,
                &grant.caller,
                grant.subject.as_deref().unwrap_or_default(),
                &grant.client_name,
                grant.reach(),
                &format!("{:.0}", grant.refreshed),
            ]
            .map(String::from)
        };
        output::table(
            ["ID", "CALLER", "PERSON", "CLIENT", "REACHES", "LAST REFRESHED"],
            grants.iter().map(row),
            "No client has signed in.",
        )?;
    }
    Ok(Exit::Success)
}
