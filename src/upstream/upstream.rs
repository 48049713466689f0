//! One server of one site.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::Instant;

use super::changes::{Change, Notifier};
use super::failure::Failure;
use super::health::Health;
use super::http::SiteClient;
use super::mcp::{HandshakeLock, McpTransport};
use super::peer::Answer;
use super::request::{CallOptions, Introspection, Request};
use super::rest::transport::RestTransport;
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

pub struct Upstream {
    pub config: Arc<UpstreamConfig>,
    pub health: Health,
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
        let client = Arc::new(SiteClient::new(config.clone(), resources.clone()));
        let transport: Arc<dyn Transport> = match &config.transport {
            TransportConfig::Mcp(mcp) => Arc::new(McpTransport::new(*mcp, client, notifier.clone(), handshakes)),
            TransportConfig::WordPress(tools) => Arc::new(WordPressTransport::new(tools.clone(), client)),
            TransportConfig::Rest(tools) => Arc::new(RestTransport::new(tools.clone(), client)),
        };
        Self {
            config,
            health: Health::default(),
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
        self.send(&Request::call(ticket, options)).await
    }

    pub async fn introspect(&self, introspection: Introspection) -> Result<Answer, Failure> {
        let Introspection::List { kind, cursor } = introspection;
        let params = Vec::from_iter(cursor.map(|cursor| ("cursor", cursor)));
        self.send(&Request::protocol(kind.method(), None, &params)).await
    }

    async fn send(&self, request: &Request<'_>) -> Result<Answer, Failure> {
        let outcome = self.in_turn(Some(request), || self.transport.send(request)).await;
        match &outcome {
            Ok(_) => self.health.record_success(),
            Err(failure) => self.health.record_failure(failure),
        }
        outcome
    }

    async fn in_turn<T, F>(&self, request: Option<&Request<'_>>, work: impl FnOnce() -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let Some(queue) = self.residence.shared_queue(&self.config.url, &self.resources.servers).await else {
            return work().await;
        };
        let (now, timeout) = (Instant::now(), self.config.timeout);
        let deadline = request.map_or(now + timeout, |request| request.deadline(now, timeout));
        let owner = request.and_then(Request::peer).map_or_else(|| "".into(), |peer| peer.owner.clone());
        Box::pin(server::in_turn(&queue, &owner, deadline, work())).await
    }

    /// What the server says of itself in its handshake.
    pub async fn server_info(&self) -> Result<ServerInfo, Failure> {
        self.in_turn(None, || self.transport.server_info()).await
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
        self.watches.watch(&self.transport, uri)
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
