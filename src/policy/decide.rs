//! The decision: a pure function of a tool's rules, a call's arguments and the facts beside them.

use std::sync::Arc;

use super::condition::{Evidence, ItemCount, State};
use super::counting::Tally;
use super::named_rule::Findings;
use super::path::Argument;
use super::rules::Strict;
use super::{ApprovalNeed, Decision, Facts, Level, Path, Role, Rules, Ruling, TargetKind};
use crate::json::{Json, Kind, Value};
use crate::mask::MASKED;
use crate::personal::{has_placeholder, reveal};
use crate::refusal::{Code, Refusal, Rule};

/// n8n adds this to every call's arguments.
pub(super) const CALL_ID: &str = "toolCallId";

/// What a dry run has said of the items that a filter picks.
#[derive(Clone, Copy)]
pub(super) enum Matched {
    NotAsked,
    /// `None` if it gave no count.
    Answer(Option<u64>),
}

/// Decides a call of any tool. `ability` has the rules of the ability that [`Rules::ability_in`] finds in it.
pub fn decide_call(
    tool: &Arc<Rules>,
    ability: Option<&Arc<Rules>>,
    arguments: Json,
    facts: &Facts<'_>,
) -> Result<Decision, Refusal> {
    // An ability that is off is not described either.
    if let (Some(Role::Describer(_)), Some(ability)) = (&tool.role, ability) {
        ability.refusal_if_off().map_or(Ok(()), Err)?;
    }
    decide(tool.judging(ability), arguments, facts)
}

pub fn decide(rules: &Arc<Rules>, mut arguments: Json, facts: &Facts<'_>) -> Result<Decision, Refusal> {
    if let Some(shape) = rules.shape.as_ref().filter(|_| !facts.is_undo)
        && let Some(coerced) = shape.coerce_arguments(arguments.value(), facts.max_depth)
    {
        arguments = Json::own(coerced);
    }
    if let Some((rule, placeholders)) = rules.hide_personal.as_ref().zip(facts.placeholders).filter(|_| !facts.is_undo)
    {
        let revealed = match has_placeholder(rules.name()) {
            true => {
                Err(Refusal::invalid_argument("uri", "holds a placeholder, which only a tool's arguments can take"))
            }
            false => reveal(arguments, &rules.personal, placeholders),
        };
        arguments = revealed.map_err(|refusal| rules.refusal_if_off().unwrap_or(refusal.by(rule)))?;
    }
    if rules.drops_call_id && arguments.get(CALL_ID).is_some() {
        arguments = Json::own(arguments.value().retain(|key| key != CALL_ID));
    }
    for (path, default) in &rules.defaults {
        arguments = Json::own(path.put(arguments.value(), default, false));
    }
    decide_counted(rules, &arguments, facts, Matched::NotAsked)
}

/// `arguments` have their defaults.
pub(super) fn decide_counted(
    rules: &Arc<Rules>,
    arguments: &Json,
    facts: &Facts<'_>,
    matched: Matched,
) -> Result<Decision, Refusal> {
    let mut evidence =
        rules.evidence(arguments.value(), facts).map_err(|invalid| rules.refusal_if_off().unwrap_or(invalid))?;
    let counted = if rules.reads_items { rules.item_count(&evidence, matched) } else { Ok(ItemCount::Unknown) };
    evidence.items = *counted.as_ref().unwrap_or(&ItemCount::Pending);
    let level = counted.and_then(|_| rules.level_of(&evidence));
    let findings = rules.findings(
        &evidence,
        level.as_ref().map_or_else(|_| rules.base_level(), |level| *level).unwrap_or(Level::UNCLASSIFIED),
    );
    let level = level.map_err(|invalid| rules.refusal_if_off().unwrap_or(invalid));
    let decision = level.and_then(|level| judge(rules, arguments, &evidence, level, &findings, matched));
    // A rule freezes the caller for trying, even where something else refuses the call first.
    let Some(freeze) = findings.freeze else { return decision };
    let mut refusal = decision.err().unwrap_or_else(|| freeze.refusal(rules.name(), &evidence));
    refusal.freezes = Some(freeze.trigger(&evidence));
    Err(refusal)
}

