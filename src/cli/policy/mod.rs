//! `policy test` and `policy explain`, and the evaluator that they share with `diff` and `replay`.

mod diff;
mod evaluator;
mod replay;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde_json::json;

use super::context::{OfflineContext, find_site, load_stored};
use super::load;
use super::output::{self, BAD, outln};
use super::{BOLD, CommandResult, Exit, GOOD, Global, QUIET};
use crate::config::{self, Loaded};
use crate::json::{Json, Scan};
use crate::policy::{LayerSpec, Layers, Policy, Rules, Test};
use crate::resolve::{CompiledUpstream, Compiler};
use crate::text::count;
use crate::toml_schema::{Problems, Severity, Source, Spanned};
use evaluator::{Evaluation, Evaluator};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run the [[tests]] in policy files
    Test {
        /// Only these: policies or presets by name, or files by path. By default, every file in the policy folder
        policies: Vec<String>,
    },
    /// Show each layer's verdict on one call, and the line behind it
    #[command(
        after_help = "Example:\n  sitewarden policy explain --site acme --caller pat --tool fluent-crm-manage-tag --arguments '{\"action\":\"delete\"}'"
    )]
    Explain(Explain),
    /// List what each caller would gain and lose with other policy files, in Markdown
    Diff {
        /// Stands in for policy_dir
        other_dir: PathBuf,
    },
    /// List the recorded calls that other policy files would decide differently
    Replay {
        /// Stands in for policy_dir
        other_dir: PathBuf,
        #[command(flatten)]
        filters: Box<super::filters::Filters>,
    },
}

#[derive(clap::Args)]
pub struct Explain {
    #[arg(long)]
    site: String,
    /// Without it, only the baseline and the site's layer judge
    #[arg(long)]
    caller: Option<String>,
    #[arg(long)]
    tool: String,
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = arguments)]
    arguments: Json,
    /// Stands in for the count of a dry run
    #[arg(long, value_name = "N")]
    matched: Option<u64>,
}

fn arguments(text: &str) -> Result<Json, String> {
    let json = Json::parse(text.to_owned(), Scan::strict(Scan::MAX_DEPTH)).map_err(|error| error.to_string())?;
    if json.value().is_object() { Ok(json) } else { Err("it must be a JSON object".into()) }
}

impl Command {
    pub async fn run(mut self, global: &Global) -> CommandResult {
        let loaded = match &mut self {
            Self::Test { policies } if !policies.is_empty() => load_for(policies, global)?,
            _ => config::load(&global.config)?,
        };
        let context = OfflineContext::new(load::sound(loaded, Severity::Error)?.config).await?;
        match &self {
            Self::Explain(explain) => find_site(&context.snapshot, &explain.site)?.load_stored().await?,
            _ => load_stored(&context.snapshot).await?,
        }
        let other = |dir: &PathBuf| {
            ensure!(dir.is_dir(), "{} is not a folder", dir.display());

            Ok(load::checked(global, Some(dir), Severity::Error)?.config)
        };
        match self {
            Self::Test { policies } => test(&context, &policies, global),
            Self::Explain(explain) => explain.run(&context, global),
            Self::Diff { other_dir } => diff::run(&context, &other(&other_dir)?, global),
            Self::Replay { other_dir, filters } => replay::run(&context, &other(&other_dir)?, &filters, global),
        }
    }
}

/// Turns paths into the names of policies. With policies named, there need be no main file.
fn load_for(names: &mut [String], global: &Global) -> anyhow::Result<Loaded> {
    let mut loaded =
        if global.config.exists() { config::load(&global.config) } else { config::load_defaults(&global.config) }?;
    for name in names.iter_mut().filter(|name| name.ends_with(".toml")) {
        let (config, path) =
            (&mut loaded.config, std::fs::canonicalize(&name).with_context(|| format!("cannot read {name}"))?);
        let is_it =
            |policy: &&Arc<Policy>| config.dir().join(&policy.source.name).canonicalize().is_ok_and(|own| own == path);
        let known = config.library.policies().find(is_it).map(|policy| policy.name.clone());
        match known {
            Some(known) => *name = known,
            None => {
                let source = Source::new(name.clone(), &std::fs::read_to_string(path)?);
                config.library = Arc::new(config.library.with_file(name, source, &mut loaded.problems));
            }
        }
    }
    Ok(loaded)
}

