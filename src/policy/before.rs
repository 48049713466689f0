//! A call's target: how its present state is read, and when a decision needs it.

use super::condition::{Evidence, State};
use super::file::ShownFields;
use super::path::Argument;
use super::{Facts, Level, Path, Rules, Ruling, TargetState};
use crate::json::{Json, Kind, Value};
use crate::refusal::{Refusal, Rule};

/// The read that gives the state of a call's target.
#[derive(Debug)]
pub struct Before {
    pub tool: String,
    pub rule: Rule,
    /// Each argument of the read, and the call's argument that it takes its value from.
    pub(super) args: Vec<(Path, Argument)>,
    pub(super) with: Json,
    pub fields: Vec<Field>,
    pub show: Vec<Path>,
    pub(super) show_fields: ShownFields,
}

/// An argument that sets a part of the target.
#[derive(Debug)]
pub struct Field {
    pub(super) argument: Argument,
    /// Where the read's reply has that part.
    pub present: Path,
}

impl Field {
    pub fn name(&self) -> &Path {
        &self.argument.name
    }

    /// The value that a call sets.
    pub fn given<'a>(&self, arguments: Value<'a>) -> Option<Value<'a>> {
        self.argument.path.find(arguments)
    }
}

impl Before {
    /// The read's arguments that pick the target. `None` for a call that gives none of them, such as one that creates.
    pub fn target(&self, arguments: Value<'_>) -> Result<Option<Json>, Refusal> {
        let (mut target, mut is_named) = (Json::empty_object(), self.args.is_empty());
        for (own, argument) in &self.args {
            let take = |given: Option<Value<'_>>| {
                let given = given.filter(|given| given.kind() != Kind::Null);
                is_named |= given.is_some();
                if let Some(value) = given.or(argument.default.as_ref().map(Json::value)) {
                    target = Json::own(own.put(target.value(), &value.bytes(), true));
                }
                Ok(())
            };
            argument.each_given(arguments, take).map_err(|refusal| refusal.by(&self.rule))?;
        }
        // A field in another letter case would be set unseen.
        for field in &self.fields {
            field.argument.each(arguments, |_| Ok(())).map_err(|refusal| refusal.by(&self.rule))?;
        }
        Ok(is_named.then_some(target))
    }

    /// All the arguments of the read.
    pub fn read_of(&self, target: &Json) -> Json {
        let add = |read: Json, (own, _): &(Path, Argument)| match own.find(target.value()) {
            Some(value) => Json::own(own.put(read.value(), &value.bytes(), true)),
            None => read,
        };
        self.args.iter().fold(self.with.clone(), add)
    }

    /// The same for all spellings of one target.
    pub fn spelling_of(&self, target: &Json) -> Vec<String> {
        let spell = |(own, argument): &(Path, Argument)| {
            Some(format!("{own}={}", loosely(own.find(target.value())?, argument)))
        };
        let mut parts: Vec<_> = self.args.iter().filter_map(spell).collect();
        parts.sort();
        parts
    }

    /// The arguments that the read is given.
    pub fn read_arguments(&self) -> impl Iterator<Item = Path> {
        let fixed = self.with.value().members().filter_map(|(key, _)| key.as_str()?.parse().ok());
        self.args.iter().map(|(own, _)| own.clone()).chain(fixed)
    }

    /// The call's arguments that name the target or set a field.
    pub(super) fn arguments(&self) -> impl Iterator<Item = &Argument> {
        self.args.iter().map(|(_, argument)| argument).chain(self.fields.iter().map(|field| &field.argument))
    }

    pub fn fields_shown_for<'a>(&'a self, arguments: Value<'a>) -> impl Iterator<Item = &'a Field> {
        self.fields.iter().filter(move |field| self.show_fields == ShownFields::All || field.given(arguments).is_some())
    }

    pub fn fields_set_by<'a>(&'a self, arguments: Value<'a>) -> impl Iterator<Item = (&'a Field, Value<'a>)> {
        self.fields.iter().filter_map(move |field| Some((field, field.given(arguments)?)))
    }
}

