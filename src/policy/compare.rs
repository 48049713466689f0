//! What a change of policy does to one tool, and whether a recorded call can still be judged.

use std::collections::BTreeSet;

use super::{Counter, Level, Rules};
use crate::json::Value;
use crate::mask::MASKED;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Difference {
    Looser(String),
    Tighter(String),
}

impl Rules {
    /// How `new` differs from these rules. What cannot be shown to be tighter counts as looser.
    pub fn differences(&self, new: &Self) -> Vec<Difference> {
        use Difference::{Looser, Tighter};
        let limits = |rules: &Self| {
            Some(rules.limits().join("; ")).filter(|limits| !limits.is_empty()).map(|limits| format!("; {limits}"))
        };
        let (before, after) = match (self.shown_level(), new.shown_level()) {
            (None, None) => return Vec::new(),
            (None, Some(level)) => {
                return vec![Looser(format!("is now on ({level}{})", limits(new).unwrap_or_default()))];
            }
            (Some(_), None) => return vec![Tighter(format!("is now off ({})", new.reason().0))],
            (Some(before), Some(after)) => (before, after),
        };
        let mut differences = Vec::new();
        let mut compare = |what: &str, old: Option<(f64, String)>, new: Option<(f64, String)>| {
            let (size, name) = (
                |bound: &Option<(f64, _)>| bound.as_ref().map_or(f64::INFINITY, |(size, _)| *size),
                |bound: &Option<(_, String)>| bound.as_ref().map_or("none".into(), |(_, name)| name.clone()),
            );
            if name(&old) != name(&new) {
                let text = format!("{what}: {} → {}", name(&old), name(&new));
                differences.push(if size(&new) < size(&old) { Tighter(text) } else { Looser(text) });
            }
        };
        let rank = |level: Level| (f64::from(level as u8), level.to_string());
        let highest = |rules: &Self| rules.callable_levels().into_iter().max().map(rank);
        if (before, highest(self)) != (after, highest(new))
            && highest(self) != highest(new)
            && self.base_level() == new.base_level()
        {
            compare("highest level that is on", highest(self), highest(new));
        } else {
            // A lower level slips under more freezes, approvals and limits.
            let lowness = |level: Level| (-f64::from(level as u8), level.to_string());
            compare("level", Some(lowness(before)), Some(lowness(after)));
        }
        let cap = |rules: &Self| rules.hints().max_per_call.map(|max| (max as f64, max.to_string()));
        compare("items per call", cap(self), cap(new));
        let approval = |rules: &Self| {
            rules.approval.as_ref().map(|(from, _)| {
                (rank(*from).0, if *from == Level::LOWEST { "every call".into() } else { format!("from {from} up") })
            })
        };
        compare("approval", approval(self), approval(new));

        for (what, old, new) in [("rate", &self.rates, &new.rates), ("budget", &self.budgets, &new.budgets)] {
            let list = |counters: &[Counter]| {
                Some(counters.iter().map(|one| format!("{} per {}", one.quota, one.per)).collect::<Vec<_>>().join(", "))
                    .filter(|all| !all.is_empty())
            };
            let covers = |old: &Counter| {
                new.iter().any(|new| {
                    new.quota.count <= old.quota.count
                        && new.quota.window.0 >= old.quota.window.0
                        && new.from <= old.from
                        && (new.per == old.per || old.per == super::Per::SiteAndCaller)
                })
            };
            compare(
                what,
                list(old).map(|text| (1.0, text)),
                list(new).map(|text| (if old.iter().all(covers) { 0.0 } else { 2.0 }, text)),
            );
        }
        let (old, new) = (self.safeguards(), new.safeguards());
        differences.extend(old.difference(&new).map(|gone| Looser(format!("no longer holds: {gone}"))));
        differences.extend(new.difference(&old).map(|added| Tighter(format!("now holds: {added}"))));
        differences
    }

    /// Everything else that restricts a call or protects its data, each in a few words.
    fn safeguards(&self) -> BTreeSet<String> {
        let counted =
            self.items.iter().chain(&self.selects).map(|(argument, _)| format!("`{}` is counted", argument.name));
        let raising =
            self.cases.iter().filter(|case| case.when.raises).map(|case| format!("{} when {}", case.level, case.when));
        let others = [
            self.strict.is_some().then(|| "undeclared arguments are refused".into()),
            self.mask_replies.is_some().then(|| "replies are masked".into()),
            (self.definitions > super::Definitions::Accept).then(|| "changed wording waits for acceptance".into()),
            (self.definitions > super::Definitions::KeepWording).then(|| "a changed definition blocks it".into()),
            (self.record < super::RecordMode::Metadata).then(|| "its arguments are recorded".into()),
            (self.record < super::RecordMode::Arguments).then(|| "its output is recorded".into()),
        ];
        let secrets = self.secrets.iter().map(|path| format!("`{path}` is secret"));
        let defaults = self
            .defaults
            .iter()
            .map(|(path, value)| format!("`{path}` defaults to {}", String::from_utf8_lossy(value)));
        let by_case = self.limits().into_iter().filter(|limit| limit.starts_with("on only"));
        self.argument_limits()
            .chain(counted)
            .chain(raising)
            .chain(secrets)
            .chain(defaults)
            .chain(by_case)
            .chain(others.into_iter().flatten())
            .collect()
    }

    /// Whether masking has hidden something in recorded arguments that these rules read.
    pub fn reads_masked(&self, arguments: Value<'_>) -> bool {
        let is_masked = |value: Value<'_>| value.as_str().is_some_and(|text| text.contains(MASKED));
        let in_cases = self.cases.iter().flat_map(|case| &case.when.terms).map(|(argument, _)| argument);
        let mut read = self
            .checks
            .iter()
            .map(|check| &check.argument)
            .chain(in_cases)
            .chain(self.items.iter().map(|(argument, _)| argument));
        let has_any = arguments.scalars().any(|text| text.contains(MASKED));
        let hides = |argument: &super::path::Argument| {
            argument.each(arguments, |value| if is_masked(value) { Err(argument.invalid("")) } else { Ok(()) }).is_err()
        };
        has_any && ((self.mask_replies.is_some() && self.shown_level().is_some_and(Level::is_write)) || read.any(hides))
    }
}
