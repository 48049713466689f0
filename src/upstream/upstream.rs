//! One server of one site.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::backoff::Traffic;
use super::changes::{Change, Notifier};
use super::failure::{Failure, FailureKind};
use super::health::Health;
use super::http::SiteClient;
use super::mcp::{HandshakeLock, McpTransport};
use super::peer::Answer;
use super::request::{CallOptions, Introspection, Request};
use super::rest::transport::RestTransport;
use super::saved_session::SavedSession;
use super::server::{self, Residence};
use super::server_info::ServerInfo;
use super::shared::UpstreamResources;
use super::transport::Transport;
use super::watch::{Watch, Watches};
use super::wordpress::transport::WordPressTransport;
use crate::call::Ticket;
use crate::config::{TransportConfig, UpstreamConfig};
use crate::json::Json;
use crate::mcp::definition::Definition;
use crate::refusal::Refusal;

/// A write that has less time left is not sent, because its outcome would too often be unknown.
const MIN_WRITE_TIME: Duration = Duration::from_secs(5);

pub struct Upstream {
    pub config: Arc<UpstreamConfig>,
    pub health: Arc<Health>,
    transport: Arc<dyn Transport>,
    notifier: Arc<Notifier>,
    watches: Watches,
    resources: Arc<UpstreamResources>,
    residence: Residence,
}

impl Upstream {
    pub fn new(
        site: &str,
        config: Arc<UpstreamConfig>,
        handshakes: HandshakeLock,
        resources: &Arc<UpstreamResources>,
    ) -> Self {
        let bus = resources.changes.clone();
        let notifier = Arc::new(Notifier { site: site.into(), bus, is_catalog_stale: AtomicBool::new(false) });
        let client = Arc::new(SiteClient::new(site, config.clone(), resources.clone()));
        let transport: Arc<dyn Transport> = match &config.transport {
            TransportConfig::Mcp(mcp) => Arc::new(McpTransport::new(*mcp, client, notifier.clone(), handshakes)),
            TransportConfig::WordPress(tools) => Arc::new(WordPressTransport::new(tools.clone(), client)),
            TransportConfig::Rest(tools) => Arc::new(RestTransport::new(tools.clone(), client)),
        };
        Self {
            config,
            health: Arc::default(),
            transport,
            notifier,
            watches: Watches::default(),
            resources: resources.clone(),
            residence: Residence::default(),
        }
    }

    pub fn site(&self) -> &str {
        &self.notifier.site
    }

    pub async fn call(&self, ticket: &Ticket, options: &CallOptions<'_>) -> Result<Answer, Failure> {
        let request = Request::call(ticket, options);
        if request.is_write() && options.answer_by < Instant::now() + MIN_WRITE_TIME {
            return Err(Failure::new(FailureKind::Exhausted, "it has waited too long to finish in time"));
        }
        self.recorded(Traffic::Call, Some(&request), || self.transport.send(&request)).await
    }

    pub async fn introspect(&self, introspection: Introspection) -> Result<Answer, Failure> {
        let Introspection::List { kind, cursor } = introspection;
        let params = Vec::from_iter(cursor.map(|cursor| ("cursor", cursor)));
        let request = Request::protocol(kind.method(), None, &params);
        self.recorded(Traffic::Introspection, Some(&request), || self.transport.send(&request)).await
    }

    /// Does `work` once the site may be asked, and notes what its outcome says of the site.
    async fn recorded<T, F>(
        &self,
        traffic: Traffic,
        request: Option<&Request<'_>>,
        work: impl FnOnce() -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let backoff = &self.health.backoff;
        let _trial = match backoff.is_cautious() {
            true => Box::pin(timeout_at(self.deadline(request), backoff.trial())).await.map_err(|_| {
                Failure::new(FailureKind::Exhausted, "an earlier call is still finding out whether it answers again")
            })??,
            false => None,
        };
        let mut outcome = self.in_turn(request, work).await;
        match &mut outcome {
            // A handshake may be answered from memory.
            Ok(_) if request.is_none() => {}
            Ok(_) => self.health.record_success(traffic),
            Err(failure) => self.health.record_failure(failure, traffic),
        }
        outcome
    }

    fn deadline(&self, request: Option<&Request<'_>>) -> Instant {
        let (now, timeout) = (Instant::now(), self.config.timeout);
        request.map_or(now + timeout, |request| request.deadline(now, timeout))
    }

    async fn in_turn<T, F>(&self, request: Option<&Request<'_>>, work: impl FnOnce() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let Some(queue) = self.residence.shared_queue(&self.config.url, &self.resources.servers).await else {
            return work().await;
        };

        let owner = request.and_then(Request::peer).map_or_else(|| "".into(), |peer| peer.owner.clone());
        Box::pin(server::in_turn(&queue, &owner, self.deadline(request), work())).await
    }

    /// What the server says of itself in its handshake.
    pub async fn server_info(&self) -> Result<ServerInfo, Failure> {
        self.recorded(Traffic::Introspection, None, || self.transport.server_info()).await
    }

    /// Spares the next call the questions that the server has answered before.
    pub fn assume(&self, server: &ServerInfo) {
        self.transport.assume(server);
    }

    /// Gives up the sessions that the next process can go on with.
    pub fn suspend_sessions(&self) -> Vec<SavedSession> {
        self.transport.suspend_sessions()
    }

    pub fn resume_sessions(&self, sessions: Vec<SavedSession>) {
        self.transport.resume_sessions(sessions);
    }

    /// Whether the credentials could be checked without calling a tool.
    pub async fn check_sign_in(&self) -> Result<bool, Failure> {
        self.transport.check_sign_in().await
    }

    pub fn declared_tools(&self) -> Vec<Json> {
        self.transport.declared_tools()
    }

    pub fn lists_tools(&self) -> bool {
        self.transport.lists_tools()
    }

    pub fn check_arguments(&self, tool: &Definition, arguments: &Json) -> Result<(), Refusal> {
        self.transport.check_arguments(tool, arguments)
    }

    /// Watches one resource, or with `None` the lists.
    pub fn watch(&self, uri: Option<&str>) -> Result<Arc<Watch>, Failure> {
        self.watches.watch(&self.transport, &self.health, uri)
    }

    /// Whether the site has announced a change since [`Self::mark_catalog_fresh`].
    pub fn is_catalog_stale(&self) -> bool {
        self.notifier.is_catalog_stale.load(Ordering::Relaxed)
    }

    pub fn mark_catalog_fresh(&self) {
        self.notifier.is_catalog_stale.store(false, Ordering::Relaxed);
    }

    pub fn announce_new_catalog(&self) {
        self.notifier.bus.publish(Some(&self.notifier.site), Change::Catalog);
    }

    pub async fn close_idle_sessions(&self, idle: Duration) {
        self.transport.close_idle_sessions(idle).await;
    }
}
