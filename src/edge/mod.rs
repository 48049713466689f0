//! The client's side of MCP: any transport and revision in, revision-free calls out.

mod desk;
mod exchange;
mod fan_out;
mod fleet;
mod fold;
mod handshake;
mod http;
mod listen;
mod old_sse;
mod perform;
mod render;
mod request;
mod rounds;
mod task;

use std::sync::Arc;

use dashmap::DashMap;
use foldhash::fast::RandomState;
use tokio::sync::oneshot;

pub use self::http::{Arrival, Rejection};

use crate::gateway::{Gateway, Principal, Site, Snapshot};
use crate::upstream::Answer;

/// What lasts from one of a client's requests to another. All of it is on this node only.
pub struct Edge {
    pub gateway: Arc<Gateway>,
    desks: desk::Desks,
    /// Calls that `notifications/cancelled` can end, by a hash of their owner, session and id.
    cancellable: DashMap<u64, oneshot::Sender<()>, RandomState>,
    /// Our questions to clients, by id, each with the only owner who may answer it.
    questions: DashMap<String, (Arc<str>, oneshot::Sender<Answer>)>,
    held: exchange::Held,
    pipes: old_sse::Pipes,
    folds: fold::Folds,
    streams: http::OpenStreams,
    hasher: foldhash::quality::RandomState,
}

impl Edge {
    pub fn new(gateway: Arc<Gateway>) -> Arc<Self> {
        Arc::new(Self {
            gateway,
            desks: DashMap::default(),
            cancellable: DashMap::default(),
            questions: DashMap::default(),
            held: DashMap::default(),
            pipes: DashMap::default(),
            folds: DashMap::default(),
            streams: DashMap::default(),
            hasher: foldhash::quality::RandomState::default(),
        })
    }

    /// Drops what nobody will come back for. Runs until it is dropped itself.
    pub async fn keep_tidy(&self) {
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(10)).await;
            self.questions.retain(|_, (_, answer)| !answer.is_closed());
            self.held.retain(|_, held| held.is_wanted());
            self.desks.retain(|_, desk| desk::is_wanted(desk));
            let snapshot = self.gateway.snapshot();
            self.folds.retain(|caller, _| snapshot.config.callers.contains_key(caller));
        }
    }

    /// Ends every wait for a client's answer, so that the calls behind them can finish.
    pub fn stop_asking(&self) {
        self.questions.clear();
        self.held.clear();
    }
}

#[derive(Clone)]
pub enum Endpoint {
    Site(Arc<Site>),
    Fleet,
}

impl Endpoint {
    /// `site` is `None` for the fleet endpoint. One that the caller may not reach does not exist.
    pub fn find(site: Option<&str>, snapshot: &Snapshot, principal: &Principal) -> Option<Self> {
        site.map_or(Some(Self::Fleet), |id| snapshot.site_for(&principal.caller, id).cloned().map(Self::Site))
    }

    fn site(&self) -> Option<&Arc<Site>> {
        if let Self::Site(site) = self { Some(site) } else { None }
    }

    fn site_id(&self) -> Option<&str> {
        self.site().map(|site| site.id())
    }

    /// What sealed values are bound to. No site can be called `all`.
    fn name(&self) -> &str {
        self.site_id().unwrap_or("all")
    }
}

/// An endpoint's path. `site` is `None` for the fleet's.
pub fn path_of(site: Option<&str>) -> String {
    site.map_or("/mcp".into(), |id| format!("/sites/{id}/mcp"))
}

/// The site, or `None` for the fleet, whose endpoint a path is.
pub fn parse_path(path: &str) -> Option<Option<&str>> {
    match path.trim_end_matches('/').strip_suffix("/mcp")? {
        "" => Some(None),
        before => before.strip_prefix("/sites/").filter(|id| !id.is_empty() && !id.contains('/')).map(Some),
    }
}
