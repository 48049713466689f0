//! Warnings about what a policy says and can never bring about, whatever the tools are.

use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;

use super::condition::{Bindings, Condition};
use super::file::{Counts, Unit};
use super::path::Argument;
use super::schedule::Dates;
use super::when::{Clause, When};
use super::{Library, Path, Per, Policy, Quota, Selector};
use crate::toml_schema::{Problems, Spanned};

/// Why a clause holds for no call.
fn never_holds(clause: &Clause, now: Timestamp) -> Option<&'static str> {
    match clause {
        Clause::Argument(_, comparison) | Clause::Before(_, comparison) | Clause::Items(comparison)
            if comparison.is_impossible() =>
        {
            Some("no value can meet this")
        }
        Clause::Dates(dates) if !dates.is_empty() && dates.iter().all(|dates| dates.have_passed(now)) => {
            Some("these dates have passed")
        }
        Clause::Caller(listed) if listed.is_empty() => Some("this list is empty"),
        Clause::Site(listed) if listed.is_empty() => Some("this list is empty"),
        Clause::Ip(listed) if listed.is_empty() => Some("this list is empty"),
        Clause::Hours(listed) if listed.is_empty() => Some("this list is empty"),
        Clause::Dates(listed) if listed.is_empty() => Some("this list is empty"),
        _ => None,
    }
}

impl Policy {
    fn warn(&self, span: &Range<usize>, message: &str, help: &str, problems: &mut Problems) {
        problems.warning(&self.source, span.clone(), message).help(help);
    }

    /// What has no effect wherever the file is used.
    pub fn warn_of_dead_lines(&self, now: Timestamp, problems: &mut Problems) {
        for (clause, why) in self.clauses().filter_map(|clause| Some((clause, never_holds(clause, now)?))) {
            self.warn(
                &clause.span,
                &format!("this condition can never hold: {why}"),
                "mend it, or take it out",
                problems,
            );
        }
        for clause in self
            .clauses()
            .filter(|clause| matches!(&clause.value, Clause::Dates(dates) if Dates::look_like_range(dates)))
        {
            let help = "for the days between them too, write \"FIRST..LAST\"; for single days, \"DAY..DAY\"";
            self.warn(&clause.span, "these are two single days, and no range", help, problems);
        }
        for rule in &self.file.rules {
            let holds_if_absent = |clause: &&Spanned<Clause>| match &clause.value {
                Clause::Argument(_, comparison) => {
                    comparison.compares_numbers() && comparison.holds(None, &Argument::default(), true) == Ok(true)
                }
                _ => false,
            };
            let clauses = rule.when.iter().flat_map(|when| &when.0).filter(|_| rule.selectors.is_none());
            if let Some(clause) = clauses.clone().find(holds_if_absent).filter(|_| clauses.clone().count() == 1) {
                let help = "name the tools in `match`, or add `present = true`";
                self.warn(
                    &clause.span,
                    "this holds for every call that has no such argument, reads too",
                    help,
                    problems,
                );
            }
            let is_unbound = |when: &&Spanned<When>| {
                !when.0.iter().any(|clause| matches!(clause.value, Clause::Site(_) | Clause::Caller(_)))
            };
            let compile = |when: &When| {
                Condition::new(when, true, &Bindings::default(), |path| Argument::new(path, &Path::default(), None))
            };
            let both = rule.when.as_ref().filter(is_unbound).zip(rule.unless.as_ref().filter(is_unbound));
            if let Some((_, unless)) = both.filter(|(when, unless)| compile(when).implies(&compile(unless))) {
                self.warn(
                    &unless.span,
                    "this rule can never apply: `unless` holds wherever `when` does",
                    "narrow `unless`",
                    problems,
                );
            }
            if let Some(selectors) = rule.selectors.as_ref().filter(|selectors| selectors.is_empty()) {
                self.warn(
                    &selectors.span,
                    "this rule can never apply: it matches no call",
                    "for every call, leave `match` out",
                    problems,
                );
            }
        }
        let is_denied = |allowed: &&Spanned<Selector>| {
            self.file.deny.iter().any(|denied| denied.value == allowed.value || denied.to_string() == "*")
        };
        for allowed in self.file.allow.iter().filter(is_denied) {
            self.warn(
                &allowed.span,
                "this allows nothing, because `deny` wins",
                "to switch all else off, use `only`",
                problems,
            );
        }
        for (_, entry) in self.file.tools.iter() {
            let Some(counts) = &entry.counts else { continue };
            if entry.budget.is_none() && entry.max_per_call.is_none() && self.file.extends.is_empty() {
                self.warn(
                    &counts.span,
                    "this counts for nothing",
                    "give the same entry a `budget` or a `max_per_call`",
                    problems,
                );
            } else if matches!(counts.value, Counts::Unit(Unit::Sites))
                && matches!(entry.per, Some(Per::Site | Per::SiteAndCaller))
            {
                self.warn(
                    &counts.span,
                    "a counter for each site never sees a second one",
                    "write per = \"caller\" or \"fleet\"",
                    problems,
                );
            }
        }
    }

