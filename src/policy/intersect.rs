//! Rules that allow only what two sets of rules both allow.
//!
//! While some file has a mistake, the running policies are intersected with the new ones. So whatever
//! tightens takes effect at once, and whatever loosens waits.

use super::rules::DryRun;
use super::{Counter, Level, Rules, Switch};

impl Rules {
    /// Facts that could open something, such as roles and defaults, stay those of `self`.
    pub(super) fn intersect(mut self, other: Self) -> Self {
        let Self {
            level,
            cases,
            switches,
            approval,
            checks,
            strict,
            fails_when,
            items,
            selects,
            dry_run,
            caps,
            rates,
            budgets,
            secrets,
            record,
            mask_replies,
            definitions,
            target: _,
            via: _,
            within: _,
            other_levels: _,
            defaults: _,
            drops_call_id: _,
            declares_dry_run: _,
            recommended_batch: _,
            notes: _,
            role: _,
            compact: _,
        } = other;

        self.other_levels = Some((level.as_ref().map(|(level, _)| *level), cases));
        self.level = self.level.zip(level).map(|(own, other)| if other.0 > own.0 { other } else { own });
        for (own, other) in self.switches.iter_mut().zip(switches) {
            own.intersect(other);
        }
        self.approval = self.approval.into_iter().chain(approval).min_by_key(|(from, _)| *from);
        add_missing(&mut self.checks, checks, |check| {
            (check.argument.path.clone(), check.constraint.to_string(), check.from)
        });
        self.strict = self.strict.into_iter().chain(strict).min_by_key(|strict| strict.from);
        self.fails_when.extend(fails_when);
        add_missing(&mut self.items, items, |(argument, _)| argument.path.clone());
        add_missing(&mut self.selects, selects, |(argument, _)| argument.path.clone());
        add_missing(&mut self.caps, caps, |cap| (cap.max, cap.from, cap.can_count));
        self.caps.sort_by_key(|cap| cap.max);
        add_missing(&mut self.secrets, secrets, Clone::clone);
        intersect_counters(&mut self.rates, rates);
        intersect_counters(&mut self.budgets, budgets);
        let identity = |one: &DryRun| (one.flag.path.clone(), one.count.clone(), one.when.to_string());
        if self.dry_run.as_ref().map(identity) != dry_run.as_ref().map(identity) {
            self.dry_run = None;
        }
        self.record = self.record.max(record);
        self.mask_replies = self.mask_replies.or(mask_replies);
        self.definitions = self.definitions.max(definitions);
        self
    }
}

impl Switch {
    /// Each switch allows all levels up to some point, so one of two is always the stricter.
    fn intersect(&mut self, other: Self) {
        let allows_others = self.allows_others && other.allows_others;
        let mut levels = Level::ALL.iter().copied().map(Some).chain([None]);
        if levels.any(|level| self.verdict(level).is_ok() && other.verdict(level).is_err()) {
            *self = other;
        }
        self.allows_others = allows_others;
    }
}

fn add_missing<T, K: PartialEq>(own: &mut Vec<T>, others: Vec<T>, key: impl Fn(&T) -> K) {
    for other in others {
        if own.iter().all(|own| key(own) != key(&other)) {
            own.push(other);
        }
    }
}

/// Counters of one name share what has been spent, so they become one.
fn intersect_counters(own: &mut Vec<Counter>, others: Vec<Counter>) {
    for other in others {
        let Some(same) = own.iter_mut().find(|own| own.name == other.name) else {
            own.push(other);
            continue;
        };
        same.quota.count = same.quota.count.min(other.quota.count);
        same.quota.window.0 = same.quota.window.0.max(other.quota.window.0);
        same.from = same.from.min(other.from);
    }
}
