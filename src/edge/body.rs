//! Reading a request's body into one message, within the limits.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use tokio::time::timeout;

use super::rejection::Rejection;
use crate::buffers::{BodyBuffer, Overflow, Share};
use crate::config::Limits;
use crate::json::{Fault, Json, Scan};
use crate::mcp::{Message, RpcError, header};
use crate::net::{ReadError, gather};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// Any body that a layer in front of us may hand on.
pub trait RequestBody: hyper::body::Body<Data = Bytes, Error: Send> + Send + Unpin + 'static {}

impl<B: hyper::body::Body<Data = Bytes, Error: Send> + Send + Unpin + 'static> RequestBody for B {}

fn reject(status: StatusCode, message: impl Into<String>) -> Rejection {
    Rejection::new(status, RpcError::INVALID_REQUEST, message)
}

fn no_room(overflow: Overflow, limits: &Limits) -> Rejection {
    match overflow {
        Overflow::TooLarge => {
            reject(StatusCode::PAYLOAD_TOO_LARGE, format!("A request may have at most {} bytes", limits.request_bytes))
        }
        Overflow::Full => {
            reject(StatusCode::SERVICE_UNAVAILABLE, "There is no memory free for this request: try again in a moment")
        }
    }
}

pub(super) async fn read_message(
    headers: &HeaderMap,
    mut body: impl RequestBody,
    limits: &Limits,
    buffers: &Arc<Share>,
) -> Result<Message, Rejection> {
    if header::text(headers, CONTENT_TYPE).is_some_and(|kind| !header::is_media_type(kind, header::JSON)) {
        return Err(reject(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Type must be application/json"));
    }
    let read = async {
        let whole = BodyBuffer::new(buffers.lease(limits.request_bytes), body.size_hint().lower());
        gather(&mut body, whole.map_err(ReadError::Overflow)?).await
    };
    let text = match timeout(BODY_TIMEOUT, read).await {
        Ok(Ok(text)) => text,
        Ok(Err(ReadError::Overflow(overflow))) => return Err(no_room(overflow, limits)),
        Ok(Err(ReadError::Broken)) => return Err(reject(StatusCode::BAD_REQUEST, "The request's body broke off")),
        Err(_) => return Err(reject(StatusCode::REQUEST_TIMEOUT, "The request's body did not arrive in time")),
    };
    let json = parse(text, limits.depth)?;
    json.account_for_index(|size| buffers.reserve(size)).map_err(|overflow| no_room(overflow, limits))?;
    Ok(Message::read(json.value())?)
}

fn parse(text: Bytes, depth: usize) -> Result<Json, RpcError> {
    // Windows tools write a byte order mark before a saved request.
    let text = if text.starts_with("\u{feff}".as_bytes()) { text.slice(3..) } else { text };
    let json = Json::parse(text, Scan::strict(depth)).map_err(|error| match error.fault {
        Fault::Syntax | Fault::Encoding => RpcError::new(RpcError::PARSE, format!("Parse error: {error}")),
        Fault::TooDeep => {
            RpcError::invalid_request(format!("The request is nested more than {depth} deep, at byte {}", error.at))
        }
        Fault::DuplicateKey => RpcError::invalid_request(format!("The request has {error}")),
    })?;
    if json.value().is_object() && !json.get("jsonrpc").is_some_and(|version| version.is("2.0")) {
        return Err(RpcError::invalid_request("`jsonrpc` must be \"2.0\""));
    }
    Ok(json)
}
