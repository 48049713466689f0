//! Streams on which a client hears of changes: GET in the older era, `subscriptions/listen` in the newer.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::broadcast::{self, error::RecvError};

use super::desk::{Desk, MAX_SUBSCRIPTIONS};
use super::fleet::{self, LIST_TIMEOUT};
use super::render::Responder;
use super::request::{Request, Served};
use super::{Arrival, Edge, Endpoint, Rejection};
use crate::audit::RequestId;
use crate::call::{self, ClientCall, RequestContext, Round};
use crate::gateway::Principal;
use crate::json::{Edit, Json, Patched, Rope, Value};
use crate::mcp::{self, Capabilities, List, Method, RpcError, meta};
use crate::net::Body;
use crate::policy::TargetKind;
use crate::upstream::{Change, Notice, Peer, Watch};

/// Changes come in bursts, as when hundreds of catalogs load, and one look after each burst is enough.
const SETTLE: Duration = Duration::from_millis(100);

pub(super) struct Listener {
    edge: Arc<Edge>,
    principal: Principal,
    ip: std::net::IpAddr,
    site: Option<String>,
    /// The lists that the client wants to hear of, each with the digest of what it would get now.
    lists: Vec<(List, Option<blake3::Hash>)>,
    desk: Arc<Mutex<Desk>>,
    notices: broadcast::Receiver<Notice>,
    watches: Vec<Arc<Watch>>,
    /// The `subscriptions/listen` request, in the newer era.
    voice: Option<Responder>,
    ready: VecDeque<Rope>,
    has_ended: bool,
}

impl Edge {
    pub(super) async fn listen_in_session(
        self: &Arc<Self>,
        arrival: Arrival,
        headers: &HeaderMap,
    ) -> Result<Response<Body>, Rejection> {
        self.check_streams(&arrival.principal)?;
        let desk = self.desk(self.desk_key(&arrival, &self.session(&arrival, headers)?))?;
        let listener = Listener::new(self, &arrival.principal, arrival.ip, &arrival.endpoint, &List::ALL, desk).await;
        let site = listener.site.clone();
        Ok(self.event_stream(arrival.principal, site, Served::Listening(listener).messages()))
    }

    pub(super) async fn listen_statelessly(self: &Arc<Self>, request: Request) -> Result<Served, Rejection> {
        let Request { context, endpoint, voice, params, .. } = request;
        let reject = |rejection: Rejection| Rejection { id: Some(voice.id.clone()), ..rejection };
        self.check_streams(&context.principal).map_err(reject)?;
        let filter = params.get("notifications").filter(|filter| filter.is_object());
        let filter =
            filter.ok_or_else(|| reject(RpcError::invalid_params("`notifications` must be an object").into()))?;
        if !voice.can_stream {
            return Err(reject(Rejection::new(
                StatusCode::NOT_ACCEPTABLE,
                RpcError::INVALID_REQUEST,
                "Accept must list text/event-stream",
            )));
        }
        let is_wanted = |list: &List| {
            filter.get(list.filter_key()).and_then(Value::as_bool) == Some(true)
                && (endpoint.site().is_some() || *list == List::Tools)
        };
        let lists: Vec<_> = List::ALL.into_iter().filter(is_wanted).collect();
        let mut listener = Listener::new(self, &context.principal, context.ip, &endpoint, &lists, Desk::new()).await;

        // Each subscription is a call of its own, judged and recorded. Those that are refused are not acknowledged.
        let uris = filter.get("resourceSubscriptions").into_iter().flat_map(Value::elements).filter_map(Value::as_str);
        let (interim, _open) = tokio::sync::mpsc::channel(1);
        let peer = Peer {
            owner: context.principal.owner.clone(),
            capabilities: Capabilities::default(),
            log_level: None,
            wants_progress: false,
            interim,
        };
        let subscribe = |(uri, site): (std::borrow::Cow<'_, str>, _)| {
            let (name, arguments) = (uri.into_owned(), Json::empty_object());
            let ask = ClientCall {
                id: RequestId::random(),
                context: context.clone(),
                method: Method::Subscribe,
                name: name.clone(),
                arguments,
                peer: peer.clone(),
                headers: None,
                round: Round::default(),
            };
            let call = self.gateway.calls.spawn(call::run(ask.on(site)));
            async { Some((name, call.await.ok()?.ok()?.watch?)) }
        };
        let subscriptions: Vec<_> =
            uris.take(MAX_SUBSCRIPTIONS).zip(endpoint.site().into_iter().cycle()).map(subscribe).collect();
        let subscriptions: Vec<_> = futures_util::future::join_all(subscriptions).await.into_iter().flatten().collect();

        let mut agreed: serde_json::Map<_, _> =
            lists.iter().map(|list| (list.filter_key().into(), true.into())).collect();
        if !subscriptions.is_empty() {
            agreed.insert("resourceSubscriptions".into(), subscriptions.iter().map(|(uri, _)| uri.as_str()).collect());
        }
        listener.desk.lock().subscriptions.extend(subscriptions);
        listener.voice = Some(voice);
        listener.tell("notifications/subscriptions/acknowledged", &json!({"notifications": agreed}));
        Ok(Served::Listening(listener))
    }
}

