//! Making one site's reply small, before the next is looked at.

use std::sync::Arc;

use crate::call::{CallError, Reply};
use crate::edge::fan_out::EndedLeg;
use crate::json::{Json, Kind, Scan, Value};
use crate::refusal::{Code, Refusal};
use crate::select::{Select, SelectError, outline};

/// Larger replies are reduced off the threads that serve calls.
const LARGE: usize = 512 << 10;
const MAX_OUTLINE_LEN: usize = 1500;

pub(super) enum Reduced {
    Value(Selected),
    Refused(Refusal),
    /// The tool's own error, or the site's.
    Error(String),
    Exploded,
}

pub(super) struct Selected {
    /// The same for equal values.
    pub digest: blake3::Hash,
    pub len: usize,
    /// `None` for one that is larger than a whole answer.
    pub json: Option<Vec<u8>>,
    /// That of the whole reply, where the selected value is large or empty.
    pub shape: Option<String>,
    pub is_empty: bool,
}

/// With the site's id.
pub(super) async fn reduce(leg: EndedLeg, select: Arc<Select>, limit: usize) -> (String, Reduced) {
    let site = leg.site.clone();
    let is_large = leg.result.as_ref().is_ok_and(|reply| reply.result.base().raw().len() > LARGE);
    let work = move || reduced(leg, &select, limit);
    let interrupted = |_| Reduced::Refused(Refusal::new(Code::SiteBadReply, "Its reply could not be read."));
    let mut reduced =
        if is_large { tokio::task::spawn_blocking(work).await.unwrap_or_else(interrupted) } else { work() };

    if let Reduced::Refused(refusal) = &mut reduced {
        refusal.text = site.label.unnamed(&refusal.text);
    }
    (site.id().into(), reduced)
}

fn reduced(
    EndedLeg { result, is_dispatched, is_routed, buffers, .. }: EndedLeg,
    select: &Select,
    limit: usize,
) -> Reduced {
    let reply = match result {
        Ok(reply) if reply.pause.is_some() => {
            return Reduced::Error("The site asks for input, so call its tool directly.".into());
        }
        Ok(reply) if reply.has_failed(is_dispatched) => return Reduced::Error(reply.text()),
        Ok(reply) => reply,
        Err(CallError::Refused(refusal)) => return Reduced::Refused(refusal),
        Err(CallError::Rpc(error)) => return Reduced::Error(error.message),
        Err(CallError::Cancelled) => return Reduced::Error("The call was cancelled.".into()),
    };
    let whole = value_of(&reply);
    if whole.account_for_index(|size| buffers.reserve(size)).is_err() {
        return Reduced::Refused(Refusal::overloaded("There was no memory free for this site's reply."));
    }
    // An ability answers alike on sites that have it as a tool and on those that have a dispatcher.
    let value = whole.get("data").filter(|_| is_routed && is_dispatched).unwrap_or(whole.value());
    let shape = || outline(value, MAX_OUTLINE_LEN.min(limit / 4));
    match select.apply(value) {
        Ok(json) => {
            let selected = Json::own(json);
            let (len, value) = (selected.raw().len(), selected.value());
            let is_empty = value.kind() == Kind::Null || (value.kind() == Kind::Array && value.is_empty());
            let (json, shape) =
                ((len <= limit).then(|| selected.raw().into()), (is_empty || len > limit / 200).then(shape));
            Reduced::Value(Selected { digest: value.digest(), len, json, shape, is_empty })
        }
        Err(SelectError::Exploded) => Reduced::Exploded,
        Err(error) => Reduced::Refused(Refusal::new(
            Code::InvalidArgument,
            format!("`select` {error}. The reply is {}", outline(value, 300)),
        )),
    }
}

/// Its `structuredContent`, else the JSON in its text, else that text.
fn value_of(reply: &Reply) -> Json {
    let structured = reply.result.base().get("structuredContent").filter(|data| data.kind() != Kind::Null);
    structured.map(Value::expand).unwrap_or_else(|| {
        let text = bytes::Bytes::from(reply.text());
        Json::parse(text.clone(), Scan::WHOLE).unwrap_or_else(|_| Json::of(&String::from_utf8_lossy(&text)))
    })
}