fn judge(
    rules: &Arc<Rules>,
    arguments: &Json,
    evidence: &Evidence<'_>,
    level: Option<Level>,
    findings: &Findings<'_>,
    matched: Matched,
) -> Result<Decision, Refusal> {
    rules.switch(level)?;
    if let Some(denial) = findings.denial {
        return Err(denial.refusal(rules.name(), evidence));
    }
    let (given, level) = (evidence.arguments, level.unwrap_or(Level::UNCLASSIFIED));
    rules.check_shape(given)?;
    rules.check_declared(given, level)?;
    rules.checks.iter().filter(|check| level >= check.from).try_for_each(|check| check.apply(given))?;
    findings.invalid.clone().map_or(Ok(()), Err)?;
    if let Some(rule) = rules.mask_replies.as_ref().filter(|_| level.is_write()) {
        refuse_placeholders(rules.within.find(given).unwrap_or(given)).map_err(|refusal| refusal.by(rule))?;
    }

    let (is_dry_run, Tally { items, is_counted }) = (rules.is_dry_run(evidence)?, rules.count_items(evidence)?);
    let selection = rules.selection(evidence)?.filter(|_| !is_dry_run);
    let approval = if is_dry_run { None } else { rules.approval_need(evidence, level, findings) };
    let is_counted = is_counted && selection.is_none() && rules.missing_count(evidence).is_none();
    let ruling =
        Ruling { rules: rules.clone(), arguments: arguments.clone(), level, items, is_counted, is_dry_run, approval };
    let decision = Decision::new(ruling, selection, evidence, matched)?;
    if !matches!(evidence.state, State::Pending) {
        return Ok(decision);
    }
    Ok(rules.unread(decision.ruling(), evidence).map_or(decision, Decision::NeedsState))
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

    /// The level of a call, and the rule that gives it. `None` is unclassified.
    fn graded(&self, evidence: &Evidence<'_>) -> Result<Option<(Level, &Rule)>, Refusal> {
        let own = self.grading.level_of(evidence)?;
        let Some(other) = &self.other_grading else { return Ok(own) };
        Ok(own.zip(other.level_of(evidence)?).map(|(own, other)| if other.0 > own.0 { other } else { own }))
    }

    pub(super) fn level_of(&self, evidence: &Evidence<'_>) -> Result<Option<Level>, Refusal> {
        Ok(self.graded(evidence)?.map(|(level, _)| level))
    }

    /// The level to show for a call that was refused, perhaps because its level could not be told, and its rule.
    pub fn apparent_level(&self, arguments: Value<'_>, facts: &Facts<'_>) -> Option<(Level, &Rule)> {
        let mut evidence = self.evidence(arguments, facts).unwrap_or(Evidence::new(arguments, facts));
        if matches!(evidence.state, State::Pending) {
            evidence.state = State::Unknown;
        }
        evidence.items = self.item_count(&evidence, Matched::NotAsked).unwrap_or(ItemCount::Unknown);
        self.graded(&evidence).unwrap_or_else(|_| self.grading.base().map(|(level, rule)| (*level, rule)))
    }

    /// The number of items, as conditions see it.
    fn item_count(&self, evidence: &Evidence<'_>, matched: Matched) -> Result<ItemCount, Refusal> {
        let listed = self.count_items(evidence)?.items;
        let evidence = &Evidence { items: ItemCount::Known(listed), ..*evidence };
        if self.open_page_size(evidence).is_some() || self.missing_count(evidence).is_some() {
            return Ok(ItemCount::Unknown);
        }
        if matches!(evidence.state, State::Pending) && !self.counts_in_state.is_empty() {
            return Ok(ItemCount::Pending);
        }
        Ok(match matched {
            _ if self.selection(evidence)?.is_none() || self.is_dry_run(evidence)? => ItemCount::Known(listed),
            Matched::Answer(Some(matched)) => ItemCount::Known(listed.max(matched)),
            Matched::NotAsked if self.counting_dry_run(evidence)?.is_some() => ItemCount::Pending,
            Matched::NotAsked | Matched::Answer(None) => ItemCount::Unknown,
        })
    }

    fn approval_need(
        &self,
        evidence: &Evidence<'_>,
        level: Level,
        findings: &Findings<'_>,
    ) -> Option<Arc<ApprovalNeed>> {
        let listed = self.approval.as_ref().filter(|(from, _)| level >= *from).map(|(_, rule)| (rule, 1));
        let named = findings.approvals.iter().rev().map(|named| (&named.rule, named.approvers));
        let resumed = self.enabling_rule().filter(|_| evidence.facts.is_resumed).map(|rule| (rule, 1));
        let (rule, approvers) = listed.into_iter().chain(named).max_by_key(|(_, approvers)| *approvers).or(resumed)?;
        let triggers = findings.approvals.iter().map(|named| named.trigger(evidence)).collect();
        Some(Arc::new(ApprovalNeed { rule: rule.clone(), approvers, triggers }))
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
        [data].into_iter().chain(wrapped).any(|data| {
            self.fails_when.iter().any(|condition| condition.holds(&Evidence::new(data, &Facts::default())) == Ok(true))
        })
    }

    fn is_dry_run(&self, evidence: &Evidence<'_>) -> Result<bool, Refusal> {
        let Some(dry_run) = &self.dry_run else { return Ok(false) };
        let mut is_set = false;
        let read = dry_run.flag.each_given(evidence.arguments, |flag| {
            let flag = flag.map_or(Some(false), Value::as_bool);
            is_set = flag.ok_or_else(|| dry_run.flag.invalid("must be true or false, without quotes"))?;
            Ok(())
        });
        let checked = read.and_then(|()| match is_set && !dry_run.when.holds(evidence)? {
            true => {
                Err(dry_run.flag.invalid(&format!("only works when {}; here the call would really run", dry_run.when)))
            }
            false => Ok(is_set),
        });
        checked.map_err(|refusal| refusal.by(&dry_run.rule))
    }

    /// The flag of a dry run that would count this call's items, and where its reply has the count.
    pub(super) fn counting_dry_run(&self, evidence: &Evidence<'_>) -> Result<Option<(&Path, &Path)>, Refusal> {
        let Some((dry_run, count)) = self.dry_run.as_ref().and_then(|one| Some((one, one.count.as_ref()?))) else {
            return Ok(None);
        };
        Ok(dry_run.when.holds(evidence)?.then_some((&dry_run.flag.path, count)))
    }
}
