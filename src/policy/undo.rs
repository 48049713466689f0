//! The call that takes a write back.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::path::Argument;
use super::{Before, Field, Path, Rules};
use crate::json::{Json, Kind, Value};
use crate::mask::MASKED;
use crate::refusal::Rule;
use crate::text::shorten;

const MAX_LEFT_OUT: usize = 20;

#[derive(Debug)]
pub struct Undo {
    /// The arguments, beside the target's, that an undo repeats. From the root of the call's arguments.
    pub(super) keep: Vec<Path>,
    /// Those among them that set nothing: the policy's defaults, and those of `only`.
    pub(super) neutral: Vec<Path>,
    /// What the tool takes in place of an old value that was null, or left out.
    pub(super) null: Option<Json>,
    pub(super) unordered: Vec<Path>,
    pub(super) also: BTreeMap<Path, Vec<Path>>,
    /// From the root of the call's arguments.
    pub(super) only: Vec<(Path, Json)>,
    pub rule: Rule,
}

pub struct Reversal<'a> {
    pub arguments: Json,
    /// Those that it restores, each with its old value.
    pub fields: Vec<(&'a Field, Json)>,
    /// The write's other arguments, whose effect stays.
    pub left_out: Vec<String>,
}

impl Undo {
    /// `None` where the argument would take neither the null nor its stand-in, and the site refuse the whole call.
    fn sent_for(&self, old: &Json, argument: &Argument) -> Option<Bytes> {
        let Some(stand_in) = self.null.as_ref().map(Json::value).filter(|_| old.value().kind() == Kind::Null) else {
            return Some(old.value().bytes());
        };
        let is_taken = match stand_in.kind() {
            Kind::String => argument.is_text || !(argument.is_number || argument.is_list || argument.is_object),
            _ => !argument.is_text,
        };
        if is_taken { Some(stand_in.bytes()) } else { argument.takes_null.then(|| old.value().bytes()) }
    }
}

impl Rules {
    /// A field's value in the target's state. Some sites leave out what is empty, and `undo.null` says so.
    pub fn value_of(&self, field: &Field, state: Value<'_>) -> Option<Json> {
        let value = field.present.select(state).or_else(|| {
            let before = self.before.as_ref().filter(|_| self.undo.as_ref().is_some_and(|undo| undo.null.is_some()))?;
            let mut paths = before.fields.iter().map(|field| &field.present).chain(&before.show);
            paths.any(|path| path.find_all(state).is_some()).then(|| Json::own("null"))
        });
        value.map(|value| self.in_order(field, value))
    }

    /// A field's value, sorted if its order means nothing.
    pub fn in_order(&self, field: &Field, value: Json) -> Json {
        let is_unordered = self.undo.as_ref().is_some_and(|undo| undo.unordered.contains(field.name()));
        if !is_unordered || value.value().kind() != Kind::Array {
            return value;
        }
        let mut elements: Vec<_> = value.value().elements().map(Value::raw).collect();
        elements.sort_unstable();
        Json::own([b"[", &*elements.join(&b','), b"]"].concat())
    }

    /// `state` is the target's before the write. `None` where nothing of the write can be taken back.
    pub fn reversal<'a>(&'a self, arguments: Value<'a>, state: Value<'_>) -> Option<Reversal<'a>> {
        let (before, undo) = self.before.as_ref().zip(self.undo.as_ref())?;
        let is_given = |(path, value): &(Path, Json)| {
            path.find(arguments).is_some_and(|own| own.digest() == value.value().digest())
        };
        if !undo.only.iter().all(is_given) || before.is_renamed_by(arguments) {
            return None;
        }
        let set = || before.fields_set_by(arguments).map(|(field, _)| field.name());
        let is_changed =
            |name| set().any(|set| set == name || undo.also.get(set).is_some_and(|also| also.contains(name)));
        let with_old = |field: &'a Field| Some((field, self.value_of(field, state).filter(|old| field.takes(old))?));
        let fields: Vec<_> =
            before.fields.iter().filter(|field| is_changed(field.name())).filter_map(with_old).collect();
        let naming = || before.args.iter().map(|(_, argument)| &argument.path);
        let repeated = || naming().chain(&undo.keep);

        let mut reversed = Json::own(self.within.put(arguments, &Json::empty_object().value().bytes(), true));
        let mut put = |path: &Path, value: &Bytes| reversed = Json::own(path.put(reversed.value(), value, true));
        repeated()
            .filter_map(|path| Some((path, path.find(arguments)?)))
            .for_each(|(path, own)| put(path, &own.bytes()));
        for (field, old) in &fields {
            if let Some(value) = undo.sent_for(old, &field.argument) {
                put(&field.argument.path, &value);
            }
        }

        let covered = naming().chain(&undo.neutral).filter(|path| !before.is_field(path));
        let covered = covered.chain(fields.iter().map(|(field, _)| &field.argument.path));
        let covered: Vec<_> = covered.chain(self.dry_run.iter().map(|dry_run| &dry_run.flag.path)).collect();
        let left_out = self.within.find(arguments).map_or(Vec::new(), |own| self.within.others_within(own, &covered));
        let left_out = left_out.iter().take(MAX_LEFT_OUT).map(|path| shorten(&path.to_string(), 64).into()).collect();
        let is_restored = fields.iter().any(|(field, _)| field.given(arguments).is_some());
        is_restored.then_some(Reversal { arguments: reversed, fields, left_out })
    }
}

impl Field {
    /// False for a value that was masked on its way, and for one that the tool can read but not set, such as "trash".
    fn takes(&self, old: &Json) -> bool {
        let choices = &self.argument.choices;
        let is_ruled_out = !choices.is_empty() && old.value().deserialize().is_some_and(|old| !choices.contains(&old));
        !is_ruled_out && !old.value().scalars().any(|text| text.contains(MASKED))
    }
}

impl Before {
    /// Whether a call changes the value by which it names its target, so that an undo would miss it.
    fn is_renamed_by(&self, arguments: Value<'_>) -> bool {
        self.fields_set_by(arguments).any(|(field, new)| {
            let naming = self.args.iter().filter(|(own, _)| *own == field.present);
            naming.filter_map(|(_, argument)| argument.path.find(arguments)).any(|old| old.digest() != new.digest())
        })
    }
    fn is_field(&self, path: &Path) -> bool {
        self.fields.iter().any(|field| field.argument.path == *path)
    }
}
