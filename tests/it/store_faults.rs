//! A store that is emptied, refuses writes or is out of reach lifts no stop.

use rustix::process::Signal;

use crate::cluster::nodes;
use crate::support::*;

const OTHER: &str = "other-5Jd8Wm3Qx7Rt2Vb6";

fn config(site: &Site, redis: &Redis) -> String {
    format!("{}{}[callers.other]\ntokens = [\"{OTHER}\"]\nsites = [\"*\"]", site.config("acme"), redis.config())
}

#[test]
fn a_node_puts_back_what_the_store_has_lost_and_says_so() {
    for is_stopped in [false, true] {
        let (site, Some(redis)) = (Site::start(), Redis::if_installed()) else { return };
        let mut node = Proxy::new(&config(&site, &redis), "").started();
        let elsewhere = Proxy::new(&config(&site, &redis), "");
        for line in ["freeze --caller other", "unfreeze --caller other", "token revoke other", "freeze --site acme"] {
            elsewhere.ok(line);
        }
        eventually(|| node.code("write_post") == "frozen");
        let ran = site.ran().len();
        if is_stopped {
            node.stop(Signal::KILL);
            redis.run("FLUSHALL");
            node.start();
        } else {
            redis.run("FLUSHALL");
        }
        assert!(node.records("store_loss", 1)[0]["detail"].as_str().unwrap().contains("1 freeze, 1 revocation"));
        let newcomer = Proxy::new(&config(&site, &redis), "").started();
        for node in [&node, &newcomer] {
            assert_eq!((node.code("write_post"), node.status_for(OTHER, "acme")), ("frozen".into(), 401));
        }
        assert_eq!(site.ran().len(), ran);
        let status = node.run("status");
        assert!(status.status == 1 && status.out.contains("lost"), "{status:?}");
        elsewhere.ok("unfreeze --site acme");
        eventually(|| node.code("write_post") == "ok");
    }
}

#[test]
fn a_freeze_that_was_lifted_while_a_node_was_stopped_stays_lifted() {
    let (site, Some(redis)) = (Site::start(), Redis::if_installed()) else { return };
    let [first, mut second] = nodes(&site, &redis, "");
    first.ok("freeze");
    eventually(|| second.code("write_post") == "frozen");
    second.stop(Signal::KILL);
    first.ok("unfreeze");
    second.start();
    eventually(|| second.code("write_post") == "ok");
    assert!(second.records("store_loss", 0).is_empty());
}

#[test]
fn a_node_that_has_never_read_the_controls_serves_nothing() {
    let (site, Some(mut redis)) = (Site::start(), Redis::if_installed()) else { return };
    Proxy::new(&config(&site, &redis), "").ok("token revoke other");
    redis.stop();
    let node = Proxy::new(&config(&site, &redis), "").started();
    let console = get(&format!("{}/console", node.url)).status;
    assert_eq!([node.status_for(OTHER, "acme"), node.status_for(TOKEN, "acme"), console, node.readiness()], [503; 4]);
    redis.start();
    eventually(|| node.readiness() == 200);
    assert_eq!([OTHER, TOKEN].map(|token| node.status_for(token, "acme")), [401, 200]);
}

#[test]
fn a_store_that_refuses_writes_is_down() {
    let (site, Some(redis)) = (Site::start(), Redis::if_installed()) else { return };
    let node = Proxy::new(&config(&site, &redis), "[tools.write_many]\nbudget = \"1000/day\"").started();
    let demote = format!("REPLICAOF 127.0.0.1 {}", free_port());
    for (fault, cure) in [(demote.as_str(), "REPLICAOF NO ONE"), ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0")] {
        eventually(|| node.code("write_many") == "ok");
        redis.run(fault);
        assert_eq!(node.code("write_many"), "store_unavailable", "{fault}");
        eventually(|| node.code("write_post") == "store_unavailable" && node.metric("sitewarden_store_up") == 0.0);
        assert_eq!((node.code("read_post"), node.run("freeze").status), ("ok".into(), 1));
        redis.run(cure);
    }
}

#[test]
fn a_node_whose_knowledge_is_old_refuses_writes() {
    let (site, Some(redis)) = (Site::start(), Redis::if_installed()) else { return };
    let node = Proxy::new(&config(&site, &redis), "").started();
    assert_eq!(node.code("write_post"), "ok");
    redis.run("CLIENT PAUSE 30000");
    eventually(|| node.code("write_post") == "store_unavailable");
    assert_eq!(node.code("read_post"), "ok");
}

#[test]
#[cfg(target_os = "linux")]
fn names_that_do_not_resolve_hold_up_neither_a_freeze_nor_another_site() {
    let site = Site::start();
    let slow = |index| {
        site.config_with(&format!("slow{index}"), "", "insecure_http = true")
            .replace("127.0.0.1", &format!("site{index}.slow.test"))
    };
    let mut proxy = Proxy::new(
        &(site.config("acme").replace("127.0.0.1", "localhost") + &(0..100).map(slow).collect::<String>()),
        "",
    );
    let (resolver, flag) = (proxy.path("slow_dns.so"), proxy.path("sitewarden.toml"));
    let definitions = ["-DSUFFIX=\".slow.test\"".into(), "-DDELAY=600".into(), format!("-DFLAG={flag:?}")];
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rig/slow_dns.c");
    let built = std::process::Command::new("cc")
        .args(["-shared", "-fPIC", source, "-ldl", "-o"])
        .arg(&resolver)
        .args(definitions)
        .status();
    assert!(built.unwrap().success());
    proxy.env.push(("LD_PRELOAD", resolver.to_str().unwrap().into()));
    proxy.start();
    // This begins a lookup for every site, and none of them ends.
    proxy.tools("/mcp");
    assert_eq!(proxy.code("write_post"), "ok");
    proxy.ok("freeze");
    eventually(|| proxy.code("write_post") == "frozen");
    assert_eq!(proxy.metric("sitewarden_site_up{site=\"acme\"}"), 1.0);
}

#[test]
fn a_freeze_that_has_been_confirmed_outlasts_a_store_that_is_emptied_at_once() {
    let (site, Some(redis)) = (Site::start(), Redis::if_installed()) else { return };
    let [first, second] = nodes(&site, &redis, "");
    first.ok("freeze");
    redis.run("FLUSHALL");
    eventually(|| [&first, &second].iter().any(|node| node.audit_log().contains("store_loss")));
    assert_eq!(second.code("write_post"), "frozen");
}

#[test]
fn an_approval_that_a_failover_brings_back_does_not_run_again() {
    let (site, Some(redis)) = (Site::start(), Redis::if_installed()) else { return };
    let node = Proxy::new(&config(&site, &redis), "approve = [\"send_mail\"]").started();
    node.ok(&format!("approval approve {}", crate::approvals::ask(&node, "send_mail", json!({}))));
    redis.copy_to_database_1();
    assert_eq!(node.code("send_mail"), "ok");
    redis.run("SWAPDB 0 1");
    assert_eq!(node.code("send_mail"), "approval_required");
    assert_eq!(site.ran().len(), 1);
}

#[test]
fn a_freeze_does_not_go_to_a_new_store_because_of_a_typo() {
    let (site, Some(redis)) = (Site::start(), Redis::if_installed()) else { return };
    let node = Proxy::new(&config(&site, &redis), "").started();
    for (right, wrong) in [("[store]", "[stroe]"), ("url = \"redis", "ulr = \"redis")] {
        node.configure(&config(&site, &redis).replace(right, wrong));
        let ran = node.run("freeze");
        assert!(ran.status != 0 && ran.err.contains("must be mended first"), "{ran:?}");
    }
}
