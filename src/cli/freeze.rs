//! `freeze` and `unfreeze`.

use serde_json::json;

use super::output::{self, outln};
use super::workshop::{self, Desk};
use super::{CommandResult, Exit, Global};
use crate::policy::Selector;
use crate::store::controls::{self, Scope};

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
    pub fn run(self, global: &Global) -> CommandResult {
        let desk = Desk::open(global)?;
        let Scoped { site, caller } = self.scoped;
        // A freeze on a misspelt name would stop nothing. With a broken file, though, the name may just be unreadable.
        if crate::config::load(&global.config)
            .is_ok_and(|loaded| !loaded.problems.has_at_least(crate::toml_schema::Severity::Error))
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
            reason: self.reason.map(|reason| desk.config.reason(&reason)),
            by: desk.operator(),
            since: jiff::Timestamp::now(),
        };
        desk.state.freeze(&freeze)?;
        desk.record(freeze.scope.site.as_deref(), "freeze", &freeze.sentence())?;
        if global.json {
            output::json(&freeze)?
        } else {
            outln!("{}", freeze.sentence())
        }
        Ok(Exit::Success)
    }
}

impl Scoped {
    pub fn unfreeze(self, global: &Global) -> CommandResult {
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
            outln!("{done}");
            for freeze in &left {
                outln!("Still in force: {}", freeze.sentence());
            }
        }
        Ok(Exit::finding_if(!was_frozen))
    }
}
