//! From three layers of files to the rules of one tool.

use serde_json::Value as Schema;

use super::argument::{ArgumentCheck, Constraint};
use super::condition::{Condition, When};
use super::file::{ArgumentRule, ToolEntry};
use super::layers::{Effect, Layer, MergedEntry};
use super::path::Argument;
use super::rules::{Cap, Case, DryRun, Strict};
use super::{Counter, LayerKind, Layers, Level, MaxLevel, Path, Per, Quota, Role, Rules, Switch, Target, TargetKind};
use crate::json;
use crate::mcp::schema::declared_properties;
use crate::refusal::Rule;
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
        let rules = Compiler::new(self, target, schema, dispatcher).rules();
        match &self.pending {
            Some(pending) => rules.intersect(pending.compile(target, schema, dispatcher)),
            None => rules,
        }
    }
}

struct Compiler<'a> {
    layers: &'a Layers,
    target: Target,
    schema: Option<&'a Schema>,
    dispatcher: Option<&'a Target>,
    within: Path,
    /// The entries of all layers that match the target.
    entries: Vec<MergedEntry<'a>>,
    /// Those that match the dispatcher.
    outer_entries: Vec<MergedEntry<'a>>,
}

impl<'a> Compiler<'a> {
    fn new(layers: &'a Layers, target: &Target, schema: Option<&'a Schema>, dispatcher: Option<&'a Rules>) -> Self {
        let target = layers.site.with_aliases(target);
        let matching = |target| layers.all().into_iter().flat_map(|layer| layer.entries(target)).collect();
        let within = match dispatcher.and_then(|rules| rules.role.as_ref()) {
            Some(Role::Dispatcher(dispatch)) => dispatch.args.clone(),
            _ => Path::default(),
        };
        let dispatcher = dispatcher.map(|rules| &rules.target);
        let (entries, outer_entries) = (matching(&target), dispatcher.map(matching).unwrap_or_default());
        Self { layers, target, schema, dispatcher, within, entries, outer_entries }
    }

    fn rules(self) -> Rules {
        let layers = self.layers.all();
        let (level, cases) = self.levels();
        let highest = level
            .as_ref()
            .map_or(Level::UNCLASSIFIED, |(level, _)| cases.iter().map(|case| case.level).fold(*level, Ord::max));
        let reachable = || self.limiting().filter(move |entry| entry.from <= highest);
        let mask_replies = layers.iter().find_map(|layer| {
            layer
                .last(|file| file.mask_replies.as_ref())
                .filter(|(on, _)| on.value)
                .map(|(on, policy)| policy.rule(&on.span))
        });
        let approvals = layers
            .iter()
            .filter_map(|layer| layer.widest_match(|file| &file.approve, &self.targets(), Effect::Restricts));
        Rules {
            via: self.dispatcher.map(|dispatcher| dispatcher.name.clone()),
            switches: layers.map(|layer| self.switch(layer)),
            approval: approvals.filter(|(from, _)| *from <= highest).min_by_key(|(from, _)| *from),
            defaults: self.defaults(),
            checks: self.checks(),
            strict: self.strict(highest),
            drops_call_id: self.dispatcher.is_some()
                || self.declared().is_some_and(|declared| declared.iter().all(|name| name != super::decide::CALL_ID)),
            fails_when: self.fails_when(),
            items: self.counted(|entry| entry.items.as_ref()),
            selects: self.counted(|entry| entry.selects.as_ref()),
            dry_run: self.dry_run(),
            declares_dry_run: self
                .site_facts()
                .iter()
                .any(|entry| entry.value(|entry| entry.dry_run.as_ref()).is_some()),
            caps: self.caps(highest),
            rates: counters(reachable(), |entry| entry.rate.as_ref()),
            budgets: counters(reachable(), |entry| entry.budget.as_ref()),
            recommended_batch: reachable().filter_map(|entry| entry.value(|entry| entry.recommended_batch)).min(),
            notes: self
                .entries
                .iter()
                .filter(|entry| entry.from <= highest)
                .filter_map(|entry| entry.value(|entry| entry.note.clone()))
                .collect(),
            secrets: self.secrets(),
            role: self.role(),
            record: reachable().filter_map(|entry| entry.value(|entry| entry.record)).max().unwrap_or_default(),
            mask_replies,
            compact: layers.iter().any(|layer| layer.last(|file| file.compact).is_some_and(|(on, _)| on)),
            definitions: self.definitions(),
            level,
            cases,
            other_levels: None,
            within: self.within,
            target: self.target,
        }
    }

