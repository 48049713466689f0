//! A limit on the requests in flight to one server, whatever names its sites have.
//!
//! Agencies keep hundreds of sites on one host with a handful of PHP workers.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use url::{Host, Url};

use super::failure::{Failure, FailureKind};
use crate::net;
use crate::queue::{FairQueue, QueueEntry};

/// A request that takes longer gives its place up, so that sites which hang cannot shut their neighbours out.
const LONGEST_TURN: Duration = Duration::from_secs(10);
const ADDRESS_LIFETIME: Duration = Duration::from_secs(300);
const LOOKUP_PATIENCE: Duration = Duration::from_secs(1);

/// An address and a port.
type ServerKey = (IpAddr, Option<u16>);

pub struct Servers {
    /// The limit for each, and those that some upstream is known to be on.
    known: Mutex<(usize, HashMap<ServerKey, Weak<Server>>)>,
}

struct Server(Arc<FairQueue>);

/// Which server an upstream is on, as far as was last seen.
#[derive(Default)]
pub(super) struct Residence(ArcSwapOption<(Arc<Server>, Instant)>);

impl Servers {
    pub fn new(limit: usize) -> Self {
        Self { known: Mutex::new((limit, HashMap::new())) }
    }

    pub fn set_limit(&self, limit: usize) {
        let (own, servers) = &mut *self.known.lock();
        *own = limit;
        servers.retain(|_, server| server.upgrade().inspect(|server| server.0.set_capacity(limit)).is_some());
    }

    fn at(&self, key: ServerKey) -> Arc<Server> {
        let (limit, servers) = &mut *self.known.lock();
        servers.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let server = Arc::new(Server(FairQueue::with_long_lanes(*limit)));
            servers.insert(key, Arc::downgrade(&server));
            server
        })
    }
}

impl Residence {
    /// The queue of a server that other upstreams are on too. With none, the site's own limit is enough.
    pub async fn shared_queue(&self, url: &Url, servers: &Servers) -> Option<Arc<FairQueue>> {
        if self.0.load().as_ref().is_none_or(|found| found.1.elapsed() > ADDRESS_LIFETIME) {
            let address = Box::pin(address_of(url)).await?;
            self.0.store(Some(Arc::new((servers.at((address, url.port_or_known_default())), Instant::now()))));
        }
        let found = self.0.load();
        let (server, _) = found.as_deref()?;
        (Arc::strong_count(server) > 1).then(|| server.0.clone())
    }
}

/// The lowest, because name servers give them in turns. A name that is slow or fails is left to the request itself.
async fn address_of(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        // A proxy does its own resolving.
        Host::Domain(_) if net::proxy_for(&url.as_str().parse().ok()?).ok()?.is_some() => None,
        Host::Domain(name) => {
            let addresses = timeout(LOOKUP_PATIENCE, net::lookup(name.into())).await.ok()?.ok()?;
            addresses.iter().map(|address| address.ip()).min()
        }
    }
}

/// Does `work` once it is `owner`'s turn at the server, if that is before `deadline`.
pub(super) async fn in_turn<T>(
    queue: &Arc<FairQueue>,
    owner: &Arc<str>,
    deadline: Instant,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let place = match queue.enter(owner) {
        QueueEntry::Granted(place) => Some(place),
        QueueEntry::Waiting(turn) => timeout_at(deadline, turn).await.ok().and_then(Result::ok),
        QueueEntry::Full => None,
    };
    let place = place.ok_or_else(|| Failure::new(FailureKind::Exhausted, "its server is busy with other sites"))?;
    let mut work = std::pin::pin!(work);
    tokio::select! {
        biased;
        done = &mut work => return done,
        () = sleep(LONGEST_TURN) => drop(place),
    }
    work.await
}