/// PHP takes `7`, `7.0`, `"07"`, `" 7"` and `"7th"` for the same number, and databases ignore letter case.
fn loosely(value: Value<'_>, argument: &Argument) -> String {
    let text = value.as_str().map_or_else(|| value.scalars().collect(), |text| text.trim().to_lowercase());
    let digits = text.trim_start_matches(['+', '-']).split(|c: char| !c.is_ascii_digit()).next();
    let digits = digits.filter(|_| argument.is_number || !argument.is_text);
    let number = text.parse::<f64>().ok().or_else(|| digits?.parse().ok());
    number.map_or(text, |number| number.abs().trunc().to_string())
}

impl std::fmt::Display for Before {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "its target is read by `{}`", self.tool)?;
        self.args.iter().try_for_each(|(own, argument)| write!(f, ", with `{}` as `{own}`", argument.name))?;
        if !self.with.value().is_empty() {
            write!(f, ", with {:?}", self.with)?;
        }
        self.fields.iter().try_for_each(|field| write!(f, "; `{}` is at `{}`", field.name(), field.present))?;
        self.show.iter().try_for_each(|path| write!(f, "; `{path}` is shown"))?;
        write!(f, "; fields shown: {}", self.show_fields)
    }
}

/// A call that the policy allows if its target is in the mildest of states. It is decided again once that is read.
pub struct Unread {
    pub(super) ruling: Ruling,
    /// False where only an approver or an undo needs the state.
    pub decides: bool,
}

impl Rules {
    /// The arguments and the facts, with no count.
    pub(super) fn evidence<'a>(&self, arguments: Value<'a>, facts: &'a Facts<'a>) -> Result<Evidence<'a>, Refusal> {
        let evidence = Evidence::new(arguments, facts);
        let Some(before) = &self.before else { return Ok(evidence) };
        let state = match (before.target(arguments)?, facts.target) {
            (None, _) => State::NoTarget,
            (_, TargetState::Unread) => State::Pending,
            (_, TargetState::Unknown) => State::Unknown,
            (_, TargetState::Read(reply)) => State::Read(reply.value()),
        };
        Ok(Evidence { state, ..evidence })
    }

    /// `ruling` was made with the state still pending.
    pub(super) fn unread(&self, ruling: &Ruling, evidence: &Evidence<'_>) -> Option<Unread> {
        let decides = self.hinges_on_state(ruling.level, evidence);
        let is_kept = self.undo.is_some()
            && ruling.changes_data()
            && self.before.iter().any(|before| before.fields_set_by(evidence.arguments).next().is_some());
        (decides || is_kept || ruling.approval.is_some()).then(|| Unread { ruling: ruling.clone(), decides })
    }

    /// Whether some call of the tool is a write.
    pub fn can_write(&self) -> bool {
        self.possible_levels().into_iter().any(|level| level.is_none_or(Level::is_write))
    }

    fn hinges_on_state(&self, level: Level, mildest: &Evidence<'_>) -> bool {
        let strictest = Evidence { state: State::Unknown, ..*mildest };
        let mut others = self.dry_run.iter().map(|dry_run| &dry_run.when).chain(self.counting_conditions());
        self.level_of(mildest) != self.level_of(&strictest)
            || self.named.iter().any(|named| level >= named.from && named.applies(mildest) != named.applies(&strictest))
            || others.any(|condition| condition.is_open(mildest))
            || self.state_counts(&strictest).next().is_some()
            || (self.reads_items && !self.counts_in_state.is_empty())
    }

    /// Those of [`Self::state_paths`] that bear on this call: without the counts that do not apply to it.
    pub fn paths_judged(&self, arguments: Value<'_>, facts: &Facts<'_>) -> Vec<&Path> {
        let evidence = self.evidence(arguments, facts).unwrap_or(Evidence::new(arguments, facts));
        let counts = self.counts_in_state.iter().filter(|count| count.when.holds(&evidence) != Ok(false));
        self.conditions()
            .flat_map(|(condition, _)| condition.state_paths())
            .chain(counts.map(|count| &count.source))
            .collect()
    }

    /// The places in the target's state that a condition or a count reads, each with its line.
    pub fn state_paths(&self) -> impl Iterator<Item = (&Path, &Rule)> {
        let compared =
            self.conditions().flat_map(|(condition, rule)| condition.state_paths().map(move |path| (path, rule)));
        compared.chain(self.counts_in_state.iter().map(|count| (&count.source, &count.rule)))
    }
}
