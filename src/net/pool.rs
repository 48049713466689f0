//! Sending a request on a kept connection or a new one, and again where that is safe.
//!
//! hyper-util's pool has one idle timeout for all servers, and cannot keep a write off a connection that a
//! read may still try.

use std::collections::HashMap;
use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use http::{Request, Response, Uri};
use parking_lot::RwLock;

use super::connector::{Connector, is_tls};
use super::origin::{Lease, Origin};
use super::{Body, ConnectError, Incoming, SendError};

const MAX_TRIES: usize = 3;
/// Across all servers. Each holds a file descriptor and its buffers.
const MAX_IDLE: usize = 1024;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// For how long an unused server's habits are remembered.
const ORIGIN_LIFETIME: Duration = Duration::from_secs(3600);

/// Decides at the last moment whether a request may still leave.
#[async_trait::async_trait]
pub trait Gate: Sync {
    async fn is_open(&self) -> bool;
}

/// Whether a request that may have arrived can be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resend {
    Safe,
    Never,
}

/// By host and port.
type Origins = RwLock<HashMap<String, Arc<Origin>, foldhash::fast::RandomState>>;

pub(super) struct Pool {
    connector: Connector,
    plain: Origins,
    secure: Origins,
    sweeper: Once,
}

impl Pool {
    pub fn new(connector: Connector) -> Arc<Self> {
        Arc::new(Self { connector, plain: Origins::default(), secure: Origins::default(), sweeper: Once::new() })
    }

    pub async fn send(
        self: &Arc<Self>,
        build: impl Fn() -> Request<Body>,
        resend: Resend,
        gate: Option<&dyn Gate>,
    ) -> Result<Response<Incoming>, SendError> {
        let mut tries = 0;
        loop {
            tries += 1;
            let request = build();
            let origin = self.origin(request.uri())?;
            // What has closed one kept connection has probably closed the others.
            let lease = match (tries == 1).then(|| origin.take(resend)).flatten() {
                Some(kept) => kept,
                None => Box::pin(self.connect(&origin, request.uri())).await?,
            };
            if let Some(gate) = gate
                && !gate.is_open().await
            {
                return Err(SendError::Withheld);
            }
            if resend == Resend::Never && lease.has_lapsed() {
                continue;
            }
            let is_new = lease.is_new();
            let error = match lease.send(request).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            // If a new connection fails too, the request itself is the likely cause.
            let may_resend = error.is_unprocessed || (resend == Resend::Safe && (!is_new || error.rules_out_http2));
            match (may_resend && tries < MAX_TRIES, error.is_unprocessed) {
                (true, _) => {}
                (false, true) => return Err(ConnectError::of(&error.cause).into()),
                (false, false) => return Err(SendError::Unanswered(error.cause)),
            }
        }
    }

    fn origin(&self, uri: &Uri) -> Result<Arc<Origin>, ConnectError> {
        let host = uri.authority().ok_or_else(|| ConnectError::Other("its URL has no host".into()))?.as_str();
        let origins = if is_tls(uri) { &self.secure } else { &self.plain };
        let known = origins.read().get(host).cloned();
        Ok(known.unwrap_or_else(|| origins.write().entry(host.into()).or_default().clone()))
    }

    async fn connect(self: &Arc<Self>, origin: &Arc<Origin>, uri: &Uri) -> Result<Lease, ConnectError> {
        self.sweeper.call_once(|| _ = tokio::spawn(keep_sweeping(Arc::downgrade(self))));
        let stream = self.connector.connect(uri, origin.offers_http2()).await?;
        origin.adopt(stream).await.map_err(|error| ConnectError::of(&error))
    }

    fn sweep(&self) {
        let all: Vec<_> = [&self.plain, &self.secure]
            .iter()
            .flat_map(|origins| Vec::from_iter(origins.read().values().cloned()))
            .collect();
        let mut idle_since: Vec<_> = all.iter().flat_map(|origin| origin.sweep(None)).collect();
        if let Some(surplus) = idle_since.len().checked_sub(MAX_IDLE) {
            let (_, oldest_kept, _) = idle_since.select_nth_unstable(surplus);
            all.iter().for_each(|origin| _ = origin.sweep(Some(*oldest_kept)));
        }
        drop(all);
        for origins in [&self.plain, &self.secure] {
            origins
                .write()
                .retain(|_, origin| Arc::strong_count(origin) > 1 || origin.was_used_within(ORIGIN_LIFETIME));
        }
    }
}

async fn keep_sweeping(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        let Some(pool) = pool.upgrade() else { return };
        pool.sweep();
    }
}
