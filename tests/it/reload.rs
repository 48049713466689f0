//! Reloading and stopping.

use rustix::process::Signal;

use crate::support::*;

const OTHER: &str = "other-Jx4Tn8Qw2Ls6Vb9K";

#[test]
fn a_saved_policy_applies_and_a_broken_one_does_not() {
    let proxy = Proxy::before(&Site::start(), "");
    proxy.write("policies/own.toml", "extends = [\"base\"]\ndeny = [\"write_post\"]");
    eventually(|| proxy.call("write_post", json!({})).code() == "tool_off");
    proxy.write("policies/own.toml", "extends = [\"base\"]\ndney = [\"write_post\"]");
    eventually(|| proxy.metric(r#"sitewarden_config_reloads_total{result="error"}"#) > 0.0);
    assert_eq!(proxy.call("write_post", json!({})).code(), "tool_off");
}

#[test]
fn a_broken_main_file_takes_nothing_from_the_files_that_it_includes() {
    let proxy = Proxy::new("include = [\"more.toml\"]", "");
    proxy.write(
        "more.toml",
        &format!("{}[callers.other]\ntokens = [\"{OTHER}\"]\nsites = [\"*\"]", Site::start().config("acme")),
    );
    let proxy = proxy.started();
    proxy.configure("include = [\"more.toml\"");
    proxy.reload();
    assert_eq!([TOKEN, OTHER].map(|token| proxy.status_for(token, "acme")), [200, 200]);
}

#[test]
fn access_is_taken_away_even_while_another_file_is_broken() {
    let site = Site::start();
    let config = |sites: &str| {
        format!(
            "{}{}[callers.other]\ntokens = [\"{OTHER}\"]\nsites = {sites}",
            site.config("acme"),
            site.config("shop")
        )
    };
    let proxy = Proxy::new(&config(r#"["*"]"#), "").started();
    proxy.write("policies/broken.toml", "max_level = 3");
    proxy.configure(&config(r#"["*", "!acme"]"#));
    proxy.reload();
    assert_eq!(["acme", "shop"].map(|id| proxy.status_for(OTHER, id)), [404, 200]);
}

#[test]
fn a_write_in_flight_outlives_a_reload_and_sigterm() {
    let site = Site::start();
    let mut proxy = Proxy::before(&site, "");
    site.hold(true);
    in_parallel(2, |index| {
        if index == 0 {
            return assert_eq!(proxy.call("write_post", json!({})).code(), "ok");
        }
        eventually(|| site.ran().len() == 1);
        proxy.reload();
        proxy.signal(Signal::TERM);
        eventually(|| get(&format!("{}/readyz", proxy.admin)).status == 503);
        site.hold(false);
    });
    assert_eq!(proxy.stop(Signal::TERM), Some(0));
    assert_eq!(proxy.records("call", 1)[0]["outcome"], "ok");
}

#[test]
fn a_start_waits_for_a_port_that_is_about_to_be_free_and_names_one_that_is_not() {
    let mut proxy = Proxy::new("", "");
    let taken = std::net::TcpListener::bind(proxy.url.trim_start_matches("http://")).unwrap();
    let ran = proxy.run("serve");
    assert!(ran.status == 1 && ran.err.contains("`listen`"), "{ran:?}");
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        drop(taken);
    });
    proxy.start();
    assert_eq!(proxy.status_for(TOKEN, "none"), 404);
}