impl Listener {
    pub(super) async fn new(
        edge: &Arc<Edge>,
        principal: &Principal,
        ip: std::net::IpAddr,
        endpoint: &Endpoint,
        lists: &[List],
        desk: Arc<Mutex<Desk>>,
    ) -> Box<Self> {
        let mut listener = Box::new(Self {
            edge: edge.clone(),
            principal: principal.clone(),
            ip,
            site: endpoint.site_id().map(Into::into),
            lists: lists.iter().map(|list| (*list, None)).collect(),
            desk,
            notices: edge.gateway.commons.notices.subscribe(),
            watches: Vec::new(),
            voice: None,
            ready: VecDeque::new(),
            has_ended: false,
        });
        // Otherwise the first load of a catalog would be announced as a change.
        if let Some((context, endpoint)) = listener.context() {
            let sites: Vec<_> = endpoint
                .site()
                .map_or_else(|| context.snapshot.sites_for(&context.principal.caller).collect(), |site| vec![site]);
            fleet::load(&context, sites, LIST_TIMEOUT).await;
        }
        listener.look();
        for watch in &listener.watches {
            watch.established().await;
        }
        listener
    }

    pub async fn next(&mut self) -> Option<Rope> {
        while self.ready.is_empty() && !self.has_ended {
            let notice = tokio::select! {
                notice = self.notices.recv() => notice,
                () = self.edge.gateway.stopping.cancelled() => Err(RecvError::Closed),
            };
            match notice {
                Ok(Notice { site: Some(site), .. }) if self.site.as_ref().is_some_and(|own| **own != *site) => {}
                Ok(Notice { change: Change::Announced(list), .. }) if self.site.is_some() => {
                    if self.lists.iter().any(|(wanted, _)| *wanted == list) {
                        self.tell(list.changed_notification(), &json!({}));
                    }
                }
                Ok(Notice { change: Change::Updated { uri }, .. }) => {
                    if self.desk.lock().subscriptions.contains_key(&*uri) {
                        self.tell("notifications/resources/updated", &json!({"uri": uri}));
                    }
                }
                Ok(_) | Err(RecvError::Lagged(_)) => {
                    if self.site.is_none() {
                        tokio::time::sleep(SETTLE).await;
                        self.notices = self.notices.resubscribe();
                    }
                    self.look();
                }
                Err(RecvError::Closed) => self.end(),
            }
        }
        self.ready.pop_front()
    }

    /// The caller and the endpoint under the current configuration, unless access has ended.
    fn context(&self) -> Option<(RequestContext, Endpoint)> {
        let (gateway, snapshot) = (self.edge.gateway.clone(), self.edge.gateway.snapshot());
        let principal = self.principal.renewed(&snapshot, &gateway.controls())?;
        let endpoint = Endpoint::find(self.site.as_deref(), &snapshot, &principal)?;
        Some((RequestContext { gateway, snapshot, principal, ip: self.ip, client: None, trace: None }, endpoint))
    }

    /// Compares what the caller would be listed now with what it was, and tells of any difference.
    fn look(&mut self) {
        let Some((context, endpoint)) = self.context() else { return self.end() };
        let view = endpoint.site().map(|site| context.view(site));
        if let Some((site, view)) = endpoint.site().zip(view.as_ref()) {
            self.watches = site
                .feeds()
                .filter(|_| !self.lists.is_empty())
                .filter_map(|feed| feed.upstream.watch(None).ok())
                .collect();
            self.desk.lock().subscriptions.retain(|uri, watch| {
                let mount = view.resource(uri).and_then(|index| view.mounts.get(index));
                let is_on = mount
                    .is_some_and(|mount| mount.layers.rules(&mount.target(TargetKind::Resource, uri), None).is_on());
                // A reload may have replaced the upstream that the old watch listens to.
                let renewed =
                    mount.filter(|_| is_on).and_then(|mount| view.feed(mount.index)?.upstream.watch(Some(uri)).ok());
                renewed.map(|renewed| *watch = renewed).is_some()
            });
        }
        for (list, known) in std::mem::take(&mut self.lists) {
            let digest = match (&view, list) {
                (Some(view), list) => view.list_digest(list),
                (None, List::Tools) => self.edge.folded_digest(&context),
                (None, _) => continue,
            };
            if known.is_some_and(|known| known != digest) {
                self.tell(list.changed_notification(), &json!({}));
            }
            self.lists.push((list, Some(digest)));
        }
    }

    fn tagged(&self, params: &serde_json::Value) -> Patched {
        let mut params = Patched::new(Json::of(params));
        let tag = |voice: &Responder| {
            Bytes::from([format!("{{\"{}\":", meta::SUBSCRIPTION_ID).as_bytes(), &voice.id, b"}"].concat())
        };
        self.voice.as_ref().map(|voice| params.edit("_meta", Edit::Extend(tag(voice))));
        params
    }

    fn tell(&mut self, method: &str, params: &serde_json::Value) {
        self.ready.push_back(mcp::notification(method, &self.tagged(params).to_bytes()));
    }

    fn end(&mut self) {
        let farewell = self.voice.as_ref().map(|voice| voice.response(Ok(self.tagged(&json!({}))), None).1);
        self.ready.extend(farewell);
        self.has_ended = true;
    }
}
