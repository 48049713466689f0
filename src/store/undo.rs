//! What is kept of a write so that it can be taken back.
//!
//! Its head says whose it is and how far it has got, and holds only keyed digests of values. The call that
//! reverses it is sealed, and kept apart so that lists stay small.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::erasures::Eraser;
use super::{Keys, Purpose, Result, Store, StoreError, Table, Update};
use crate::clock::time_until;
use crate::json::{Json, Kind};
use crate::policy::{Level, Path, RecordMode};
use crate::string_enum::string_enum;

/// After this long, a site is taken to have given up on a write.
const LONGEST_WRITE: Duration = Duration::from_secs(300);

string_enum! {
    pub enum UndoStatus {
        /// The write may or may not have run.
        Unconfirmed = "unconfirmed",
        Done = "done",
        /// Its undo may or may not have run.
        Undoing = "undoing",
        Undone = "undone",
        Erased = "erased",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undoable {
    pub request_id: String,
    pub status: UndoStatus,
    pub time: Timestamp,
    pub expires: Timestamp,
    /// `None` for an operator's forced undo, which can be taken back in its turn.
    pub caller: Option<String>,
    pub subject: Option<String>,
    pub site: String,
    /// As the audit log names it.
    pub tool: String,
    pub level: Level,
    /// That of its undo, on the target as the write has left it.
    pub undo_level: Option<Level>,
    pub fields: Vec<KeptField>,
    /// The write's arguments whose effect stays.
    pub left_out: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptField {
    pub name: String,
    pub old: Fingerprint,
    /// What the write has left there. Until that is confirmed, what it sent.
    pub new: Fingerprint,
}

/// Tells values apart without giving one away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(String);

impl Fingerprint {
    /// Sites store an empty text as null, and the other way round.
    pub fn of(value: &Json, keys: &Keys) -> Self {
        let is_blank = value.value().kind() == Kind::Null || value.value().is("");
        Self(keys.name(&[&if is_blank { String::new() } else { value.value().digest().to_string() }]))
    }
}

/// The call that takes a write back.
#[derive(Debug, Serialize, Deserialize)]
pub struct UndoCall {
    /// As the caller named it; for an ability, the dispatcher.
    pub tool: String,
    pub arguments: String,
    pub hidden: Hidden,
}

/// What a policy keeps out of the audit log.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hidden {
    pub mode: RecordMode,
    pub secrets: Vec<Path>,
}

/// Why an undo is not sent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    #[error("it has been undone already")]
    Undone,
    #[error("its old values have been erased")]
    Erased,
    #[error("its fields have their old values already")]
    AsBefore,
    #[error("the site has neither confirmed nor stored it so far, but still may")]
    Pending,
    #[error("an earlier undo of it was interrupted, and may yet take effect")]
    Interrupted,
    #[error("its target cannot be read, and may have been deleted")]
    Unreadable,
    #[error("{} changed since", listed(.0, "has", "have"))]
    Changed(Vec<String>),
    #[error("its target has changed since, so that to undo it is now `{0}`")]
    Graver(Level),
}

fn listed(names: &[String], one: &str, several: &str) -> String {
    format!("`{}` {}", names.join("`, `"), if names.len() == 1 { one } else { several })
}

impl Undoable {
    /// What stands in the way whatever the target's state is.
    pub fn end(&self) -> Option<Obstacle> {
        match self.status {
            UndoStatus::Undone => Some(Obstacle::Undone),
            UndoStatus::Erased => Some(Obstacle::Erased),
            UndoStatus::Unconfirmed | UndoStatus::Done | UndoStatus::Undoing => None,
        }
    }

    /// `present` has each field's value now, where it can be read.
    pub fn obstacle(&self, present: &[Option<Fingerprint>], is_forced: bool) -> Option<Obstacle> {
        let changed = self.differing(present, |field| &field.new);
        let is_as_before = !changed.is_empty() && self.differing(present, |field| &field.old).is_empty();
        self.end().or_else(|| match self.status {
            UndoStatus::Unconfirmed if is_as_before && self.is_within(LONGEST_WRITE) => Some(Obstacle::Pending),
            _ if is_as_before => Some(Obstacle::AsBefore),
            // To a target that is gone, a tool that also creates would answer with a new one.
            _ if present.iter().all(Option::is_none) => Some(Obstacle::Unreadable),
            _ if is_forced => None,
            UndoStatus::Undoing => Some(Obstacle::Interrupted),
            _ if present.contains(&None) => Some(Obstacle::Unreadable),
            _ => (!changed.is_empty()).then_some(Obstacle::Changed(changed)),
        })
    }

    /// For an undo that no policy judges: the draft that was edited may be a scheduled mail by now.
    pub fn graver(&self, level: Level, is_forced: bool) -> Option<Obstacle> {
        (!is_forced && level > self.undo_level?.max(self.level)).then_some(Obstacle::Graver(level))
    }

    pub fn differing(&self, present: &[Option<Fingerprint>], value: fn(&KeptField) -> &Fingerprint) -> Vec<String> {
        let differs = |(field, present): &(&KeptField, &Option<_>)| present.as_ref() != Some(value(field));
        self.fields.iter().zip(present).filter(differs).map(|(field, _)| field.name.clone()).collect()
    }

    /// What an undo leaves of the write, in sentences.
    pub fn remainder(&self) -> Vec<String> {
        let left_out =
            (!self.left_out.is_empty()).then(|| format!("{} not taken back.", listed(&self.left_out, "is", "are")));
        let effects = "Anything that the call has set off, such as mail, cannot be taken back.";
        left_out.into_iter().chain((self.level == Level::DestructiveSend).then(|| effects.into())).collect()
    }

    fn stored(self) -> Update<Self> {
        let left = time_until(self.expires);
        Update::Put(self, Some(left))
    }

    /// A period that has been shortened holds for earlier writes too.
    fn is_within(&self, period: Duration) -> bool {
        self.time + period > Timestamp::now()
    }
}

fn head_key(id: &str) -> String {
    format!("head/{id}")
}

fn call_key(id: &str) -> String {
    format!("call/{id}")
}

impl Store {
    pub async fn keep_undo(&self, head: &Undoable, call: &UndoCall) -> Result<()> {
        let (id, left) = (&head.request_id, Some(time_until(head.expires)));
        self.write(Table::Undo, &call_key(id), &self.keys.seal(Purpose::Undo, &[id], call), left).await?;
        self.write(Table::Undo, &head_key(id), head, left).await
    }

    pub async fn undoable(&self, id: &str, period: Duration) -> Result<Option<Undoable>> {
        Ok(self.read::<Undoable>(Table::Undo, &head_key(id)).await?.filter(|head| head.is_within(period)))
    }

    pub async fn undoables(&self, period: Duration) -> Result<Vec<Undoable>> {
        let all = self.read_all::<Undoable>(Table::Undo, "head/").await?;
        Ok(all.into_iter().map(|(_, head)| head).filter(|head| head.is_within(period)).collect())
    }

    pub async fn undo_call(&self, id: &str) -> Result<Option<UndoCall>> {
        let damaged = || StoreError::new("a write's old values are damaged");
        let open = |sealed: String| self.keys.open(Purpose::Undo, &[id], &sealed).ok_or_else(damaged);
        self.read::<String>(Table::Undo, &call_key(id)).await?.map(open).transpose()
    }

    /// Stores `head` only if the stored one still has the status `from`.
    pub async fn advance_undo(&self, head: Undoable, from: UndoStatus) -> Result<bool> {
        let advance = |found: Option<Undoable>| match found {
            Some(found) if found.status == from => (head.clone().stored(), true),
            _ => (Update::Keep, false),
        };
        self.update(Table::Undo, &head_key(&head.request_id), advance).await
    }

    /// For a write whose fields have been seen to have their old values.
    pub async fn finish_undo(&self, head: &Undoable, from: UndoStatus) -> Result<()> {
        if self.advance_undo(Undoable { status: UndoStatus::Undone, ..head.clone() }, from).await? {
            self.forget_undo_call(&head.request_id).await?;
        }
        Ok(())
    }

    /// For a write that has changed nothing.
    pub async fn forget_undo(&self, id: &str) -> Result<()> {
        self.remove(Table::Undo, &head_key(id)).await?;
        self.forget_undo_call(id).await
    }

    async fn forget_undo_call(&self, id: &str) -> Result<()> {
        self.remove(Table::Undo, &call_key(id)).await
    }

    /// Returns how many writes had such old values.
    pub(super) async fn erase_undo(&self, eraser: &Eraser<'_>) -> Result<u64> {
        let mut erased = 0;
        for (key, sealed) in self.read_all::<String>(Table::Undo, "call/").await? {
            let id = key.trim_start_matches("call/");
            // What cannot be opened cannot be shown to be free of the text.
            let call = self.keys.open::<UndoCall>(Purpose::Undo, &[id], &sealed);
            if !(eraser.is_about)(id) && call.is_some_and(|call| !(eraser.holds)(call.arguments.as_bytes())) {
                continue;
            }
            erased += 1;
            if !eraser.is_dry_run {
                let mark = |found: Option<Undoable>| match found {
                    Some(head) => (Undoable { status: UndoStatus::Erased, fields: Vec::new(), ..head }.stored(), ()),
                    None => (Update::Keep, ()),
                };
                self.update(Table::Undo, &head_key(id), mark).await?;
                self.forget_undo_call(id).await?;
            }
        }
        Ok(erased)
    }
}
