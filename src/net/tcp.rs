//! Connecting to whichever of a name's addresses answers first (RFC 8305).

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;

/// How long an address has before the next one is tried beside it.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
/// Probes keep a NAT from forgetting an idle connection, and show when it has.
const PROBE_AFTER: Duration = Duration::from_secs(30);

pub async fn connect(addresses: &[SocketAddr], port: u16) -> io::Result<TcpStream> {
    let mut untried = alternate_families(addresses).into_iter();
    let (mut attempts, mut first_error) = (FuturesUnordered::new(), None);
    loop {
        attempts.extend(untried.next().map(|address| TcpStream::connect(SocketAddr::new(address.ip(), port))));
        tokio::select! {
            attempt = attempts.next() => match attempt {
                Some(Ok(stream)) => return configure(stream),
                Some(Err(error)) => _ = first_error.get_or_insert(error),
                None => return Err(first_error.unwrap_or_else(|| io::Error::other("its name has no address"))),
            },
            () = tokio::time::sleep(ATTEMPT_DELAY), if untried.len() > 0 => {}
        }
    }
}

/// A network that drops IPv6 drops it for every address, so IPv4 must come second and not last.
fn alternate_families(addresses: &[SocketAddr]) -> Vec<SocketAddr> {
    let is_preferred =
        |address: &&SocketAddr| addresses.first().is_some_and(|first| first.is_ipv6() == address.is_ipv6());
    let (preferred, others): (Vec<SocketAddr>, Vec<SocketAddr>) = addresses.iter().partition(is_preferred);
    let mut ranked = Vec::from_iter(preferred.into_iter().enumerate().chain(others.into_iter().enumerate()));
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, address)| address).collect()
}

fn configure(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true)?;
    let probes = TcpKeepalive::new().with_time(PROBE_AFTER).with_interval(Duration::from_secs(5));
    SockRef::from(&stream).set_tcp_keepalive(&probes)?;
    Ok(stream)
}

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn an_address_that_drops_packets_or_refuses_is_passed_over() {
        let good = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = good.local_addr().unwrap().port();
        let [silent, refusing, answering] = [2, 3, 1].map(|last| SocketAddr::from(([127, 0, 0, last], port)));
        // Once its backlog is full, a listener ignores further packets.
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(silent).unwrap();
        let (_listener, mut backlog) = (socket.listen(1).unwrap(), Vec::new());
        while let Ok(stream) = timeout(ATTEMPT_DELAY, TcpStream::connect(silent)).await {
            backlog.push(stream);
        }
        let stream = connect(&[silent, refusing, answering], port).await.unwrap();
        assert_eq!(stream.peer_addr().unwrap(), answering);
        assert_eq!(connect(&[refusing], port).await.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
    }
}
