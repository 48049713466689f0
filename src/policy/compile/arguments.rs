//! Compiling the rules for arguments.

use std::cmp::Reverse;

use bytes::Bytes;

use super::{Compiler, distinct, precedence};
use crate::json;
use crate::mcp::schema::declared_properties;
use crate::policy::argument::{ArgumentCheck, Constraint};
use crate::policy::entries::MergedEntry;
use crate::policy::file::{ArgumentRule, ToolEntry};
use crate::policy::path::Argument;
use crate::policy::rules::Strict;
use crate::policy::{LayerKind, Level, Path};
use crate::refusal::Rule;
use crate::toml_schema::Spanned;

impl<'a> Compiler<'a> {
    /// Of several for one argument, the first is inserted.
    pub(super) fn defaults(&self, level: Level, checks: &[ArgumentCheck]) -> Vec<(Path, Bytes)> {
        let mut defaults = Vec::new();
        for entry in self.facts.iter().filter(|entry| entry.layer == LayerKind::Site && entry.from <= level) {
            for path in argument_paths(entry) {
                let Some((default, part)) = entry.last(|entry| argument_rule(entry, path)?.default.as_ref()) else {
                    continue;
                };
                // Whoever requires an argument wants the agent's choice, and not a preset's.
                let is_required =
                    checks.iter().any(|check| check.constraint == Constraint::Required && check.argument.name == *path);
                if !(is_required && part.policy.is_preset()) {
                    defaults.push((precedence(entry, &part), self.within.then(path), json::to_bytes(&default.value)));
                }
            }
        }
        defaults.sort_by(|a, b| (&a.1, Reverse(&a.0)).cmp(&(&b.1, Reverse(&b.0))));
        defaults.dedup_by(|a, b| a.1 == b.1);
        defaults.into_iter().map(|(_, path, default)| (path, default)).collect()
    }

    /// An argument's own path, and every other place where any layer says that the site reads it.
    fn places(&self, path: &'a Path) -> Vec<&'a Path> {
        let also = |entry: &MergedEntry<'a>| entry.value(|entry| argument_rule(entry, path)?.also.as_ref());
        let mut places = vec![path];
        for place in self.facts.iter().filter_map(also).flatten() {
            if !places.contains(&place) {
                places.push(place);
            }
        }
        places
    }

    pub(super) fn checks(&self) -> Vec<ArgumentCheck> {
        let mut checks = Vec::new();
        let outer = self.outer_entries.iter().filter(|entry| entry.is_exact).map(|entry| (entry, true));
        for (entry, is_outer) in outer.chain(self.entries.iter().map(|entry| (entry, false))) {
            for path in argument_paths(entry) {
                for (constraint, rule) in constraints(entry, path) {
                    let only_here = is_outer || matches!(constraint, Constraint::Required);
                    for place in if only_here { vec![path] } else { self.places(path) } {
                        let argument =
                            if is_outer { Argument::new(place, &Path::default(), None) } else { self.argument(place) };
                        checks.push(ArgumentCheck {
                            argument,
                            constraint: constraint.clone(),
                            from: entry.from,
                            rule: rule.clone(),
                        });
                    }
                }
            }
        }
        distinct(checks)
    }

    pub(super) fn declared(&self) -> Option<Vec<String>> {
        self.schema.filter(|schema| !schema.is_null()).map(declared_properties)
    }

    pub(super) fn strict(&self, highest: Level) -> Option<Strict> {
        let strict = self.entries.iter().filter(|entry| entry.from <= highest).filter_map(|entry| {
            let (_, rule) = entry.ruled(|entry| entry.strict.as_ref()).filter(|(is_strict, _)| **is_strict)?;
            Some((entry.from, rule))
        });
        strict.min_by_key(|(from, _)| *from).map(|(from, rule)| Strict { declared: self.declared(), from, rule })
    }

    pub(super) fn secrets(&self) -> Vec<Path> {
        let is_secret =
            |entry: &MergedEntry<'a>, path| entry.value(|entry| argument_rule(entry, path)?.secret) == Some(true);
        let marked = |entry: &MergedEntry<'a>| {
            argument_paths(entry).into_iter().filter(|path| is_secret(entry, path)).collect::<Vec<_>>()
        };
        let own =
            self.facts.iter().flat_map(marked).flat_map(|path| self.places(path)).map(|path| self.within.then(path));
        distinct(own.chain(self.outer_entries.iter().flat_map(marked).cloned()))
    }
}

fn argument_paths<'a>(entry: &MergedEntry<'a>) -> Vec<&'a Path> {
    let mut paths = Vec::new();
    for (path, _) in entry.parts.iter().flat_map(|part| part.entry.args.iter()) {
        if !paths.contains(&&path.value) {
            paths.push(&path.value);
        }
    }
    paths
}

fn argument_rule<'a>(entry: &'a ToolEntry, path: &Path) -> Option<&'a ArgumentRule> {
    entry.args.iter().find(|(own, _)| own.value == *path).map(|(_, rule)| rule)
}

fn argument_value<'a, T: 'a>(
    entry: &MergedEntry<'a>,
    path: &Path,
    value: fn(&ArgumentRule) -> Option<&Spanned<T>>,
) -> Option<(&'a T, Rule)> {
    entry.ruled(|entry| value(argument_rule(entry, path)?))
}

fn constraints(entry: &MergedEntry<'_>, path: &Path) -> impl Iterator<Item = (Constraint, Rule)> + use<> {
    fn make<T: Clone>(found: Option<(&T, Rule)>, constraint: fn(T) -> Constraint) -> Option<(Constraint, Rule)> {
        found.map(|(value, rule)| (constraint(value.clone()), rule))
    }
    let flag = |value| argument_value(entry, path, value).filter(|(is_set, _): &(&bool, Rule)| **is_set);
    let constraints = [
        make(flag(|rule| rule.required.as_ref()), |_| Constraint::Required),
        make(flag(|rule| rule.forbidden.as_ref()), |_| Constraint::Forbidden),
        make(argument_value(entry, path, |rule| rule.none_of.as_ref()), Constraint::NoneOf),
        make(argument_value(entry, path, |rule| rule.one_of.as_ref()), Constraint::OneOf),
        make(argument_value(entry, path, |rule| rule.min.as_ref()), Constraint::Min),
        make(argument_value(entry, path, |rule| rule.max.as_ref()), Constraint::Max),
        make(argument_value(entry, path, |rule| rule.pattern.as_ref()), Constraint::Matches),
        make(argument_value(entry, path, |rule| rule.not_pattern.as_ref()), Constraint::Avoids),
    ];
    constraints.into_iter().flatten()
}