    /// What only a site's layer can say, for a file that stands in other layers alone. `is_amendment` tells the
    /// entries by which the baseline changes what a preset says.
    pub fn warn_of_site_facts(&self, is_amendment: impl Fn(&Selector) -> bool, problems: &mut Problems) {
        let help = "move it to a policy that the site lists in its `policies`";
        if let Some(first) = self.file.rollout.first() {
            self.warn(&first.span, "`rollout` has no effect outside a site's layer", help, problems);
        }
        for (selector, entry) in self.file.tools.iter() {
            let facts = [
                ("`dry_run`", entry.dry_run.as_ref().map(|at| &at.span)),
                ("`before`", entry.before.as_ref().map(|at| &at.span)),
                ("`undo`", entry.undo.as_ref().map(|at| &at.span)),
                ("`dispatch`", entry.dispatch.as_ref().map(|at| &at.span)),
                ("`aliases`", entry.aliases.as_ref().map(|at| &at.span)),
                (
                    "a case that lowers a level",
                    entry.cases.iter().find(|case| !case.level.is_write() && entry.level.is_none()).map(|at| &at.span),
                ),
                (
                    "a `level` that raises nothing",
                    entry.level.as_ref().filter(|level| !level.is_write()).map(|at| &at.span),
                ),
            ];
            let default = ("`default`", entry.args.iter().find_map(|(_, rule)| Some(&rule.default.as_ref()?.span)));
            let does = (
                "`does`",
                entry.does.iter().chain(entry.cases.iter().flat_map(|case| &case.does)).map(|at| &at.span).next(),
            );
            let facts = facts.into_iter().filter(|_| !is_amendment(selector)).chain([default, does]);
            for (fact, span) in facts.filter_map(|(fact, span)| Some((fact, span?))) {
                self.warn(span, &format!("{fact} has no effect outside a site's layer"), help, problems);
            }
        }
    }

