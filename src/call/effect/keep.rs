//! Keeping a write's old values, and noting how far a write or an undo has got.
//!
//! The store learns of each before it is sent. So after a crash nothing is sent twice, and whoever comes next
//! finds out from the target itself what has happened.

use std::num::NonZeroU32;

use jiff::Timestamp;

use super::state::Effect;
use super::undo::{fingerprints, is_whole_in, values_in};
use crate::call::authorize::Target;
use crate::call::outcome::{CallError, UndoNote};
use crate::call::record::tool_name;
use crate::clock::now_ms;
use crate::json::Json;
use crate::policy::{Facts, Permit, Quota, TargetState};
use crate::refusal::{Code, Refusal};
use crate::store::budgets::{Budget, Receipt};
use crate::store::undo::{Fingerprint, Hidden, KeptField, UndoCall, UndoStatus, Undoable};
use crate::store::{self, Store};

const KIB: usize = 1024;

/// What the store has been told of a call that is about to be sent.
pub(in crate::call) struct Keeping {
    kept: Option<Kept>,
    /// The write that this call takes back, with the status that it had.
    undone: Option<Undoable>,
}

/// A call's own old values.
struct Kept {
    head: Undoable,
    /// The arguments of its undo.
    reversal: Json,
    /// For the room that they take.
    receipt: Option<Receipt>,
}

/// What the site has said to a call.
pub(in crate::call) enum Ending {
    /// With the reply's data.
    Succeeded(Option<Json>),
    Failed,
}

impl Keeping {
    pub fn new(undone: Option<Undoable>) -> Self {
        Self { kept: None, undone }
    }

    pub async fn begin(&mut self, target: &Target, permit: &Permit) -> Result<(), CallError> {
        let (call, store) = (&target.call, target.call.gateway().store());
        if let Some(effect) = target.effect.as_deref().filter(|_| permit.changes_data() && permit.approval.is_none()) {
            store.note_unapproved_write(&effect.key).await?;
        }
        // A forced undo overwrites someone's edit. Any other leaves nothing that its write has not.
        if call.undoing.as_ref().is_none_or(|undoing| undoing.is_forced)
            && let Some((head, reversal)) = old_values(target, permit)
        {
            let receipt = take_room(target, &reversal).await?;
            let kept = Kept { head, reversal: Json::own(reversal.arguments.clone()), receipt };
            store.keep_undo(&self.kept.insert(kept).head, &reversal).await?;
        }
        if let Some(head) = self.undone.take() {
            if !store.advance_undo(Undoable { status: UndoStatus::Undoing, ..head.clone() }, head.status).await? {
                return Err(Refusal::nothing_to_undo().into());
            }
            self.undone = Some(head);
        }
        Ok(())
    }

    /// For a call that has provably changed nothing.
    pub async fn give_up(&self, store: &Store) -> store::Result<()> {
        if let Some(head) = &self.undone {
            store.advance_undo(head.clone(), UndoStatus::Undoing).await?;
        }
        if let Some(Kept { head, receipt, .. }) = &self.kept {
            store.forget_undo(&head.request_id).await?;
            if let Some(receipt) = receipt {
                store.refund(receipt).await?;
            }
        }
        Ok(())
    }

    /// Finds out what the call has left in the fields, because a site changes values as it stores them, and one
    /// that reports an error may have stored some.
    pub async fn conclude(&self, target: &Target, ending: &Ending) -> store::Result<Option<UndoNote>> {
        let (rules, store) = (target.resolved.judging_rules(), target.call.gateway().store());
        let (kept, effect) = (self.kept.as_ref().map(|kept| &kept.head), target.effect.as_deref());
        let Some(head) = self.undone.as_ref().or(kept) else { return Ok(None) };
        let present_in =
            |reply: Option<&Json>, head: &Undoable| fingerprints(&values_in(reply, head, rules), &store.keys);
        let sent: fn(&KeptField) -> &Fingerprint =
            if self.undone.is_some() { |field| &field.old } else { |field| &field.new };
        let confirms = |data: &Json| {
            is_whole_in(data, head, rules) && head.differing(&present_in(Some(data), head), sent).is_empty()
        };
        let after = match (ending, effect.zip(rules.before.as_ref())) {
            (Ending::Succeeded(Some(data)), _) if confirms(data) => Some(data.clone()),
            (_, Some((effect, before))) => effect.read(target, before).await.unwrap_or_else(|refusal| {
                tracing::warn!(code = %refusal.code, "a write's target could not be read afterwards");
                None
            }),
            (_, None) => None,
        };
        let present = present_in(after.as_ref(), head);
        if matches!(ending, Ending::Failed) {
            if present.contains(&None) {
                return Ok(None);
            }
            if present == present_in(effect.and_then(Effect::reply), head) {
                return self.give_up(store).await.map(|()| None);
            }
        }

        let settled = |head: &Undoable| with_present(head, &present_in(after.as_ref(), head), ending);
        if let Some(Kept { head, reversal, .. }) = &self.kept {
            let undo_level = after.as_ref().and_then(|after| {
                let facts = Facts { target: TargetState::Read(after), ..target.facts() };
                Some(rules.apparent_level(reversal.value(), &facts)?.0)
            });
            store.advance_undo(Undoable { undo_level, ..settled(head) }, UndoStatus::Unconfirmed).await?;
        }
        if self.undone.is_none() {
            return Ok(Some(UndoNote::Kept { left_out: head.left_out.clone() }));
        }
        // Old values are kept until they have been seen in place.
        let is_read = !present.contains(&None);
        let stayed = if is_read { head.differing(&present, sent) } else { Vec::new() };
        if is_read && stayed.is_empty() {
            store.finish_undo(head, UndoStatus::Undoing).await?;
        } else if is_read {
            store.advance_undo(settled(head), UndoStatus::Undoing).await?;
        }
        Ok(Some(UndoNote::Undone { stayed, is_read, remainder: head.remainder() }))
    }
}