fn test(context: &OfflineContext, names: &[String], global: &Global) -> CommandResult {
    let library = &context.config().library;
    let named =
        names.iter().map(|name| library.find(name).map_err(anyhow::Error::msg)).collect::<Result<Vec<_>, _>>()?;
    let policies =
        if named.is_empty() { library.policies().filter(|policy| !policy.is_preset()).collect() } else { named };
    let (mut results, mut failed) = (Vec::new(), 0);
    for (policy, test) in policies.iter().flat_map(|policy| policy.file.tests.iter().map(move |test| (policy, test))) {
        let place = policy.source.place(&test.span);
        let judge = |evaluator: Evaluator| evaluator.evaluate(&test.tool, Json::of(&test.arguments), test.matched);
        let evaluation = match evaluator_for(context, policy, test).and_then(judge) {
            Ok(evaluation) => evaluation,
            // A test that names a site which has been removed must not keep the others from running.
            Err(error) => {
                failed += 1;
                results.push(json!({"test": place, "name": test.name, "tool": test.tool, "ok": false, "problem": error.to_string()}));
                if !global.json {
                    outln!("{BAD}FAILED{BAD:#} {place}  {error}\n");
                }
                continue;
            }
        };
        let level = evaluation.outcome.as_ref().ok().map(|permit| permit.level);
        let holds =
            evaluation.decision() == test.expect.as_str() && test.level.is_none_or(|wanted| level == Some(wanted));
        failed += usize::from(!holds);
        results.push(json!({"test": place, "name": test.name, "tool": test.tool, "ok": holds, "expected": test.expect.as_str(), "decision": evaluation.decision(), "rule": evaluation.rule()}));
        if !holds && !global.json {
            let at = |level: Option<_>| {
                level.filter(|_| test.level.is_some()).map(|level| format!(" at level {level}")).unwrap_or_default()
            };
            outln!("{BAD}FAILED{BAD:#} {place}  {}", test.name.as_deref().unwrap_or_default());
            outln!(
                "  call      {} {}\n  expected  {}{}",
                test.tool,
                json!(test.arguments),
                test.expect.as_str(),
                at(test.level)
            );
            outln!("  got       {}{}, by {}", evaluation.decision(), at(level), evaluation.rule().unwrap_or("no rule"));
            outln!(
                "{}",
                evaluation
                    .outcome
                    .as_ref()
                    .err()
                    .map(|refusal| format!("            {}\n", refusal.text))
                    .unwrap_or_default()
            );
        }
    }
    match (global.json, results.len()) {
        (true, all) => output::json(&json!({"passed": all - failed, "failed": failed, "tests": results}))?,
        (false, 0) => outln!("There are no tests. Add [[tests]] to a policy file."),
        (false, all) => outln!("{}: {} passed, {failed} failed.", count(all, "test"), all - failed),
    }
    Ok(Exit::finding_if(failed > 0))
}

/// The layers of the site and caller that a test names, or else its own file as a site's layer.
fn evaluator_for(context: &OfflineContext, policy: &Policy, test: &Spanned<Test>) -> anyhow::Result<Evaluator> {
    let config = context.config();
    let caller = test.caller.as_ref().map(|name| load::caller(config, name)).transpose()?;
    let ceiling = test.max_level.map(|max| {
        Policy::read(
            "test",
            Source::new("the test's max_level", &format!("max_level = \"{max}\"")),
            &mut Problems::default(),
        )
    });
    let library =
        ceiling.iter().fold(config.library.clone(), |library, ceiling| Arc::new(library.with(ceiling.clone())));
    let layers = |layer_spec: LayerSpec<'_>| {
        let site_policies: Vec<_> = layer_spec
            .site_policies
            .iter()
            .cloned()
            .chain(ceiling.as_ref().map(|ceiling| ceiling.name.clone()))
            .collect();
        Layers::new(&library, LayerSpec { site_policies: &site_policies, ..layer_spec })
    };
    if let Some(id) = &test.site {
        let site = find_site(&context.snapshot, id)?;
        let layers = |mount: &_| layers(config.layer_spec(&site.config, mount, caller));
        return Ok(Evaluator::of_policies(site.compile_with(&Compiler::default(), layers, &context.controls)));
    }
    let own = [policy.name.clone()];
    let of_caller = caller.map(|caller| LayerSpec {
        baseline: &config.baseline,
        caller_policies: &caller.policies,
        caller: &caller.account.name,
        ..LayerSpec::default()
    });
    let layers = layers(LayerSpec { site_policies: &own, ..of_caller.unwrap_or_default() });
    let upstream = CompiledUpstream { layers, prefix: String::new(), catalog: None };
    Ok(Evaluator::of_policies(Compiler::default().compile(vec![upstream], &context.controls)))
}

