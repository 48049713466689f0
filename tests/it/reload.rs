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

#[test]
fn whatever_tightens_lands_while_a_file_is_broken_and_whatever_loosens_waits() {
    const OPERATOR: &str = "oncall-3Nf8Rk2Wq7Xc5Tb9";
    const OTHER: &str = "other-5Jd8Wm3Qx7Rt2Vb6";
    for (file, text) in [
        ("policies/draft.toml", "deny = ["),
        ("policies/draft.toml", "max_levl = 1"),
        ("sites/new.toml", "[sites.new]\nupstreams = 3"),
    ] {
        let site = Site::start();
        let config = |sites: &str, role: &str| {
            format!(
                "include = [\"sites/*.toml\"]\n{}{}[callers.other]\ntokens = [\"{OTHER}\"]\nsites = {sites}\n\
                 [operators.oncall]\ntokens = [\"{OPERATOR}\"]\nrole = \"{role}\"\nsites = [\"*\"]",
                site.config("acme"),
                site.config("shop")
            )
        };
        let proxy = Proxy::new(&config("[\"*\"]", "admin"), "deny = [\"send_mail\"]").started();
        let signed_in = proxy.form("/console/sign-in", "", &[("token", OPERATOR)]);
        proxy.write(file, text);
        proxy.configure(&config("[\"acme\"]", "viewer"));
        proxy.write(
            "policies/own.toml",
            "extends = [\"base\"]\ndeny = [\"write_post\"]\n[tools.write_many]\nmax_per_call = 1",
        );
        proxy.reload();

        assert_eq!(proxy.metric("sitewarden_config_ok"), 0.0);
        assert_eq!(["acme", "shop"].map(|site| proxy.status_for(OTHER, site)), [200, 404], "{text}");
        assert_eq!(
            ["write_post", "send_mail", "read_post"].map(|tool| proxy.code(tool)),
            ["tool_off", "tool_off", "ok"]
        );
        assert_eq!(proxy.call("write_many", json!({"ids": [1, 2]})).code(), "cap_reached");
        let page =
            send(client().get(format!("{}/console", proxy.url)).header("cookie", signed_in.cookie())).unwrap().text;
        let key = between(&page, "name=\"form_key\" value=\"", "\"");
        assert_eq!(proxy.form("/console/freezes", signed_in.cookie(), &[("form_key", key)]).status, 403);
        std::fs::remove_file(proxy.path(file)).unwrap();
        eventually(|| proxy.code("send_mail") == "ok");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_policy_that_is_being_rewritten_in_place_is_not_loaded_in_part() {
    use std::io::Write;
    let whole = "max_level = \"destructive_send\"\ndeny = [\"write_post\"]\n";
    // It is empty, or sound and without its `deny`; and its writer holds it open, or will open it again.
    for (written, is_held_open) in [(0, true), (0, false), (whole.find("deny").unwrap(), true)] {
        let site = Site::start();
        let proxy = Proxy::new(&format!("baseline = [\"company\"]\n{}", site.config("acme")), "");
        proxy.write("policies/company.toml", whole);
        let (proxy, (start, rest)) = (proxy.started(), whole.split_at(written));
        let mut file = std::fs::File::create(proxy.path("policies/company.toml")).unwrap();
        file.write_all(start.as_bytes()).unwrap();
        let file = is_held_open.then_some(file);
        eventually(|| proxy.metric("sitewarden_config_reloads_total") > 0.0);
        proxy.reload();
        assert_eq!(proxy.code("write_post"), "tool_off", "{start:?}");

        let mut file = file.unwrap_or_else(|| std::fs::File::create(proxy.path("policies/company.toml")).unwrap());
        file.write_all(rest.replace("write_post", "write_many").as_bytes()).unwrap();
        drop(file);
        eventually(|| proxy.code("write_post") == "ok");
        assert_eq!(proxy.code("write_many"), "tool_off");
    }
}

#[test]
fn a_queued_write_meets_the_limits_that_were_loaded_while_it_waited() {
    let (filter, ids) = (json!({"filter": {"matches": 500}}), json!({"ids": [1, 2, 3]}));
    for (arguments, policy, code) in [
        (&filter, "[tools.write_many]\nmax_per_call = 2", "overloaded"),
        (&filter, "[tools.write_many]\nbudget = \"2/day\"", "overloaded"),
        (&ids, "[tools.write_many]\nmax_per_call = 2", "cap_reached"),
        (&ids, "approve = [\"write_many\"]", "overloaded"),
        (&ids, "[tools.write_many]\nmax_per_call = 3", "ok"),
    ] {
        let site = Site::start();
        let proxy = Proxy::new(&site.config_with("acme", "max_concurrency = 1", ""), "").started();
        site.hold(true);
        std::thread::scope(|scope| {
            scope.spawn(|| proxy.code("write_post"));
            eventually(|| site.ran().len() == 1);
            let queued = scope.spawn(|| proxy.call("write_many", arguments.clone()).code());
            eventually(|| proxy.metric("sitewarden_calls_queued") == 1.0);
            proxy.write("policies/own.toml", &format!("extends = [\"base\"]\n{policy}"));
            proxy.reload();
            site.hold(false);
            assert_eq!(queued.join().unwrap(), code, "{policy}");
        });
        assert_eq!(site.ran().len(), 1 + usize::from(code == "ok"));
    }
}

#[test]
fn neither_an_emptied_main_file_nor_a_slip_in_a_name_locks_anybody_out() {
    let site = Site::start();
    let config = format!("{}[callers.other]\ntokens = [\"{OTHER}\"]\nsites = [\"*\"]", site.config("acme"));
    let proxy = Proxy::new(&config, "").started();
    proxy.configure(&config.replace("[callers.other]", "[callers.\"other \"]"));
    proxy.reload();
    assert_eq!(proxy.status_for(OTHER, "acme"), 200);
    proxy.write("sitewarden.toml", "");
    proxy.reload();
    assert_eq!(proxy.status_for(OTHER, "acme"), 200);
}
