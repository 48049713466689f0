//! The decision: a pure function of a tool's rules and a call's arguments.

use std::sync::Arc;

use bytes::Bytes;

use super::path::Argument;
use super::{Counter, Level, Path, Role, Rules, TargetKind};
use crate::json::{Json, Kind, Value};
use crate::mask::MASKED;
use crate::refusal::{Code, Refusal, Rule};

/// Proof that the policy allows a call, with the arguments that it allowed.
#[derive(Clone, Debug)]
pub struct Permit {
    rules: Arc<Rules>,
    arguments: Json,
    level: Level,
    items: u64,
    is_dry_run: bool,
    needs_count: bool,
    is_counted: bool,
}

/// Decides a call of any tool. `ability` has the rules of the ability that [`Rules::ability_in`] finds in it.
pub fn decide_call(tool: &Arc<Rules>, ability: Option<&Arc<Rules>>, arguments: Json) -> Result<Permit, Refusal> {
    // An ability that is off is not described either.
    if let (Some(Role::Describer(_)), Some(refusal)) =
        (&tool.role, ability.and_then(|ability| ability.refusal_if_off()))
    {
        return Err(refusal);
    }
    decide(tool.judging(ability), arguments)
}

pub fn decide(rules: &Arc<Rules>, mut arguments: Json) -> Result<Permit, Refusal> {
    for (path, default) in &rules.defaults {
        arguments = Json::own(path.put(arguments.value(), default, false));
    }
    let given = arguments.value();

    let level = rules.level_of(given).map_err(|invalid| rules.refusal_if_off().unwrap_or(invalid))?;
    rules.switch(level)?;
    let level = level.unwrap_or(Level::HIGHEST);

    rules.check_shape(given)?;
    rules.checks.iter().filter(|check| level >= check.from).try_for_each(|check| check.apply(given))?;
    if let Some(rule) = rules.mask_replies.as_ref().filter(|_| level.is_write()) {
        refuse_placeholders(rules.within.find(given).unwrap_or(given)).map_err(|refusal| refusal.by(rule))?;
    }

    let (is_dry_run, items) = (rules.is_dry_run(given)?, rules.count_items(given)?);
    let selection = rules.selection(given)?.filter(|_| !is_dry_run);
    let mut permit = Permit {
        rules: rules.clone(),
        arguments: arguments.clone(),
        level,
        items,
        is_dry_run,
        needs_count: false,
        is_counted: selection.is_none() && !rules.items.is_empty(),
    };
    if let Some(selection) = selection {
        let is_countable = rules.can_dry_run(given)?;
        if let Some(limit) = permit.item_limit().filter(|_| !is_countable) {
            return Err(uncounted(selection).by(limit));
        }
        permit.needs_count = is_countable && permit.item_limit().or(permit.approval()).is_some();
    }
    permit.within_caps()
}

fn uncounted(selection: &Argument) -> Refusal {
    selection
        .invalid("picks items that cannot be counted beforehand, and a limit on items applies; list the items instead")
}

/// An agent that saw `[masked]` in a reply must not save it over the real value.
fn refuse_placeholders(arguments: Value<'_>) -> Result<(), Refusal> {
    match arguments.members().find(|(_, value)| value.scalars().any(|text| text.contains(MASKED))) {
        Some((key, _)) => Err(Refusal::invalid_argument(
            crate::text::shorten(&key.as_str().unwrap_or_default(), 64),
            "holds the placeholder [masked], which would overwrite a real value; leave that value out",
        )),
        None => Ok(()),
    }
}

impl Rules {
    /// The rules that judge a call of this tool: a dispatcher's call is judged as its ability.
    pub fn judging<'a>(self: &'a Arc<Self>, ability: Option<&'a Arc<Self>>) -> &'a Arc<Self> {
        ability.filter(|_| matches!(self.role, Some(Role::Dispatcher(_)))).unwrap_or(self)
    }

    /// Whether this ability can be run through a dispatcher.
    pub fn is_dispatchable(&self) -> bool {
        self.is_on() && !self.role.as_ref().is_some_and(Role::is_about_abilities)
    }

    /// The level of a call with these arguments. `None` is unclassified.
    pub fn level_of(&self, arguments: Value<'_>) -> Result<Option<Level>, Refusal> {
        let (mut replaced, mut raised) = (None, Level::LOWEST);
        for case in &self.cases {
            if case.when.holds(arguments).map_err(|refusal| refusal.by(&case.rule))? {
                if case.replaces {
                    replaced = replaced.max(Some(case.level));
                } else {
                    raised = raised.max(case.level);
                }
            }
        }
        Ok(replaced.or(self.base_level()).map(|level| level.max(raised)))
    }

