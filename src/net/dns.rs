//! Looking up names, so that slow ones delay nothing else.
//!
//! The system's resolver blocks and cannot be cancelled. So each name that is being looked up has a
//! thread of its own, and all who ask for it meanwhile share the answer.

use std::collections::HashMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::LazyLock;

use futures_util::future::{FutureExt, Shared};
use parking_lot::Mutex;
use tokio::sync::oneshot;

const MAX_LOOKUPS: usize = 4096;
const STACK_SIZE: usize = 256 << 10;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LookupError {
    #[error("{0}")]
    Failed(String),
    /// This process has no thread or file descriptor to spare, which says nothing about the name.
    #[error("no resources for a lookup")]
    Exhausted,
}

type Addresses = Result<Vec<SocketAddr>, LookupError>;

static RUNNING: LazyLock<Mutex<HashMap<String, Shared<oneshot::Receiver<Addresses>>>>> = LazyLock::new(Mutex::default);

/// The addresses have port 0.
pub async fn lookup(host: String) -> Addresses {
    start_or_join(host)?.await.map_err(|_| LookupError::Exhausted)?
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
        let addresses = resolve(&name);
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
