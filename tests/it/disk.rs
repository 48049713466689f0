//! A full disk, a flood of records and a wrong clock.

use rustix::process::{Resource, Rlimit, Signal, prlimit};

use crate::support::*;

#[test]
fn a_node_that_cannot_write_says_so_and_can_still_be_frozen() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "");
    proxy.code("write_post");
    let limit = |current| prlimit(Some(proxy.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    limit(Some(1));
    eventually(|| proxy.code("read_post") != "ok" && proxy.readiness() == 503);
    let status = proxy.run("status");
    assert!(status.status == 1 && status.out.contains("audit log cannot be written"), "{status:?}");
    proxy.ok("freeze");
    limit(None);
    eventually(|| proxy.readiness() == 200 && proxy.code("write_post") == "frozen");
    proxy.ok("audit verify");
}

#[test]
fn a_shorter_retention_frees_room_where_nothing_can_be_appended() {
    let (site, mut proxy) = (Site::start(), Proxy::new("", ""));
    let config = |retention| format!("{}[audit]\nretention = \"{retention}\"", site.config("acme"));
    proxy.configure(&config("30d"));
    proxy.start();
    proxy.call("write_post", json!({"text": "Long ago"}));
    proxy.stop(Signal::TERM);
    std::fs::rename(&proxy.segments()[0], proxy.path("data/audit/00000000000001-2020-01-01.jsonl")).unwrap();
    proxy.start();
    eventually(|| proxy.segments().len() > 1 && proxy.records("start", 0).len() == 2);
    let limit = |current| prlimit(Some(proxy.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    limit(Some(1));
    proxy.configure(&config("1ms"));
    eventually(|| !proxy.audit_log().contains("Long ago"));
    proxy.configure(&config("30d"));
    proxy.reload();
    limit(None);
    proxy.records("retention", 1);
    proxy.ok("audit verify");
}

#[test]
fn a_flood_of_refused_calls_takes_little_room_and_is_all_counted() {
    for (tool, policy) in
        [("read_post", "[tools.read_post]\nrate = \"1/day\""), ("delete_all", ""), ("no_such_tool", "")]
    {
        let mut proxy = Proxy::before(&Site::start(), policy);
        let arguments = json!({"text": "some words ".repeat(5000)});
        in_parallel(4, |_| (0..60).for_each(|_| _ = proxy.call(tool, arguments.clone())));
        assert_eq!(proxy.code("write_post"), "ok");
        proxy.stop(Signal::TERM);
        assert!(proxy.audit_log().len() < 6 << 20, "{tool}");
        let counted: u64 = proxy.records("suppressed", 0).iter().map(|record| record["calls"].as_u64().unwrap()).sum();
        assert_eq!(proxy.records("call", 0).len() as u64 + counted, 241);
    }
}

#[test]
fn a_catalog_that_was_read_under_a_clock_far_ahead_is_still_refreshed() {
    let site = Site::start();
    let mut proxy = Proxy::before(&site, "");
    proxy.tools("/sites/acme/mcp");
    proxy.stop(Signal::TERM);
    let next_year = (jiff::Timestamp::now().as_millisecond() + 365 * 86_400_000).to_string();
    let store = rusqlite::Connection::open(proxy.path("data/state.db")).unwrap();
    assert_eq!(store.execute("UPDATE entries SET value = ?1 WHERE key LIKE '%/asked'", [next_year.as_bytes()]), Ok(1));
    site.inside().tools.push(tool("read_news"));
    proxy.start();
    eventually(|| proxy.tools("/sites/acme/mcp").contains_key("read_news"));
}

#[test]
fn a_segment_that_was_begun_under_a_clock_far_ahead_is_followed_by_todays() {
    let mut proxy = Proxy::before(&Site::start(), "");
    proxy.stop(Signal::TERM);
    std::fs::rename(&proxy.segments()[0], proxy.path("data/audit/00000000000001-2099-01-01.jsonl")).unwrap();
    proxy.start();
    proxy.records("start", 2);
    assert!(!proxy.segments().last().unwrap().to_str().unwrap().contains("2099"));
    proxy.ok("audit verify");
}