    /// The rule that gives a call with these arguments its level.
    pub fn level_rule(&self, arguments: Value<'_>) -> Option<&Rule> {
        let level = self.level_of(arguments).ok()??;
        let case = self.cases.iter().find(|case| case.level == level && case.when.holds(arguments) == Ok(true));
        case.map(|case| &case.rule).or(self.level.as_ref().map(|(_, rule)| rule))
    }

    /// The ability that a call of a dispatcher, or of the tool that describes abilities, is about.
    pub fn ability_in(&self, arguments: Value<'_>) -> Result<Option<String>, Refusal> {
        let path = match &self.role {
            Some(Role::Dispatcher(dispatch)) => &dispatch.tool,
            Some(Role::Describer(describes)) => &describes.tool,
            _ => return Ok(None),
        };
        self.refusal_if_off().map_or(Ok(()), Err)?;
        let (argument, mut name) = (Argument::new(path, &Path::default(), None), None);
        argument.each(arguments, |value| {
            name = value.as_str().map(String::from);
            Ok(())
        })?;
        // Anything but a plain name might be trimmed or decoded into another one at the site.
        let is_plain = |name: &String| {
            (1..=256).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.".contains(&byte))
        };
        name.filter(is_plain)
            .map(Some)
            .ok_or_else(|| argument.invalid("must be an ability's exact name, such as \"core/get-site-info\""))
    }

    /// Refuses what would reach something other than the target that was judged.
    fn check_shape(&self, arguments: Value<'_>) -> Result<(), Refusal> {
        if self.target.kind == TargetKind::Resource {
            let climbs = |uri: &String| uri.split(['/', '\\']).any(|step| step == "." || step == "..");
            let is_padded = |uri: &String| uri.trim() != uri || uri.contains(char::is_control);
            if self.target.names.iter().any(|uri| climbs(uri) || is_padded(uri)) {
                return Err(Refusal::invalid_argument(
                    "uri",
                    "must not hold `.` or `..` steps, padding or control characters",
                ));
            }
        }
        match (&self.via, &self.role) {
            (None, Some(Role::Dispatcher(dispatch))) => {
                Err(Refusal::invalid_argument(&dispatch.tool, "must name an ability"))
            }
            (None, _) => Ok(()),
            (Some(_), Some(role)) if role.is_about_abilities() => Err(Refusal::new(
                Code::InvalidArgument,
                format!("Call `{}` as a tool of its own, not through a dispatcher.", self.name()),
            )),
            (Some(_), _) => {
                let parameters = Argument::new(&self.within, &Path::default(), None);
                parameters.each(arguments, |value| {
                    match value.is_object() || value.is_empty() || value.kind() == Kind::Null {
                        true => Ok(()),
                        false => Err(parameters.invalid("must be a JSON object")),
                    }
                })
            }
        }
    }

    fn is_dry_run(&self, arguments: Value<'_>) -> Result<bool, Refusal> {
        let Some(dry_run) = &self.dry_run else { return Ok(false) };
        let mut is_set = false;
        let read = dry_run.flag.each_given(arguments, |flag| {
            let flag = flag.map_or(Some(false), Value::as_bool);
            is_set = flag.ok_or_else(|| dry_run.flag.invalid("must be true or false, without quotes"))?;
            Ok(())
        });
        let checked = read.and_then(|()| match is_set && !dry_run.when.holds(arguments)? {
            true => {
                Err(dry_run.flag.invalid(&format!("only works when {}; here the call would really run", dry_run.when)))
            }
            false => Ok(is_set),
        });
        checked.map_err(|refusal| refusal.by(&dry_run.rule))
    }

    fn can_dry_run(&self, arguments: Value<'_>) -> Result<bool, Refusal> {
        self.dry_run
            .as_ref()
            .filter(|dry_run| dry_run.count.is_some())
            .map_or(Ok(false), |dry_run| dry_run.when.holds(arguments))
    }

