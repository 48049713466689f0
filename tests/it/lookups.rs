//! What Sitewarden asks a site for its own information is a call like any other.

use crate::support::*;

const OPERATOR: &str = "oncall-3Nf8Rk2Wq7Xc5Tb9";
const ASKS_FOR_SCHEMA: &str = "[tools.write_rows]\nitems = [\"ids\"]\nmax_per_call = 10";

fn adapter(of_site: &str) -> (Site, Proxy) {
    let site = Site::start();
    site.inside().tools.extend(["mcp-adapter-discover-abilities", "mcp-adapter-get-ability-info"].map(tool));
    site.inside().data.insert("mcp-adapter-discover-abilities", json!({"abilities": [{"name": "read_rows"}]}));
    let operator = format!("[operators.oncall]\ntokens = [\"{OPERATOR}\"]\nrole = \"viewer\"\nsites = [\"*\"]");
    let proxy = Proxy::new(&(site.config_with("acme", of_site, "") + &operator), ASKS_FOR_SCHEMA).started();
    (site, proxy)
}

fn dispatch(proxy: &Proxy) -> Answer {
    proxy.call("mcp-adapter-execute-ability", json!({"ability_name": "write_rows", "parameters": {"ids": [1]}}))
}

#[test]
fn nothing_reaches_a_site_whose_calls_are_all_frozen() {
    let (site, proxy) = adapter("");
    proxy.ok("freeze --all-calls");
    eventually(|| proxy.metric("sitewarden_freezes") == 1.0);
    for (path, arguments) in [("/sites/acme/mcp", json!({})), ("/mcp", json!({"site": "acme"}))] {
        let described = proxy.call_as(TOKEN, path, "sitewarden_context", arguments).result();
        assert!(described["structuredContent"]["incomplete"][0].as_str().unwrap().contains("frozen"));
    }
    assert_eq!(dispatch(&proxy).code(), "frozen");
    let cookie = proxy.form("/console/sign-in", "", &[("token", OPERATOR)]);
    let page =
        send(client().get(format!("{}/console/sites/acme", proxy.url)).header("cookie", cookie.cookie())).unwrap();
    assert!(page.text.contains("could not be listed (frozen)"));
    proxy.run("site review");
    proxy.run("doctor");
    assert_eq!(site.ran(), [] as [Value; 0]);
}

#[test]
fn lookups_wait_in_the_queue_and_are_shared_and_recorded() {
    let (site, proxy) = adapter("max_concurrency = 1");
    site.hold(true);
    std::thread::scope(|scope| {
        scope.spawn(|| proxy.code("read_post"));
        eventually(|| site.ran().len() == 1);
        let asking = scope.spawn(|| in_parallel(30, |_| proxy.call("sitewarden_context", json!({})).result()));
        eventually(|| proxy.metric("sitewarden_calls_queued") == 1.0);
        assert_eq!(site.ran().len(), 1);
        site.hold(false);
        assert!(
            asking
                .join()
                .unwrap()
                .iter()
                .all(|one| one["structuredContent"]["safety_levels"]["read_rows"] == "readonly")
        );
    });
    assert_eq!(dispatch(&proxy).code(), "ok");

    let records = proxy.records("call", 34);
    let lookups: Vec<_> = records.iter().filter(|record| record["lookup"] == true).collect();
    assert_eq!((site.ran().len(), lookups.len()), (4, 2));
    assert!(lookups.iter().all(|lookup| records.iter().any(|parent| parent["request_id"] == lookup["parent"])));
}
