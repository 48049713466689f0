//! The call stack: the one way to a site, whatever the endpoint, transport or revision.

mod admit;
mod approval;
mod context;
mod forward;
mod judge;
mod name;
mod rates;
mod record;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::ServiceBuilder;

pub use approval::shown_arguments;
pub use context::describe_site;
pub use judge::rejudge;
pub use name::text_result;
pub use rates::budgets_of;
pub use record::{PROTOCOL_CODES, record_unrouted, without_secrets};

use crate::audit::RequestId;
use crate::catalog::CatalogCache;
use crate::gateway::{CompiledTool, Gateway, Principal, Site, Snapshot, View};
use crate::json::{Json, Patched};
use crate::mcp::{Method, RpcError};
use crate::policy::{Level, Permit, Rules};
use crate::refusal::{Refusal, Rule};
use crate::stack::{Next, step};
use crate::telemetry::Trace;
use crate::upstream::{Peer, Watch};

/// Runs a call to its end. Whatever happens further down, the
/// reply is named and the call is recorded.
pub fn run(call: Call) -> BoxFuture<'static, Outcome> {
    let stack = ServiceBuilder::new()
        .layer(step(record::audit_and_count))
        .layer(step(name::name_and_mask))
        // Makes the permit that every step below needs.
        .layer(step(judge::decide))
        // Rates are spent once the policy allows a call, so that refusals cost nothing.
        .layer(step(rates::spend))
        .layer(step(admit::admit))
        .service_fn(forward::forward);
    Box::pin(stack.run(Attempt::new(call)))
}

/// Records and names a call that Sitewarden answers itself.
pub async fn run_own(call: Call, answer: impl Future<Output = Outcome> + Send) -> Outcome {
    let attempt = Attempt::new(call);
    attempt.facts.lock().is_own = true;
    let outcome = Mutex::new(Some(answer.await));
    let answer = |_| std::future::ready(outcome.lock().take().unwrap_or(Err(CallError::Cancelled)));
    let stack =
        ServiceBuilder::new().layer(step(record::audit_and_count)).layer(step(name::name_and_mask)).service_fn(answer);
    stack.run(attempt).await
}

/// Where a request came from.
pub struct RequestContext {
    pub gateway: Arc<Gateway>,
    /// The configuration that the request is served under.
    pub snapshot: Arc<Snapshot>,
    pub principal: Principal,
    pub ip: IpAddr,
    /// The client's own name for itself, already masked.
    pub client: Option<String>,
    pub trace: Option<Trace>,
}

impl RequestContext {
    /// A site as this caller sees it.
    pub fn view(&self, site: &Site) -> Arc<View> {
        site.view(&self.snapshot.config, Some(&self.principal.caller), &self.gateway.controls())
    }
}

/// What a client asks for, with no trace of the revision that it asked in.
#[derive(Clone)]
pub struct ClientCall {
    pub id: RequestId,
    pub context: Arc<RequestContext>,
    pub method: Method,
    /// The tool, prompt or resource, as the caller knows it.
    pub name: String,
    pub arguments: Json,
    pub peer: Peer,
    /// The request's headers, where they must mirror its arguments.
    pub headers: Option<Arc<http::HeaderMap>>,
    pub round: Round,
}

/// What a call carries when it goes on after the site has asked for input.
#[derive(Clone, Debug, Default)]
pub struct Round {
    pub responses: Option<Bytes>,
    /// The site's own `requestState`.
    pub state: Option<Bytes>,
    /// Whether its first round has paid for it. It is judged again all the same.
    pub is_paid: bool,
}

/// An [`ClientCall`] on one site.
#[derive(Clone)]
pub struct Call {
    pub ask: ClientCall,
    pub site: Arc<Site>,
    pub part: Option<Part>,
}

