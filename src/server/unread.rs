//! Reading the rest of a request that was answered early.
//!
//! Otherwise its connection is closed without notice, and the client's next request, or its sign-in after a 401, fails.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};

const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// A request's body that is read to its end when it is dropped. `None` once it has ended.
pub struct Drained(Option<Incoming>);

impl From<Incoming> for Drained {
    fn from(body: Incoming) -> Self {
        Self(Some(body))
    }
}

impl Body for Drained {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(self.0.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(context)));
        if !matches!(frame, Some(Ok(_))) {
            self.0 = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

impl Drop for Drained {
    fn drop(&mut self) {
        let unread = self.0.take().filter(|body| !body.is_end_stream());
        if let Some((mut body, runtime)) =
            unread.and_then(|body| Some((body, tokio::runtime::Handle::try_current().ok()?)))
        {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(async { tokio::time::timeout(DISCARD_TIMEOUT, discard).await });
        }
    }
}
