use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt};
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};

use crate::buffers::{BodyBuffer, Overflow};
use crate::json::Rope;

/// What we send: a rope, and for an event stream the ropes that follow it.
#[derive(Default)]
pub struct Body {
    ready: Rope,
    more: Option<BoxStream<'static, Rope>>,
}

impl Body {
    pub fn stream(ropes: impl Stream<Item = Rope> + Send + 'static) -> Self {
        Self { ready: Rope::default(), more: Some(ropes.boxed()) }
    }
}

impl From<Rope> for Body {
    fn from(ready: Rope) -> Self {
        Self { ready, more: None }
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Rope::from(bytes).into()
    }
}

impl From<String> for Body {
    fn from(text: String) -> Self {
        Bytes::from(text).into()
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        loop {
            if let Some(piece) = self.ready.pop_front() {
                return Poll::Ready(Some(Ok(Frame::data(piece))));
            }
            let Some(more) = &mut self.more else { return Poll::Ready(None) };
            match ready!(more.poll_next_unpin(cx)) {
                Some(next) => self.ready = next,
                None => self.more = None,
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.more.is_none() && self.ready.size() == 0
    }

    fn size_hint(&self) -> SizeHint {
        if self.more.is_some() { SizeHint::default() } else { SizeHint::with_exact(self.ready.size() as u64) }
    }
}

#[derive(Debug)]
pub enum ReadError {
    Overflow(Overflow),
    Broken,
}

/// Reads a whole body into one piece.
pub async fn gather(
    body: &mut (impl hyper::body::Body<Data = Bytes> + Unpin),
    mut gather: BodyBuffer,
) -> Result<Bytes, ReadError> {
    while let Some(frame) = body.frame().await {
        if let Some(chunk) = frame.map_err(|_| ReadError::Broken)?.data_ref() {
            gather.push(chunk).map_err(ReadError::Overflow)?;
        }
    }
    Ok(gather.finish())
}