impl Explain {
    fn run(self, context: &OfflineContext, global: &Global) -> CommandResult {
        let (config, site) = (context.config(), find_site(&context.snapshot, &self.site)?);
        let caller = self.caller.as_ref().map(|name| load::caller(config, name)).transpose()?;
        if caller.is_some_and(|caller| !caller.account.sites.includes(&site.config)) {
            let (decision, text) = ("unknown_site", "This caller's `sites` does not include the site.");
            if global.json {
                output::json(&json!({"decision": decision, "rule": null, "text": text}))?
            } else {
                outln!("{BAD}{decision}{BAD:#}\n{text}")
            }
            return Ok(Exit::Success);
        }
        let evaluator = Evaluator::as_served(site.compiled(config, caller, &context.controls), site);
        let evaluation = evaluator.evaluate(&self.tool, self.arguments.clone(), self.matched)?;
        let rules: &Rules = &evaluation.rules;
        let level = evaluation
            .outcome
            .as_ref()
            .map_or_else(|_| rules.apparent_level(self.arguments.value()), |permit| Some(permit.level));
        let caveats = self.caveats(&evaluator, &evaluation);
        let verdicts = rules.switches.each_ref().map(|switch| match switch.verdict(level) {
            Ok(rule) => (switch.layer, "allow", rule),
            Err((code, rule)) => (switch.layer, code.as_str(), rule),
        });
        let level_rule = rules.level_rule(self.arguments.value());
        let limits: Vec<_> = rules.limits().into_iter().chain(rules.argument_limits()).collect();
        let text = evaluation.outcome.as_ref().err().map(|refusal| &refusal.text);
        if global.json {
            let layers =
                verdicts.map(|(layer, verdict, rule)| json!({"layer": layer, "verdict": verdict, "rule": rule}));
            let items = evaluation.outcome.as_ref().ok().map(|permit| permit.items);
            let explained = json!({"decision": evaluation.decision(), "rule": evaluation.rule(), "level": level, "level_rule": level_rule, "items": items, "layers": layers, "limits": limits, "text": text, "caveats": caveats});
            return output::json(&explained).map(|()| Exit::Success);
        }

        let style = if evaluation.decision() == "allow" { GOOD } else { BAD };
        outln!(
            "{style}{}{style:#}  {} on {}, by {}",
            evaluation.decision(),
            rules.name(),
            site.id(),
            evaluation.rule().unwrap_or("no rule")
        );
        if let Some(text) = text {
            outln!("{text}");
        }
        let cite = |rule: Option<&str>| {
            rule.map_or("says nothing".into(), |rule| {
                format!("{rule}  {QUIET}{}{QUIET:#}", config.library.line_at(rule).unwrap_or_default())
            })
        };
        match level {
            Some(level) => {
                outln!("\n  {BOLD}{:9}{BOLD:#} {level:26} {}", "level", cite(level_rule.map(|rule| &**rule)))
            }
            None => outln!("\n  {BOLD}{:9}{BOLD:#} none: no policy of the site's gives it one", "level"),
        }
        for (layer, verdict, rule) in verdicts {
            outln!("  {BOLD}{layer:9}{BOLD:#} {verdict:26} {}", cite(rule.map(|rule| &**rule)));
        }
        if let Some(rule) =
            evaluation.rule().filter(|rule| verdicts.iter().all(|(.., own)| own.is_none_or(|own| **own != **rule)))
        {
            outln!("  {BOLD}{:9}{BOLD:#} {:26} {}", "this call", evaluation.decision(), cite(Some(rule)));
        }
        for limit in limits {
            outln!("  {BOLD}{:9}{BOLD:#} {limit}", "limit");
        }
        for caveat in caveats {
            outln!("\n{caveat}");
        }
        Ok(Exit::Success)
    }

    fn caveats(&self, evaluator: &Evaluator, evaluation: &Evaluation) -> Vec<&'static str> {
        let is_unlisted = !evaluator.catalog.is_partial() && evaluator.catalog.tool(&self.tool).is_none();
        let is_respelled = evaluator.catalog.tools_of_ability(&self.tool).next().is_some();
        let caveats = [
            (evaluation.is_count_assumed, "A dry run would count this call's items first. Try a count with --matched."),
            (is_unlisted && !is_respelled, "The site's stored list has no tool of this name."),
            (
                is_unlisted && is_respelled,
                "The site's stored list has no tool of this name, but one that spells it differently. That one was judged, and clients must call it by its listed name.",
            ),
        ];
        caveats.into_iter().filter(|(applies, _)| *applies).map(|(_, caveat)| caveat).collect()
    }
}
