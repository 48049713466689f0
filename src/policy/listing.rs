//! What agents are told: a tool's definition and hints, derived from the rules that are enforced.

use serde::Serialize;
use serde_json::{Value, json};

use super::argument::Constraint;
use super::compile::distinct;
use super::condition::Evidence;
use super::grading::Case;
use super::path::Argument;
use super::{Counter, Facts, Level, Measure, Path, Rules};
use crate::json::Json;
use crate::mcp::portable;
use crate::mcp::schema::{self, Keywords};
use crate::text::{count, shorten};

/// The member of `structuredContent` that names the site.
pub const SITE_PROPERTY: &str = "_site";

/// The member that holds our limits, in the reply of a tool that states the site's own.
pub const LIMITS_PROPERTY: &str = "_sitewarden";

const COMPACT_DESCRIPTION: usize = 200;
const COMPACT_DEPTH: usize = 3;

#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Hints {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_per_call: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recommended_batch: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_left: Option<u64>,
    /// What the budget counts, unless that is items.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget_counts: Option<String>,
}

impl Rules {
    /// The level that agents are told: the tool's own, or else the highest at which it can be called.
    pub fn shown_level(&self) -> Option<Level> {
        let callable = self.callable_levels();
        let own = self
            .base_level()
            .filter(|own| callable.contains(own) && !matches!(self.role, Some(super::Role::Dispatcher(_))));
        own.or(callable.into_iter().max())
    }

    /// Calls of a lower level than this are bound by no more than is told.
    pub(super) fn highest_callable(&self) -> Level {
        self.callable_levels().into_iter().max().unwrap_or(Level::UNCLASSIFIED)
    }

    pub fn hints(&self) -> Hints {
        let level = self.highest_callable();
        let tightest = |counters: &mut dyn Iterator<Item = &Counter>| {
            let per_second =
                |counter: &&Counter| f64::from(counter.quota.count.get()) / counter.quota.window.0.as_secs_f64();
            let applicable = counters.filter(|counter| level >= counter.from);
            applicable.min_by(|a, b| per_second(a).total_cmp(&per_second(b))).map(|counter| counter.quota.to_string())
        };
        let max_per_call = self.item_caps().find(|cap| level >= cap.from && self.has_items()).map(|cap| cap.max);
        let measure = self.shown_budgets().next().map(|budget| &budget.measure);
        Hints {
            max_per_call,
            recommended_batch: self.recommended_batch.map(|batch| batch.min(max_per_call.unwrap_or(u64::MAX))),
            note: (!self.notes.is_empty()).then(|| self.notes.join(" ")),
            rate: tightest(&mut self.rates.iter()),
            budget: tightest(&mut self.shown_budgets()),
            budget_counts: measure.filter(|measure| **measure != Measure::Items).map(ToString::to_string),
            budget_left: None,
        }
    }

    /// Each limit on the tool, in a few words.
    pub fn limits(&self) -> Vec<String> {
        let (hints, level) = (self.hints(), self.highest_callable());
        let binds = |counter: &&Counter| level >= counter.from;
        let mut limits = Vec::new();
        limits.extend(hints.max_per_call.map(|max| format!("at most {} per call", count(max, "item"))));
        limits.extend(self.rates.iter().filter(binds).map(|rate| format!("calls {}", rate.quota)));
        let sums = self.caps.iter().filter(|cap| level >= cap.from && matches!(cap.measure, Measure::Sum(_)));
        limits.extend(sums.map(|cap| format!("at most {} per call, in {}", cap.max, cap.measure)));
        limits.extend(
            self.budgets
                .iter()
                .filter(binds)
                .map(|budget| format!("a budget of {}, in {}", budget.quota, budget.measure)),
        );
        if let Some((from, _)) = self.approval.as_ref().filter(|(from, _)| level >= *from) {
            let always = self.callable_levels().iter().all(|level| level >= from);
            limits.push(format!("{} a person's approval", if always { "needs" } else { "some calls need" }));
        }
        limits.extend(self.named_rules().map(ToString::to_string));
        let is_off = |case: &&Case| case.when.restricts && !self.is_enabled_at(Some(case.level));
        limits.extend(self.grading.cases().filter(is_off).map(|case| format!("off when {}", case.when)));
        if !self.is_enabled_at(self.base_level()) {
            let on = self.grading.cases().filter(|case| !case.when.restricts && self.is_enabled_at(Some(case.level)));
            let on = distinct(on.map(|case| case.when.to_string()));
            limits.extend((!on.is_empty()).then(|| format!("on only when {}", on.join(", or "))));
        }
        distinct(limits)
    }