    fn count_items(&self, arguments: Value<'_>) -> Result<u64, Refusal> {
        let mut count = 0u64;
        for (argument, rule) in &self.items {
            let add = |value: Value<'_>| {
                let items = match value.kind() {
                    Kind::Array if argument.is_list || !argument.is_number => Some(value.elements().count() as u64),
                    Kind::Number if argument.is_number || !argument.is_list => value.as_number(),
                    _ => None,
                };
                let expected =
                    if argument.is_number { "must be a whole number, 0 or more" } else { "must be a JSON array" };
                count = count.saturating_add(items.ok_or_else(|| argument.invalid(expected))?);
                Ok(())
            };
            argument.each(arguments, add).map_err(|refusal| refusal.by(rule))?;
        }
        Ok(count.max(1))
    }

    /// An argument of the call that picks items without listing them.
    fn selection(&self, arguments: Value<'_>) -> Result<Option<&Argument>, Refusal> {
        let mut selection = None;
        for (argument, rule) in &self.selects {
            let note = |_: Value<'_>| {
                selection = Some(argument);
                Ok(())
            };
            argument.each(arguments, note).map_err(|refusal| refusal.by(rule))?;
        }
        Ok(selection)
    }
}

impl Permit {
    pub fn rules(&self) -> &Arc<Rules> {
        &self.rules
    }

    /// The bytes to send: those that were judged.
    pub fn arguments(&self) -> &Json {
        &self.arguments
    }

    pub fn level(&self) -> Level {
        self.level
    }

    pub fn items(&self) -> u64 {
        self.items
    }

    /// Whether [`Self::items`] says how many items the call covers, and is not 1 for want of a count.
    pub fn is_counted(&self) -> bool {
        self.is_counted
    }

    pub fn is_dry_run(&self) -> bool {
        self.is_dry_run
    }

    pub fn rates(&self) -> impl Iterator<Item = &Counter> {
        self.rules.rates.iter().filter(|rate| self.level >= rate.from)
    }

    pub fn budgets(&self) -> impl Iterator<Item = &Counter> {
        self.rules.budgets.iter().filter(|budget| self.level >= budget.from && !self.is_dry_run)
    }

    /// The rule by which a person must approve this call.
    pub fn approval(&self) -> Option<&Rule> {
        self.rules.approval.as_ref().filter(|(from, _)| self.level >= *from && !self.is_dry_run).map(|(_, rule)| rule)
    }

    /// The rule in the site's layer that switches this call on.
    pub fn rule(&self) -> Option<&Rule> {
        let [_, site, _] = &self.rules.switches;
        site.allow.as_ref().or(site.max_level.as_ref().map(|(_, rule)| rule))
    }

    fn item_limit(&self) -> Option<&Rule> {
        let cap = self.rules.caps.iter().find(|cap| self.level >= cap.from).map(|cap| &cap.rule);
        cap.or_else(|| self.budgets().next().map(|budget| &budget.rule))
    }

    fn within_caps(self) -> Result<Self, Refusal> {
        let mut caps = self.rules.caps.iter().filter(|cap| self.level >= cap.from);
        if let Some(cap) = caps.clone().find(|cap| !cap.can_count) {
            return Err(self.rules.cannot_count(&cap.rule));
        }
        let Some(cap) = caps.find(|cap| self.items > cap.max) else { return Ok(self) };
        let (got, max) = (self.items, cap.max);
        let batch = self.rules.recommended_batch.unwrap_or(max).min(max);
        let text = format!(
            "This call of `{}` covers {}, and one call may cover at most {max}. Nothing was run. \
             Narrow it, or split it into calls of {batch} or fewer.",
            self.rules.name(),
            crate::text::count(got, "item")
        );
        let mut refusal = Refusal::new(Code::CapReached, text).by(&cap.rule);
        (refusal.max, refusal.got) = (Some(max), Some(got));
        Err(refusal)
    }

    /// The dry run that must count this call's items before it is sent, and where its reply has the count.
    pub fn count_by(&self) -> Option<(Self, &Path)> {
        let dry_run = self.rules.dry_run.as_ref().filter(|_| self.needs_count)?;
        let arguments = Json::own(dry_run.flag.path.put(self.arguments.value(), &Bytes::from_static(b"true"), true));
        Some((Self { arguments, is_dry_run: true, needs_count: false, ..self.clone() }, dry_run.count.as_ref()?))
    }

    /// Decides again with what the dry run matched, or with `None` if it gave no count.
    pub fn counted(mut self, matched: Option<u64>) -> Result<Self, Refusal> {
        if let (None, Some(limit), Ok(Some(selection))) =
            (matched, self.item_limit(), self.rules.selection(self.arguments.value()))
        {
            return Err(uncounted(selection).by(limit));
        }
        self.items = self.items.max(matched.unwrap_or(0));
        (self.needs_count, self.is_counted) = (false, matched.is_some());
        self.within_caps()
    }
}
