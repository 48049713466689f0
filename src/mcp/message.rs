//! JSON-RPC envelopes.

use bytes::Bytes;

use super::RpcError;
use crate::json::{Json, Kind, Patched, Rope, Value};
use crate::string_enum::string_enum;

string_enum! {
    /// The requests that a client can make. No other method is ever forwarded.
    pub enum Method {
        Initialize = "initialize",
        Discover = "server/discover",
        Ping = "ping",
        SetLevel = "logging/setLevel",
        ListTools = "tools/list",
        CallTool = "tools/call",
        ListPrompts = "prompts/list",
        GetPrompt = "prompts/get",
        ListResources = "resources/list",
        ListTemplates = "resources/templates/list",
        ReadResource = "resources/read",
        Subscribe = "resources/subscribe",
        Unsubscribe = "resources/unsubscribe",
        Listen = "subscriptions/listen",
        Complete = "completion/complete",
    }
}

impl Method {
    pub fn exists(self, stateless: bool) -> bool {
        match self {
            Self::Initialize | Self::Ping | Self::SetLevel | Self::Subscribe | Self::Unsubscribe => !stateless,
            Self::Discover | Self::Listen => stateless,
            _ => true,
        }
    }

    /// The parameter that names what the request is about.
    pub fn name_key(self) -> Option<&'static str> {
        match self {
            Self::CallTool | Self::GetPrompt => Some("name"),
            Self::ReadResource | Self::Subscribe | Self::Unsubscribe => Some("uri"),
            _ => None,
        }
    }

    /// Whether a stateless result carries `ttlMs` and `cacheScope`.
    pub fn is_cacheable(self) -> bool {
        ListKind::of(self).is_some() || matches!(self, Self::Discover | Self::ReadResource)
    }
}

/// What a list request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListKind {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl ListKind {
    pub fn of(method: Method) -> Option<Self> {
        [Self::Tools, Self::Prompts, Self::Resources, Self::Templates].into_iter().find(|kind| kind.method() == method)
    }

    pub fn method(self) -> Method {
        match self {
            Self::Tools => Method::ListTools,
            Self::Prompts => Method::ListPrompts,
            Self::Resources => Method::ListResources,
            Self::Templates => Method::ListTemplates,
        }
    }

    /// The member of the result that holds the list.
    pub fn key(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
            Self::Templates => "resourceTemplates",
        }
    }
}

#[derive(Debug)]
pub enum Message {
    Request { id: Bytes, method: String, params: Json },
    Notification { method: String, params: Json },
    Response { id: Option<Json>, outcome: Result<Json, RpcError> },
}

impl Message {
    /// Takes the members that JSON-RPC knows, and leaves any others behind.
    pub fn read(envelope: Value<'_>) -> Result<Self, RpcError> {
        match envelope.kind() {
            Kind::Object => {}
            Kind::Array => {
                return Err(RpcError::invalid_request("Batches are not supported: send one message at a time"));
            }
            _ => return Err(RpcError::invalid_request("A message must be a JSON object")),
        }
        let id = envelope.get("id");
        let Some(method) = envelope.get("method") else {
            let error = envelope.get("error").filter(|error| error.kind() != Kind::Null);
            let outcome = match (error, envelope.get("result")) {
                (Some(error), _) => Err(RpcError::read(error)),
                (None, Some(result)) => Ok(result.to_json()),
                (None, None) => {
                    return Err(RpcError::invalid_request("A message needs a method, a result or an error"));
                }
            };
            return Ok(Self::Response { id: id.filter(|id| id.kind() != Kind::Null).map(Value::to_json), outcome });
        };
        let method = method.as_str().ok_or_else(|| RpcError::invalid_request("`method` must be a string"))?.into();
        let params = match envelope.get("params") {
            Some(params) if params.is_object() => params.to_json(),
            Some(params) if !params.is_empty() && params.kind() != Kind::Null => {
                return Err(RpcError::invalid_request("`params` must be an object"));
            }
            _ => Json::empty_object(),
        };
        match id {
            None => Ok(Self::Notification { method, params }),
            Some(id) if matches!(id.kind(), Kind::String | Kind::Number) => {
                Ok(Self::Request { id: id.bytes(), method, params })
            }
            Some(_) => Err(RpcError::invalid_request("`id` must be a string or a number")),
        }
    }
}

fn envelope(id: Option<&[u8]>) -> Rope {
    let mut out = Rope::new();
    out.push(r#"{"jsonrpc":"2.0""#);
    if let Some(id) = id {
        out.key("id").push(id);
    }
    out
}

fn with_method(mut out: Rope, method: &str, write_params: impl FnOnce(&mut Rope)) -> Rope {
    write_params(out.key("method").quote(method).key("params"));
    out.push("}");
    out
}

pub fn request(id: &[u8], method: &str, write_params: impl FnOnce(&mut Rope)) -> Rope {
    with_method(envelope(Some(id)), method, write_params)
}

pub fn notification(method: &str, params: &Bytes) -> Rope {
    with_method(envelope(None), method, |out| _ = out.share(params))
}

/// `id` is `None` where the request's could not be read.
pub fn response(id: Option<&[u8]>, outcome: Result<&Patched, &RpcError>) -> Rope {
    let mut out = envelope(id);
    match outcome {
        Ok(result) => result.write(out.key("result")),
        Err(error) => error.write(out.key("error")),
    }
    out.push("}");
    out
}
