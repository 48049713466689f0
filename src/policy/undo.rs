//! The call that takes a write back.

use bytes::Bytes;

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
    /// What the tool takes in place of an old null.
    pub(super) null: Option<Bytes>,
    pub rule: Rule,
}

pub struct Reversal<'a> {
    pub arguments: Json,
    /// Those that it restores, each with its old value.
    pub fields: Vec<(&'a Field, Json)>,
    /// The write's other arguments, whose effect stays.
    pub left_out: Vec<String>,
}

impl Rules {
    /// `state` is the target's before the write. `None` where nothing of the write can be taken back.
    pub fn reversal<'a>(&'a self, arguments: Value<'a>, state: Value<'_>) -> Option<Reversal<'a>> {
        let (before, undo) = self.before.as_ref().zip(self.undo.as_ref())?;
        let is_whole = |old: &Json| !old.value().scalars().any(|text| text.contains(MASKED));
        let with_old = |(field, _): (&'a Field, _)| Some((field, field.present.select(state).filter(is_whole)?));
        let fields: Vec<_> = before.fields_set_by(arguments).filter_map(with_old).collect();
        let repeated = || before.args.iter().map(|(_, argument)| &argument.path).chain(&undo.keep);

        let mut reversed = Json::own(self.within.put(arguments, &Json::empty_object().value().bytes(), true));
        let mut put = |path: &Path, value: &Bytes| reversed = Json::own(path.put(reversed.value(), value, true));
        repeated()
            .filter_map(|path| Some((path, path.find(arguments)?)))
            .for_each(|(path, own)| put(path, &own.bytes()));
        for (field, old) in &fields {
            let stand_in = undo.null.clone().filter(|_| old.value().kind() == Kind::Null);
            put(&field.argument.path, &stand_in.unwrap_or_else(|| old.value().bytes()));
        }

        let covered = repeated().filter(|path| !before.is_field(path));
        let covered = covered.chain(fields.iter().map(|(field, _)| &field.argument.path));
        let covered: Vec<_> = covered.chain(self.dry_run.iter().map(|dry_run| &dry_run.flag.path)).collect();
        let left_out = self.within.find(arguments).map_or(Vec::new(), |own| self.within.others_within(own, &covered));
        let left_out = left_out.iter().take(MAX_LEFT_OUT).map(|path| shorten(&path.to_string(), 64).into()).collect();
        (!fields.is_empty()).then_some(Reversal { arguments: reversed, fields, left_out })
    }
}

impl Before {
    fn is_field(&self, path: &Path) -> bool {
        self.fields.iter().any(|field| field.argument.path == *path)
    }
}
