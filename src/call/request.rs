//! What goes into the call stack.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::context::RequestContext;
use super::outcome::Round;
use crate::audit::RequestId;
use crate::config::UpstreamConfig;
use crate::gateway::{Gateway, Site};
use crate::json::Json;
use crate::mcp::Method;
use crate::personal::Placeholders;
use crate::policy::{Permit, Role, Rules, TargetKind};
use crate::store::rollouts::Terms;
use crate::store::undo::Hidden;
use crate::telemetry::Trace;
use crate::upstream::Peer;

/// What a call may take beyond the `timeout`, for all else that it waits for.
const GRACE: Duration = Duration::from_secs(2);

/// What a client asks for, with no trace of the revision that it asked in.
#[derive(Clone)]
pub struct ClientCall {
    pub id: RequestId,
    pub context: Arc<RequestContext>,
    pub method: Method,
    /// The tool, prompt or resource, as the caller knows it.
    pub name: Arc<str>,
    pub arguments: Json,
    pub peer: Peer,
    /// The request's headers, where they must mirror its arguments.
    pub headers: Option<Arc<http::HeaderMap>>,
    pub continuation: Continuation,
    pub undoing: Option<Arc<Undoing>>,
    /// Whether it comes back for its approval, by `sitewarden_resume`.
    pub is_resumed: bool,
    /// When the client began to wait.
    pub asked: Instant,
}

/// Marks a call that takes a write back.
pub struct Undoing {
    pub request_id: String,
    /// Whether it may overwrite a later edit.
    pub is_forced: bool,
    /// What the policy of whoever made the write keeps out of the log.
    pub hidden: Hidden,
}

impl Undoing {
    /// An agent takes back only its own writes, and so under the policy that they were made under.
    pub fn by_agent(request_id: String) -> Self {
        Self { request_id, is_forced: false, hidden: Hidden::default() }
    }
}

/// What a call carries when it goes on after the site has asked for input.
#[derive(Clone, Debug, Default)]
pub struct Continuation {
    pub responses: Option<Bytes>,
    pub round: Round,
    /// Whether its first round has paid for it. It is judged again all the same.
    pub is_paid: bool,
}

/// A [`ClientCall`] on one site.
pub struct Call {
    pub request: ClientCall,
    pub site: Arc<Site>,
    pub(super) sub_call: Option<SubCall>,
    pub(super) started: Instant,
    /// When the client must have its answer, whatever has been waited for.
    pub(super) answer_by: Instant,
    /// Our own span, where spans are exported.
    pub(super) span: Option<u64>,
}

/// Marks a call that Sitewarden makes itself. It is queued, frozen and recorded like any other.
pub(super) struct SubCall {
    /// `None` where an operator's page or command has caused it.
    pub parent: Option<RequestId>,
    pub purpose: Purpose,
    pub deadline: Option<Instant>,
}

pub enum Purpose {
    /// One site's share of a read across several. It is judged and charged as the caller's own.
    Leg,
    /// One site's part of a rollout, which is only judged.
    Plan,
    /// The same once it is approved. It is charged as the caller's own.
    Part(Arc<RolloutPart>),
    /// The undo of one such part, judged and charged as the caller's own.
    Undo,
    /// The dry run that counts its parent's items, under the permit that the parent's decision gave for it.
    Count(Permit),
    /// A read of what the site offers, perhaps about one ability. The caller need not be allowed it.
    Lookup { about: Option<Arc<Rules>> },
    /// The read of the target of a call that has these rules. The caller need not be allowed it.
    Before { permit: Permit, about: Arc<Rules> },
}

pub struct RolloutPart {
    pub rollout: String,
    pub approved_by: String,
    pub terms: Terms,
}

impl ClientCall {
    pub fn new(context: Arc<RequestContext>, method: Method, name: &str, arguments: Json, peer: Peer) -> Self {
        let (id, continuation) = (RequestId::random(), Continuation::default());
        Self {
            id,
            context,
            method,
            name: name.into(),
            arguments,
            peer,
            headers: None,
            continuation,
            undoing: None,
            is_resumed: false,
            asked: Instant::now(),
        }
    }

