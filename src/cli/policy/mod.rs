//! `policy test` and `policy explain`, and the bench that they share with `diff` and `replay`.

mod bench;
mod diff;
mod replay;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde_json::json;

use super::output::{self, BAD, outln};
use super::workshop::{self, Workshop};
use super::{BOLD, CommandResult, Exit, GOOD, Global, QUIET};
use crate::config::{self, Loaded};
use crate::json::{Json, Scan};
use crate::policy::{LayerSpec, Layers, Policy, Rules, Test};
use crate::text::count;
use crate::toml_schema::{Problems, Severity, Source, Spanned};
use bench::{Bench, Trial};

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
    pub fn run(mut self, global: &Global) -> CommandResult {
        let loaded = match &mut self {
            Self::Test { policies } if !policies.is_empty() => load_for(policies, global)?,
            _ => config::load(&global.config)?,
        };
        let workshop = Workshop::offline(workshop::sound(loaded, Severity::Error)?.config)?;
        let other = |dir: &PathBuf| {
            ensure!(dir.is_dir(), "{} is not a folder", dir.display());
            workshop.recall(workshop.snapshot.sites());
            Ok(workshop::load(global, Some(dir), Severity::Error)?.config)
        };
        match self {
            Self::Test { policies } => test(&workshop, &policies, global),
            Self::Explain(explain) => explain.run(&workshop, global),
            Self::Diff { other_dir } => diff::run(&workshop, &other(&other_dir)?, global),
            Self::Replay { other_dir, filters } => replay::run(&workshop, &other(&other_dir)?, &filters, global),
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

fn test(workshop: &Workshop, names: &[String], global: &Global) -> CommandResult {
    let library = &workshop.config().library;
    let named =
        names.iter().map(|name| library.find(name).map_err(anyhow::Error::msg)).collect::<Result<Vec<_>, _>>()?;
    let policies =
        if named.is_empty() { library.policies().filter(|policy| !policy.is_preset()).collect() } else { named };
    let (mut results, mut failed) = (Vec::new(), 0);
    for (policy, test) in policies.iter().flat_map(|policy| policy.file.tests.iter().map(move |test| (policy, test))) {
        let place = policy.source.place(&test.span);
        let judge = |bench: Bench| bench.judge(&test.tool, Json::of(&test.arguments), test.matched);
        let trial = match bench_for(workshop, policy, test).and_then(judge) {
            Ok(trial) => trial,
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
        let level = trial.outcome.as_ref().ok().map(|permit| permit.level());
        let holds = trial.decision() == test.expect.as_str() && test.level.is_none_or(|wanted| level == Some(wanted));
        failed += usize::from(!holds);
        results.push(json!({"test": place, "name": test.name, "tool": test.tool, "ok": holds, "expected": test.expect.as_str(), "decision": trial.decision(), "rule": trial.rule()}));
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
            outln!("  got       {}{}, by {}", trial.decision(), at(level), trial.rule().unwrap_or("no rule"));
            outln!(
                "{}",
                trial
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
fn bench_for(workshop: &Workshop, policy: &Policy, test: &Spanned<Test>) -> anyhow::Result<Bench> {
    let config = workshop.config();
    let caller = test.caller.as_ref().map(|name| workshop::caller(config, name)).transpose()?;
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
        let site = workshop.site(id)?;
        workshop.recall([site]);
        return Ok(Bench::of_site(site, |mount| layers(config.layer_spec(&site.config, mount, caller))));
    }
    let own = [policy.name.clone()];
    let of_caller = caller.map(|caller| LayerSpec {
        baseline: &config.baseline,
        caller_policies: &caller.policies,
        caller: &caller.account.name,
        ..LayerSpec::default()
    });
    Ok(Bench::of_layers(layers(LayerSpec { site_policies: &own, ..of_caller.unwrap_or_default() })))
}

impl Explain {
    fn run(self, workshop: &Workshop, global: &Global) -> CommandResult {
        let (config, site) = (workshop.config(), workshop.site(&self.site)?);
        let caller = self.caller.as_ref().map(|name| workshop::caller(config, name)).transpose()?;
        if caller.is_some_and(|caller| !caller.account.sites.includes(&site.config)) {
            let (decision, text) = ("unknown_site", "This caller's `sites` does not include the site.");
            if global.json {
                output::json(&json!({"decision": decision, "rule": null, "text": text}))?
            } else {
                outln!("{BAD}{decision}{BAD:#}\n{text}")
            }
            return Ok(Exit::Success);
        }
        workshop.recall([site]);
        let bench = Bench::of_site(site, |mount| config.layers(&site.config, mount, caller));
        let trial = bench.judge(&self.tool, self.arguments.clone(), self.matched)?;
        let rules: &Rules = &trial.rules;
        let level = trial
            .outcome
            .as_ref()
            .map(|permit| Some(permit.level()))
            .unwrap_or_else(|_| rules.level_of(self.arguments.value()).unwrap_or(rules.base_level()));
        let verdicts = rules.switches.each_ref().map(|switch| match switch.verdict(level) {
            Ok(rule) => (switch.layer, "allow", rule),
            Err((code, rule)) => (switch.layer, code.as_str(), rule),
        });
        let level_rule = rules.level_rule(self.arguments.value());
        let limits: Vec<_> = rules.limits().into_iter().chain(rules.argument_limits()).collect();
        let text = trial.outcome.as_ref().err().map(|refusal| &refusal.text);
        if global.json {
            let layers =
                verdicts.map(|(layer, verdict, rule)| json!({"layer": layer, "verdict": verdict, "rule": rule}));
            let items = trial.outcome.as_ref().ok().map(|permit| permit.items());
            let explained = json!({"decision": trial.decision(), "rule": trial.rule(), "level": level, "level_rule": level_rule, "items": items, "layers": layers, "limits": limits, "text": text});
            return output::json(&explained).map(|()| Exit::Success);
        }

        let style = if trial.decision() == "allow" { GOOD } else { BAD };
        outln!(
            "{style}{}{style:#}  {} on {}, by {}",
            trial.decision(),
            rules.name(),
            site.id(),
            trial.rule().unwrap_or("no rule")
        );
        text.iter().try_for_each(|text| anyhow::Ok(outln!("{text}")))?;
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
            trial.rule().filter(|rule| verdicts.iter().all(|(.., own)| own.is_none_or(|own| **own != **rule)))
        {
            outln!("  {BOLD}{:9}{BOLD:#} {:26} {}", "this call", trial.decision(), cite(Some(rule)));
        }
        limits.iter().try_for_each(|limit| anyhow::Ok(outln!("  {BOLD}{:9}{BOLD:#} {limit}", "limit")))?;
        self.caveats(&bench, &trial).iter().try_for_each(|caveat| anyhow::Ok(outln!("\n{caveat}")))?;
        Ok(Exit::Success)
    }

    fn caveats(&self, bench: &Bench, trial: &Trial) -> Vec<&'static str> {
        let caveats = [
            (trial.is_count_assumed, "A dry run would count this call's items first. Try a count with --matched."),
            (bench.is_known() && !bench.offers(&self.tool), "The site's stored list has no tool of this name."),
        ];
        caveats.into_iter().filter(|(applies, _)| *applies).map(|(_, caveat)| caveat).collect()
    }
}
