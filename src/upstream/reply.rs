//! Reading replies as real hosts send them, and naming the likely cause of those that are no use.

use std::io::Write;
use std::sync::LazyLock;

use bytes::Bytes;
use flate2::write::GzDecoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, LOCATION};
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};

use super::session::Session;
use super::{Failure, FailureKind, Upstream};
use crate::buffers::{BodyBuffer, Lease, Overflow};
use crate::json::{Json, Scan};
use crate::mask::Masker;
use crate::mcp::{Message, RpcError, header, sse};
use crate::text::{regex, shorten};

/// The envelope, its result and the result's members. Deeper values are checked and passed on as they are.
const SCAN: Scan = Scan::to_depth(2);
/// Compressed input is taken in steps so small that one cannot inflate to more than a megabyte.
const GZIP_STEP: usize = 1024;

static ABOUT_SESSION: LazyLock<regex::Regex> = LazyLock::new(|| regex("(?i-u)session|not initialized"));

/// A body's chunks, decompressed.
pub(super) struct Chunks {
    body: Incoming,
    gzip: Option<(Box<GzDecoder<Vec<u8>>>, Bytes)>,
}

impl Chunks {
    pub fn new(headers: &HeaderMap, body: Incoming) -> Self {
        let is_gzip = header::text(headers, CONTENT_ENCODING)
            .is_some_and(|coding| coding.trim().to_ascii_lowercase().ends_with("gzip"));
        Self { body, gzip: is_gzip.then(|| (Box::new(GzDecoder::new(Vec::new())), Bytes::new())) }
    }

    async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
        loop {
            if let Some((decoder, input)) = self.gzip.as_mut().filter(|(_, input)| !input.is_empty()) {
                let step = input.split_to(input.len().min(GZIP_STEP));
                match decoder.write_all(&step).and_then(|()| decoder.flush()) {
                    // What follows the compressed data, such as a cache's comment, is no part of it.
                    Err(error) if error.kind() != std::io::ErrorKind::WriteZero => {
                        return Err(Failure::bad_reply("its reply is not valid gzip"));
                    }
                    _ => return Ok(Some(std::mem::take(decoder.get_mut()).into())),
                }
            }
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            let chunk = frame.map_err(|_| Failure::bad_reply("its reply broke off"))?.into_data().unwrap_or_default();
            match &mut self.gzip {
                Some((_, input)) => *input = chunk,
                None => return Ok(Some(chunk)),
            }
        }
    }
}

/// A stream of server-sent events, each within the limit for a reply.
pub(super) struct Events {
    chunks: Chunks,
    pub decoder: sse::Decoder,
    lease: Lease,
    limit: usize,
    has_ended: bool,
}

impl Events {
    pub async fn next(&mut self) -> Result<Option<sse::Event>, Failure> {
        loop {
            if let Some(event) = self.decoder.next_event() {
                return Ok(Some(sse::Event { data: self.lease.attach(event.data), ..event }));
            }
            if self.has_ended {
                return Ok(None);
            }
            match self.chunks.next().await? {
                Some(chunk) => self.decoder.push(&chunk),
                None => {
                    self.has_ended = true;
                    self.decoder.close();
                }
            }
            self.lease.cover(self.decoder.held()).map_err(|overflow| Failure::of_overflow(overflow, self.limit))?;
        }
    }
}

pub(super) fn is_event_stream(reply: &http::Response<Incoming>) -> bool {
    reply.status().is_success()
        && header::text(reply.headers(), CONTENT_TYPE)
            .is_some_and(|kind| header::is_media_type(kind, header::EVENT_STREAM))
}

impl Upstream {
    pub(super) fn events(&self, reply: http::Response<Incoming>) -> Events {
        let (head, body) = reply.into_parts();
        let (chunks, limit) = (Chunks::new(&head.headers, body), self.commons.reply_bytes());
        Events { chunks, decoder: sse::Decoder::default(), lease: self.lease(), limit, has_ended: false }
    }

    pub(super) async fn whole_body(&self, headers: &HeaderMap, body: Incoming) -> Result<Bytes, Failure> {
        let overflow = |overflow: Overflow| Failure::of_overflow(overflow, self.commons.reply_bytes());
        let mut whole =
            BodyBuffer::new(self.lease(), body.size_hint().lower()).and_then(BodyBuffer::reserve).map_err(overflow)?;
        let mut chunks = Chunks::new(headers, body);
        while let Some(chunk) = chunks.next().await? {
            whole.push(&chunk).map_err(overflow)?;
        }
        Ok(whole.finish())
    }

    /// The JSON in a body, with our credentials masked. Other plugins put a byte-order mark, blank
    /// lines or PHP warnings before it, and cache comments after it.
    pub(super) fn json_in(&self, body: &Bytes) -> Option<Json> {
        let blank =
            body.iter().take_while(|byte| byte.is_ascii_whitespace() || "\u{feff}".as_bytes().contains(byte)).count();
        let start = if matches!(body.get(blank), Some(b'{' | b'[')) {
            blank
        } else {
            memchr::memmem::find(body, b"{\"jsonrpc\"")?
        };
        let json = Json::parse_start(body.slice(start..), SCAN).ok()?;
        self.masker
            .json(json.raw())
            .map_or(Some(json), |masked| Json::parse(self.commons.buffers.hold(masked), SCAN).ok())
    }

