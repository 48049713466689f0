//! Compiling caps, rates and budgets, and what they count.

use std::sync::Arc;

use super::{Compiler, distinct};
use crate::policy::condition::Condition;
use crate::policy::counting::{Cap, Count, Selection};
use crate::policy::entries::MergedEntry;
use crate::policy::file::{Counts, ToolEntry, Unit};
use crate::policy::path::Argument;
use crate::policy::{Counter, LayerKind, Level, Measure, Path, Per, Quota};
use crate::toml_schema::Spanned;

type Paths = fn(&ToolEntry) -> Option<&Spanned<Vec<Path>>>;

const ITEMS: Paths = |entry| entry.items.as_ref();
const SELECTS: Paths = |entry| entry.selects.as_ref();

impl<'a> Compiler<'a> {
    /// The paths that `entry` can rely on: the site's and its own lineage's. Those of a file beside it are counted
    /// too, but mend nothing, so that adding a file never allows more.
    fn paths_for(&self, entry: &MergedEntry<'a>, paths: Paths) -> impl Iterator<Item = &'a Path> {
        let is_relied_on = |other: &&MergedEntry| {
            other.layer == LayerKind::Site || (other.layer, other.lineage) == (entry.layer, entry.lineage)
        };
        self.facts
            .iter()
            .filter(is_relied_on)
            .filter_map(move |other| other.value(paths))
            .flat_map(|paths| &paths.value)
    }

    fn items_when(&self, entry: &MergedEntry<'a>) -> Condition {
        entry
            .value(|entry| entry.items_when.as_ref())
            .map_or_else(Condition::default, |when| self.condition(when, true))
    }

    pub(super) fn items(&self) -> Vec<Count<Argument>> {
        self.counts(|path| path.in_state().is_none().then(|| self.argument(path)))
    }

    pub(super) fn counts_in_state(&self) -> Vec<Count<Path>> {
        self.counts(Path::in_state)
    }

    fn counts<T: PartialEq>(&self, source: impl Fn(&Path) -> Option<T>) -> Vec<Count<T>> {
        let mut counts = Vec::new();
        for (entry, (paths, rule)) in self.facts.iter().filter_map(|entry| Some((entry, entry.ruled(ITEMS)?))) {
            for source in paths.iter().filter_map(&source) {
                Count { source, when: self.items_when(entry), rule: rule.clone() }.add_to(&mut counts);
            }
        }
        counts
    }

    pub(super) fn selects(&self) -> Vec<Selection> {
        let mut selects: Vec<Selection> = Vec::new();
        for (entry, (paths, rule)) in self.facts.iter().filter_map(|entry| Some((entry, entry.ruled(SELECTS)?))) {
            for path in paths {
                let is_counted = self.paths_for(entry, ITEMS).any(|counted| counted == path);
                let when = self.items_when(entry);
                match selects.iter_mut().find(|known| known.argument.name == *path && known.when == when) {
                    Some(known) => known.is_counted &= is_counted,
                    None => {
                        selects.push(Selection { argument: self.argument(path), is_counted, when, rule: rule.clone() })
                    }
                }
            }
        }
        selects
    }

    fn measure(&self, entry: &MergedEntry<'a>) -> Measure {
        match entry.value(|entry| entry.counts.as_deref()) {
            None | Some(Counts::Unit(Unit::Items)) => Measure::Items,
            Some(Counts::Unit(Unit::Sites)) => Measure::Sites,
            Some(Counts::Sum(sum)) => Measure::Sum(Arc::new(self.argument(&sum.sum))),
        }
    }

    pub(super) fn caps(&self, highest: Level, is_dispatcher: bool) -> Vec<Cap> {
        let has_paths = |entry| self.paths_for(entry, ITEMS).chain(self.paths_for(entry, SELECTS)).next().is_some();
        let own = self.entries.iter().map(|entry| (entry, !entry.is_exact || is_dispatcher || has_paths(entry)));
        let cap = |(entry, can_count): (&MergedEntry<'a>, bool)| {
            let (max, rule) = entry.ruled(|entry| entry.max_per_call.as_ref()).filter(|_| entry.from <= highest)?;
            let measure = self.measure(entry);
            Some(Cap { max: *max, from: entry.from, can_count: can_count || measure != Measure::Items, measure, rule })
        };
        let mut caps = distinct(own.chain(self.outer_entries.iter().map(|entry| (entry, true))).filter_map(cap));
        caps.sort_by_key(|cap| cap.max);
        caps
    }

    pub(super) fn rates(&self, highest: Level) -> Vec<Counter> {
        self.counters(highest, |entry| entry.rate.as_ref(), |_| Measure::Items)
    }

    pub(super) fn budgets(&self, highest: Level) -> Vec<Counter> {
        self.counters(highest, |entry| entry.budget.as_ref(), |entry| self.measure(entry))
    }

    fn counters(
        &self,
        highest: Level,
        quota: fn(&ToolEntry) -> Option<&Spanned<Quota>>,
        measure: impl Fn(&MergedEntry<'a>) -> Measure,
    ) -> Vec<Counter> {
        let counter = |entry: &MergedEntry<'a>| {
            let ((quota, part), measure) = (entry.last(quota)?, measure(entry));
            let per = entry.value(|entry| entry.per).unwrap_or(match (entry.layer, &measure) {
                (LayerKind::Caller, _) => Per::Caller,
                (_, Measure::Sites) => Per::Fleet,
                _ => Per::Site,
            });
            let origin = format!("{} {}", part.policy.name, part.selector.value);
            let name =
                if measure == Measure::Items { format!("{origin} {per}") } else { format!("{origin} {per} {measure}") };
            let rule = part.policy.rule(&quota.span);
            Some(Counter { name: name.into(), origin, quota: quota.value, per, measure, from: entry.from, rule })
        };
        let mut counters: Vec<_> = self.limiting().filter(|entry| entry.from <= highest).filter_map(counter).collect();
        // A caller's own counters come first, so that one who has run out does not drain the site's.
        counters.sort_by(|a, b| (a.per, &a.name).cmp(&(b.per, &b.name)));
        counters.dedup_by(|a, b| a.name == b.name);
        counters
    }
}
