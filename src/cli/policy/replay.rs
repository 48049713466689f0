//! `policy replay`: which recorded calls other policy files would decide differently.
//!
//! Only the decision is replayed. Rates, budgets and freezes depend on the moment, so a call that one of
//! those stopped counts as one that the policy allowed.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde_json::json;

use super::evaluator::{Evaluation, Evaluator};
use crate::audit::Record;
use crate::cli::context::OfflineContext;
use crate::cli::filters::Filters;
use crate::cli::output::{self, outln};
use crate::cli::{CommandResult, Exit, Global};
use crate::config::Config;
use crate::json::{Json, Scan};
use crate::policy::{self, TargetKind};
use crate::refusal::Code;
use crate::resolve::Compiler;
use crate::text::count;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Changed {
    /// First, so that calls that would now run sort before the others.
    still_stopped: bool,
    site: String,
    caller: String,
    tool: String,
    was: &'static str,
    now: &'static str,
    rule: Option<String>,
}

#[derive(Default)]
struct Tally {
    same: u64,
    undecidable: u64,
    /// The site or the caller is no longer configured.
    gone: u64,
    /// Each with its number of calls, and the request id of the first.
    changed: BTreeMap<Changed, (u64, String)>,
}

pub fn run(context: &OfflineContext, other: &Config, filters: &Filters, global: &Global) -> CommandResult {
    let (mut tally, compiler) = (Tally::default(), Compiler::default());
    let mut evaluators: HashMap<(String, String), Option<Evaluator>> = HashMap::new();
    filters.each(other, false, |line| {
        let Some(record) = line.record().filter(|_| !line.is_auxiliary()) else { return Ok(()) };
        let Some(was) = was_decided(&record) else { return Ok(()) };
        let key = (record.site.clone().unwrap_or_default(), record.caller.clone().unwrap_or_default());
        let evaluator = evaluators.entry(key).or_insert_with_key(|(site, caller)| {
            let (site, caller) = context.snapshot.site(site).zip(other.callers.get(caller))?;
            let layers = |mount: &_| other.layers(&site.config, mount, Some(caller));
            Some(Evaluator::of_policies(site.compile_with(&compiler, layers, &context.controls)))
        });
        match evaluator.as_ref().map(|evaluator| judge_again(evaluator, &record)) {
            None => tally.gone += 1,
            Some(None) => tally.undecidable += 1,
            Some(Some(evaluation)) if evaluation.decision() == was => tally.same += 1,
            Some(Some(evaluation)) => {
                let [site, caller, tool, id] =
                    [record.site, record.caller, record.tool, record.request_id].map(Option::unwrap_or_default);
                let (now, rule) = (evaluation.decision(), evaluation.rule().map(Into::into));
                tally
                    .changed
                    .entry(Changed { still_stopped: now != "allow", site, caller, tool, was, now, rule })
                    .or_insert((0, id))
                    .0 += 1;
            }
        }
        Ok(())
    })?;

    let Tally { same, undecidable, gone, changed } = tally;
    let different: u64 = changed.values().map(|(calls, _)| calls).sum();
    if global.json {
        let describe = |(one, (calls, example)): (&Changed, &(u64, String))| json!({"site": one.site, "caller": one.caller, "tool": one.tool, "was": one.was, "now": one.now, "rule": one.rule, "calls": calls, "example": example});
        output::json(
            &json!({"same": same, "different": different, "undecidable": undecidable, "gone": gone, "changes": changed.iter().map(describe).collect::<Vec<_>>()}),
        )?;
    } else {
        let row = |(one, (calls, example)): (&Changed, &(u64, String))| {
            [
                &calls.to_string(),
                &one.site,
                &one.caller,
                &one.tool,
                one.was,
                one.now,
                one.rule.as_deref().unwrap_or_default(),
                example,
            ]
            .map(String::from)
        };
        output::table(
            ["CALLS", "SITE", "CALLER", "TOOL", "WAS", "NOW", "RULE", "EXAMPLE"],
            changed.iter().map(row),
            "No recorded call would be decided differently.",
        )?;
        outln!(
            "\n{} different, {same} the same, {undecidable} undecidable because of masking, truncation or erasure.",
            count(different, "call")
        );
        if gone > 0 {
            outln!("{} left out: their site or caller is no longer configured.", count(gone, "call"));
        }
    }
    Ok(Exit::finding_if(different > 0))
}

/// What the policy said at the time. `None` for a call that it never judged.
fn was_decided(record: &Record) -> Option<&'static str> {
    let is_own = record.tool.as_ref()?.starts_with(crate::mcp::definition::OWN_PREFIX);
    match record.code.as_deref().and_then(|code| code.parse().ok()) {
        _ if is_own || record.site.is_none() => None,
        Some(code) if code <= Code::CapReached => Some(code.as_str()),
        Some(Code::ApprovalRequired | Code::ApprovalDenied) => Some(Code::ApprovalRequired.as_str()),
        _ if record.approved_by.is_some() => Some(Code::ApprovalRequired.as_str()),
        _ => record.items.map(|_| "allow"),
    }
}

/// `None` where the record no longer holds what the rules read.
fn judge_again(evaluator: &Evaluator, record: &Record) -> Option<Evaluation> {
    let name = record.tool.as_deref()?;
    let arguments = record
        .arguments
        .as_ref()
        .and_then(|raw| Json::parse(raw.get().to_owned(), Scan::WHOLE).ok())
        .filter(|json| json.value().is_object());
    let rules = match (record.method.as_deref()?, record.via.as_deref()) {
        ("tools/call", Some(dispatcher)) => evaluator.ability_rules(dispatcher, name),
        ("tools/call", None) => evaluator.rules(TargetKind::Tool, name),
        ("prompts/get", _) => evaluator.rules(TargetKind::Prompt, name),
        ("completion/complete", _) if !name.contains(':') => evaluator.rules(TargetKind::Prompt, name),
        _ => evaluator.rules(TargetKind::Resource, name),
    }?;
    let is_independent = !rules.is_on() || !(rules.reads_arguments() || rules.role.is_some());
    match arguments.filter(|arguments| !rules.reads_masked(arguments.value())) {
        Some(arguments) if rules.target.kind == TargetKind::Tool => {
            // A count was made only for a call that got as far as that.
            let was_counted = record.decision.as_deref() == Some("allowed")
                || record.code.as_deref().is_some_and(|code| code.starts_with("approval") || code == "cap_reached");
            let evaluation = evaluator
                .evaluate(record.via.as_deref().unwrap_or(name), arguments, record.items.filter(|_| was_counted))
                .ok()?;
            (!evaluation.is_count_assumed).then_some(evaluation)
        }
        arguments => {
            let arguments = arguments.or_else(|| is_independent.then(Json::empty_object))?;
            Some(Evaluation::new(rules.clone(), policy::decide(&rules, arguments), None))
        }
    }
}
