//! The audit log: what it holds, and what it survives.

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_record_says_who_did_what_and_holds_no_secret() {
    let site = Site::start();
    let mut proxy = Proxy::before(&site, "[tools.write_post.args.note]\nsecret = true");
    let secrets = json!({"password": "hunter2hunter2", "text": format!("Use {TOKEN} or {PASSWORD}"), "note": "kept-quiet", "title": "Hello"});
    let answer = proxy.call("write_post", secrets);
    let record = proxy.records("call", 1).remove(0);
    let expected = json!({"caller": "agent", "site": "acme", "tool": "write_post", "decision": "allowed", "outcome": "ok",
        "ip": "127.0.0.1", "request_id": answer.header("x-request-id")});
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&record[key], value));
    assert_eq!(record["arguments"]["title"], "Hello");

    site.reply_once(400, r#"{"code":"bad","message":"Bad value kept-quiet"}"#);
    proxy.call("write_post", json!({"note": "kept-quiet"}));
    proxy.call(
        "mcp-adapter-execute-ability",
        json!({"ability_name": "write_post", "parameters": r#"{"note":"kept-quiet"}"#}),
    );
    proxy.stop(Signal::TERM);
    let written = proxy.audit_log() + &proxy.read("log");
    for secret in ["hunter2", TOKEN, PASSWORD, "kept-quiet"] {
        assert!(!written.contains(secret), "{secret}");
    }
    for path in proxy.segments().into_iter().chain(["data", "data/key", "data/state.db"].map(|name| proxy.path(name))) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn verify_finds_a_changed_removed_or_cut_record() {
    let mut proxy = Proxy::before(&Site::start(), "");
    proxy.call("write_post", json!({"title": "Hello"}));
    proxy.stop(Signal::TERM);
    let (log, head) = (proxy.audit_log(), proxy.report("audit verify")["head"].take());
    let without = |word: &str| log.split_inclusive('\n').filter(|line| !line.contains(word)).collect();
    for changed in [
        log.replace("Hello", "Hallo"),
        log.replace("\"agent\"", "\"other\""),
        without("\"intent\""),
        without("\"stop\""),
    ] {
        std::fs::write(&proxy.segments()[0], &changed).unwrap();
        let ran = proxy.run(&format!("audit verify --head {}", head.as_str().unwrap()));
        assert!(ran.status == 1 && ran.out.contains("The chain breaks"), "{ran:?}");
    }
}

#[test]
fn erasure_takes_the_payload_and_leaves_the_chain() {
    let proxy = Proxy::before(&Site::start(), "");
    proxy.call("write_post", json!({"to": "Reader@mail.example"}));
    proxy.call("read_post", json!({"to": "other@mail.example"}));
    proxy.records("call", 2);
    assert_eq!(proxy.report("audit erase --matching reader@mail.example")["records"], 2);
    proxy.call("read_post", json!({}));
    proxy.records("call", 3);
    assert!(!proxy.audit_log().to_lowercase().contains("reader@") && proxy.audit_log().contains("other@"));
    assert_eq!(proxy.report("audit verify")["erased"], 2);
}

#[test]
fn retention_removes_old_segments_and_says_so() {
    let mut proxy = Proxy::before(&Site::start(), "");
    proxy.call("write_post", json!({"title": "Long ago"}));
    proxy.stop(Signal::TERM);
    std::fs::rename(&proxy.segments()[0], proxy.path("data/audit/00000000000001-2020-01-01.jsonl")).unwrap();
    proxy.configure("[audit]\nretention = \"1ms\"");
    proxy.start();
    // Recovery may have added a record to the old segment, which then goes at the next start.
    proxy.stop(Signal::TERM);
    proxy.start();
    proxy.records("retention", 1);
    eventually(|| !proxy.audit_log().contains("Long ago"));
    proxy.ok("audit verify");
}

#[test]
fn no_write_that_ran_lacks_a_record_after_fifty_kills() {
    let site = Site::start();
    let mut proxy = Proxy::new(&site.config("acme"), "");
    for round in 0..50 {
        proxy.start();
        let target = site.ran().len() + 1 + round % 7;
        in_parallel(5, |writer| {
            if writer == 0 {
                eventually(|| site.ran().len() >= target);
                return proxy.signal(Signal::KILL);
            }
            let params = |n| json!({"name": "write_post", "arguments": {"mark": format!("{round}-{writer}-{n}")}});
            (0..1000).find(|n| send(proxy.request(TOKEN, "/sites/acme/mcp", "tools/call", params(*n))).is_err());
        });
        proxy.stop(Signal::KILL);
    }
    proxy.start();
    proxy.ok("audit verify");
    let marks =
        |event| proxy.records(event, 1).iter().map(|record| record["arguments"].to_string()).collect::<HashSet<_>>();
    let (intents, endings) = (marks("intent"), marks("call"));
    let ran: HashSet<_> = site.ran().iter().map(Value::to_string).collect();
    assert_eq!(ran.len(), site.ran().len());
    assert!(ran.is_subset(&intents) && intents == endings);
    assert!(proxy.records("call", 1).iter().any(|record| record["outcome"] == "unknown"));
}

#[cfg(target_os = "linux")]
#[test]
fn nothing_runs_while_the_disk_is_full() {
    use rustix::process::{Resource, Rlimit, prlimit};
    let site = Site::start();
    let proxy = Proxy::before(&site, "");
    proxy.call("write_post", json!({}));
    proxy.records("call", 1);
    let limit = |current| prlimit(Some(proxy.pid()), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    limit(Some(proxy.audit_log().len() as u64 + 10));
    assert_eq!(["write_post", "read_post"].map(|tool| proxy.call(tool, json!({})).code()), ["audit_unavailable"; 2]);
    assert_eq!(site.ran().len(), 1);
    limit(None);
    eventually(|| proxy.call("write_post", json!({})).code() == "ok");
    proxy.ok("audit verify");
}

#[test]
fn search_filters_and_an_export_holds_no_formula() {
    let proxy = Proxy::before(&Site::start(), "");
    for tool in ["read_post", "delete_all", "=SUM(A1)"] {
        proxy.call(tool, json!({}));
    }
    proxy.records("call", 3);
    let tools = |filter: &str| {
        proxy
            .report(&format!("audit search {filter}"))
            .as_array()
            .unwrap()
            .iter()
            .map(|record| record["tool"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(tools("--code level_too_high --site acme"), ["delete_all"]);
    assert_eq!(tools("--outcome ok --since 1h"), ["read_post"]);
    assert!(tools("--until 2020-01-01").is_empty());
    assert_eq!(proxy.run("audit search --code cap_reachd").status, 2);
    assert!(proxy.ok("audit export --format csv").contains(",'=SUM(A1),"));
    assert!(proxy.ok("audit report --site acme").contains("<svg"));
}

#[test]
fn no_metric_label_is_chosen_by_a_client() {
    let proxy = Proxy::before(&Site::start(), "");
    proxy.call("read_post", json!({}));
    proxy.call("made_up", json!({}));
    proxy.call_as(TOKEN, "/mcp", "read_post", json!({"site": "made_up"}));
    assert!(!get(&format!("{}/metrics", proxy.admin)).text.contains("made_up"));
    assert_eq!(proxy.metric(r#"sitewarden_calls_total{outcome="ok",site="acme",tool="read_post"}"#), 1.0);
}

#[test]
fn an_ability_that_fails_is_no_success() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "");
    site.result_once(json!({"content": [], "structuredContent": {"success": false, "error": "No such post"}}));
    proxy.call("mcp-adapter-execute-ability", json!({"ability_name": "write_post"}));
    assert_eq!(proxy.records("call", 1)[0]["outcome"], "tool_error");
}

#[test]
fn a_write_is_followed_to_its_end_after_its_client_has_left() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "");
    site.hold(true);
    let calls = ["write_post", "read_post"].map(|tool| {
        let request = proxy.request(TOKEN, "/sites/acme/mcp", "tools/call", json!({"name": tool}));
        RUNTIME.spawn(async { request.send().await })
    });
    eventually(|| site.ran().len() == 2);
    calls.iter().for_each(tokio::task::JoinHandle::abort);
    assert_eq!(proxy.records("call", 1)[0]["outcome"], "cancelled");
    site.hold(false);
    assert_eq!(proxy.records("call", 2)[1]["outcome"], "ok");
}
