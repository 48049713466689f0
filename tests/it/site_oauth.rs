//! Signing in to sites with OAuth.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get as on_get, post};
use axum::{Form, Json, Router};
use parking_lot::Mutex;
use rustix::process::Signal;

use crate::support::*;

/// Runs a command that prints a link. `browse` follows that, and may return an address to paste.
fn with_browser(proxy: &Proxy, line: &str, browse: impl FnOnce(&str) -> Option<String>) -> (bool, String) {
    let mut command = proxy.command(&line.split(' ').collect::<Vec<_>>());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    if let Some(pasted) = lines.find(|line| line.trim().starts_with("http")).and_then(|link| browse(link.trim())) {
        writeln!(child.stdin.as_ref().unwrap(), "{pasted}").unwrap();
    }
    let (rest, output) = (String::from_iter(lines), child.wait_with_output().unwrap());
    (output.status.success(), rest + &String::from_utf8_lossy(&output.stderr))
}

/// Agrees on another Sitewarden's consent page, and returns where that sends the browser.
fn consent(inner: &Proxy, link: &str) -> String {
    let page = get(link);
    let fields = [("request", between(&page.text, "name=\"request\" value=\"", "\"")), ("token", TOKEN)];
    inner.form("/oauth/authorize", page.cookie(), &fields).header("location").into()
}

#[test]
fn one_sitewarden_signs_in_to_another_until_its_grant_is_revoked() {
    let site = Site::start();
    let (inner, mut outer) = (Proxy::before(&site, ""), Proxy::new("", ""));
    let add = format!("site add acme {}/sites/acme/mcp --policies own", inner.url);
    assert!(outer.run(&add).err.contains("--oauth"));
    let added = with_browser(&outer, &format!("{add} --oauth"), |link| {
        assert_eq!(get(&consent(&inner, link)).status, 200);
        None
    });
    assert!(added.0, "{added:?}");
    outer.start();
    assert_eq!(outer.code("write_post"), "ok");
    outer.stop(Signal::KILL);
    let stored = glob::glob(outer.path("**/*").to_str().unwrap()).unwrap().flatten().flat_map(std::fs::read);
    assert!(
        stored
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .all(|text| !text.contains("swa_") && !text.contains("swr_"))
    );
    outer.start();
    assert_eq!(outer.code("write_post"), "ok");

    inner.ok("grant revoke --caller agent");
    eventually(|| outer.call("read_post", json!({})).text.contains("sitewarden site login acme"));
    assert!(outer.run("doctor").out.contains("site login"));
    let forged =
        with_browser(&outer, "site login acme", |link| Some(consent(&inner, link).replace("iss=http", "iss=https")));
    assert!(!forged.0 && forged.1.contains("another authorization server"), "{forged:?}");
    assert!(with_browser(&outer, "site login acme", |link| Some(consent(&inner, link))).0);
    eventually(|| outer.code("write_post") == "ok");
    assert_eq!(site.inside().ran.iter().filter(|(params, _)| params["name"] == "write_post").count(), 3);
}

#[derive(Default)]
struct Issued {
    /// Only the newest tokens work, and any other refresh token ends the grant.
    generation: u32,
    is_access_valid: bool,
    requests: Vec<HashMap<String, String>>,
    resource: Option<String>,
}

