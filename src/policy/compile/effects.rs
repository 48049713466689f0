//! Compiling what is said of a call's target: its read, its undo, and the words for an approver.

use bytes::Bytes;

use super::{Compiler, distinct, precedence};
use crate::json::Json;

use crate::policy::effect::Phrase;
use crate::policy::file::{ToolEntry, UndoEntry, UndoOptions};
use crate::policy::{Before, Field, LayerKind, Level, Path, Undo};
use crate::toml_schema::Spanned;

impl Compiler<'_> {
    pub(super) fn before(&self, level: Level) -> Option<Before> {
        let (entry, rule) =
            self.site_fact(level, |entry| entry.before.as_ref())?.ruled(|entry| entry.before.as_ref())?;
        let field =
            |(name, present): &(Spanned<Path>, Path)| Field { argument: self.argument(name), present: present.clone() };
        Some(Before {
            tool: entry.tool.value.clone(),
            rule,
            args: entry.args.iter().map(|(own, source)| (own.value.clone(), self.argument(source))).collect(),
            with: Json::of(&entry.with),
            fields: entry.fields.iter().map(field).collect(),
            show: entry.show.clone(),
            show_fields: entry.show_fields,
        })
    }

    /// What the schema requires and the policy inserts is repeated too, or the site would not take the call.
    pub(super) fn undo(&self, level: Level, defaults: &[(Path, Bytes)]) -> Option<Undo> {
        let (entry, rule) = self.site_fact(level, |entry| entry.undo.as_ref())?.ruled(|entry| entry.undo.as_ref())?;
        let plain = UndoOptions::default();
        let UndoOptions { keep, null, unordered, also, only } = match entry {
            UndoEntry::Switch(false) => return None,
            UndoEntry::Switch(true) => &plain,
            UndoEntry::With(options) => options,
        };
        let required = self.schema.and_then(|schema| schema.get("required")?.as_array());
        let required = required.into_iter().flatten().filter_map(|name| name.as_str()?.parse().ok());
        let own = keep.iter().cloned().chain(required).map(|path| self.within.then(&path));
        let only: Vec<_> = only.iter().map(|(path, value)| (self.within.then(path), Json::of(value))).collect();
        let neutral =
            Vec::from_iter(only.iter().map(|(path, _)| path).chain(defaults.iter().map(|(path, _)| path)).cloned());
        Some(Undo {
            keep: distinct(own.chain(neutral.iter().cloned())),
            neutral,
            null: null.as_ref().map(Json::of),
            unordered: unordered.clone(),
            also: also.clone(),
            only,
            rule,
        })
    }

    /// The one that has the say comes first.
    pub(super) fn phrases(&self) -> Vec<Phrase> {
        let of_site = self.facts.iter().filter(|entry| entry.layer == LayerKind::Site);
        let mut parts: Vec<_> = of_site.flat_map(|entry| entry.parts.iter().map(move |part| (entry, part))).collect();
        parts.sort_by_key(|(entry, part)| precedence(entry, part));
        let phrases = |entry: &ToolEntry| {
            let of_cases = entry.cases.iter().filter_map(|case| {
                let text = case.does.as_ref()?.value.clone();
                Some(Phrase { case: Some((self.condition(&case.when, true), case.level)), text })
            });
            Vec::from_iter(
                of_cases.chain(entry.does.iter().map(|does| Phrase { case: None, text: does.value.clone() })),
            )
        };
        distinct(parts.into_iter().rev().flat_map(|(_, part)| phrases(part.entry)))
    }
}
