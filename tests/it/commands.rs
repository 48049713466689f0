//! `demo`, `init`, `check` and `policy`.

use crate::support::*;

#[test]
fn the_demo_shows_a_refusal_and_names_its_sites() {
    let shown = Proxy::new("", "").ok(&format!("demo --exit --port {}", free_port()));
    assert!(shown.contains("The old values were sent.") && shown.contains("would be | <p>Thank you"), "{shown}");
    assert!(shown.contains("cap_reached") && shown.contains("approval_required"), "{shown}");
}

#[test]
fn the_starter_files_are_sound_and_are_never_overwritten() {
    let proxy = Proxy::new("", "");
    proxy.ok("init --config new/sitewarden.toml");
    proxy.ok("token new helper --sites * --config new/sitewarden.toml");
    proxy.ok("check --config new/sitewarden.toml");
    proxy.write(
        "new/sitewarden.toml",
        &proxy.read("new/sitewarden.toml").replace("# public_url", "public_url").replace("# tls", "tls"),
    );
    proxy.ok("check --config new/sitewarden.toml");
    assert_eq!(proxy.run("init").status, 1);
}

#[test]
fn check_reports_every_mistake_with_its_place_and_no_secret() {
    let config = Site::start().config_with("acme", "max_concurency = 3", "timeout = 60").replace("\"own\"", "\"onw\"");
    let ran = Proxy::new(&config, "max_level = \"read_only\"").run("check");
    assert_eq!(ran.status, 1);
    for said in ["`max_concurrency`", "50s", "`own`", "`readonly`", "policies/own.toml:2", "sitewarden.toml:8"] {
        assert!(ran.err.contains(said), "{said}: {}", ran.err);
    }
    assert!(!ran.err.contains(PASSWORD));
}

#[test]
fn tokens_and_passwords_do_not_cross_a_network_in_the_clear() {
    let proxy = Proxy::new("", "");
    for (config, said) in [
        ("listen = \"0.0.0.0:8700\"", "[tls]"),
        ("[[sites.a.upstreams]]\nurl = \"http://a.example/mcp\"", "insecure_http"),
    ] {
        proxy.write("sitewarden.toml", config);
        let ran = proxy.run("check");
        assert!(ran.status == 1 && ran.err.contains(said), "{ran:?}");
    }
}

#[test]
fn a_failing_policy_test_is_a_finding() {
    let proxy = Proxy::new(
        "",
        "[[tests]]\nsite = \"gone\"\ntool = \"a\"\nexpect = \"allow\"\n[[tests]]\ntool = \"delete_all\"\nexpect = \"allow\"",
    );
    for line in ["policy test", "policy test own", "policy test policies/own.toml"] {
        let ran = proxy.run(line);
        assert!(ran.status == 1 && ran.out.contains("level_too_high"), "{ran:?}");
    }
}

#[test]
fn explain_diff_and_replay_agree_with_the_server() {
    let proxy = Proxy::before(&Site::start(), "");
    let refusal = proxy.call("delete_all", json!({})).refusal();
    let explained = proxy.report("policy explain --site acme --caller agent --tool delete_all");
    assert_eq!((&explained["decision"], &explained["rule"]), (&refusal["code"], &refusal["rule"]));

    proxy.call("write_post", json!({}));
    proxy.records("call", 2);
    proxy.write("other/base.toml", POLICY);
    proxy.write("other/own.toml", "extends = [\"base\"]\ndeny = [\"write_post\"]");
    for command in ["diff", "replay"] {
        proxy.ok(&format!("policy {command} policies"));
        let ran = proxy.run(&format!("policy {command} other"));
        assert!(ran.status == 1 && ran.out.contains("write_post") && !ran.out.contains("read_post"), "{ran:?}");
    }
}

#[test]
fn what_init_writes_passes_the_strict_check_whatever_plugins_the_first_site_has() {
    let (site, proxy) = (Site::start(), Proxy::new("", ""));
    for file in ["sitewarden.toml", "policies/base.toml", "policies/own.toml"] {
        std::fs::remove_file(proxy.path(file)).unwrap();
    }
    proxy.ok("init");
    for policies in ["[]", "[\"editors\"]", "[\"builtin:fluentcrm\", \"editors\"]"] {
        proxy.write("sites/acme.toml", &site.config("acme").replace("[\"own\"]", policies));
        proxy.ok("check --strict");
    }
}