/// An authorization server, and a site that takes its tokens.
fn protected(site: &Site) -> (Arc<Front>, Arc<Mutex<Issued>>) {
    let issued = Arc::<Mutex<Issued>>::default();
    let (by_server, by_site, front) = (issued.clone(), issued.clone(), Front::before(site));
    let metadata = async |headers: HeaderMap| {
        let origin = format!("http://{}", headers["host"].to_str().unwrap());
        Json(
            json!({"issuer": format!("{origin}/tenant"), "authorization_endpoint": origin, "token_endpoint": format!("{origin}/token"),
            "code_challenge_methods_supported": ["S256"], "token_endpoint_auth_methods_supported": ["client_secret_post"]}),
        )
    };
    let token = async move |Form(form): Form<HashMap<String, String>>| {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        let mut issued = by_server.lock();
        issued.requests.push(form.clone());
        if form["client_secret"] != "client-secret-4Rt"
            || form.get("refresh_token").is_some_and(|token| *token != format!("refresh-token-{}", issued.generation))
        {
            return (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"})));
        }
        (issued.generation, issued.is_access_valid) = (issued.generation + 1, true);
        let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-token-{}", issued.generation));
        (
            StatusCode::OK,
            Json(
                json!({"access_token": access, "refresh_token": refresh, "token_type": "bearer", "expires_in": "3600"}),
            ),
        )
    };
    let server = serve(
        Router::new().route("/tenant/.well-known/openid-configuration", on_get(metadata)).route("/token", post(token)),
    );
    let origin = front.origin.clone();
    front.act(move |seen| {
        let issued = by_site.lock();
        let token = format!("access-token-{}", issued.generation);
        let json = [("content-type", "application/json")];
        if seen.uri == "/about" {
            let resource = issued.resource.as_ref().unwrap_or(&origin);
            return Act::page(
                200,
                &json,
                json!({"resource": resource, "authorization_servers": [format!("{server}/tenant")]}).to_string(),
            );
        }
        if !issued.is_access_valid
            || seen.headers.get("authorization").is_none_or(|given| *given != format!("Bearer {token}"))
        {
            return Act::page(
                401,
                &[("www-authenticate", &format!("Bearer scope=\"posts mail\", resource_metadata=\"{origin}/about\""))],
                "",
            );
        }
        let result = match seen.message["method"].as_str() {
            Some("server/discover") => json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}),
            Some("tools/list") => json!({"tools": [tool("write_post")]}),
            _ => json!({"content": [{"type": "text", "text": format!("You sent {token}.")}]}),
        };
        Act::page(200, &json, seen.reply(result))
    });
    (front, issued)
}

fn config(front: &Front, more: &str) -> String {
    format!(
        "[sites.acme]\npolicies = [\"own\"]\n[[sites.acme.upstreams]]\nurl = \"{}/mcp\"\n\
         auth = {{ oauth = {{ client_id = \"ours\", client_secret = \"client-secret-4Rt\"{more} }} }}\n",
        front.origin
    )
}

#[test]
fn client_credentials_need_no_person_and_no_token_reaches_an_agent() {
    let (front, issued) = protected(&Site::start());
    let proxy = Proxy::new(&config(&front, ", grant = \"client_credentials\""), "").started();
    for _ in 0..2 {
        assert_eq!(proxy.call("write_post", json!({})).result()["content"][0]["text"], "You sent [masked].");
        issued.lock().is_access_valid = false;
    }
    let requests = issued.lock().requests.clone();
    assert_eq!(requests.len(), 2);
    assert_eq!(
        [&requests[1]["grant_type"], &requests[1]["scope"], &requests[1]["resource"]],
        ["client_credentials", "posts mail", &front.origin]
    );
    assert!(!(proxy.audit_log() + &proxy.read("log")).contains("-token-"));
}

#[test]
fn a_site_gets_no_token_that_is_meant_for_another() {
    let (front, issued) = protected(&Site::start());
    let proxy = Proxy::new(&config(&front, ", grant = \"client_credentials\""), "");
    for resource in ["https://bank.example/mcp".into(), format!("{}/mc", front.origin)] {
        issued.lock().resource = Some(resource);
        assert!(proxy.run("site login acme").err.contains("not its own URL"));
    }
    assert!(issued.lock().requests.is_empty());
}

#[test]
fn nodes_refresh_a_grant_once_between_them() {
    let Some(redis) = Redis::if_installed() else { return };
    let (front, issued) = protected(&Site::start());
    let nodes = [(); 2].map(|()| Proxy::new(&(config(&front, "") + &redis.config()), "").started());
    assert_eq!(nodes[1].code("write_post"), "site_auth_failed");
    let port = free_port();
    let back =
        |link: &str| Some(format!("http://127.0.0.1:{port}/callback?code=c&state={}", between(link, "state=", "&")));
    assert!(with_browser(&nodes[0], &format!("site login acme --port {port}"), back).0);
    nodes.iter().for_each(|node| eventually(|| node.code("write_post") == "ok"));
    for round in 2..5 {
        issued.lock().is_access_valid = false;
        assert_eq!(in_parallel(8, |index| nodes[index % 2].code("write_post")), ["ok"; 8]);
        assert_eq!(issued.lock().requests.len(), round);
    }
}
