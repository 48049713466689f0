//! Taking writes back, or showing what that would do.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use serde::Serialize;

use super::action::{Admin, AdminError};
use super::view::{Row, Viewer};
use super::writes::Write;
use crate::call::{self, CallError, ClientCall, Preview, RequestContext, UndoNote, Undoing};
use crate::gateway::Requester;
use crate::json::Json;
use crate::mcp::Method;
use crate::policy::Level;
use crate::refusal::Code;
use crate::store::undo::{Fingerprint, Hidden, Obstacle, Undoable};
use crate::string_enum::string_enum;
use crate::text::{count, shorten};
use crate::upstream::Peer;

const SITES_AT_A_TIME: usize = 16;

#[derive(Clone, Copy)]
pub struct UndoOptions {
    pub is_dry_run: bool,
    /// Overwrite later edits.
    pub is_forced: bool,
}

string_enum! {
    pub enum UndoResult {
        Undone = "undone",
        WouldUndo = "would_undo",
        /// There was nothing left to do.
        AlreadyUndone = "already_undone",
        /// Nothing is kept by which it could be undone.
        Irreversible = "irreversible",
        ChangedSince = "changed_since",
        /// The site has not taken all the old values.
        Partial = "partial",
        Failed = "failed",
        Unknown = "unknown",
    }
}

impl UndoResult {
    /// Whether something that could be undone has not been.
    pub fn is_left(self) -> bool {
        self >= Self::ChangedSince
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Undone => "undone",
            Self::WouldUndo => "would be undone",
            Self::AlreadyUndone => "undone already",
            Self::Irreversible => "cannot be undone",
            Self::ChangedSince => "changed since",
            Self::Partial => "undone in part",
            Self::Failed => "failed",
            Self::Unknown => "not known",
        }
    }
}

#[derive(Serialize)]
pub struct UndoStep {
    #[serde(flatten)]
    pub write: Write,
    pub result: UndoResult,
    /// Why, and what stays. Whole sentences.
    pub notes: Vec<String>,
    /// Each field as it was before the undo, and as that sets it.
    pub fields: Vec<Row>,
}

/// "3 undone, 1 cannot be undone".
pub fn undo_summary(steps: &[UndoStep]) -> String {
    let tally = |result: &UndoResult| {
        let number = steps.iter().filter(|step| step.result == *result).count();
        (number > 0).then(|| format!("{number} {}", result.words()))
    };
    let tallies: Vec<_> = UndoResult::ALL.iter().filter_map(tally).collect();
    format!("{}: {}.", count(steps.len(), "write"), tallies.join(", "))
}

/// The values that a dry run has pretended to restore, by target and field.
type Pretended = HashMap<(String, String), (Fingerprint, Option<Json>)>;

/// Why a step has ended before its end.
struct Stop(UndoResult, String);

impl<E: Into<CallError>> From<E> for Stop {
    fn from(error: E) -> Self {
        match error.into() {
            CallError::Refused(refusal) => match refusal.code {
                Code::ChangedSince => Self(UndoResult::ChangedSince, refusal.text.clone()),
                Code::OutcomeUnknown => Self(UndoResult::Unknown, refusal.text.clone()),
                _ => Self(UndoResult::Failed, refusal.text.clone()),
            },
            CallError::Rpc(error) => Self(UndoResult::Failed, shorten(&error.message, 300).into()),
            CallError::Cancelled => Self(UndoResult::Failed, "It was cancelled.".into()),
        }
    }
}

impl Stop {
    fn at(obstacle: &Obstacle) -> Self {
        let result = match obstacle {
            Obstacle::Undone | Obstacle::AsBefore => UndoResult::AlreadyUndone,
            Obstacle::Erased => UndoResult::Irreversible,
            Obstacle::Pending | Obstacle::Interrupted => UndoResult::Unknown,
            Obstacle::Unreadable => UndoResult::Failed,
            Obstacle::Changed(_) | Obstacle::Graver(_) => UndoResult::ChangedSince,
        };
        Self(result, format!("Nothing is sent, because {obstacle}."))
    }
}