/// A call that Sitewarden makes on behalf of another.
#[derive(Clone)]
pub enum Part {
    /// One site's share of a read across several.
    Leg { of: RequestId, deadline: Instant },
    /// The dry run that counts another call's items.
    Count { of: RequestId, permit: Permit },
}

impl ClientCall {
    pub fn on(self, site: &Arc<Site>) -> Call {
        Call { ask: self, site: site.clone(), part: None }
    }
}

pub type Outcome = Result<Reply, CallError>;

#[derive(Debug)]
pub struct Reply {
    pub result: Patched,
    /// Set where the site asks for input before it goes on.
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
    Error(RpcError),
    Cancelled,
}

impl From<Refusal> for CallError {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<RpcError> for CallError {
    fn from(error: RpcError) -> Self {
        Self::Error(error)
    }
}

impl From<crate::store::StoreError> for CallError {
    fn from(error: crate::store::StoreError) -> Self {
        tracing::warn!(%error, "a call was refused");
        admit::store_unavailable().into()
    }
}

/// A call on its way down the stack, with what the layers find out for those above them.
struct Attempt {
    call: Call,
    started: Instant,
    /// Our own span, where spans are exported.
    span: Option<u64>,
    facts: Mutex<Facts>,
}

#[derive(Default)]
struct Facts {
    is_own: bool,
    offer: Option<Arc<CompiledTool>>,
    /// Those that judged the call: for a dispatched call, the ability's.
    rules: Option<Arc<Rules>>,
    level: Option<Level>,
    /// The rule that switched it on.
    rule: Option<Rule>,
    items: Option<u64>,
    is_dry_run: bool,
    /// With the policy's defaults in them.
    arguments: Option<Json>,
    /// The arguments as the intent has them, so that they are masked once.
    recorded_arguments: Option<Vec<u8>>,
    approved_by: Option<String>,
    is_sent: bool,
    /// At the site and in its queue.
    waited: Duration,
}

impl Attempt {
    fn new(call: Call) -> Arc<Self> {
        let context = &call.ask.context;
        let is_traced = context.gateway.exports_spans && context.trace.as_ref().is_some_and(Trace::is_sampled);
        Arc::new(Self {
            span: is_traced.then(|| rand::random::<u64>().max(1)),
            call,
            started: Instant::now(),
            facts: Mutex::default(),
        })
    }

    fn gateway(&self) -> &Gateway {
        &self.context.gateway
    }

    fn site(&self) -> &Site {
        &self.call.site
    }

    fn deadline(&self) -> Option<Instant> {
        if let Some(Part::Leg { deadline, .. }) = self.call.part { Some(deadline) } else { None }
    }

    /// Whether another call has paid this one's rates, budgets and approval.
    fn is_paid(&self) -> bool {
        self.round.is_paid || matches!(self.call.part, Some(Part::Count { .. }))
    }
}

impl std::ops::Deref for Attempt {
    type Target = ClientCall;

    fn deref(&self) -> &ClientCall {
        &self.call.ask
    }
}

/// A call that the policy allows, and where it goes.
struct Judged {
    attempt: Arc<Attempt>,
    permit: Permit,
    view: Arc<View>,
    mount: usize,
    feed: Arc<CatalogCache>,
    offer: Option<Arc<CompiledTool>>,
    /// The ability that a call of a dispatcher or describer names.
    ability: Option<Arc<Rules>>,
    /// Held from admission until the site answers, or starts to wait for a person.
    place: Mutex<Option<crate::gateway::Place>>,
}

impl Judged {
    /// The name of the tool, prompt or resource at the upstream.
    fn upstream_name(&self) -> &str {
        let has_prefix = self.permit.rules().target.kind != crate::policy::TargetKind::Resource;
        let prefix = self.view.mounts.get(self.mount).filter(|_| has_prefix).map_or(0, |mount| mount.prefix.len());
        self.attempt.name.get(prefix..).unwrap_or_default()
    }

    fn is_write(&self) -> bool {
        self.permit.level().is_write()
    }
}
