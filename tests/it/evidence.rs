//! The log as evidence: loss shows, an auditor can check it, and it answers an incident's questions.

use std::fs;

use rustix::process::Signal;
use sha2::{Digest, Sha256};

use crate::cluster::nodes;
use crate::support::*;

fn stopped_after_calls() -> Proxy {
    let mut proxy = Proxy::before(&Site::start(), "");
    for text in ["first", "ada@mail.example", "last"] {
        proxy.call("write_post", json!({"text": text}));
    }
    proxy.stop(Signal::TERM);
    proxy
}

fn without_last_lines(text: &str, count: usize) -> String {
    text.split_inclusive('\n').take(text.lines().count() - count).collect()
}

/// Verifies with the public key alone, where there is no configuration.
pub fn audit(proxy: &Proxy) -> Value {
    let (key, elsewhere) = (proxy.ok("audit key"), tempfile::tempdir().unwrap());
    let dir = proxy.path("data/audit");
    let mut verify =
        proxy.command(&["audit", "verify", "--json", "--public-key", key.trim(), "--dir", dir.to_str().unwrap()]);
    serde_json::from_slice(&verify.current_dir(&elsewhere).output().unwrap().stdout).unwrap()
}

#[test]
fn a_cut_or_removed_log_is_missed_until_someone_has_looked() {
    let losses: [fn(&Proxy); 3] = [
        |proxy| fs::write(&proxy.segments()[0], without_last_lines(&proxy.audit_log(), 3)).unwrap(),
        |proxy| fs::remove_file(&proxy.segments()[0]).unwrap(),
        |proxy| fs::remove_dir_all(proxy.path("data/audit")).unwrap(),
    ];
    let is_missed = |proxy: &Proxy| proxy.run("status").out.contains("have gone from the audit log");
    for lose in losses {
        let mut proxy = stopped_after_calls();
        lose(&proxy);
        assert_eq!(proxy.run("audit verify").status, 1);
        for _ in 0..2 {
            proxy.start();
            assert!(is_missed(&proxy) && proxy.run("status").status == 1);
            proxy.stop(Signal::TERM);
        }
        assert_eq!(proxy.run("audit verify").status, 1);
        fs::remove_file(proxy.path("data/audit.loss")).unwrap();
        proxy.start();
        proxy.ok("status");

        let running = Proxy::before(&Site::start(), "");
        (0..3).for_each(|_| _ = running.call("write_post", json!({})));
        running.records("call", 3);
        lose(&running);
        eventually(|| is_missed(&running));
        assert_eq!(running.code("write_post"), "ok");
    }
}

#[test]
fn a_loss_hides_no_later_change() {
    let mut proxy = stopped_after_calls();
    fs::write(&proxy.segments()[0], without_last_lines(&proxy.audit_log(), 2)).unwrap();
    proxy.start();
    proxy.call("read_post", json!({}));
    proxy.stop(Signal::TERM);
    let says_rest_is_whole =
        || [proxy.report("audit verify"), audit(&proxy)].map(|one| one.to_string().contains("is whole up to"));
    assert_eq!(says_rest_is_whole(), [true; 2]);
    let later = proxy.segments().remove(1);
    fs::write(&later, fs::read_to_string(&later).unwrap().replace("\"agent\"", "\"other\"")).unwrap();
    assert_eq!(says_rest_is_whole(), [false; 2]);
}

#[test]
fn an_auditor_sees_every_change_but_an_erasure() {
    let proxy = stopped_after_calls();
    proxy.ok("audit erase --person ada@mail.example");
    proxy.ok("freeze");
    let verdict = audit(&proxy);
    assert_eq!([&verdict["ok"], &verdict["erased"], &verdict["unsigned"]], [&json!(true), &json!(2), &json!(0)]);
    let (segment, log) = (proxy.segments().remove(0), proxy.audit_log());
    let [call, erased] = ["\"last\"", "\"erased\""].map(|text| log.lines().find(|line| line.contains(text)).unwrap());
    let stripped = format!(
        "{},\"erased\"{}",
        call.split_once(",\"salt\"").unwrap().0,
        erased.split_once(",\"erased\"").unwrap().1
    );
    for forged in [
        log.replace("\"agent\"", "\"other\""),
        log.replace("\"first\"", "\"other\""),
        log.replace(call, &stripped),
        without_last_lines(&log, 1),
        format!("{log}{}\n", log.lines().last().unwrap()),
    ] {
        fs::write(&segment, forged).unwrap();
        assert_eq!(audit(&proxy)["ok"], false);
    }
    fs::write(&segment, &log).unwrap();
    let others = stopped_after_calls();
    assert_eq!(proxy.run(&format!("audit verify --public-key {}", others.ok("audit key").trim())).status, 1);
    fs::remove_file(segment.with_extension("checkpoint")).unwrap();
    assert_eq!(audit(&proxy)["ok"], false);
}

