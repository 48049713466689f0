//! Rules that allow only what two sets of rules both allow.
//!
//! While some file has a mistake, the running policies are intersected with the new ones. So whatever
//! tightens takes effect at once, and whatever loosens waits.

use super::{Counter, Rules};

impl Rules {
    /// Facts that could open something, such as roles and defaults, stay those of `self`.
    pub(super) fn intersect(mut self, other: Self) -> Self {
        let Self {
            grading,
            switches,
            approval,
            named,
            can_roll_out,
            remembered,
            checks,
            strict,
            fails_when,
            items,
            counts_in_state,
            selects,
            before: _,
            dry_run,
            caps,
            rates,
            budgets,
            secrets,
            record,
            mask_replies,
            personal,
            is_about_people,
            hide_personal,
            definitions,
            target: _,
            via: _,
            within: _,
            undo: _,
            phrases: _,
            other_grading: _,
            questions: _,
            reads_items: _,
            defaults: _,
            shape: _,
            drops_call_id: _,
            declares_dry_run: _,
            is_counting_stated: _,
            recommended_batch: _,
            notes: _,
            role: _,
            compact: _,
            watched: _,
        } = other;

        self.other_grading = Some(grading);
        self.switches.extend(switches);
        self.can_roll_out &= can_roll_out;
        self.approval = self.approval.into_iter().chain(approval).min_by_key(|(from, _)| *from);
        add_missing(&mut self.named, named, |own, other| {
            own.from <= other.from && own.covers(other) && other.covers(own)
        });
        add_missing(&mut self.remembered, remembered, PartialEq::eq);
        add_missing(&mut self.checks, checks, |own, other| {
            (&own.argument, &own.constraint, own.from) == (&other.argument, &other.constraint, other.from)
        });
        self.strict = self.strict.into_iter().chain(strict).min_by_key(|strict| strict.from);
        add_missing(&mut self.fails_when, fails_when, PartialEq::eq);
        items.into_iter().for_each(|count| count.add_to(&mut self.items));
        counts_in_state.into_iter().for_each(|count| count.add_to(&mut self.counts_in_state));
        add_missing(&mut self.selects, selects, |own, other| {
            (&own.argument, &own.when) == (&other.argument, &other.when) && own.is_counted <= other.is_counted
        });
        add_missing(&mut self.caps, caps, PartialEq::eq);
        self.caps.sort_by_key(|cap| cap.max);
        add_missing(&mut self.secrets, secrets, PartialEq::eq);
        intersect_counters(&mut self.rates, rates);
        intersect_counters(&mut self.budgets, budgets);
        if self.dry_run.as_ref().map(ToString::to_string) != dry_run.as_ref().map(ToString::to_string) {
            self.dry_run = None;
        }
        self.record = self.record.max(record);
        self.mask_replies = self.mask_replies.or(mask_replies);
        self.personal.add(personal.iter());
        self.is_about_people |= is_about_people;
        self.hide_personal = self.hide_personal.or(hide_personal);
        self.definitions = self.definitions.max(definitions);
        self
    }
}

fn add_missing<T>(own: &mut Vec<T>, others: Vec<T>, covers: impl Fn(&T, &T) -> bool) {
    for other in others {
        if !own.iter().any(|own| covers(own, &other)) {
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