    /// The values that are looser than those of `other`, which binds beside it.
    fn outdone_by<'a>(&'a self, other: &'a Self) -> Vec<(&'a Range<usize>, &'a Range<usize>)> {
        fn pair<'a, T>(
            own: &'a Option<Spanned<T>>,
            other: &'a Option<Spanned<T>>,
            is_looser: impl Fn(&T, &T) -> bool,
        ) -> Option<(&'a Range<usize>, &'a Range<usize>)> {
            own.as_ref()
                .zip(other.as_ref())
                .filter(|(own, other)| is_looser(own, other))
                .map(|(own, other)| (&own.span, &other.span))
        }
        let mut outdone = Vec::from_iter(pair(&self.file.max_level, &other.file.max_level, |own, other| own > other));
        for (selector, own) in self.file.tools.iter() {
            let Some((_, other)) = other.file.tools.iter().find(|(other, _)| other.value == selector.value) else {
                continue;
            };
            let is_alike = own.per == other.per && own.counts.is_none() && other.counts.is_none();
            let is_larger =
                |own: &Quota, other: &Quota| is_alike && own.count > other.count && own.window.0 <= other.window.0;
            outdone.extend(pair(&own.level, &other.level, |own, other| own < other));
            outdone.extend(pair(&own.max_per_call, &other.max_per_call, |own, other| is_alike && own > other));
            outdone.extend(pair(&own.rate, &other.rate, is_larger).into_iter().chain(pair(
                &own.budget,
                &other.budget,
                is_larger,
            )));
            let lowering = own.cases.iter().filter_map(|case| {
                Some((&case.span, &other.level.as_ref().filter(|level| case.level < level.value)?.span))
            });
            outdone.extend(lowering);
            for (path, own) in own.args.iter() {
                let Some((_, other)) = other.args.iter().find(|(other, _)| other.value == path.value) else { continue };
                outdone.extend(pair(&own.one_of, &other.one_of, |own, other| {
                    own.iter().any(|value| !other.contains(value))
                }));
                outdone.extend(pair(&own.min, &other.min, |own, other| own < other).into_iter().chain(pair(
                    &own.max,
                    &other.max,
                    |own, other| own > other,
                )));
            }
        }
        outdone
    }
}

impl Library {
    /// Warns where a listed file reads as if it replaced the value of one that is listed before it.
    pub fn warn_of_outdone_values(&self, listed: &[String], problems: &mut Problems) {
        let policies: Vec<&Arc<Policy>> =
            listed.iter().flat_map(|name| self.find(name)).filter(|policy| !policy.file.watch).collect();
        for (index, later) in policies.iter().enumerate().filter(|(_, policy)| !policy.is_preset()) {
            for earlier in policies.iter().take(index).filter(|earlier| earlier.file.except.is_empty()) {
                for (span, binding) in later.outdone_by(earlier) {
                    let message = format!(
                        "this has no effect where `{}` is listed too: {} is stricter",
                        earlier.name,
                        earlier.rule(binding)
                    );
                    let help = format!(
                        "to replace that value, extend `{0}` here and take it off the list; to keep it, list `{0}` last",
                        earlier.name
                    );
                    later.warn(span, &message, &help, problems);
                }
            }
        }
    }

    /// Warns of what a file cannot do as the baseline's or a caller's.
    pub fn warn_of_idle_permissions(&self, listed: &str, of_sites: &[Arc<Policy>], problems: &mut Problems) {
        let lineage = self.expand([listed]);
        let has_ceiling = lineage.iter().any(|policy| policy.file.max_level.is_some());
        for policy in &lineage {
            let is_of_site = of_sites.iter().any(|other| other.name == policy.name);
            if let Some(allowed) = policy.file.allow.first().filter(|_| !has_ceiling && !is_of_site) {
                let help = "outside a site's layer, `allow` only lifts the `max_level` of its own file. To switch all else off, write `only`";
                policy.warn(&allowed.span, "this `allow` has no effect, and restricts nothing", help, problems);
            }
            for selector in policy.file.allow.iter().chain(policy.file.only.iter().flat_map(|only| &only.value)) {
                let Selector::Group(name) = &selector.value else { continue };
                let is_seen = |definer: &Arc<Policy>| {
                    definer.is_preset() || lineage.iter().chain(of_sites).any(|other| other.name == definer.name)
                };
                if let Some(definer) =
                    self.definers_of(name).first().filter(|_| !self.definers_of(name).iter().any(is_seen))
                {
                    let help = format!("add \"{}\" to `extends`", definer.name);
                    policy.warn(&selector.span, &format!("the group `{name}` is empty here"), &help, problems);
                }
            }
        }
    }

    /// Whether a policy in use takes a group from this one without extending it.
    pub fn lends_group(policy: &Policy, in_use: &[Arc<Policy>]) -> bool {
        let borrows = |user: &Arc<Policy>| {
            user.selectors().any(|selector| matches!(&selector.value, Selector::Group(name) if policy.group(name).is_some() && user.group(name).is_none()))
        };
        in_use.iter().filter(|user| !user.is_preset()).any(borrows)
    }
}
