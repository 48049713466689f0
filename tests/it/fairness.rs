//! One caller cannot take from the others what they share.

use std::io::Write;
use std::net::TcpStream;

use crate::support::*;

fn token(index: usize) -> String {
    format!("caller{index}-5Jd8Wm3Qx7Rt2Vb6")
}

fn callers(count: usize) -> String {
    (0..count)
        .map(|index| format!("[callers.caller{index}]\ntokens = [\"{}\"]\nsites = [\"*\"]\n", token(index)))
        .collect()
}

fn call_as(proxy: &Proxy, index: usize, tool: &str, arguments: Value) -> Answer {
    proxy.call_as(&token(index), "/sites/acme/mcp", tool, arguments)
}

#[test]
fn a_caller_who_fills_a_sites_queue_delays_another_by_one_turn() {
    for tool in ["read_post", "write_post"] {
        let site = Site::start();
        let proxy = Proxy::new(&(site.config_with("acme", "max_concurrency = 1", "") + &callers(1)), "").started();
        proxy.tools("/sites/acme/mcp");
        site.hold(true);
        std::thread::scope(|scope| {
            scope.spawn(|| in_parallel(70, |_| proxy.code(tool)));
            eventually(|| proxy.metric("sitewarden_calls_queued") == 64.0 && proxy.records("call", 0).len() == 5);
            let other = scope.spawn(|| call_as(&proxy, 0, tool, json!({"text": "other"})).code());
            eventually(|| proxy.metric("sitewarden_calls_queued") == 65.0);
            site.hold(false);
            assert_eq!(other.join().unwrap(), "ok");
        });
        assert_eq!(site.ran()[2], json!({"text": "other"}));
    }
}

#[test]
fn a_caller_who_does_not_read_leaves_room_for_anothers_replies() {
    let site = Site::start();
    let large = json!({"text": "x".repeat(3 << 20)});
    site.inside().data.extend([("read_post", large.clone()), ("write_post", large)]);
    let proxy = Proxy::new(&(site.config("acme") + &callers(1) + "[limits]\nbuffer_bytes = 50000000"), "").started();
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "read_post"}}).to_string();
    let head = format!(
        "POST /sites/acme/mcp HTTP/1.1\r\nHost: localhost\r\nX-Api-Key: {TOKEN}\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    let _unread: Vec<_> = (1..=12)
        .map(|count| {
            let mut connection = TcpStream::connect(proxy.url.trim_start_matches("http://")).unwrap();
            connection.write_all((head.clone() + &body).as_bytes()).unwrap();
            proxy.records("call", count);
            connection
        })
        .collect();
    assert!(proxy.records("call", 12).iter().any(|record| record["code"] == "overloaded"));
    assert_eq!(["read_post", "write_post"].map(|tool| call_as(&proxy, 0, tool, json!({})).code()), ["ok"; 2]);
}

#[test]
fn the_index_of_a_request_counts_against_the_buffers() {
    const LIMIT: f64 = 64e6;
    for (path, element) in [("/sites/acme/mcp", "0"), ("/mcp", "0"), ("/sites/acme/mcp", "[]")] {
        let site = Site::start();
        let proxy = Proxy::new(
            &format!("{}[limits]\nbuffer_bytes = {LIMIT}", site.config_with("acme", "max_concurrency = 1", "")),
            "",
        )
        .started();
        site.hold(true);
        let rows = vec![element; 200_000].join(",");
        let body = format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"read_post","arguments":{{"site":"acme","rows":[{rows}]}}}}}}"#
        );
        std::thread::scope(|scope| {
            let calls: Vec<_> =
                (0..24).map(|_| scope.spawn(|| send(proxy.post(path, &body).bearer_auth(TOKEN)).unwrap())).collect();
            let refused = || calls.iter().filter(|call| call.is_finished()).count();
            eventually(|| refused() as f64 + proxy.metric("sitewarden_calls_queued") == 23.0);
            // The texts of all of them together are a quarter of the limit.
            assert!(refused() > 10 && proxy.metric("sitewarden_buffered_bytes") <= LIMIT);
            site.hold(false);
        });
    }
}

#[test]
fn many_callers_on_one_site_do_not_take_each_others_sessions() {
    let site = Site::start();
    let proxy = Proxy::new(&(site.config("acme") + &callers(60)), "").started();
    let all_call = || in_parallel(60, |index| call_as(&proxy, index, "read_post", json!({})).code());
    all_call();
    let handshakes = site.inside().handshakes;
    assert!([all_call(), all_call()].concat().iter().all(|code| code == "ok"));
    assert!(site.inside().handshakes == handshakes && handshakes < 32, "{handshakes}");
}

#[test]
fn a_budget_in_a_shared_store_is_spent_in_one_command() {
    let (site, Some(redis)) = (Site::start(), Redis::if_installed()) else { return };
    let proxy = Proxy::new(
        &(site.config_with("acme", "max_concurrency = 100", "") + &redis.config()),
        "[tools.write_many]\nbudget = \"1000/day\"",
    )
    .started();
    proxy.code("write_many");
    redis.run("CONFIG RESETSTAT");
    assert!(in_parallel(100, |_| proxy.code("write_many")).iter().all(|code| code == "ok"));
    let mut connection = redis::Client::open(redis.url()).unwrap().get_connection().unwrap();
    let stats: String = redis::cmd("INFO").arg("commandstats").query(&mut connection).unwrap();
    let scripts = stats
        .lines()
        .filter(|line| line.starts_with("cmdstat_eval"))
        .map(|line| between(line, "calls=", ",").parse::<u32>().unwrap());
    assert!((100..120).contains(&scripts.sum::<u32>()), "{stats}");
}