    /// Each rule on an argument, in a few words.
    pub fn argument_limits(&self) -> impl Iterator<Item = String> {
        self.checks.iter().map(|check| format!("`{}` {}", check.argument.name, check.constraint))
    }

    /// `definition` is the site's own.
    pub fn listing(&self, definition: Value) -> Value {
        self.list(definition, self.compact)
    }

    /// The listing that `compact` has not shortened.
    pub fn full_listing(&self, definition: Value) -> Value {
        self.list(definition, false)
    }

    /// The budgets whose remainder is told: those that some call spends and that count the same, items if any do.
    pub fn shown_budgets(&self) -> impl Iterator<Item = &Counter> {
        let level = self.highest_callable();
        let spent = self.budgets.iter().filter(move |budget| level >= budget.from);
        let first = spent.clone().min_by_key(|budget| budget.measure != Measure::Items);
        spent.filter(move |budget| first.is_some_and(|first| first.measure == budget.measure))
    }

    fn list(&self, mut definition: Value, is_compact: bool) -> Value {
        let Value::Object(tool) = &mut definition else { return definition };
        let level = self.highest_callable();
        tool.insert("name".into(), json!(self.listed_name()));
        tool.get_mut("inputSchema").map(portable::mend_input);
        let unsaid = tool.get_mut("inputSchema").map(|input| self.narrow(input)).unwrap_or_default();
        self.describe(tool, unsaid, is_compact);
        annotate(tool, level);
        if let Some(meta) = schema::object_at(tool, "_meta") {
            meta.retain(|key, _| !key.starts_with("sitewarden/"));
            meta.insert("sitewarden/level".into(), json!(self.shown_level()));
        }
        if is_compact {
            tool.shift_remove("outputSchema");
            tool.get_mut("inputSchema").map(compact);
        }
        tool.get_mut("inputSchema").map(portable::fill_gaps);
        if let Some(output) = tool.get_mut("outputSchema") {
            self.describe_output(output);
        }
        definition
    }

    fn describe_output(&self, output: &mut Value) {
        portable::describe_output(output);
        let keywords = output.as_object_mut().filter(|keywords| keywords.contains_key("type"));
        let Some(properties) = keywords.and_then(|keywords| schema::object_at(keywords, "properties")) else { return };
        properties.insert(SITE_PROPERTY.into(), json!({"type": "string"}));
        if let Some(super::Role::StatesLimits) = self.role {
            properties.insert(LIMITS_PROPERTY.into(), json!({}));
        }
    }

    fn describe(&self, tool: &mut Keywords, unsaid: Vec<String>, is_compact: bool) {
        let limits = [self.limits(), unsaid].concat();
        let limits = (!limits.is_empty()).then(|| format!("Limits: {}.", limits.join("; ")));
        let own = tool.get("description").and_then(Value::as_str).filter(|own| !own.is_empty());
        let description = if is_compact {
            let room = COMPACT_DESCRIPTION.saturating_sub(limits.as_ref().map_or(0, |limits| limits.len() + 1));
            let own = own.map(|own| shorten(own, room.max(COMPACT_DESCRIPTION / 2)).into_owned());
            let parts = Vec::from_iter(own.into_iter().chain(limits).chain(self.hints().note));
            shorten(&parts.join(" "), COMPACT_DESCRIPTION).into_owned()
        } else {
            own.map(String::from).into_iter().chain(limits).chain(self.hints().note).collect::<Vec<_>>().join("\n\n")
        };
        if !description.is_empty() {
            tool.insert("description".into(), description.into());
        }
    }

