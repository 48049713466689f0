//! From three layers of files to the rules of one tool.

mod arguments;
mod effects;
mod limits;
mod personal;

use std::sync::Arc;

use serde_json::Value as Schema;

use super::coerce::Shape;
use super::condition::{Bindings, Condition};
use super::entries::{EntryChain, EntryPart, MergedEntry, merge};
use super::file::{PolicyFile, ToolEntry};
use super::floor::Floor;
use super::grading::Grading;
use super::layers::Layer;
use super::lineage::Effect;
use super::path::Argument;
use super::rules::DryRun;
use super::switch::{Switch, Switched};
use super::when::{Clause, When};
use super::{
    Definitions, LayerKind, Layers, Level, NamedRule, Path, RecordMode, Remembered, Role, Rules, Target, TargetKind,
};
use crate::toml_schema::Spanned;

impl Layers {
    /// `schema` is the tool's `inputSchema`, where it is known.
    pub fn rules(&self, target: &Target, schema: Option<&Schema>) -> Rules {
        self.compile(target, schema, None)
    }

    /// The rules of an ability that is called through `dispatcher`. They read the dispatcher's
    /// arguments, so that such a call is decided by the same function as any other.
    pub fn ability_rules(&self, dispatcher: &Rules, ability: &Target, schema: Option<&Schema>) -> Rules {
        self.compile(ability, schema, Some(dispatcher))
    }

    fn compile(&self, target: &Target, schema: Option<&Schema>, dispatcher: Option<&Rules>) -> Rules {
        let mut rules = Compiler::new(self, target, schema, dispatcher).rules();
        if let Some(watching) = &self.watching {
            let watched = watching.compile(target, schema, dispatcher);
            let further = watched.remembered.iter().filter(|one| !rules.remembered.contains(one));
            let further: Vec<_> = further.map(|one| Remembered { is_enforced: false, ..one.clone() }).collect();
            rules.remembered.extend(further);
            rules.watched = Some(Arc::new(watched));
        }
        if let Some(pending) = &self.pending {
            rules = rules.intersect(pending.compile(target, schema, dispatcher));
        }
        rules.index_conditions();
        rules
    }
}

struct Compiler<'a> {
    layers: &'a Layers,
    target: Target,
    schema: Option<&'a Schema>,
    dispatcher: Option<&'a Target>,
    within: Path,
    chains: Vec<EntryChain<'a>>,
    floor: Option<Floor<'a>>,
    /// The entries that describe the target, with what its presets say even where a file has replaced it.
    facts: Vec<MergedEntry<'a>>,
    /// The entries that restrict the target.
    entries: Vec<MergedEntry<'a>>,
    /// Those that restrict the dispatcher.
    outer_entries: Vec<MergedEntry<'a>>,
}

