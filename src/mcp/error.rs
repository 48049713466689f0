use bytes::Bytes;

use super::Revision;
use crate::json::{self, Rope, Value};

/// The `error` of a JSON-RPC response.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message} ({code})")]
pub struct RpcError {
    pub code: i64,
    pub message: String,
    pub data: Option<Bytes>,
}

impl RpcError {
    pub const PARSE: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL: i64 = -32603;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_VERSION: i64 = -32022;
    /// Until 2025-11-25.
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    /// In 2025-11-25 only.
    pub const URL_ELICITATION_REQUIRED: i64 = -32042;

    // Our own codes lie outside the range that JSON-RPC reserves.
    pub const REFUSED: i64 = -31000;
    pub const UNAUTHORIZED: i64 = -31001;
    pub const NOT_FOUND: i64 = -31002;
    pub const CANCELLED: i64 = -31003;

    pub fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), data: None }
    }

    pub fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(Self::INVALID_REQUEST, message)
    }

    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(Self::INVALID_PARAMS, message)
    }

    pub fn method_not_found() -> Self {
        Self::new(Self::METHOD_NOT_FOUND, "Method not found")
    }

    pub fn unsupported_version(requested: &str) -> Self {
        let data = serde_json::json!({"supported": Revision::newest_first(), "requested": requested});
        Self::new(Self::UNSUPPORTED_VERSION, "Unsupported protocol version").with_data(&data)
    }

    pub fn with_data(self, data: &impl serde::Serialize) -> Self {
        Self { data: Some(json::to_bytes(data)), ..self }
    }

    /// Reads an error as peers send them. A WordPress plugin's string code moves into the message,
    /// because clients accept only a number.
    pub fn read(error: Value<'_>) -> Self {
        let message = error.str_at("message").or_else(|| error.as_str()).unwrap_or("Unknown error".into());
        let code = error.get("code");
        Self {
            code: code.and_then(Value::as_number).unwrap_or(Self::INTERNAL),
            message: match code.and_then(Value::as_str) {
                Some(name) => format!("{message} ({name})"),
                None => message.into_owned(),
            },
            data: error.get("data").map(Value::bytes),
        }
    }

    pub fn write(&self, out: &mut Rope) {
        out.push("{").key("code").number(self.code).key("message").quote(&self.message);
        if let Some(data) = &self.data {
            out.key("data").share(data);
        }
        out.push("}");
    }

    pub fn to_bytes(&self) -> Bytes {
        let mut out = Rope::new();
        self.write(&mut out);
        out.into_bytes()
    }
}