    /// Writes the rules into an input schema. Returns those that a schema cannot say.
    pub fn narrow(&self, input: &mut Value) -> Vec<String> {
        let callable = self.callable_levels();
        let binds_all = |from: Level| callable.iter().all(|level| *level >= from);
        if let Some(cap) = self.item_caps().find(|cap| binds_all(cap.from)) {
            for argument in
                self.items.iter().filter(|count| count.when.constant() == Some(true)).map(|count| &count.source)
            {
                let keyword = if argument.is_number { "maximum" } else { "maxItems" };
                keywords_at(input, &argument.name).map(|keywords| tighten(keywords, keyword, cap.max as f64, f64::min));
            }
        }
        self.narrow_by_cases(input);
        let mut unsaid = Vec::new();
        for check in &self.checks {
            let Argument { name, is_declared, is_text, .. } = &check.argument;
            let is_said = binds_all(check.from)
                && match (&check.constraint, keywords_at(input, name)) {
                    (Constraint::Required, Some(_)) => set_required(input, name, true),
                    (Constraint::Forbidden, Some(_)) => set_required(input, name, false),
                    (Constraint::Min(min), Some(keywords)) if !is_text => tighten(keywords, "minimum", *min, f64::max),
                    (Constraint::Max(max), Some(keywords)) if !is_text => tighten(keywords, "maximum", *max, f64::min),
                    (constraint, Some(keywords)) => {
                        if let Constraint::OneOf(listed) = constraint {
                            keywords.entry("enum").or_insert(json!(listed));
                        }
                        keep_choices(keywords, |choice| check.admits(choice.value()) == Ok(true))
                    }
                    (_, None) => false,
                };
            if !is_said && (*is_declared || matches!(check.constraint, Constraint::Required)) {
                unsaid.push(format!("`{name}` {}", check.constraint));
            }
        }
        for (path, default) in &self.defaults {
            if let (Some(keywords), Ok(default)) = (keywords_at(input, path), serde_json::from_slice(default)) {
                keywords.insert("default".into(), default);
            }
        }
        unsaid
    }

    /// Takes out the choices that alone put a call at a level that is off.
    fn narrow_by_cases(&self, input: &mut Value) {
        let facts = Facts::default();
        for (argument, _) in self.grading.cases().flat_map(|case| case.when.comparisons()) {
            let reads_others = |case: &Case| {
                !case.when.restricts && case.when.comparisons().any(|(other, _)| other.name != argument.name)
            };
            let depends_on_others = self.grading.cases().any(|case| reads_others(case) || case.when.reads_facts());
            let is_on = |choice: &Json| {
                let call = Json::own(argument.path.put(Json::empty_object().value(), &choice.value().bytes(), true));
                self.level_of(&Evidence::new(call.value(), &facts)).is_ok_and(|level| self.is_enabled_at(level))
            };
            if let Some(keywords) = keywords_at(input, &argument.name).filter(|_| !depends_on_others) {
                keep_choices(keywords, is_on);
            }
        }
    }
}

fn keywords_at<'a>(input: &'a mut Value, path: &Path) -> Option<&'a mut Keywords> {
    input.pointer_mut(&path.schema_pointer())?.as_object_mut()
}

fn tighten(keywords: &mut Keywords, keyword: &str, bound: f64, tighter: fn(f64, f64) -> f64) -> bool {
    let bound = keywords.get(keyword).and_then(Value::as_f64).map_or(bound, |own| tighter(own, bound));
    keywords.insert(keyword.into(), if bound.fract() == 0.0 { json!(bound as i64) } else { json!(bound) });
    true
}

/// Narrows an `enum`, unless there is none or nothing would be left of it.
fn keep_choices(keywords: &mut Keywords, keep: impl Fn(&Json) -> bool) -> bool {
    let choices = keywords.get("enum").and_then(Value::as_array).into_iter().flatten();
    let kept: Vec<_> = choices.filter(|choice| keep(&Json::of(choice))).cloned().collect();
    !kept.is_empty() && keywords.insert("enum".into(), kept.into()).is_some()
}

/// Makes an argument required, or else takes it out of the schema.
fn set_required(input: &mut Value, path: &Path, is_required: bool) -> bool {
    let Some((parent, key)) = path.split_last() else { return false };
    let Some(parent) = keywords_at(input, &parent) else { return false };
    let mut required = parent.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    required.retain(|name| name != key);
    if is_required {
        required.push(key.into());
    } else {
        schema::object_at(parent, "properties").map(|properties| properties.shift_remove(key));
    }
    parent.insert("required".into(), required.into());
    true
}

/// Makes the hints no milder than the level. Where a site calls a read a write, that stands.
pub fn annotate(tool: &mut Keywords, level: Level) {
    let Some(annotations) = schema::object_at(tool, "annotations") else { return };
    if level.is_write() {
        annotations.insert("readOnlyHint".into(), false.into());
    } else {
        annotations.entry("readOnlyHint").or_insert(true.into());
    }
    if level.is_destructive() {
        annotations.insert("destructiveHint".into(), true.into());
    }
}

fn compact(input: &mut Value) {
    schema::visit(input, &mut |keywords, _| {
        keywords.retain(|keyword, _| !["default", "pattern", "format"].contains(&keyword.as_str()))
    });
    crate::mcp::shorten::collapse(input, COMPACT_DEPTH, COMPACT_DESCRIPTION);
}