impl Admin<'_> {
    /// `writes` are newest first, and so are taken back on each site.
    pub async fn undo(self, writes: Vec<Write>, options: UndoOptions) -> Result<Vec<UndoStep>, AdminError> {
        let mut by_site = BTreeMap::<String, Vec<Write>>::new();
        writes.into_iter().for_each(|write| by_site.entry(write.site.clone()).or_default().push(write));
        let sites: Vec<_> = by_site.into_values().map(|writes| self.undo_on_site(writes, options)).collect();
        let sites: Vec<_> = stream::iter(sites).buffer_unordered(SITES_AT_A_TIME).collect().await;
        let mut steps: Vec<_> = sites.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect();
        steps.sort_by_key(|step| std::cmp::Reverse(step.write.time));
        Ok(steps)
    }

    async fn undo_on_site(self, writes: Vec<Write>, options: UndoOptions) -> Result<Vec<UndoStep>, AdminError> {
        let (mut steps, mut pretended) = (Vec::new(), Pretended::new());
        for write in writes {
            let mut step = UndoStep { write, result: UndoResult::WouldUndo, notes: Vec::new(), fields: Vec::new() };
            if let Err(Stop(result, note)) = self.take_back(&mut step, options, &mut pretended).await {
                step.result = result;
                step.notes.push(self.gateway.snapshot().config.masker.text(&note).into());
            }
            steps.push(step);
        }
        if let Some(first) = steps.first().filter(|_| !options.is_dry_run) {
            let forced = if options.is_forced { " by force" } else { "" };
            self.record(Some(&first.write.site), "undo", &format!("Undo{forced} of {}", undo_summary(&steps))).await?;
        }
        Ok(steps)
    }

    async fn take_back(self, step: &mut UndoStep, options: UndoOptions, pretended: &mut Pretended) -> Result<(), Stop> {
        let head = step
            .write
            .kept
            .clone()
            .ok_or_else(|| Stop(UndoResult::Irreversible, why_irreversible(step.write.level).into()))?;
        head.end().map_or(Ok(()), |obstacle| Err(Stop::at(&obstacle)))?;
        let context = Arc::new(RequestContext::new(self.gateway, Requester::Operator(self.operator.into())));
        let site = context.snapshot.site(&head.site);
        let site = site.ok_or_else(|| Stop(UndoResult::Failed, "Its site is no longer configured.".into()))?;
        let undo =
            self.gateway.store().undo_call(&head.request_id).await?.ok_or_else(|| Stop::at(&Obstacle::Erased))?;
        let owner = context.requester.owner();
        let (peer, _presence) = Peer::silent(owner.clone(), self.gateway.buffers().share(owner));
        let undoing =
            Undoing { request_id: head.request_id.clone(), is_forced: options.is_forced, hidden: undo.hidden.clone() };
        let call = ClientCall {
            undoing: Some(Arc::new(undoing)),
            ..ClientCall::new(context.clone(), Method::CallTool, &undo.tool, Json::own(undo.arguments), peer)
        };

        let preview = call::preview(call.clone().on(site), &head).await?;
        let present = self.compare(&head, &preview, &undo.hidden, pretended, step)?;
        let is_pretended = pretended.keys().any(|(target, _)| *target == preview.target);
        let graver = || head.graver(preview.level, options.is_forced).filter(|_| !is_pretended);
        if let Some(obstacle) = head.obstacle(&present, options.is_forced).or_else(graver) {
            // Or an earlier write's undo would make this one look as if it were still to be done.
            if obstacle == Obstacle::AsBefore && !options.is_dry_run {
                self.gateway.store().finish_undo(&head, head.status).await?;
            }
            return Err(Stop::at(&obstacle));
        }
        if options.is_dry_run {
            for (field, restored) in head.fields.iter().zip(preview.restored) {
                pretended.insert((preview.target.clone(), field.name.clone()), (field.old.clone(), restored));
            }
            step.notes = head.remainder();
            return Ok(());
        }

        let id = call.id;
        let reply = call::run(call.on(site)).await?;
        let Some(note @ UndoNote::Undone { stayed, is_read, .. }) = reply.undo.as_deref() else {
            return Err(Stop(UndoResult::Failed, format!("The site has answered: {}", shorten(&reply.text(), 300))));
        };
        step.result = match (is_read, stayed.is_empty()) {
            (true, true) => UndoResult::Undone,
            (true, false) => UndoResult::Partial,
            (false, _) => UndoResult::Unknown,
        };
        step.notes = note.sentences();
        if head.obstacle(&present, false).is_some() && !present.contains(&None) {
            step.notes.push(format!("To get back what this has overwritten, undo {}.", id.as_str()));
        }
        Ok(())
    }

    /// Each field's fingerprint now. The step gains the values, and its target.
    fn compare(
        self,
        head: &Undoable,
        preview: &Preview,
        hidden: &Hidden,
        pretended: &Pretended,
        step: &mut UndoStep,
    ) -> crate::store::Result<Vec<Option<Fingerprint>>> {
        let snapshot = self.gateway.snapshot();
        let secrets = [&*preview.rules.secrets, &*hidden.secrets].concat();
        let viewer = Viewer::new(&snapshot.config, &preview.rules.within, &secrets);
        let label = |(name, value): &(String, Json)| Ok(format!("{name} {}", shorten(&viewer.text(name, value)?, 80)));
        step.write.target =
            preview.labels.iter().take(3).map(label).collect::<crate::store::Result<Vec<_>>>()?.join(", ");
        let mut present = Vec::new();
        for (field, (now, restored)) in head.fields.iter().zip(preview.present.iter().zip(&preview.restored)) {
            let (fingerprint, now) = match pretended.get(&(preview.target.clone(), field.name.clone())) {
                Some((fingerprint, value)) => (Some(fingerprint.clone()), value),
                None => (now.as_ref().map(|now| Fingerprint::of(now, &self.gateway.store().keys)), now),
            };
            let text = |value: &Option<Json>| value.as_ref().map(|value| viewer.text(&field.name, value)).transpose();
            step.fields.push(Row { name: field.name.clone(), now: text(now)?, then: text(restored)? });
            present.push(fingerprint);
        }
        Ok(present)
    }
}

fn why_irreversible(level: Level) -> &'static str {
    match level {
        Level::DestructiveSend => "What it has sent or published cannot be taken back.",
        Level::DestructiveIrrecoverable => "What it has deleted or paid out cannot be taken back.",
        _ => "No old values are kept: it has created something, its tool has no undo, or they have expired.",
    }
}