impl<'a> Compiler<'a> {
    fn new(layers: &'a Layers, target: &Target, schema: Option<&'a Schema>, dispatcher: Option<&'a Rules>) -> Self {
        let target = layers.with_aliases(target);
        let matching =
            |target| Vec::from_iter(layers.all().into_iter().flat_map(|layer| layers.entry_chains(layer, target)));
        let restricting = |mut chains: Vec<EntryChain<'a>>| {
            for chain in chains.iter_mut().filter(|chain| chain.layer == LayerKind::Site && layers.stand_in.is_open) {
                chain.parts.retain(|part| part.policy.is_preset());
            }
            merge(&chains)
        };
        let within = match dispatcher.and_then(|rules| rules.role.as_ref()) {
            Some(Role::Dispatcher(dispatch)) => dispatch.args.clone(),
            _ => Path::default(),
        };
        let (dispatcher, chains) = (dispatcher.map(|rules| &rules.target), matching(&target));
        let floor = Floor::of(&chains);
        let facts = merge(&chains).into_iter().chain(floor.iter().flat_map(|floor| merge(&floor.presets))).collect();
        let (entries, outer_entries) =
            (restricting(chains.clone()), dispatcher.map_or(Vec::new(), |outer| restricting(matching(outer))));
        Self { layers, target, schema, dispatcher, within, chains, floor, facts, entries, outer_entries }
    }

    fn rules(self) -> Rules {
        let mut grading =
            Grading::new(&self.chains, self.floor.as_ref(), |when, restricts| self.condition(when, restricts));
        let own_level = grading.base().map_or(Level::UNCLASSIFIED, |(level, _)| *level);
        let role = self.role(own_level);
        let is_dispatcher = matches!(role, Some(Role::Dispatcher(_)));
        let switches =
            self.layers.switches(Switched { target: &self.target, dispatcher: self.dispatcher, is_dispatcher });
        self.grade_allowed(&mut grading, &switches);
        let highest = match is_dispatcher {
            true => Level::Administers,
            false => grading
                .possible_levels()
                .into_iter()
                .map(|level| level.unwrap_or(Level::UNCLASSIFIED))
                .fold(Level::LOWEST, Ord::max),
        };
        let reachable = || self.limiting().filter(move |entry| entry.from <= highest);
        let layers = || self.layers.restricting();
        let switched_on = |switch: fn(&PolicyFile) -> Option<&Spanned<bool>>| {
            let mut said = layers().flat_map(|layer| layer.values(switch));
            said.find(|(on, _)| on.value).map(|(on, policy)| policy.rule(&on.span))
        };
        let (personal, is_personal_data) = (self.personal(), self.is_personal_data());
        let default_record = if is_personal_data { RecordMode::Arguments } else { RecordMode::Full };
        let approvals = layers().flat_map(|layer| self.layers.matchers(layer));
        let approvals =
            approvals.filter_map(|matcher| matcher.widest(|file| &file.approve, &self.targets(), Effect::Restricts));
        let (checks, dry_run) = (self.checks(), self.site_fact(own_level, |entry| entry.dry_run.as_ref()));
        let defaults = self.defaults(own_level, &checks);
        Rules {
            target: self.target.clone(),
            via: self.dispatcher.map(|dispatcher| dispatcher.name.clone()),
            within: self.within.clone(),
            grading,
            other_grading: None,
            switches,
            approval: approvals.filter(|(from, _)| *from <= highest).min_by_key(|(from, _)| *from),
            named: self.named_rules(highest),
            can_roll_out: self
                .layers
                .matchers(&self.layers.site)
                .any(|matcher| matcher.widest(|file| &file.rollout, &[&self.target], Effect::Permits).is_some()),
            questions: Vec::new(),
            remembered: self.remembered(highest),
            reads_items: false,
            before: self.before(own_level),
            undo: self.undo(own_level, &defaults),
            phrases: self.phrases(),
            shape: (self.target.kind == TargetKind::Tool).then(|| Shape::of_arguments(self.schema, &self.within)),
            defaults,
            checks,
            strict: self.strict(highest),
            drops_call_id: self.dispatcher.is_some()
                || self.declared().is_some_and(|declared| declared.iter().all(|name| name != super::decide::CALL_ID)),
            fails_when: self.fails_when(),
            items: self.items(),
            counts_in_state: self.counts_in_state(),
            selects: self.selects(),
            is_counting_stated: self.floor.is_some()
                || self
                    .facts
                    .iter()
                    .any(|entry| entry.value(|entry| entry.items.as_ref().or(entry.selects.as_ref())).is_some()),
            dry_run: dry_run.and_then(|entry| self.dry_run(entry)),
            declares_dry_run: dry_run.is_some(),
            caps: self.caps(highest, is_dispatcher),
            rates: self.rates(highest),
            budgets: self.budgets(highest),
            recommended_batch: reachable().filter_map(|entry| entry.value(|entry| entry.recommended_batch)).min(),
            notes: distinct(
                self.entries
                    .iter()
                    .filter(|entry| entry.from <= highest)
                    .filter_map(|entry| entry.value(|entry| entry.note.clone())),
            ),
            secrets: self.secrets(),
            role,
            record: record_mode(reachable()).unwrap_or(default_record),
            mask_replies: switched_on(|file| file.mask_replies.as_ref()),
            is_about_people: is_personal_data || !personal.is_empty(),
            personal,
            hide_personal: switched_on(|file| file.hide_personal.as_ref()),
            compact: layers().flat_map(|layer| layer.values(|file| file.compact)).any(|(on, _)| on),
            definitions: self.definitions(),
            watched: None,
        }
    }

    fn targets(&self) -> Vec<&Target> {
        [&self.target].into_iter().chain(self.dispatcher).collect()
    }

    /// The entries whose limits hold: the target's and the dispatcher's.
    fn limiting(&self) -> impl Iterator<Item = &MergedEntry<'a>> {
        self.entries.iter().chain(&self.outer_entries)
    }

    fn argument(&self, name: &Path) -> Argument {
        Argument::new(name, &self.within, self.schema)
    }

    fn condition(&self, when: &When, restricts: bool) -> Condition {
        Condition::new(when, restricts, &self.layers.bindings, |path| self.argument(path))
    }

    /// A prompt or resource that is allowed without a level is a read. A tool keeps what another layer says it can do.
    fn grade_allowed(&self, grading: &mut Grading, switches: &[Switch]) {
        let Some(rule) = switches.first().and_then(|site| site.allow.as_ref()).filter(|_| grading.base().is_none())
        else {
            return;
        };
        if self.target.kind != TargetKind::Tool {
            grading.assume(Level::Readonly, rule);
        } else if grading.highest() > Level::UNCLASSIFIED {
            grading.assume(Level::UNCLASSIFIED, rule);
        }
    }

    /// The entry that has the say on a fact that cannot add up. Only the site's layer states those, and the baseline
    /// for a preset's tool.
    fn site_fact<T>(&self, level: Level, value: impl Fn(&'a ToolEntry) -> Option<T>) -> Option<&MergedEntry<'a>> {
        let may_state = |entry: &&MergedEntry| match entry.layer {
            LayerKind::Site => entry.from <= level,
            LayerKind::Baseline => entry.is_exact && self.floor.is_some(),
            LayerKind::Caller => false,
        };
        let stated = self.facts.iter().filter(may_state).filter_map(|entry| Some((entry, entry.last(&value)?.1)));
        let stated = stated.filter(|(entry, part)| entry.layer == LayerKind::Site || !part.policy.is_preset());
        stated.max_by_key(|(entry, part)| precedence(entry, part)).map(|(entry, _)| entry)
    }

    fn role(&self, level: Level) -> Option<Role> {
        let roles: [fn(&ToolEntry) -> Option<Role>; 3] = [
            |entry| Some(Role::Dispatcher(entry.dispatch.as_ref()?.value.clone())),
            |entry| Some(Role::Lister(entry.lists.as_ref()?.value.clone())),
            |entry| Some(Role::Describer(entry.describes.as_ref()?.value.clone())),
        ];
        let appends = |entry: &ToolEntry| entry.append_limits;
        let states_limits = || self.site_fact(level, appends)?.value(appends)?.then_some(Role::StatesLimits);
        roles.into_iter().find_map(|role| self.site_fact(level, role)?.value(role)).or_else(states_limits)
    }

    fn dry_run(&self, entry: &MergedEntry<'a>) -> Option<DryRun> {
        let flag = self.argument(entry.value(|entry| entry.dry_run.as_ref()?.arg.as_ref())?);
        let when = entry.value(|entry| entry.dry_run.as_ref()?.when.as_ref());
        Some(DryRun {
            flag: flag.is_declared.then_some(flag)?,
            count: entry.value(|entry| entry.dry_run.as_ref()?.count.clone()),
            when: when.map_or_else(Condition::default, |when| self.condition(when, false)),
            rule: entry.ruled(|entry| entry.dry_run.as_ref())?.1,
        })
    }

    fn fails_when(&self) -> Vec<Condition> {
        let in_reply = |path: &Path| Argument::new(path, &Path::default(), None);
        let condition = |when: &Spanned<When>| Condition::new(when, false, &Bindings::default(), in_reply);
        let stated = self
            .facts
            .iter()
            .chain(&self.outer_entries)
            .filter_map(|entry| entry.value(|entry| entry.fails_when.as_ref()));
        distinct(stated.map(condition))
    }

    fn definitions(&self) -> Definitions {
        let said = |layer: &Layer| layer.values(|file| file.definitions).map(|(said, _)| said).max();
        // As with `max_level`, only the site's layer has a default, so that no other can loosen it.
        let own = said(&self.layers.site).unwrap_or_default();
        [&self.layers.baseline, &self.layers.caller].into_iter().filter_map(said).fold(own, Ord::max)
    }

    fn named_rules(&self, highest: Level) -> Vec<NamedRule> {
        let (mut seen, mut named) = (Vec::new(), Vec::new());
        for matcher in self.layers.restricting().flat_map(|layer| self.layers.matchers(layer)) {
            for (policy, entry) in matcher
                .lineage
                .policies
                .iter()
                .flat_map(|policy| policy.file.rules.iter().map(move |rule| (policy, rule)))
            {
                let from = match &entry.selectors {
                    Some(selectors) => {
                        matcher.widest_in(selectors, policy, &self.targets(), Effect::Restricts).map(|(from, _)| from)
                    }
                    None => Some(Level::LOWEST),
                };
                let Some(from) =
                    from.filter(|from| *from <= highest && !seen.contains(&(std::ptr::from_ref(entry), *from)))
                else {
                    continue;
                };
                seen.push((entry, from));
                named.push(NamedRule {
                    name: entry.name.as_str().into(),
                    rule: policy.rule(&entry.span),
                    from,
                    when: entry.when.as_ref().map(|when| self.condition(when, true)),
                    unless: entry.unless.as_ref().map(|unless| self.condition(unless, false)),
                    then: entry.then,
                    approvers: entry.approvers.as_ref().map_or(1, |approvers| approvers.get()),
                });
            }
        }
        named.retain(NamedRule::can_apply);
        named
    }

    fn remembered(&self, highest: Level) -> Vec<Remembered> {
        let mut remembered = Vec::new();
        for matcher in self.layers.matchers(&self.layers.remembering) {
            for policy in &matcher.lineage.policies {
                for (clause, may_permit) in policy
                    .file
                    .conditions()
                    .flat_map(|(when, may_permit)| when.0.iter().map(move |clause| (clause, may_permit)))
                {
                    let Clause::After(after) = &clause.value else { continue };
                    let found = matcher.widest_in(
                        std::slice::from_ref(&after.call),
                        policy,
                        &self.targets(),
                        Effect::Restricts,
                    );
                    if let Some((from, _)) = found.filter(|(from, _)| *from <= highest) {
                        let selector = after.call.to_string().into();
                        remembered.push(Remembered {
                            selector,
                            within: after.within.0,
                            from,
                            is_enforced: true,
                            may_permit,
                        });
                    }
                }
            }
        }
        distinct(remembered)
    }
}

/// Of entries that state different things, the baseline's wins, then one that names the tool, then one that is no preset's.
fn precedence(entry: &MergedEntry<'_>, part: &EntryPart<'_>) -> impl Ord + use<> {
    (entry.layer == LayerKind::Baseline, entry.is_exact, !part.policy.is_preset())
}

/// Where the baseline says what is recorded, nobody else does. Otherwise the least is.
fn record_mode<'a>(entries: impl Iterator<Item = &'a MergedEntry<'a>>) -> Option<RecordMode> {
    let said =
        entries.filter_map(|entry| Some((entry.layer == LayerKind::Baseline, entry.value(|entry| entry.record)?)));
    said.max().map(|(_, mode)| mode)
}

/// One file can bind by way of several that extend it.
pub(super) fn distinct<T: PartialEq>(all: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut distinct = Vec::new();
    for one in all {
        if !distinct.contains(&one) {
            distinct.push(one);
        }
    }
    distinct
}
