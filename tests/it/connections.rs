//! Connections to sites: kept for as long as they last, and never risked for a write.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::sleep;
use std::time::Duration;

use axum::body::Body;
use axum::http::Version;
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

fn connections(seen: &[Seen]) -> usize {
    seen.iter().map(|one| one.connection).collect::<std::collections::HashSet<_>>().len()
}

#[test]
fn a_connection_is_kept_through_an_agents_pauses() {
    let site = Site::start();
    let front = Front::before(&site);
    front.act(|_| Act::Add("keep-alive", "timeout=75, max=100".into()));
    let proxy = front.proxy(&site, "").started();
    assert_eq!(proxy.code("read_post"), "ok");
    sleep(Duration::from_millis(4500));
    assert_eq!(proxy.code("write_post"), "ok");
    let seen = front.take_seen();
    assert!(seen.last().unwrap().idle > Duration::from_secs(4));
}

#[test]
fn a_write_takes_no_connection_that_may_be_closing_and_a_read_is_sent_again() {
    for protocol in ["http/1.1", "h2"] {
        let site = Site::start();
        let front = Front::with_tls(&site, protocol);
        let proxy = front.proxy(&site, "").started();
        assert_eq!(proxy.code("read_post"), "ok");
        // A far server whose timeout is a second: its close is still on the way when the request leaves.
        *front.keep_alive.lock() = Duration::from_millis(1900);
        front.act(|seen| if seen.idle > Duration::from_secs(1) { Act::HangUp } else { Act::Pass });
        for tool in ["write_post", "read_post", "write_post"] {
            sleep(Duration::from_millis(1300));
            assert_eq!(proxy.code(tool), "ok", "{tool} in {protocol}");
        }
        let seen = front.take_seen();
        assert!(
            seen.iter().all(|one| one.idle < Duration::from_secs(1) || one.message["params"]["name"] == "read_post")
        );
        assert!(seen.last().unwrap().is_resumed);
        assert_eq!(site.ran().len(), 4);
    }
}

#[test]
fn a_server_that_announces_nothing_is_found_to_keep_connections() {
    let site = Site::start();
    let front = Front::before(&site);
    let proxy = front.proxy(&site, "").started();
    eventually(|| {
        sleep(Duration::from_millis(1200));
        assert_eq!(proxy.code("write_post"), "ok");
        front.take_seen().last().unwrap().idle > Duration::from_secs(1)
    });
    assert_eq!(front.closed.load(Ordering::Relaxed), 0);
}

#[test]
fn a_write_whose_connection_breaks_is_not_sent_again() {
    for protocol in ["http/1.1", "h2"] {
        let site = Site::start();
        let front = Front::with_tls(&site, protocol);
        let proxy = front.proxy(&site, "").started();
        assert_eq!(proxy.code("read_post"), "ok");
        front.act(|seen| if seen.is_call() { Act::HangUp } else { Act::Pass });
        front.take_seen();
        assert_eq!(proxy.code("write_post"), "outcome_unknown");
        assert_eq!(front.take_seen().iter().filter(|one| one.is_call()).count(), 1);
    }
}

#[test]
fn calls_share_one_http2_connection_under_the_configured_host() {
    let site = Site::start();
    let front = Front::with_tls(&site, "h2");
    let proxy = front.proxy(&site, "headers = { Host = \"shop.example\" }").started();
    assert_eq!(proxy.code("read_post"), "ok");
    front.take_seen();
    site.hold(true);
    in_parallel(7, |index| match index {
        0 => {
            eventually(|| site.ran().len() == 7);
            site.hold(false);
        }
        _ => assert_eq!(proxy.code("read_post"), "ok"),
    });
    let seen = front.take_seen();
    assert!(seen.iter().all(|one| one.version == Version::HTTP_2 && one.uri.starts_with("https://shop.example/")));
    assert_eq!(connections(&seen), 1);
}

#[test]
fn a_stream_that_ends_after_its_answer_leaves_its_connection_for_the_next_call() {
    let site = Site::start();
    let front = Front::before(&site);
    let proxy = front.proxy(&site, "").started();
    assert_eq!(proxy.code("read_post"), "ok");
    front.act(|seen| {
        let parts = futures_util::stream::unfold(Some(format!("data: {}\n\n", seen.reply("{}"))), async |part| {
            tokio::time::sleep(Duration::from_millis(30)).await;
            Some((Ok::<_, std::io::Error>(part?), None))
        });
        Act::page(200, &[("content-type", "text/event-stream")], Body::from_stream(parts))
    });
    for _ in 0..5 {
        assert_eq!(proxy.code("read_post"), "ok");
        sleep(Duration::from_millis(100));
    }
    assert_eq!(front.closed.load(Ordering::Relaxed), 0);
}

#[test]
fn the_first_call_after_a_restart_needs_no_handshake() {
    let site = Site::start();
    let front = Front::before(&site);
    let mut proxy = front.proxy(&site, "").started();
    let mut methods_after = |signal, meanwhile: &dyn Fn()| {
        assert_eq!(proxy.code("read_post"), "ok");
        proxy.stop(signal);
        meanwhile();
        front.take_seen();
        proxy.start();
        assert_eq!(proxy.code("write_post"), "ok");
        Vec::from_iter(front.take_seen().iter().map(|one| one.message["method"].as_str().unwrap().to_owned())).join(" ")
    };
    assert_eq!(methods_after(Signal::TERM, &|| {}), "tools/call");
    let handshake = "initialize notifications/initialized tools/call";
    assert_eq!(methods_after(Signal::TERM, &|| site.inside().sessions.clear()), format!("tools/call {handshake}"));
    assert_eq!(methods_after(Signal::KILL, &|| {}), handshake);
    assert_eq!(site.ran().len(), 6);
}

/// Passes everything to one port, whatever host is asked for. Returns its address, and the first head of each connection.
fn forward_proxy(port: u16) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (address, heads) = (listener.local_addr().unwrap().to_string(), Arc::<Mutex<Vec<String>>>::default());
    let noted = heads.clone();
    RUNTIME.spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut head = Vec::new();
            while !head.ends_with(b"\r\n\r\n") {
                head.push(near.read_u8().await.unwrap());
            }
            noted.lock().push(String::from_utf8_lossy(&head).to_lowercase());
            let mut far = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            if head.starts_with(b"CONNECT") {
                near.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await
            } else {
                far.write_all(&head).await
            }
            .unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    (address, heads)
}

#[test]
fn the_proxy_variables_are_followed() {
    let site = Site::start();
    for (front, variable, start) in [
        (Front::with_tls(&site, "h2"), "HTTPS_PROXY", "connect site.test:"),
        (Front::before(&site), "http_proxy", "post http://site.test:"),
    ] {
        let (address, heads) = forward_proxy(front.origin.rsplit(':').next().unwrap().parse().unwrap());
        let mut proxy = front.proxy(&site, "insecure_http = true");
        proxy.env = vec![(variable, format!("http://me:secret@{address}")), ("NO_PROXY", "localhost".into())];
        proxy.ok("doctor");
        assert!(heads.lock().is_empty());

        proxy.write("sitewarden.toml", &proxy.read("sitewarden.toml").replace("localhost", "site.test"));
        proxy.start();
        assert_eq!(proxy.code("write_post"), "ok");
        assert!(heads.lock().iter().all(|head| head.starts_with(start) && head.contains("proxy-authorization: basic")));
        proxy.ok("status");

        proxy.env = vec![(variable, "socks5://127.0.0.1:1".into())];
        assert!(proxy.run("doctor").out.contains("must be http:// or https://"));
    }
}
