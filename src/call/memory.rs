//! Asking what a caller has done before, and noting it, where a rule depends on that.

use futures_util::future::try_join_all;

use super::request::{Call, Purpose};
use crate::admin::Admin;
use crate::clock::now_ms;
use crate::policy::{Question, Ruling};
use crate::refusal::{Code, Refusal};
use crate::store::{self, Table};

/// Longer than any read across sites.
const FAN_OUT_LIFETIME: std::time::Duration = std::time::Duration::from_secs(600);

pub(super) async fn answers(call: &Call, questions: &[Question]) -> store::Result<Vec<(Question, u64)>> {
    if !call.gateway().is_store_up() {
        return Err(store::StoreError::new("a rule's question could not be put to it"));
    }
    let answer = async |question: &Question| {
        Ok((question.clone(), call.gateway().store().answer(question, call.owner(), call.site.id(), now_ms()).await?))
    };
    try_join_all(questions.iter().map(answer).collect::<Vec<_>>()).await
}

/// A reply that cannot be noted is withheld, because the rules that ask about it would let too much through.
pub(super) async fn note_reply(call: &Call, ruling: &Ruling) -> Result<(), Refusal> {
    let gateway = call.gateway();
    let mut due: Vec<_> = ruling.remembered().filter(|one| one.is_enforced || gateway.is_store_up()).collect();
    // The longest period of each selector comes first, and sets how long the note is kept.
    due.sort_by_key(|one| (&one.selector, std::cmp::Reverse(one.within)));
    for same in due.chunk_by(|a, b| a.selector == b.selector) {
        let Some(longest) = same.first() else { continue };
        let Err(error) = gateway.store().note_reply(longest, call.owner(), call.site.id(), now_ms()).await else {
            continue;
        };
        tracing::warn!(%error, "a reply that a rule asks about could not be noted");
        if same.iter().any(|one| one.is_enforced) {
            let text = "The site has run this call, but Sitewarden cannot reach its store, and so withholds the reply.";
            return Err(match ruling.level.is_write() {
                true => {
                    Refusal::new(Code::OutcomeUnknown, format!("{text} Do not repeat it; check later with a read."))
                }
                false => Refusal::new(Code::StoreUnavailable, format!("{text} Try again later.")),
            });
        }
    }
    Ok(())
}

/// Counts a refusal, and freezes the caller if a rule has said so.
pub(super) async fn note_refusal(call: &Call, refusal: &Refusal) {
    if let Some(trigger) = &refusal.freezes
        && let Err(error) = Admin::freeze_by_rule(&call.context.gateway, call.owner(), trigger).await
    {
        tracing::error!(%error, "a rule has frozen a caller");
    }
    if let Err(error) = count_refusal(call, refusal).await {
        tracing::warn!(%error, "a refusal that a rule asks about could not be counted");
    }
}

async fn count_refusal(call: &Call, refusal: &Refusal) -> store::Result<()> {
    if !refusal.code.is_policy_refusal() || call.is_auxiliary() || !call.gateway().is_store_up() {
        return Ok(());
    }
    let (catalog, store) = (call.context.compiled(&call.site), call.gateway().store());
    if catalog.refusal_windows.is_empty() {
        return Ok(());
    }
    // One call is one refusal, however many sites it names.
    if let Some(parent) = call
        .sub_call
        .as_ref()
        .filter(|one| matches!(one.purpose, Purpose::Leg | Purpose::Plan | Purpose::Part(_) | Purpose::Undo))
        .and_then(|leg| leg.parent)
        && !store.claim(Table::Memory, parent.as_str(), FAN_OUT_LIFETIME).await?
    {
        return Ok(());
    }
    store.note_refusal(call.owner(), &catalog.refusal_windows, now_ms()).await
}
