//! The console, as far as it can be tested without a browser.

use crate::approvals::ask;
use crate::support::*;

pub struct Operator<'a> {
    proxy: &'a Proxy,
    cookie: String,
}

impl<'a> Operator<'a> {
    pub fn sign_in(proxy: &'a Proxy, name: &str) -> Self {
        Self {
            proxy,
            cookie: proxy
                .form("/console/sign-in", "", &[("token", &token(name)), ("next", "/console")])
                .cookie()
                .into(),
        }
    }

    pub fn page(&self, path: &str) -> Answer {
        send(client().get(format!("{}/console{path}", self.proxy.url)).header("cookie", &self.cookie)).unwrap()
    }

    pub fn submit(&self, path: &str, fields: &[(&str, &str)]) -> Answer {
        let page = self.page("").text;
        let key = [("form_key", between(&page, "name=\"form_key\" value=\"", "\""))];
        self.proxy.form(&format!("/console{path}"), &self.cookie, &[&key, fields].concat())
    }

    pub fn approve(&self, id: &str, has_form_key: bool) -> u16 {
        let page = self.page("").text;
        let key = if has_form_key { between(&page, "name=\"form_key\" value=\"", "\"") } else { "" };
        self.proxy
            .form(&format!("/console/approvals/{id}"), &self.cookie, &[("form_key", key), ("decision", "approved")])
            .status
    }
}

pub fn token(name: &str) -> String {
    format!("{name}-3Nf8Rk2Wq7Xc5Tb9")
}

fn console() -> Proxy {
    let site = Site::start();
    let operator = |(name, role, site)| {
        format!("[operators.{name}]\ntokens = [\"{}\"]\nrole = \"{role}\"\nsites = [\"{site}\"]\n", token(name))
    };
    let operators =
        [("approver", "approver", "*"), ("viewer", "viewer", "*"), ("outsider", "admin", "shop")].map(operator);
    Proxy::new(&(site.config("acme") + &site.config("shop") + &operators.concat()), "approve = [\"send_mail\"]")
        .started()
}

#[test]
fn only_an_approver_of_that_site_on_our_own_form_can_approve() {
    let proxy = console();
    let id = ask(&proxy, "send_mail", json!({}));
    let [approver, viewer, outsider] = ["approver", "viewer", "outsider"].map(|name| Operator::sign_in(&proxy, name));
    assert_eq!([viewer.approve(&id, true), outsider.approve(&id, true), approver.approve(&id, false)], [403, 404, 403]);
    assert_eq!(ask(&proxy, "send_mail", json!({})), id);
    assert_eq!(approver.approve(&id, true), 303);
    assert_eq!(proxy.call("send_mail", json!({})).code(), "ok");
    assert_eq!(proxy.records("intent", 1)[0]["approved_by"], "approver");
}

#[test]
fn a_callers_token_and_an_operators_are_not_interchangeable() {
    let proxy = console();
    assert_eq!(proxy.form("/console/sign-in", "", &[("token", TOKEN), ("next", "/console")]).cookie(), "");
    assert_eq!(proxy.status_for(&token("approver"), "acme"), 401);
}

#[test]
fn pages_keep_an_agents_text_as_text_and_show_only_the_operators_sites() {
    let proxy = console();
    let id =
        ask(&proxy, "send_mail", json!({"text": "<script>alert(1)</script>\n\u{202e}", "password": "hunter2hunter2"}));
    proxy.call("<script>", json!({}));
    let seq = proxy.records("call", 2)[0]["seq"].take();
    let [approver, outsider] = ["approver", "outsider"].map(|name| Operator::sign_in(&proxy, name));
    for path in [
        "",
        "/sites/acme",
        "/approvals",
        &format!("/approvals/{id}"),
        "/history",
        &format!("/history/{seq}"),
        "/connect",
    ] {
        let page = approver.page(path);
        assert!(page.status == 200 && page.text.contains("acme"), "{path}");
        assert!(["<script>", "\u{202e}", "hunter2"].iter().all(|text| !page.text.contains(text)), "{path}");
        assert!(!outsider.page(path).text.contains("acme"), "{path}");
    }
    assert!(approver.page("").text.contains("<svg"));
    assert!(!outsider.page("/history/export?format=json").text.contains("acme"));
}

#[test]
fn an_operator_sees_only_the_freezes_that_stop_something_on_their_sites() {
    let proxy = console();
    proxy.ok("token new baker --sites acme");
    proxy.reload();
    for scope in
        ["--caller baker --reason elsewhere", "--site acme --reason elsewhere", "--caller agent --reason here-too"]
    {
        proxy.ok(&format!("freeze {scope}"));
    }
    let [viewer, outsider] = ["viewer", "outsider"].map(|name| Operator::sign_in(&proxy, name));
    for path in ["", "/freezes"] {
        eventually(|| outsider.page(path).text.contains("here-too"));
        assert!(viewer.page(path).text.contains("baker"));
        assert!(!["baker", "elsewhere"].iter().any(|text| outsider.page(path).text.contains(text)));
    }
}
