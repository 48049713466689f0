//! Reading the body of a reply: decompressed, and as events.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use flate2::write::GzDecoder;
use http::HeaderMap;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http_body_util::BodyExt;

use super::failure::Failure;
use crate::buffers::{Lease, Share};
use crate::mcp::{header, sse};
use crate::net::Incoming;

/// Compressed input is taken in steps so small that one cannot inflate to more than a megabyte.
const GZIP_STEP: usize = 1024;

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

    pub async fn next(&mut self) -> Result<Option<Bytes>, Failure> {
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
            let frame = frame.map_err(|_| Failure::bad_reply("its reply broke off"))?;
            // Any other frame holds trailers.
            let Ok(chunk) = frame.into_data() else { continue };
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
    pub fn new(chunks: Chunks, buffers: &Arc<Share>, limit: usize) -> Self {
        Self { chunks, decoder: sse::Decoder::default(), lease: buffers.lease(limit), limit, has_ended: false }
    }

    /// For a stream that has said all that was wanted.
    pub fn drain(self) {
        self.chunks.body.drain();
    }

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
