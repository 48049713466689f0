//! The decision: a pure function of a tool's rules and a call's arguments.

use std::sync::Arc;

use super::path::Argument;
use super::rules::{Case, Strict};
use super::{Decision, Level, Path, Role, Rules, Ruling, TargetKind};
use crate::json::{Json, Kind, Value};
use crate::mask::MASKED;
use crate::refusal::{Code, Refusal, Rule};

/// n8n adds this to every call's arguments.
pub(super) const CALL_ID: &str = "toolCallId";

/// Decides a call of any tool. `ability` has the rules of the ability that [`Rules::ability_in`] finds in it.
pub fn decide_call(tool: &Arc<Rules>, ability: Option<&Arc<Rules>>, arguments: Json) -> Result<Decision, Refusal> {
    // An ability that is off is not described either.
    if let (Some(Role::Describer(_)), Some(refusal)) =
        (&tool.role, ability.and_then(|ability| ability.refusal_if_off()))
    {
        return Err(refusal);
    }
    decide(tool.judging(ability), arguments)
}

pub fn decide(rules: &Arc<Rules>, mut arguments: Json) -> Result<Decision, Refusal> {
    if rules.drops_call_id && arguments.get(CALL_ID).is_some() {
        arguments = Json::own(arguments.value().retain(|key| key != CALL_ID));
    }
    for (path, default) in &rules.defaults {
        arguments = Json::own(path.put(arguments.value(), default, false));
    }
    let given = arguments.value();

    let level = rules.level_of(given).map_err(|invalid| rules.refusal_if_off().unwrap_or(invalid))?;
    rules.switch(level)?;
    let level = level.unwrap_or(Level::UNCLASSIFIED);

    rules.check_shape(given)?;
    rules.check_declared(given, level)?;
    rules.checks.iter().filter(|check| level >= check.from).try_for_each(|check| check.apply(given))?;
    if let Some(rule) = rules.mask_replies.as_ref().filter(|_| level.is_write()) {
        refuse_placeholders(rules.within.find(given).unwrap_or(given)).map_err(|refusal| refusal.by(rule))?;
    }

    let (is_dry_run, items) = (rules.is_dry_run(given)?, rules.count_items(given)?);
    let selection = rules.selection(given)?.filter(|_| !is_dry_run);
    let is_counted = selection.is_none() && !rules.items.is_empty();
    Decision::new(Ruling { rules: rules.clone(), arguments, level, items, is_counted, is_dry_run }, selection)
}

/// The level that `cases` give a call of a tool at level `base`.
fn level_by_cases(base: Option<Level>, cases: &[Case], arguments: Value<'_>) -> Result<Option<Level>, Refusal> {
    let (mut replaced, mut raised) = (None, Level::LOWEST);
    for case in cases {
        if case.when.holds(arguments).map_err(|refusal| refusal.by(&case.rule))? {
            if case.replaces {
                replaced = replaced.max(Some(case.level));
            } else {
                raised = raised.max(case.level);
            }
        }
    }
    Ok(replaced.or(base).map(|level| level.max(raised)))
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
        let level = level_by_cases(self.base_level(), &self.cases, arguments)?;
        let Some((base, cases)) = &self.other_levels else { return Ok(level) };
        Ok(level.zip(level_by_cases(*base, cases, arguments)?).map(|(own, other)| own.max(other)))
    }

    /// The level to show for a call that was refused, perhaps because its level could not be told.
    pub fn apparent_level(&self, arguments: Value<'_>) -> Option<Level> {
        self.level_of(arguments).unwrap_or(self.base_level())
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

    /// A site may act on an argument that its schema leaves out, and no rule would have read it.
    fn check_declared(&self, arguments: Value<'_>, level: Level) -> Result<(), Refusal> {
        let Some(Strict { declared: Some(declared), rule, .. }) =
            self.strict.as_ref().filter(|strict| level >= strict.from)
        else {
            return Ok(());
        };
        let given =
            self.within.find(arguments).into_iter().flat_map(Value::members).filter_map(|(key, _)| key.as_str());
        let Some(unknown) =
            given.into_iter().find(|key| declared.binary_search_by(|name| name.as_str().cmp(key)).is_err())
        else {
            return Ok(());
        };
        let advice = crate::text::suggestion(
            &unknown,
            declared.iter().map(String::as_str).filter(|name| name.len() <= 40 && !name.contains(' ')),
        );
        Err(Refusal::invalid_argument(
            crate::text::shorten(&unknown, 64),
            &format!("is not an argument of this tool; {advice}"),
        )
        .by(rule))
    }

    pub fn reads_reply(&self) -> bool {
        !self.fails_when.is_empty()
    }

    /// Whether a reply's data is an error, although the site has reported a success.
    pub fn is_failure(&self, data: Value<'_>) -> bool {
        // A dispatcher wraps the ability's reply.
        let wrapped = data.get("data").filter(|_| self.via.is_some());
        [data]
            .into_iter()
            .chain(wrapped)
            .any(|data| self.fails_when.iter().any(|condition| condition.holds(data) == Ok(true)))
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

    /// The flag of a dry run that would count this call's items, and where its reply has the count.
    pub(super) fn counting_dry_run(&self, arguments: Value<'_>) -> Result<Option<(&Path, &Path)>, Refusal> {
        let Some((dry_run, count)) = self.dry_run.as_ref().and_then(|one| Some((one, one.count.as_ref()?))) else {
            return Ok(None);
        };
        Ok(dry_run.when.holds(arguments)?.then_some((&dry_run.flag.path, count)))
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
    pub(super) fn selection(&self, arguments: Value<'_>) -> Result<Option<&Argument>, Refusal> {
        let mut selection = None;
        for (argument, rule) in &self.selects {
            // A list that is counted too picks unlisted items only when it is empty, which some sites take for "all".
            let is_counted = self.items.iter().any(|(counted, _)| counted.path == argument.path);
            let note = |value: Value<'_>| {
                if !is_counted || value.is_empty() {
                    selection = Some(argument);
                }
                Ok(())
            };
            argument.each(arguments, note).map_err(|refusal| refusal.by(rule))?;
        }
        Ok(selection)
    }
}
