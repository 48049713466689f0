//! Putting results, errors and refusals in the form that a client's revision requires.

use std::sync::LazyLock;

use bytes::Bytes;
use http::StatusCode;
use serde_json::json;

use crate::audit::RequestId;
use crate::call::{CallError, text_result};
use crate::gateway::Site;
use crate::json::{self, Edit, Json, Kind, Patched, Rope, Value};
use crate::mcp::{self, IMPLEMENTATION, LogLevel, Method, Revision, RpcError, meta};
use crate::policy::SITE_PROPERTY;
use crate::refusal::Refusal;

/// How one request is to be answered.
#[derive(Clone)]
pub(super) struct Responder {
    pub id: Bytes,
    pub method: Method,
    /// `None` for a client of the older era that has not said which.
    pub revision: Option<Revision>,
    pub progress_token: Option<Bytes>,
    pub log_level: Option<LogLevel>,
    pub can_stream: bool,
}

impl Responder {
    pub fn is_stateless(&self) -> bool {
        self.revision.is_some_and(Revision::is_stateless)
    }

    pub fn response(&self, result: Result<Patched, RpcError>, site: Option<&Site>) -> (StatusCode, Rope) {
        let result = match result {
            Ok(result) if self.is_stateless() => Ok(self.stateless(result)),
            Ok(result) => Ok(self.in_session(result, site)),
            Err(error) => Err(self.error(error)),
        };
        let is_bad_request = |error: &RpcError| {
            self.is_stateless() && matches!(error.code, RpcError::MISSING_CAPABILITY | RpcError::HEADER_MISMATCH)
        };
        let status = if result.as_ref().is_err_and(is_bad_request) { StatusCode::BAD_REQUEST } else { StatusCode::OK };
        (status, mcp::response(Some(&self.id), result.as_ref()))
    }

    fn stateless(&self, mut result: Patched) -> Patched {
        static SERVER_INFO: LazyLock<Bytes> =
            LazyLock::new(|| format!("{{\"{}\":{IMPLEMENTATION}}}", meta::SERVER_INFO).into());
        let is_paused = result.base().get("resultType").is_some_and(|kind| kind.is("input_required"));
        if !is_paused {
            result.set("resultType", "\"complete\"");
        }
        if self.method.is_cacheable()
            && !is_paused
            && result.base().get("ttlMs").and_then(Value::as_number::<u64>).is_none()
        {
            result.set("ttlMs", "0");
        }
        // What one caller may see is never for a shared cache.
        if (self.method.is_cacheable() && !is_paused) || result.base().get("cacheScope").is_some() {
            result.set("cacheScope", "\"private\"");
        }
        result.edit("_meta", Edit::Extend(SERVER_INFO.clone()));
        result
    }

    fn in_session(&self, mut result: Patched, site: Option<&Site>) -> Patched {
        let base = result.base().clone();
        for (key, value) in base.value().members() {
            if key.is("resultType") {
                result.edit("resultType", Edit::Remove);
            } else if key.is("cacheScope") {
                result.set("cacheScope", "\"private\"");
            } else if key.is("structuredContent") && !value.is_object() && !result.is_edited("structuredContent") {
                // These revisions know only objects here, and their clients reject anything else.
                let mut wrapped = Rope::new();
                wrapped.push("{").key("result").value(value);
                if let Some(site) = site {
                    wrapped.key(SITE_PROPERTY).quote(site.id());
                }
                wrapped.push("}");
                result.edit(
                    "structuredContent",
                    if value.kind() == Kind::Null { Edit::Remove } else { Edit::Set(wrapped.into_bytes()) },
                );
            } else if key.is("content") && self.revision.is_some_and(|revision| revision < Revision::V2025_06_18) {
                self.simplify_blocks(value, &mut result);
            }
        }
        result
    }

    /// Turns the kinds of content that an old client does not know into text.
    fn simplify_blocks(&self, content: Value<'_>, result: &mut Patched) {
        let unknown: &[&str] =
            if self.revision == Some(Revision::V2024_11_05) { &["resource_link", "audio"] } else { &["resource_link"] };
        if unknown.iter().all(|kind| memchr::memmem::find(content.raw(), format!("\"{kind}\"").as_bytes()).is_none()) {
            return;
        }
        let whole = Json::own(result.to_bytes());
        let simplify = |block: Value<'_>| match block.str_at("type").filter(|kind| unknown.contains(&&**kind)) {
            Some(kind) => {
                let about =
                    block.str_at("uri").unwrap_or("left out, because this client's revision of MCP has none".into());
                Some(json::to_bytes(&json!({"type": "text", "text": format!("[{kind}: {about}]")})))
            }
            None => Some(block.bytes()),
        };
        if let Some(content) = whole.get("content") {
            result.set("content", content.map_elements(simplify));
        }
    }

    fn error(&self, error: RpcError) -> RpcError {
        match error.code {
            RpcError::RESOURCE_NOT_FOUND if self.is_stateless() => RpcError { code: RpcError::INVALID_PARAMS, ..error },
            RpcError::URL_ELICITATION_REQUIRED if self.is_stateless() => RpcError { code: RpcError::REFUSED, ..error },
            _ => error,
        }
    }
}

/// A refusal's members, as `_meta`, an error's `data` and a fan-out's results all have them.
pub(super) fn refusal_json(refusal: &Refusal, id: RequestId) -> serde_json::Value {
    let mut members = json!(**refusal);
    if let Some(members) = members.as_object_mut() {
        members.insert("request_id".into(), id.as_str().into());
    }
    members
}

/// A tool's refusal is a result, which the model gets to read. Any other is an error.
pub(super) fn call_error(
    error: CallError,
    method: Method,
    id: RequestId,
    site: Option<&Site>,
) -> Result<Patched, RpcError> {
    match error {
        CallError::Rpc(error) => Err(error),
        CallError::Cancelled => Err(RpcError::new(RpcError::CANCELLED, "The request was cancelled")),
        CallError::Refused(refusal) if method == Method::CallTool => {
            let mut result = text_result(&refusal.text, true);
            result.edit(
                "_meta",
                Edit::Extend(json::to_bytes(&json!({"sitewarden/refusal": refusal_json(&refusal, id)}))),
            );
            if let Some(site) = site {
                site.label.name_tool_result(&mut result, None);
            }
            Ok(result)
        }
        CallError::Refused(refusal) => {
            let mut data = Patched::new(Json::of(&refusal_json(&refusal, id)));
            if let Some(site) = site {
                data.set("site", json::to_bytes(&site.id()));
            }
            Err(RpcError { code: RpcError::REFUSED, message: refusal.text.clone(), data: Some(data.to_bytes()) })
        }
    }
}