    fn targets(&self) -> Vec<&Target> {
        [&self.target].into_iter().chain(self.dispatcher).collect()
    }

    /// The entries whose limits hold: the target's and the dispatcher's.
    fn limiting(&self) -> impl Iterator<Item = &MergedEntry<'a>> {
        self.entries.iter().chain(&self.outer_entries)
    }

    fn of_layer(&self, layer: LayerKind) -> impl DoubleEndedIterator<Item = &MergedEntry<'a>> {
        self.entries.iter().filter(move |entry| entry.layer == layer)
    }

    /// The entries that may state what only a site's layer can, those that name the tool last.
    fn site_facts(&self) -> Vec<&MergedEntry<'a>> {
        let own_level = self.layer_level(LayerKind::Site).map_or(Level::UNCLASSIFIED, |(level, ..)| level);
        let mut entries: Vec<_> = self.of_layer(LayerKind::Site).filter(|entry| entry.from <= own_level).collect();
        entries.sort_by_key(|entry| entry.is_exact);
        entries
    }

    fn argument(&self, name: &Path) -> Argument {
        Argument::new(name, &self.within, self.schema)
    }

    fn condition(&self, when: &When, raises: bool) -> Condition {
        Condition {
            terms: when.iter().map(|(path, expected)| (self.argument(path), expected.comparison())).collect(),
            raises,
        }
    }

    /// The level that one layer gives, with its rule and its file's position. An exact name beats a
    /// pattern, and otherwise the highest wins.
    fn layer_level(&self, layer: LayerKind) -> Option<(Level, Rule, usize)> {
        let levels =
            self.of_layer(layer).filter_map(|entry| Some((entry.is_exact, entry.last(|entry| entry.level.as_ref())?)));
        let (_, (level, part)) = levels.max_by_key(|(is_exact, (level, _))| (*is_exact, level.value))?;
        Some((level.value, part.policy.rule(&level.span), part.position))
    }

    fn levels(&self) -> (Option<(Level, Rule)>, Vec<Case>) {
        let own = self.layer_level(LayerKind::Site);
        let others = [LayerKind::Baseline, LayerKind::Caller].into_iter().filter_map(|layer| self.layer_level(layer));
        let others: Vec<_> = others.map(|(level, rule, _)| (level, rule)).collect();
        let raised = others.iter().max_by_key(|(level, _)| *level).cloned();

        let mut cases = Vec::new();
        for entry in &self.entries {
            let replaces = entry.layer == LayerKind::Site;
            for part in &entry.parts {
                let later = own.as_ref().filter(|(.., position)| replaces && *position > part.position);
                // A file that stands in another layer too, as presets often do, does not cancel its own cases.
                let is_of_this_file =
                    |rule: &Rule| part.entry.level.as_ref().is_some_and(|own| part.policy.rule(&own.span) == *rule);
                let floors = others.iter().filter(|(_, rule)| !is_of_this_file(rule)).map(|(level, _)| *level);
                let floor = floors.max().unwrap_or(Level::LOWEST);
                for case in &part.entry.cases {
                    let level = case.level.max(later.map_or(Level::LOWEST, |(level, ..)| *level));
                    // Judged by the site's layer alone, so that no other layer changes what a case matches.
                    let raises = !replaces || own.as_ref().is_some_and(|(own, ..)| level > *own);
                    let (when, rule) = (self.condition(&case.when, raises), part.policy.rule(&case.span));
                    cases.push(Case { when, level: level.max(floor), replaces, rule });
                }
            }
        }
        let read = (self.target.kind != TargetKind::Tool).then(|| (Level::Readonly, "default".into()));
        let own = own.map(|(level, rule, _)| (level, rule)).or(read);
        (own.map(|own| raised.filter(|raised| raised.0 > own.0).unwrap_or(own)), cases)
    }

    fn switch(&self, layer: &Layer) -> Switch {
        // A prompt can do what the tool of its name does, so denying the name denies both.
        let namesake =
            (self.target.kind == TargetKind::Prompt).then(|| Target { kind: TargetKind::Tool, ..self.target.clone() });
        let denied: Vec<_> = self.targets().into_iter().chain(&namesake).collect();
        let max_level =
            layer.last(|file| file.max_level.as_ref()).map(|(max, policy)| (max.value, policy.rule(&max.span)));
        let read_only = (layer.kind == LayerKind::Site).then(|| (MaxLevel::UpTo(Level::Readonly), "default".into()));
        Switch {
            layer: layer.kind,
            deny: layer.widest_match(|file| &file.deny, &denied, Effect::Restricts),
            allow: layer.widest_match(|file| &file.allow, &[&self.target], Effect::Permits).map(|(_, rule)| rule),
            max_level: max_level.or(read_only),
            allows_others: layer.policies.iter().any(|policy| !policy.file.allow.is_empty()),
        }
    }

    fn definitions(&self) -> super::Definitions {
        let said = |layer: &Layer| layer.last(|file| file.definitions).map(|(said, _)| said);
        // As with `max_level`, only the site's layer has a default, so that no other can loosen it.
        let own = said(&self.layers.site).unwrap_or_default();
        [&self.layers.baseline, &self.layers.caller].into_iter().filter_map(said).fold(own, Ord::max)
    }

    fn defaults(&self) -> Vec<(Path, bytes::Bytes)> {
        let of_entry = |entry: &MergedEntry<'a>| {
            let default = |path| {
                Some((
                    self.within.then(path),
                    json::to_bytes(argument_value(entry, path, |rule| rule.default.as_ref())?.0),
                ))
            };
            argument_paths(entry).into_iter().filter_map(default).collect::<Vec<_>>()
        };
        self.site_facts().into_iter().rev().flat_map(of_entry).collect()
    }

    /// An argument's own path, and every other place where any layer says that the site reads it.
    fn places(&self, path: &'a Path) -> Vec<&'a Path> {
        let also = |entry: &MergedEntry<'a>| entry.value(|entry| argument_rule(entry, path)?.also.as_ref());
        let mut places = vec![path];
        for place in self.entries.iter().filter_map(also).flatten() {
            if !places.contains(&place) {
                places.push(place);
            }
        }
        places
    }

    fn checks(&self) -> Vec<ArgumentCheck> {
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
        checks
    }

    fn declared(&self) -> Option<Vec<String>> {
        self.schema.filter(|schema| !schema.is_null()).map(declared_properties)
    }

    fn strict(&self, highest: Level) -> Option<Strict> {
        let strict = self.entries.iter().filter(|entry| entry.from <= highest).filter_map(|entry| {
            let (_, rule) = entry.ruled(|entry| entry.strict.as_ref()).filter(|(is_strict, _)| **is_strict)?;
            Some((entry.from, rule))
        });
        strict.min_by_key(|(from, _)| *from).map(|(from, rule)| Strict { declared: self.declared(), from, rule })
    }

    fn fails_when(&self) -> Vec<Condition> {
        let condition = |when: &Spanned<When>| {
            let terms = when
                .iter()
                .map(|(path, expected)| (Argument::new(path, &Path::default(), None), expected.comparison()));
            Condition { terms: terms.collect(), raises: false }
        };
        self.limiting().filter_map(|entry| entry.value(|entry| entry.fails_when.as_ref())).map(condition).collect()
    }

    fn secrets(&self) -> Vec<Path> {
        let is_secret =
            |entry: &MergedEntry<'a>, path| entry.value(|entry| argument_rule(entry, path)?.secret) == Some(true);
        let marked = |entry: &MergedEntry<'a>| {
            argument_paths(entry).into_iter().filter(|path| is_secret(entry, path)).collect::<Vec<_>>()
        };
        let own =
            self.entries.iter().flat_map(marked).flat_map(|path| self.places(path)).map(|path| self.within.then(path));
        own.chain(self.outer_entries.iter().flat_map(marked).cloned()).collect()
    }

    fn counted(&self, paths: fn(&ToolEntry) -> Option<&Spanned<Vec<Path>>>) -> Vec<(Argument, Rule)> {
        let mut counted: Vec<(Argument, Rule)> = Vec::new();
        for (paths, rule) in self.entries.iter().filter_map(|entry| entry.ruled(paths)) {
            for path in paths {
                if counted.iter().all(|(argument, _)| argument.name != *path) {
                    counted.push((self.argument(path), rule.clone()));
                }
            }
        }
        counted
    }

    fn dry_run(&self) -> Option<DryRun> {
        self.site_facts().into_iter().rev().find_map(|entry| {
            let flag = self.argument(entry.value(|entry| entry.dry_run.as_ref()?.arg.as_ref())?);
            let when = entry.value(|entry| entry.dry_run.as_ref()?.when.as_ref());
            Some(DryRun {
                flag: flag.is_declared.then_some(flag)?,
                count: entry.value(|entry| entry.dry_run.as_ref()?.count.clone()),
                when: when.map(|when| self.condition(when, false)).unwrap_or_default(),
                rule: entry.ruled(|entry| entry.dry_run.as_ref())?.1,
            })
        })
    }

    fn caps(&self, highest: Level) -> Vec<Cap> {
        let says_what_to_count = |entry: &MergedEntry| {
            let has = |paths: Option<&Spanned<Vec<Path>>>| paths.is_some_and(|paths| !paths.is_empty());
            has(entry.value(|entry| entry.items.as_ref())) || has(entry.value(|entry| entry.selects.as_ref()))
        };
        // A third layer's `items` are counted, but do not mend a cap: adding a layer never allows more.
        let can_count = |layer| self.of_layer(layer).chain(self.of_layer(LayerKind::Site)).any(says_what_to_count);
        let is_dispatcher = matches!(self.role(), Some(Role::Dispatcher(_)));
        let own = self.entries.iter().map(|entry| (entry, !entry.is_exact || is_dispatcher || can_count(entry.layer)));
        let cap = |(entry, can_count): (&MergedEntry, bool)| {
            let (max, rule) = entry.ruled(|entry| entry.max_per_call.as_ref()).filter(|_| entry.from <= highest)?;
            Some(Cap { max: *max, from: entry.from, can_count, rule })
        };
        let mut caps: Vec<_> =
            own.chain(self.outer_entries.iter().map(|entry| (entry, true))).filter_map(cap).collect();
        caps.sort_by_key(|cap| cap.max);
        caps
    }

    fn role(&self) -> Option<Role> {
        self.site_facts().into_iter().rev().find_map(|entry| {
            let dispatcher = entry.value(|entry| Some(Role::Dispatcher(entry.dispatch.as_ref()?.value.clone())));
            dispatcher
                .or_else(|| entry.value(|entry| Some(Role::Lister(entry.lists.as_ref()?.value.clone()))))
                .or_else(|| entry.value(|entry| Some(Role::Describer(entry.describes.as_ref()?.value.clone()))))
                .or_else(|| entry.value(|entry| entry.append_limits)?.then_some(Role::StatesLimits))
        })
    }
}

fn counters<'a>(
    entries: impl Iterator<Item = &'a MergedEntry<'a>>,
    quota: fn(&ToolEntry) -> Option<&Spanned<Quota>>,
) -> Vec<Counter> {
    let counter = |entry: &MergedEntry| {
        let (quota, part) = entry.last(quota)?;
        let default_per = if entry.layer == LayerKind::Caller { Per::Caller } else { Per::Site };
        let per = entry.value(|entry| entry.per).unwrap_or(default_per);
        let name = format!("{} {} {per}", part.policy.name, part.selector).into();
        Some(Counter { name, quota: quota.value, per, from: entry.from, rule: part.policy.rule(&quota.span) })
    };
    let mut counters: Vec<_> = entries.filter_map(counter).collect();
    // A caller's own counters come first, so that one who has run out does not drain the site's.
    counters.sort_by(|a, b| (a.per, &a.name).cmp(&(b.per, &b.name)));
    counters.dedup_by(|a, b| a.name == b.name);
    counters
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
