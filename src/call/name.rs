//! Masking a reply where the policy says so, and naming the site in it.

use std::sync::Arc;

use bytes::Bytes;

use super::{Attempt, CallError, Outcome, Reply};
use crate::gateway::{CompiledTool, Label};
use crate::json::{Edit, Json, Patched, Rope, Value};
use crate::mask::Masker;
use crate::mcp::{Method, RpcError, meta};
use crate::policy::SITE_PROPERTY;
use crate::stack::Next;

pub(super) async fn name_and_mask(attempt: Arc<Attempt>, next: impl Next<Arc<Attempt>, Reply, CallError>) -> Outcome {
    let outcome = next.run(attempt.clone()).await;
    let facts = attempt.facts.lock();
    let masker = facts
        .rules
        .as_ref()
        .and_then(|rules| rules.mask_replies.as_ref())
        .map(|_| &attempt.context.snapshot.reply_masker);
    let mut reply = outcome.map_err(|stop| match (stop, masker) {
        (CallError::Error(error), Some(masker)) => CallError::Error(mask_error(error, masker)),
        (stop, _) => stop,
    })?;
    if let Some(masked) = masker.and_then(|masker| masker.json(reply.result.base().raw())) {
        reply.result = Patched::new(Json::shallow(attempt.gateway().commons.buffers.hold(masked)));
    }
    let label = &attempt.site().label;
    if attempt.method == Method::CallTool && reply.pause.is_none() {
        label.name_tool_result(&mut reply.result, facts.offer.as_deref());
    } else if !reply.result.base().value().is_empty() {
        label.name_result(&mut reply.result);
    }
    Ok(reply)
}

fn mask_error(error: RpcError, masker: &Masker) -> RpcError {
    let data = error.data.map(|data| masker.json(&data).map_or(data, Bytes::from));
    RpcError { message: masker.text(&error.message).into(), data, ..error }
}

/// A tool's result that is one text.
pub fn text_result(text: &str, is_error: bool) -> Patched {
    let mut result = Rope::new();
    result.push(r#"{"content":[{"type":"text","text":"#).quote(text).push(if is_error {
        r#"}],"isError":true}"#
    } else {
        "}]}"
    });
    Patched::new(Json::shallow(result.into_bytes()))
}

impl Label {
    pub fn name_result(&self, result: &mut Patched) {
        // A site must not be able to pass for another, or fake a refusal.
        let is_sites_own = |key: &str| !key.starts_with("sitewarden/") && key != meta::SERVER_INFO;
        if let Some(own) = result.base().get("_meta").map(|own| Json::shallow(own.bytes()).value().retain(is_sites_own))
        {
            result.set("_meta", own);
        }
        result.edit("_meta", Edit::Extend(self.meta.clone()));
    }

    pub fn name_tool_result(&self, result: &mut Patched, offer: Option<&CompiledTool>) {
        self.name_result(result);
        // PHP writes a list with gaps in its keys as a map.
        if let Some(map) = result.base().get("content").filter(|content| content.is_object()).map(Value::expand) {
            let blocks: Vec<_> =
                map.value().members().map(|(_, block)| block.raw()).filter(|block| block.starts_with(b"{")).collect();
            result.set("content", [b"[", &*blocks.join(&b','), b"]"].concat());
        }
        result.edit("content", Edit::Extend(self.block.clone()));
        let Some(data) = result.base().get("structuredContent") else { return };
        // PHP writes an empty map as `[]`.
        let is_object = data.is_object() || (data.is_empty() && offer.is_some_and(CompiledTool::promises_object));
        if is_object && offer.is_none_or(CompiledTool::names_site) {
            static OWN_NAME: std::sync::LazyLock<memchr::memmem::Finder> =
                std::sync::LazyLock::new(|| memchr::memmem::Finder::new(b"\"_site\""));
            if OWN_NAME.find(data.raw()).is_some() {
                let without = Json::shallow(data.bytes()).value().retain(|key| key != SITE_PROPERTY);
                result.set("structuredContent", without);
            }
            result.edit("structuredContent", Edit::Extend(self.structured.clone()));
        }
    }
}
