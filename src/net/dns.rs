//! Looking up names, so that slow ones delay nothing else.
//!
//! The system's resolver blocks and cannot be cancelled. So each name that is being looked up has a
//! thread of its own, and all who ask for it meanwhile share the answer. It does not tell how long that holds.

use std::collections::HashMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use futures_util::future::{FutureExt, Shared};
use parking_lot::Mutex;
use tokio::sync::oneshot;

const MAX_LOOKUPS: usize = 4096;
const STACK_SIZE: usize = 256 << 10;
const LIFETIME: Duration = Duration::from_secs(60);
/// For how long an answer stands in while the resolver fails.
const STALE_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_CACHED: usize = 1 << 16;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LookupError {
    #[error("{0}")]
    Failed(String),
    #[error("not a public address")]
    Forbidden,
    /// This process has no thread or file descriptor to spare, which says nothing about the name.
    #[error("no resources for a lookup")]
    Exhausted,
}

type Addresses = Result<Vec<SocketAddr>, LookupError>;

static RUNNING: LazyLock<Mutex<HashMap<String, Shared<oneshot::Receiver<Addresses>>>>> = LazyLock::new(Mutex::default);

static KNOWN: LazyLock<Mutex<HashMap<String, Known>>> = LazyLock::new(Mutex::default);

struct Known {
    addresses: Vec<SocketAddr>,
    since: Instant,
}

/// The addresses have port 0.
pub async fn lookup(host: String) -> Addresses {
    let known = |max_age| {
        KNOWN.lock().get(&host).filter(|known| known.since.elapsed() < max_age).map(|known| known.addresses.clone())
    };
    if let Some(addresses) = known(LIFETIME) {
        return Ok(addresses);
    }
    let answer = start_or_join(host.clone())?.await.map_err(|_| LookupError::Exhausted)?;
    answer.or_else(|error| known(STALE_LIFETIME).ok_or(error))
}

pub(super) fn forget(host: &str) {
    KNOWN.lock().remove(host);
}

fn remember(host: &str, addresses: &[SocketAddr]) {
    let mut known = KNOWN.lock();
    if known.len() >= MAX_CACHED {
        known.clear();
    }
    known.insert(host.into(), Known { addresses: addresses.into(), since: Instant::now() });
}

fn start_or_join(host: String) -> Result<Shared<oneshot::Receiver<Addresses>>, LookupError> {
    let mut running = RUNNING.lock();
    if let Some(answer) = running.get(&host) {
        return Ok(answer.clone());
    }
    if running.len() >= MAX_LOOKUPS {
        return Err(LookupError::Exhausted);
    }
    let ((sender, answer), name) = (oneshot::channel(), host.clone());
    let work = move || {
        let addresses = resolve(&name).inspect(|addresses| remember(&name, addresses));
        RUNNING.lock().remove(&name);
        sender.send(addresses)
    };
    std::thread::Builder::new()
        .name("dns".into())
        .stack_size(STACK_SIZE)
        .spawn(work)
        .map_err(|_| LookupError::Exhausted)?;
    Ok(running.entry(host).or_insert(answer.shared()).clone())
}

fn resolve(host: &str) -> Addresses {
    match (host, 0).to_socket_addrs() {
        Ok(addresses) => Ok(addresses.collect()),
        // Without a descriptor for its own files and sockets, the resolver says that the name is unknown.
        Err(_) if std::os::unix::net::UnixDatagram::pair().is_err() => Err(LookupError::Exhausted),
        Err(error) if super::error::is_exhaustion(&error) => Err(LookupError::Exhausted),
        Err(error) => Err(LookupError::Failed(error.to_string())),
    }
}
