//! `grant`.

use anyhow::ensure;
use serde_json::json;

use super::output::{self, outln};
use super::workshop::Desk;
use super::{CommandResult, Exit, Global};
use crate::store::grants;
use crate::text::count;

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
        /// All grants of this person
        #[arg(long, group = "which")]
        subject: Option<String>,
    },
}

impl Grant {
    pub fn run(self, global: &Global) -> CommandResult {
        let desk = Desk::open(global)?;
        let Self::Revoke { id, caller, subject } = self else { return list_grants(&desk, global) };
        let fits = |wanted: &Option<String>, own: Option<&String>| {
            wanted.as_ref().is_none_or(|wanted| own.is_some_and(|own| own.eq_ignore_ascii_case(wanted)))
        };
        let ended = desk.end_grants(|grant| {
            fits(&id, Some(&grant.id)) && fits(&caller, Some(&grant.caller)) && fits(&subject, grant.subject.as_ref())
        })?;
        ensure!(ended > 0, "there is no such grant: `sitewarden grant list` shows them");
        let done = format!(
            "Ended {} of {}.",
            count(ended, "grant"),
            [id, caller, subject].into_iter().flatten().collect::<Vec<_>>().join(", ")
        );
        desk.record(None, "grant revoke", &done)?;
        if global.json {
            output::json(&json!({"grants": ended}))?
        } else {
            outln!("{done}")
        }
        Ok(Exit::Success)
    }
}

fn list_grants(desk: &Desk, global: &Global) -> CommandResult {
    let grants = desk.state.grants()?;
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