/// After an error, a value that is neither the old one nor the one sent may be the edit that made the call fail.
fn with_present(head: &Undoable, present: &[Option<Fingerprint>], ending: &Ending) -> Undoable {
    let field = |(field, present): (&KeptField, &Option<Fingerprint>)| {
        let own = present.as_ref().filter(|present| matches!(ending, Ending::Succeeded(_)) || **present == field.old);
        KeptField { new: own.unwrap_or(&field.new).clone(), ..field.clone() }
    };
    Undoable { status: UndoStatus::Done, fields: head.fields.iter().zip(present).map(field).collect(), ..head.clone() }
}

fn old_values(target: &Target, permit: &Permit) -> Option<(Undoable, UndoCall)> {
    let (call, arguments, now) = (&target.call, permit.arguments.value(), Timestamp::now());
    let (requester, keys) = (&call.context.requester, &call.gateway().store().keys);
    let reply = target.effect.as_deref()?.reply().filter(|_| permit.changes_data())?;
    let reversal = permit.rules.reversal(arguments, reply.value())?;
    let fields = reversal.fields.iter().map(|(field, old)| {
        let new = field.given(arguments).map_or_else(|| old.clone(), |new| permit.rules.in_order(field, new.to_json()));
        KeptField { name: field.name().to_string(), old: Fingerprint::of(old, keys), new: Fingerprint::of(&new, keys) }
    });
    let head = Undoable {
        request_id: call.id.as_str().into(),
        status: UndoStatus::Unconfirmed,
        time: now,
        expires: now + call.context.snapshot.config.audit.undo.0,
        caller: requester.caller().map(|caller| caller.account.name.to_string()),
        subject: requester.subject().map(Into::into),
        site: call.site.id().into(),
        tool: tool_name(&permit.rules),
        level: permit.level,
        undo_level: None,
        fields: fields.collect(),
        left_out: reversal.left_out,
    };
    let mut hidden = call.undoing.as_ref().map_or_else(Hidden::default, |undoing| undoing.hidden.clone());
    hidden.mode = hidden.mode.max(permit.rules.record);
    hidden.secrets.extend_from_slice(&permit.rules.secrets);
    let arguments = String::from_utf8_lossy(reversal.arguments.raw()).into();
    Some((head, UndoCall { tool: call.name.to_string(), arguments, hidden }))
}

/// A caller who has no room left is refused. To drop old values instead would let it make its own writes final.
async fn take_room(target: &Target, reversal: &UndoCall) -> Result<Option<Receipt>, CallError> {
    let (call, settings) = (&target.call, &target.call.context.snapshot.config.audit);
    if call.context.requester.caller().is_none() {
        return Ok(None);
    }
    let count = u32::try_from(settings.undo_bytes.div_ceil(KIB))
        .map_or(NonZeroU32::MAX, |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN));
    let room = Budget {
        amount: (reversal.arguments.len().div_ceil(KIB) + 1) as u64,
        ..Budget::new(format!("undo | {}", call.owner()), Quota { count, window: settings.undo })
    };
    match call.gateway().store().spend(&[room], now_ms()).await? {
        Ok(receipt) => Ok(Some(receipt)),
        Err(shortfall) => {
            let text = "The old values of your writes have filled the room in which they are kept for undoing, so this \
                call did not run. Tell the user that an administrator can raise `undo_bytes`.";
            Err(Refusal::new(Code::BudgetSpent, text).retry_after(shortfall.wait.unwrap_or(settings.undo.0)).into())
        }
    }
}
