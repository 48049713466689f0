//! `freeze` and `unfreeze`.

use serde_json::json;

use super::context::{CommandContext, find_site};
use super::load;
use super::output::{self, outln};
use super::{CommandResult, Exit, Global};
use crate::admin::FreezeRequest;
use crate::policy::Selector;
use crate::store::controls::Scope;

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
    pub async fn run(self, global: &Global) -> CommandResult {
        let context = CommandContext::despite_mistakes(global).await?;
        let Scoped { site, caller } = self.scoped;
        // A freeze on a misspelt name would stop nothing. With a broken file, though, the name may just be unreadable.
        if crate::config::load(&global.config)
            .is_ok_and(|loaded| !loaded.problems.has_at_least(crate::toml_schema::Severity::Error))
        {
            if let Some(id) = &site {
                find_site(&context.snapshot, id)?;
            }
            if let Some(name) = &caller {
                load::caller(context.config(), name)?;
            }
        }
        let request = FreezeRequest {
            scope: Scope { site, caller },
            except: &self.except,
            all_calls: self.all_calls,
            reason: self.reason.as_deref(),
        };
        let freeze = context.admin().freeze(request).await?;
        if global.json {
            output::json(&freeze)?
        } else {
            outln!("{}", freeze.sentence())
        }
        Ok(Exit::Success)
    }
}

impl Scoped {
    pub async fn unfreeze(self, global: &Global) -> CommandResult {
        let (context, scope) =
            (CommandContext::despite_mistakes(global).await?, Scope { site: self.site, caller: self.caller });
        let lifted = context.admin().unfreeze(&scope).await?;
        let was_frozen = lifted.is_some();
        let done = lifted.unwrap_or_else(|| format!("There is no freeze of exactly this scope: {scope}."));
        let left = context.store().controls().await?.freezes;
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
