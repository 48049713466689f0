//! `approval`, `freeze` and `unfreeze`.

use anyhow::{Context, bail};
use serde_json::json;

use super::output::{self, plain, say};
use super::workshop::{self, Desk};
use super::{BOLD, Done, Exit, Global, QUIET};
use crate::console::shown_arguments;
use crate::policy::Selector;
use crate::store::approvals::Status;
use crate::store::controls::{self, Scope};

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
    pub fn run(self, global: &Global) -> Done {
        let desk = Desk::open(global)?;
        let (Decision { id, reason }, status) = match self {
            Self::List { all } => return list(&desk, global, all),
            Self::Approve(decision) => (decision, Status::Approved),
            Self::Deny(decision) => (decision, Status::Denied),
        };
        let reason = reason.map(|reason| desk.config.masker.text(&reason).into_owned());
        let Some(decided) = desk.state.decide_approval(&id, status, &desk.operator(), reason.as_deref())? else {
            let known = desk
                .state
                .approval(&id)?
                .context("there is no approval with exactly this id: it may have run or expired")?;
            bail!("this call is {} already", known.status);
        };
        desk.record(Some(&decided.site), decided.command(), &decided.sentence())?;
        if global.json {
            output::json(&decided)?
        } else {
            say!("{}", plain(&decided.sentence()))
        }
        Ok(Exit::Fine)
    }
}

fn list(desk: &Desk, global: &Global, all: bool) -> Done {
    let mut listed = Vec::new();
    for approval in desk.state.approvals()?.into_iter().filter(|approval| all || approval.status == Status::Waiting) {
        let arguments = desk.state.waiting_call(&approval.id)?.map(|call| shown_arguments(&call, &desk.config));
        let arguments = arguments.and_then(|arguments| arguments.value().deserialize::<serde_json::Value>());
        listed.push((approval, arguments.unwrap_or_default()));
    }
    if global.json {
        let with_arguments = |(approval, arguments): (_, serde_json::Value)| {
            let mut described = json!(approval);
            described.as_object_mut().map(|members| members.insert("arguments".into(), arguments));
            described
        };
        return output::json(&listed.into_iter().map(with_arguments).collect::<Vec<_>>()).map(|()| Exit::Fine);
    }
    if listed.is_empty() {
        say!("No call is waiting.");
    }
    for (approval, arguments) in listed {
        let (actor, action, items) = (plain(approval.actor()), plain(approval.action()), approval.extent());
        say!("{BOLD}{}{BOLD:#}  {}, until {:.0}", approval.id, approval.status, approval.expires);
        say!(
            "  {actor} asks to run {action} on {} ({}, {items})\n  {QUIET}{}{QUIET:#}\n",
            approval.site,
            approval.level,
            plain(&arguments.to_string())
        );
    }
    Ok(Exit::Fine)
}

#[derive(clap::Args)]
pub struct Scoped {
    /// Only this site
    #[arg(long)]
    site: Option<String>,
    /// Only this caller
    #[arg(long)]
    caller: Option<String>,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  sitewarden freeze --reason 'Looking into an incident'\n  sitewarden freeze --site acme --except tables_add_row\n  sitewarden freeze --caller voice-bot --all-calls"
)]
pub struct Freeze {
    #[command(flatten)]
    scoped: Scoped,
    /// Tools that stay on. May be repeated
    #[arg(long, value_name = "SELECTOR")]
    except: Vec<Selector>,
    /// Agents are told this
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Stop reads too
    #[arg(long)]
    all_calls: bool,
}

impl Freeze {
    pub fn run(self, global: &Global) -> Done {
        let desk = Desk::open(global)?;
        let Scoped { site, caller } = self.scoped;
        // A freeze on a misspelt name would stop nothing. With a broken file, though, the name may just be unreadable.
        if crate::config::load(&global.config)
            .is_ok_and(|loaded| !loaded.problems.reach(crate::written::Severity::Error))
        {
            site.iter().try_for_each(|id| {
                desk.config.sites.get(id).map(drop).ok_or_else(|| workshop::no_such_site(&desk.config, id))
            })?;
            caller.iter().try_for_each(|name| workshop::caller(&desk.config, name).map(drop))?;
        }
        let freeze = controls::Freeze {
            scope: Scope { site, caller },
            except: self.except.iter().map(ToString::to_string).collect(),
            all_calls: self.all_calls,
            reason: self.reason.map(|reason| desk.config.masker.text(&reason).into()),
            by: desk.operator(),
            since: jiff::Timestamp::now(),
        };
        desk.state.freeze(&freeze)?;
        if global.json {
            output::json(&freeze)?
        } else {
            say!("{}", freeze.sentence())
        }
        desk.record(freeze.scope.site.as_deref(), "freeze", &freeze.sentence()).map(|()| Exit::Fine)
    }
}

impl Scoped {
    pub fn unfreeze(self, global: &Global) -> Done {
        let (desk, scope) = (Desk::open(global)?, Scope { site: self.site, caller: self.caller });
        let was_frozen = desk.state.unfreeze(&scope)?;
        let done = if was_frozen {
            format!("Lifted the freeze {scope}.")
        } else {
            format!("There is no freeze of exactly this scope: {scope}.")
        };
        if was_frozen {
            desk.record(scope.site.as_deref(), "unfreeze", &done)?;
        }
        let left = desk.state.controls()?.freezes;
        if global.json {
            output::json(&json!({"lifted": was_frozen, "freezes": left}))?;
        } else {
            say!("{done}");
            for freeze in &left {
                say!("Still in force: {}", freeze.sentence());
            }
        }
        Ok(Exit::finding_if(!was_frozen))
    }
}