    pub(super) fn message_in(&self, body: &Bytes) -> Option<Message> {
        Message::read(self.json_in(body)?.value()).ok()
    }

    /// What an error of the site's says about our request rather than about the call.
    pub(super) fn protocol_failure(&self, error: &RpcError, status: StatusCode, session: &Session) -> Option<Failure> {
        let is_turned_away = matches!(status, StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND);
        let is_about_session = match error.code {
            -32005 | -32001 | -32000 | RpcError::INVALID_REQUEST => {
                is_turned_away && ABOUT_SESSION.is_match(&error.message)
            }
            // MCP Adapter 0.4 says so with HTTP 200. A tool's own error could mention a session too, so nothing looser will do.
            RpcError::INVALID_PARAMS => session.has_id() && error.message.ends_with("Invalid or expired session"),
            _ => false,
        };
        let kind = match error.code {
            _ if is_about_session && session.has_id() => FailureKind::SessionGone,
            _ if is_about_session => FailureKind::WrongRevision,
            RpcError::UNSUPPORTED_VERSION => FailureKind::WrongRevision,
            RpcError::HEADER_MISMATCH => FailureKind::NotRun,
            _ => return None,
        };
        Some(Failure::new(kind, format!("it turned the request away: {}", self.quote(&error.to_string()))))
    }

    /// Why a reply that holds no answer is of no use.
    pub(super) fn diagnose(&self, head: &http::response::Parts, body: &Bytes, has_session: bool) -> Failure {
        use FailureKind::{BadReply, NotRun, SessionGone, SessionInDoubt, SignIn};
        let json = self.json_in(body).map(|json| json.value().expand());
        let member = |key| {
            json.as_ref().and_then(|json| {
                json.get("error").filter(|error| error.is_object()).unwrap_or(json.value()).str_at(key)
            })
        };
        let said = member("message").map(|message| format!(" ({})", self.quote(&message))).unwrap_or_default();
        let is_html = header::text(&head.headers, CONTENT_TYPE)
            .is_some_and(|kind| header::is_media_type(kind, "text/html"))
            && !body.trim_ascii().is_empty()
            && json.is_none();
        let status = head.status.as_u16();
        let (kind, cause) = match status {
            300..=399 => {
                let target = header::text(&head.headers, LOCATION).and_then(|target| self.config.url.join(target).ok());
                let target = target.map_or("nowhere".into(), |target| self.quote(target.as_str()));
                // PHP may redirect after it has done its work. The web server does so before.
                let is_by_php = matches!(status, 302 | 303) || head.headers.contains_key("x-redirect-by");
                let kind = if is_by_php { BadReply } else { NotRun };
                (
                    kind,
                    format!(
                        "it redirects to {target} (HTTP {status}), and redirects are never followed: should the upstream's url be that one?"
                    ),
                )
            }
            403 if is_html => (
                SignIn,
                "it answered HTTP 403 with an HTML page: is a firewall or security plugin blocking this server?".into(),
            ),
            401 | 403 => (
                SignIn,
                format!(
                    "it answered HTTP {status}{said}: is the password or token current, and does the host pass the Authorization header on?"
                ),
            ),
            404 if member("code").is_some_and(|code| code == "rest_no_route") => {
                (NotRun, "WordPress has no such route: is the MCP plugin active, and the URL right?".into())
            }
            404 if has_session && !is_html => {
                let is_named = ABOUT_SESSION.is_match(&String::from_utf8_lossy(body));
                (if is_named { SessionGone } else { SessionInDoubt }, "it keeps forgetting our session".into())
            }
            404 if is_html => {
                (NotRun, "it answered HTTP 404 with an HTML page: is the URL right, and are permalinks plain?".into())
            }
            404..=407 | 411 | 413..=415 | 429 | 431 => (NotRun, format!("it answered HTTP {}{said}", head.status)),
            503 => (BadReply, format!("it answered HTTP 503{said}: is it in maintenance?")),
            500.. => (BadReply, format!("it answered HTTP {status}{said}: its error log should say why")),
            _ if is_html => (
                BadReply,
                "it answered with an HTML page: are permalinks plain? Then its URL needs the form /?rest_route=/..."
                    .into(),
            ),
            _ if body.trim_ascii().is_empty() => {
                (BadReply, format!("it answered HTTP {status} with an empty body: did a plugin end the request early?"))
            }
            _ if json.is_none() => {
                (BadReply, format!("it answered HTTP {status} with something that is not valid JSON"))
            }
            _ => (BadReply, format!("it answered HTTP {status}{said} with JSON that is no answer to the call")),
        };
        Failure::new(kind, cause)
    }

    /// A site's words, fit to be repeated to an agent and in the log.
    fn quote(&self, text: &str) -> String {
        let known = crate::mask::KnownSecrets::new(&self.config.credentials, 4);
        shorten(&Masker::new(known.into(), &[]).text(&shorten(text, 4096)), 200).replace(char::is_control, " ")
    }
}
