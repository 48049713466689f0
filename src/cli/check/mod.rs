//! `check`: every mistake in the files, and the rules that cannot do what they say.

mod files;
mod names;
mod targets;
mod tools;

use serde_json::json;

use super::load::show_problems;
use super::offline::OfflineContext;
use super::output::{self, outln};
use super::{CommandResult, Exit, GOOD, Global};
use crate::config;
use crate::text::count;
use crate::toml_schema::Severity;

#[derive(clap::Args)]
pub struct Check {
    /// Do not mind secrets and certificates that are missing here, as in a repository's own checks
    #[arg(long)]
    without_secrets: bool,
    /// Count warnings as findings too
    #[arg(long)]
    strict: bool,
}

impl Check {
    pub async fn run(self, global: &Global) -> CommandResult {
        let mut loaded = config::load(&global.config)?;
        if self.without_secrets {
            loaded.problems.forget(Severity::MissingSecret);
        }
        if !loaded.problems.has_at_least(Severity::Error) {
            let context = OfflineContext::new(loaded.config.clone(), None).await?;
            files::warn(&loaded.config, &mut loaded.problems);
            names::warn(&context, &mut loaded.problems);
            tools::warn(&context, &mut loaded.problems);
        }
        let (config, problems) = (&loaded.config, loaded.problems.sorted());
        let warnings = problems.iter().filter(|problem| problem.severity == Severity::Warning).count();
        let mistakes = problems.len() - warnings;
        if global.json {
            output::json(
                &json!({"ok": mistakes == 0, "problems": problems.iter().map(|problem| problem.to_json(&config.masker)).collect::<Vec<_>>()}),
            )?;
        } else {
            show_problems(&loaded, Severity::Warning);
            let files = config.library.policies().filter(|policy| !policy.is_preset()).count();
            let read = format!(
                "{}, {}, {}",
                count(config.sites.len(), "site"),
                count(config.callers.len(), "caller"),
                count(files, "policy file")
            );
            match (mistakes, warnings) {
                (0, 0) => outln!("{GOOD}No mistakes{GOOD:#}: {read}."),
                _ => outln!("{} and {}: {read}.", count(mistakes, "mistake"), count(warnings, "warning")),
            }
        }
        Ok(Exit::finding_if(mistakes > 0 || (self.strict && warnings > 0)))
    }
}
