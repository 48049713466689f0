//! Taking access away ends all that came from it, and giving it back revives nothing.

use rustix::process::Signal;

use crate::cluster::nodes;
use crate::oauth::{Flow, refresh};
use crate::support::*;

const EDITOR: &str = "editor@agency.example";
const OTHER_TOKEN: &str = "other-5Jd8Wm3Qx7Rt2Vb6";

fn staff(people: &str) -> String {
    format!(
        "[callers.staff]\npeople = [{people}]\nsites = [\"*\"]\n[operators.desk]\npeople = [{people}]\nrole = \"viewer\"\nsites = [\"*\"]\n"
    )
}

fn console_cookie(proxy: &Proxy, provider: &Provider, email: &str) -> String {
    provider.sign_in(proxy, &proxy.form("/console/sign-in", "", &[]), email).cookie().into()
}

fn is_signed_in(proxy: &Proxy, cookie: &str) -> bool {
    send(client().get(format!("{}/console", proxy.url)).header("cookie", cookie)).unwrap().text.contains("form_key")
}

#[test]
fn revoking_a_person_ends_their_console_session_and_waiting_calls() {
    let (site, provider) = (Site::start(), Provider::start());
    let config = site.config("acme") + &provider.config() + &staff("\"*@agency.example\"");
    let proxy = Proxy::new(&config, "approve = [\"send_mail\"]").started();
    let colleague = console_cookie(&proxy, &provider, "writer@agency.example");
    for spelling in [EDITOR, "Editor@Agency.example"] {
        let cookie = console_cookie(&proxy, &provider, EDITOR);
        let [access, _] = Flow::register(&proxy).tokens_of(&provider, EDITOR);
        assert_eq!(
            proxy.call_as(&access, "/sites/acme/mcp", "send_mail", json!({"text": spelling})).code(),
            "approval_required"
        );
        assert!(is_signed_in(&proxy, &cookie));
        proxy.ok(&format!("grant revoke --subject {spelling}"));
        eventually(|| !is_signed_in(&proxy, &cookie) && proxy.status_for(&access, "acme") == 401);
        assert_eq!(proxy.report("approval list"), json!([]));
    }
    assert!(is_signed_in(&proxy, &colleague));
}

#[test]
fn a_revoked_grant_takes_its_waiting_and_approved_calls_with_it() {
    let site = Site::start();
    let proxy = Proxy::before(&site, "approve = [\"send_mail\"]");
    for by_id in [true, false] {
        let [access, _] = Flow::register(&proxy).tokens();
        let ask = |text: &str| {
            proxy.call_as(&access, "/sites/acme/mcp", "send_mail", json!({"text": text, "ids": [by_id]})).refusal()
        };
        ask("waits");
        proxy.ok(&format!("approval approve {}", ask("approved")["approval_id"].as_str().unwrap()));
        let id = proxy.report("grant list")[0]["id"].take();
        proxy.ok(&format!("grant revoke {}", if by_id { id.as_str().unwrap() } else { "--caller agent" }));
        assert!(proxy.report("approval list --all").as_array().unwrap().iter().all(|one| one["status"] == "denied"));
    }
    assert!(site.ran().is_empty());
}

#[test]
fn putting_someone_back_revives_no_session_and_no_grant() {
    let (site, provider) = (Site::start(), Provider::start());
    let (base, writer) = (site.config("acme") + &provider.config(), "\"writer@agency.example\"");
    for entry in [EDITOR, "editor@*.example", "sub:editor@agency.example"] {
        let with = base.clone() + &staff(&format!("{writer}, \"{entry}\""));
        let proxy = Proxy::new(&with, "").started();
        let [cookie, colleague] =
            [EDITOR, "writer@agency.example"].map(|email| console_cookie(&proxy, &provider, email));
        let [access, _] = Flow::register(&proxy).tokens_of(&provider, EDITOR);
        for config in [&(base.clone() + &staff(writer)), &with] {
            proxy.configure(config);
            proxy.reload();
        }
        eventually(|| !is_signed_in(&proxy, &cookie) && proxy.status_for(&access, "acme") == 401);
        assert!(is_signed_in(&proxy, &colleague));
        assert!(is_signed_in(&proxy, &console_cookie(&proxy, &provider, EDITOR)));
    }
}

#[test]
fn the_grants_of_a_caller_removed_while_nothing_could_end_them_end_afterwards() {
    let (site, Some(mut redis)) = (Site::start(), Redis::if_installed()) else { return };
    let mut proxy = Proxy::new(&(site.config("acme") + &redis.config()), "").started();
    let with = proxy.read("sitewarden.toml");
    let without = with.replace(TOKEN, OTHER_TOKEN);
    for is_node_stopped in [false, true] {
        let flow = Flow::register(&proxy);
        let ([access, refresh_token], client) = (flow.tokens(), flow.client);
        if is_node_stopped {
            proxy.stop(Signal::TERM);
            proxy.write("sitewarden.toml", &without);
            proxy.start();
            eventually(|| proxy.report("grant list") == json!([]));
        } else {
            redis.stop();
            proxy.write("sitewarden.toml", &without);
            proxy.reload();
        }
        proxy.write("sitewarden.toml", &with);
        proxy.reload();
        if !is_node_stopped {
            redis.start();
        }
        eventually(|| {
            proxy.status_for(&access, "acme") == 401
                && refresh(&proxy, &client, &refresh_token)["error"] == "invalid_grant"
        });
    }
}

#[test]
fn a_token_that_only_the_servers_can_read_is_revoked_on_all_of_them() {
    let (site, Some(redis)) = (Site::start(), Redis::if_installed()) else { return };
    for (name, source) in [("by-variable", "env = \"OTHER\""), ("by-file", "file = \"secrets/other\"")] {
        let token = format!("{OTHER_TOKEN}-{name}");
        let config = format!(
            "{}{}[callers.{name}]\ntokens = [{{ {source} }}]\nsites = [\"*\"]",
            site.config("acme"),
            redis.config()
        );
        let mut node = Proxy::new(&config, "");
        node.env.push(("OTHER", token.clone()));
        node.write("secrets/other", &token);
        node.start();
        assert_eq!(node.status_for(&token, "acme"), 200);
        eventually(|| {
            node.report("status")["nodes"]
                .as_object()
                .unwrap()
                .keys()
                .any(|known| node.url.ends_with(known.rsplit(':').next().unwrap()))
        });
        assert_eq!(Proxy::new(&config, "").report(&format!("token revoke {name}"))["tokens"], 1);
        eventually(|| node.status_for(&token, "acme") == 401);
    }
}

#[test]
fn a_token_that_nobody_can_read_is_not_called_revoked() {
    let proxy = Proxy::new("[callers.other]\ntokens = [{ env = \"OTHER\" }]\nsites = [\"*\"]", "");
    let ran = proxy.run("token revoke other");
    assert!(ran.status == 1 && ran.err.contains("could not be revoked"), "{ran:?}");
}

#[test]
fn tokens_that_are_made_at_once_are_all_kept() {
    let (site, Some(redis)) = (Site::start(), Redis::if_installed()) else { return };
    let [shared, _] = nodes(&site, &redis, "");
    for proxy in [Proxy::before(&site, ""), shared] {
        let line =
            |index| if index % 2 == 0 { "token new agent".into() } else { format!("token new fresh{index} --sites *") };
        let tokens = in_parallel(8, |index| proxy.ok(&line(index)));
        proxy.reload();
        assert!(tokens.iter().all(|token| proxy.status_for(token.trim(), "acme") == 200));
    }
}