#[test]
fn a_forged_record_is_never_signed() {
    let mut proxy = stopped_after_calls();
    let segment = proxy.segments().remove(0);
    fs::write(&segment, proxy.audit_log().replace("\"agent\"", "\"other\"")).unwrap();
    fs::remove_file(segment.with_extension("checkpoint")).unwrap();
    proxy.start();
    proxy.stop(Signal::TERM);
    assert_eq!(audit(&proxy)["ok"], false);
}

#[test]
fn a_running_server_signs_its_own_records_and_those_of_commands() {
    let proxy = Proxy::before(&Site::start(), "");
    proxy.call("write_post", json!({"text": "ada@mail.example"}));
    for command in ["freeze", "audit erase --person ada@mail.example", "unfreeze"] {
        proxy.ok(command);
        proxy.call("read_post", json!({}));
    }
    proxy.records("call", 4);
    eventually(|| audit(&proxy)["records"] == proxy.audit_log().lines().count());
}

#[test]
fn records_say_which_token_and_policy_and_a_reload_what_it_changed() {
    let site = Site::start();
    let proxy = Proxy::new(&format!("baseline = [\"company\"]\n{}", site.config("acme")), "");
    proxy.write("policies/company.toml", "deny = [\"send_mail\"]");
    let proxy = proxy.started();
    proxy.call("send_mail", json!({}));
    proxy.configure(&(site.config("acme") + &site.config("beta")));
    let reload = proxy.records("reload", 1).remove(0);
    proxy.call("send_mail", json!({}));
    let (calls, start) = (proxy.records("call", 2), proxy.records("start", 1).remove(0));
    assert_eq!([&calls[0]["policy"], &calls[1]["policy"]], [&start["policy"], &reload["policy"]]);
    assert!(start["policy"] != reload["policy"] && start["policy"] == reload["previous_policy"]);
    let digest = |text: &str| hex::encode(&Sha256::digest(text)[..6]);
    assert_eq!(
        reload["files"],
        json!({"policies/company.toml": null, "sitewarden.toml": digest(&proxy.read("sitewarden.toml"))})
    );
    let detail = reload["detail"].as_str().unwrap();
    assert!(
        detail.contains("baseline was company, and is now empty") && detail.contains("Sites added: beta"),
        "{detail}"
    );
    assert_eq!(calls[0]["token"], digest(TOKEN));
}

#[test]
fn a_search_takes_selectors_origins_tokens_and_text() {
    let mut proxy = Proxy::before(&Site::start(), "[groups]\nmail = [\"send_*\"]");
    for tool in ["read_post", "write_post", "send_mail"] {
        proxy.call(tool, json!({"text": format!("Grüße\nfrom {tool}")}));
    }
    proxy.stop(Signal::TERM);
    let token = format!("--token {}", hex::encode(Sha256::digest(TOKEN)));
    for (filter, tools) in [
        ("--tool *_post", "read_post write_post"),
        ("--tool group:mail", "send_mail"),
        ("--tool level:mutating_with_dry_run", "write_post send_mail"),
        ("--ip 127.0.0.1 --text SEND_M", "send_mail"),
        ("--ip 192.0.2.0/24", ""),
        (&token, "read_post write_post send_mail"),
    ] {
        let found = proxy.report(&format!("audit search {filter}"));
        assert_eq!(
            Vec::from_iter(found.as_array().unwrap().iter().map(|one| one["tool"].as_str().unwrap())).join(" "),
            tools
        );
    }
    for (filter, hint) in [("--caller agnet", "agent"), ("--tool group:mial", "mail"), ("--subject agent", "--caller")]
    {
        assert!(proxy.run(&format!("audit search {filter} --json")).err.contains(hint), "{filter}");
    }
}

#[test]
fn several_nodes_logs_are_merged_by_time() {
    let (site, Some(redis)) = (Site::start(), Redis::if_installed()) else { return };
    let nodes = nodes(&site, &redis, "");
    for turn in 0..6 {
        nodes[turn % 2].call("read_post", json!({"turn": turn}));
        nodes[turn % 2].records("call", turn / 2 + 1);
    }
    let found =
        nodes[0].report(&format!("audit search --dir data/audit --dir {}", nodes[1].path("data/audit").display()));
    assert_eq!(
        Vec::from_iter(found.as_array().unwrap().iter().map(|one| one["arguments"]["turn"].clone())),
        [0, 1, 2, 3, 4, 5]
    );
}
