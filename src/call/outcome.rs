//! What comes back up the call stack.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tower::BoxError;

use super::request::Call;
use super::watch::Watched;
use crate::json::{Json, Patched};
use crate::mcp::RpcError;
use crate::policy::Ruling;
use crate::refusal::{Code, Refusal};
use crate::resolve::Resolved;
use crate::store::StoreError;
use crate::upstream::Watch;

pub type CallResult = Result<Reply, CallError>;

#[derive(Debug)]
pub struct Reply {
    pub result: Patched,
    /// Set where input is needed before the call goes on.
    pub pause: Option<Pause>,
    /// Keeps a subscription alive.
    pub watch: Option<Arc<Watch>>,
}

#[derive(Debug)]
pub enum Pause {
    /// With the site's own `requestState`.
    Site(Option<Bytes>),
    /// The client is offered the link to this approval.
    Approval(String),
}

impl From<Json> for Reply {
    fn from(result: Json) -> Self {
        Self { result: Patched::new(result), pause: None, watch: None }
    }
}

/// How a call ends without a result.
#[derive(Debug)]
pub enum CallError {
    Refused(Refusal),
    /// The site's error, or a fault in the client's use of the protocol.
    Rpc(RpcError),
    Cancelled,
}

impl From<Refusal> for CallError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<RpcError> for CallError {
    fn from(error: RpcError) -> Self {
        Self::Rpc(error)
    }
}

impl From<StoreError> for CallError {
    fn from(error: StoreError) -> Self {
        tracing::warn!(%error, "a call was refused");
        Refusal::store_unavailable().into()
    }
}

/// How far a call got. It is put together by the stage where the call ends, from what that stage was given.
#[derive(Default)]
pub(super) struct Report {
    /// Whether Sitewarden answered it itself.
    pub is_own: bool,
    pub resolved: Option<Resolved>,
    /// Set once the policy has allowed it.
    pub ruling: Option<Ruling>,
    pub approved_by: Option<String>,
    /// The arguments as its intent has them, so that they are masked once.
    pub intent: Option<Vec<u8>>,
    /// Whether it may have reached the site.
    pub is_sent: bool,
    /// At the site and in its queue.
    pub waited: Duration,
    pub watched: Option<Box<Watched>>,
}

pub(super) struct Outcome {
    pub call: Arc<Call>,
    pub result: CallResult,
    pub report: Report,
}

/// The error of the stack's services: a call that ended before it was forwarded.
#[derive(thiserror::Error)]
#[error("the call was stopped")]
pub(super) struct Stopped {
    error: CallError,
    report: Report,
}

impl std::fmt::Debug for Stopped {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.error.fmt(f)
    }
}

impl Stopped {
    pub fn new(error: impl Into<CallError>, report: Report) -> Box<Self> {
        Box::new(Self { error: error.into(), report })
    }

    /// An error of any other type comes from a layer that cannot say how far the call had got.
    pub fn from_error(error: BoxError) -> Box<Self> {
        error.downcast().unwrap_or_else(|error| {
            let text = format!("The call was interrupted ({error}). It may or may not have run: check with a read before you repeat it.");
            Self::new(Refusal::new(Code::OutcomeUnknown, text), Report { is_sent: true, ..Report::default() })
        })
    }

    pub fn into_outcome(self: Box<Self>, call: Arc<Call>) -> Outcome {
        Outcome { call, result: Err(self.error), report: self.report }
    }
}
