//! Work that is done by whoever waits for it, and by a task of its own once nobody does.
//!
//! Most calls end while their client waits, and so never pay for a task.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

/// Resolves to `None` if the work panicked.
pub(super) struct Task<T: Send + 'static>(State<T>);

enum State<T> {
    /// Never locked. The mutex only lets a task lie in a map that threads share.
    Attended(Mutex<BoxFuture<'static, Option<T>>>),
    Detached(JoinHandle<Option<T>>),
    Ended,
}

impl<T: Send + 'static> Task<T> {
    pub fn new(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(State::Attended(Mutex::new(AssertUnwindSafe(work).catch_unwind().map(Result::ok).boxed())))
    }

    /// From now on it goes on whether or not it is polled.
    pub fn detach(&mut self) {
        self.0 = match std::mem::replace(&mut self.0, State::Ended) {
            State::Attended(work) => {
                Handle::try_current().map_or(State::Ended, |runtime| State::Detached(runtime.spawn(work.into_inner())))
            }
            other => other,
        };
    }
}

impl<T: Send + 'static> Future for Task<T> {
    type Output = Option<T>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let output = match &mut self.0 {
            State::Attended(work) => ready!(work.get_mut().poll_unpin(cx)),
            State::Detached(task) => ready!(task.poll_unpin(cx)).ok().flatten(),
            State::Ended => None,
        };
        self.0 = State::Ended;
        Poll::Ready(output)
    }
}

impl<T: Send + 'static> Drop for Task<T> {
    fn drop(&mut self) {
        self.detach();
    }
}
