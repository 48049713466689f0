//! The fleet endpoint.

use crate::support::*;

fn fleet(more: &str) -> ([Site; 3], Proxy) {
    let sites = [(); 3].map(|()| Site::start());
    let config = sites[0].config_with("acme", "tags = [\"retail\"]", "")
        + &sites[1].config("bakery")
        + &sites[2].config_with("shop", "tags = [\"retail\"]", "");
    (sites, Proxy::new(&(config + more), "").started())
}

fn results(answer: &Answer) -> Vec<(String, bool)> {
    let results = answer.result()["structuredContent"]["results"].take();
    results.as_array().unwrap().iter().map(|one| (one["site"].as_str().unwrap().into(), one["ok"] == true)).collect()
}

#[test]
fn a_tool_is_listed_once_and_goes_to_the_site_that_is_named() {
    let (sites, proxy) = fleet("");
    assert_eq!(proxy.tools("/mcp")["write_post"]["inputSchema"]["required"], json!(["site"]));
    let answer = proxy.call_as(TOKEN, "/mcp", "write_post", json!({"site": "bakery", "text": "Hello"}));
    assert_eq!(answer.result()["structuredContent"]["_site"], "bakery");
    assert_eq!(sites.each_ref().map(Site::ran), [vec![], vec![json!({"text": "Hello"})], vec![]]);
}

#[test]
fn a_write_goes_to_exactly_one_site() {
    let (sites, proxy) = fleet("");
    for site in [json!("all"), json!("tag:retail"), json!("acme,shop"), json!(["acme"]), Value::Null] {
        assert_eq!(
            proxy.call_as(TOKEN, "/mcp", "write_post", json!({"site": site})).code(),
            "invalid_argument",
            "{site}"
        );
    }
    assert!(sites.iter().all(|site| site.ran().is_empty()));
}

#[test]
fn a_read_fans_out_and_a_slow_site_holds_up_no_other() {
    let (sites, proxy) = fleet("[limits]\nfanout_timeout = \"3s\"");
    let read = |site| results(&proxy.call_as(TOKEN, "/mcp", "read_post", json!({"site": site})));
    eventually(|| read("tag:retail") == [("acme".into(), true), ("shop".into(), true)]);
    sites[1].hold(true);
    assert_eq!(read("all"), [("acme".into(), true), ("bakery".into(), false), ("shop".into(), true)]);
}

#[test]
fn a_tool_with_its_own_site_argument_keeps_it() {
    let site = Site::start();
    site.inside().tools[0]["inputSchema"]["properties"]["site"] = json!({"type": "integer"});
    let proxy = Proxy::before(&site, "");
    assert_eq!(proxy.tools("/mcp")["read_post"]["inputSchema"]["required"], json!(["target_site"]));
    assert_eq!(proxy.call_as(TOKEN, "/mcp", "read_post", json!({"target_site": "acme", "site": 2})).code(), "ok");
    assert_eq!(site.ran(), [json!({"site": 2})]);
}

#[test]
fn a_stored_catalog_is_listed_while_its_site_is_out_of_reach() {
    let (sites, mut proxy) = fleet("");
    let before = proxy.tools("/mcp");
    proxy.stop(rustix::process::Signal::TERM);
    sites.iter().for_each(|site| site.inside().password.clear());
    proxy.start();
    assert_eq!(proxy.tools("/mcp"), before);
}
