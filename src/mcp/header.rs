//! MCP's HTTP headers, and the rules by which 2026-07-28 mirrors a request's body into them.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value as Schema;

use super::{RpcError, schema};
use crate::json::{Kind, Value};

pub const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

/// The schema keyword that mirrors an argument into a header.
pub const MIRROR_KEYWORD: &str = "x-mcp-header";

pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";

/// Whether a `Content-Type`, or one entry of an `Accept`, names this media type.
pub fn is_media_type(value: &str, wanted: &str) -> bool {
    value.split(';').next().is_some_and(|essence| essence.trim().eq_ignore_ascii_case(wanted))
}

pub fn text(headers: &HeaderMap, name: impl http::header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn base64_inside(value: &str) -> Option<&str> {
    value.strip_prefix("=?base64?")?.strip_suffix("?=")
}

pub fn encode(value: &str) -> HeaderValue {
    let is_plain = value.bytes().all(|byte| matches!(byte, b' '..=b'~')) && value.trim() == value;
    let encoded = match is_plain && base64_inside(value).is_none() {
        true => Cow::from(value),
        false => format!("=?base64?{}?=", BASE64.encode(value)).into(),
    };
    HeaderValue::from_str(&encoded).unwrap_or(HeaderValue::from_static(""))
}

fn decode(value: &HeaderValue) -> Option<Cow<'_, str>> {
    let value = value.to_str().ok()?;
    match base64_inside(value) {
        Some(encoded) => String::from_utf8(BASE64.decode(encoded).ok()?).ok().map(Cow::from),
        None => Some(value.into()),
    }
}

/// Checks that a header is there once and says what the body says.
pub fn require(headers: &HeaderMap, name: &HeaderName, agrees: impl Fn(&str) -> bool) -> Result<(), RpcError> {
    let mut values = headers.get_all(name).iter();
    match (values.next(), values.next()) {
        (None, _) => Err(mismatch(name, "is missing")),
        (Some(value), None) if decode(value).is_some_and(|value| agrees(&value)) => Ok(()),
        _ => Err(mismatch(name, "does not match the request's body")),
    }
}

fn mismatch(name: &HeaderName, problem: &str) -> RpcError {
    RpcError::new(RpcError::HEADER_MISMATCH, format!("Header mismatch: {name} {problem}"))
}

/// An argument that travels in an `Mcp-Param-*` header too.
#[derive(Clone, Debug)]
pub struct Mirror {
    header: HeaderName,
    path: Vec<String>,
}

impl Mirror {
    /// A tool's mirrored arguments, or `None` where its schema breaks the rules for them.
    pub fn all_of(input: &Schema) -> Option<Vec<Self>> {
        let mut mirrors = Vec::new();
        Self::collect(input, &mut Vec::new(), &mut mirrors)?;
        let mut annotations = 0;
        schema::visit(&mut input.clone(), &mut |node, _| annotations += usize::from(node.contains_key(MIRROR_KEYWORD)));
        (annotations == mirrors.len()).then_some(mirrors)
    }

    fn collect(node: &Schema, path: &mut Vec<String>, mirrors: &mut Vec<Self>) -> Option<()> {
        if let Some(name) = node.get(MIRROR_KEYWORD) {
            let name = name.as_str().filter(|name| !name.is_empty())?;
            let header = HeaderName::try_from(format!("mcp-param-{name}")).ok()?;
            let is_primitive = ["string", "integer", "boolean"].iter().any(|kind| schema::has_type(node, kind));
            (is_primitive && mirrors.iter().all(|other| other.header != header)).then_some(())?;
            mirrors.push(Self { header, path: path.clone() });
        }
        for (name, property) in node.get("properties").and_then(Schema::as_object).into_iter().flatten() {
            path.push(name.clone());
            Self::collect(property, path, mirrors)?;
            path.pop();
        }
        Some(())
    }

    fn argument<'a>(&self, arguments: Value<'a>) -> Option<Value<'a>> {
        let value = self.path.iter().try_fold(arguments, |value, key| value.get(key))?;
        matches!(value.kind(), Kind::String | Kind::Number | Kind::Bool).then_some(value)
    }

    fn text(value: Value<'_>) -> Cow<'_, str> {
        let number = value.as_number::<f64>().map(|number| number.to_string().into());
        value.as_str().or(number).unwrap_or_else(|| String::from_utf8_lossy(value.raw()))
    }

    pub fn add(&self, arguments: Value<'_>, headers: &mut HeaderMap) {
        if let Some(value) = self.argument(arguments) {
            headers.insert(&self.header, encode(&Self::text(value)));
        }
    }

    pub fn check(&self, arguments: Value<'_>, headers: &HeaderMap) -> Result<(), RpcError> {
        match self.argument(arguments) {
            Some(value) => require(headers, &self.header, |sent| match value.as_number::<f64>() {
                Some(number) => sent.parse() == Ok(number),
                None => sent == Self::text(value),
            }),
            None if headers.contains_key(&self.header) => Err(mismatch(&self.header, "has no argument in the body")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::json::Json;

    #[test]
    fn values_that_a_header_cannot_hold_are_encoded() {
        assert_eq!(encode("us-west1"), "us-west1");
        for awkward in ["Grüße", " padded ", "a\r\nb: c", "=?base64?literal?="] {
            assert!(encode(awkward).to_str().unwrap().starts_with("=?base64?"));
            assert_eq!(decode(&encode(awkward)).unwrap(), awkward);
        }
    }

    #[test]
    fn mirrors_must_agree_with_the_body() {
        let input = json!({"properties": {"at": {"properties": {"n": {"type": "integer", "x-mcp-header": "N"}}}}});
        let mirror = Mirror::all_of(&input).unwrap().remove(0);
        let arguments = Json::own(r#"{"at":{"n":42.0}}"#);
        let mut headers = HeaderMap::new();
        assert!(mirror.check(arguments.value(), &headers).is_err());
        mirror.add(arguments.value(), &mut headers);
        assert_eq!(headers["mcp-param-n"], "42");
        assert!(mirror.check(arguments.value(), &headers).is_ok());
        assert!(mirror.check(Json::own(r#"{"at":{"n":43}}"#).value(), &headers).is_err());
        assert!(mirror.check(Json::empty_object().value(), &headers).is_err());
    }

    #[test]
    fn misplaced_annotations_are_invalid() {
        let text = |name| json!({"type": "string", "x-mcp-header": name});
        for properties in [
            json!({"a": text("A b")}),
            json!({"a": text("")}),
            json!({"a": text("X"), "b": text("x")}),
            json!({"a": {"type": "number", "x-mcp-header": "A"}}),
            json!({"a": {"type": "array", "items": text("A")}}),
        ] {
            assert!(Mirror::all_of(&json!({"properties": properties})).is_none(), "{properties}");
        }
    }
}