    pub fn on(self, site: &Arc<Site>) -> Call {
        let context = &self.context;
        let is_traced = context.gateway.exports_spans() && context.trace.as_ref().is_some_and(Trace::is_sampled);
        let span = is_traced.then(|| rand::random::<u64>().max(1));
        let answer_by = self.asked + site.timeout().max(UpstreamConfig::DEFAULT_TIMEOUT) + GRACE;
        Call { answer_by, request: self, site: site.clone(), sub_call: None, started: Instant::now(), span }
    }

    /// A call of the same method and name, made on this one's behalf.
    pub fn sub_call(&self, site: &Arc<Site>, arguments: Json, purpose: Purpose, deadline: Option<Instant>) -> Call {
        let request = Self::new(self.context.clone(), self.method, &self.name, arguments, self.peer.muted());
        Call { sub_call: Some(SubCall { parent: Some(self.id), purpose, deadline }), ..request.on(site) }
    }

    /// Like [`Self::sub_call`], for a call that needs approval whatever the policy says.
    pub fn sub_call_as_approved(&self, site: &Arc<Site>, purpose: Purpose, deadline: Option<Instant>) -> Call {
        let mut call = self.sub_call(site, self.arguments.clone(), purpose, deadline);
        call.request.is_resumed = true;
        call
    }

    /// The same call in one site's terms, which differ where it names an ability.
    pub fn routed(&self, site: &Site) -> Self {
        match self.context.compiled(site).route(&self.name, &self.arguments) {
            Some((tool, arguments)) => Self { name: tool.name().into(), arguments, ..self.clone() },
            None => self.clone(),
        }
    }

    pub fn gateway(&self) -> &Gateway {
        &self.context.gateway
    }

    pub fn owner(&self) -> &Arc<str> {
        self.context.requester.owner()
    }

    pub(super) fn kind(&self) -> TargetKind {
        let completes_prompt =
            || self.arguments.get("ref").and_then(|about| about.get("type")).is_some_and(|kind| kind.is("ref/prompt"));
        match self.method {
            Method::CallTool => TargetKind::Tool,
            Method::GetPrompt => TargetKind::Prompt,
            Method::Complete if completes_prompt() => TargetKind::Prompt,
            _ => TargetKind::Resource,
        }
    }
}

impl Call {
    pub(super) fn purpose(&self) -> Option<&Purpose> {
        self.sub_call.as_ref().map(|sub_call| &sub_call.purpose)
    }

    pub(super) fn part(&self) -> Option<&RolloutPart> {
        if let Purpose::Part(part) = self.purpose()? { Some(part) } else { None }
    }

    /// Whether its tool is a dispatcher.
    pub fn is_dispatched(&self) -> bool {
        self.context
            .compiled(&self.site)
            .tool(&self.name)
            .is_some_and(|tool| matches!(tool.rules.role, Some(Role::Dispatcher(_))))
    }

    pub(super) fn placeholders(&self) -> Placeholders<'_> {
        self.gateway().store().keys.placeholders.on(self.site.id())
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.sub_call.as_ref()?.deadline
    }

    /// The end of a wait that may take this long.
    pub(super) fn wait_until(&self, longest: Duration) -> Instant {
        self.deadline().unwrap_or_else(|| self.answer_by.min(Instant::now() + longest))
    }

    /// Whether it is a read whose reply reaches no client.
    pub(super) fn is_lookup(&self) -> bool {
        matches!(self.purpose(), Some(Purpose::Lookup { .. } | Purpose::Before { .. }))
    }

    /// Whether it is an operator's undo, or a read for one. What binds agents does not bind it.
    pub(super) fn is_operators_undo(&self) -> bool {
        (self.undoing.is_some() || matches!(self.purpose(), Some(Purpose::Before { .. })))
            && self.context.requester.caller().is_none()
    }

    /// Whether it is made for Sitewarden's own information, and so under a permit that no caller's policy gave.
    pub(super) fn is_auxiliary(&self) -> bool {
        matches!(self.purpose(), Some(Purpose::Count(_) | Purpose::Lookup { .. } | Purpose::Before { .. }))
    }

    /// Whether it spends rates and budgets, and needs its own approval.
    pub(super) fn is_charged(&self) -> bool {
        !self.continuation.is_paid
            && !matches!(self.purpose(), Some(Purpose::Plan))
            && !self.is_auxiliary()
            && !self.is_operators_undo()
    }
}

impl std::ops::Deref for Call {
    type Target = ClientCall;

    fn deref(&self) -> &ClientCall {
        &self.request
    }
}
