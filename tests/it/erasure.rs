//! `audit erase`: all that is kept of a person goes, and nothing of anyone else.

use rustix::process::Signal;

use crate::approvals::ask;
use crate::cluster::nodes;
use crate::effects::blog;
use crate::personal::{ADA, site_with_ada};
use crate::support::*;

/// The files in the data folder that have this text.
fn files_with(proxy: &Proxy, text: &str) -> Vec<std::path::PathBuf> {
    let files = glob::glob(proxy.path("data/**/*").to_str().unwrap()).unwrap().flatten();
    files.filter(|file| std::fs::read(file).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))).collect()
}

fn found(proxy: &Proxy, address: &str) -> usize {
    proxy.report(&format!("audit search --person {address}")).as_array().unwrap().len()
}

#[test]
fn nothing_in_the_data_folder_has_the_person_afterwards() {
    let (site, proxy) = blog(
        "approve = [\"send_mail\"]\n[tools.send_mail]\ndoes = \"mail {to}\"\n[tools.\"blog/*\"]\npersonal = [\"body\"]",
    );
    site.edit_post(1, "title", "Quintanilha");
    site.edit_post(1, "link", format!("mailto:{ADA}"));
    let edit = proxy.edit(json!({"id": 1, "title": "Quintanilha-Byron"}));
    let waiting = ask(&proxy, "send_mail", json!({"to": ADA}));
    let denied = ask(&proxy, "send_mail", json!({"to": ADA, "text": "Again"}));
    proxy.ok(&format!("approval deny {denied} --reason Quintanilha-has-left"));
    proxy.ok(&format!("freeze --caller agent --reason {ADA}"));
    send(proxy.request(TOKEN, "/sites/acme/mcp", "resources/read", json!({"uri": "crm://who/Ada%40mail.example"})))
        .unwrap();
    proxy.write("data/audit/.tmpAb12Cd", ADA);

    let preview = proxy.ok(&format!("audit erase --person {ADA} --dry-run"));
    assert!(
        ["crm://who", "2 approvals", "1 write", "1 freeze", "backups"].iter().all(|said| preview.contains(said)),
        "{preview}"
    );
    assert!(files_with(&proxy, ADA).len() > 2 && proxy.records("erasure", 0).is_empty());
    proxy.ok(&format!("audit erase --person {ADA}"));
    for text in ["mail.example", "Quintanilha"] {
        assert_eq!(files_with(&proxy, text), [""; 0].map(std::path::PathBuf::from), "{text}");
    }
    assert_eq!(proxy.call("sitewarden_resume", json!({"approval_id": waiting})).code(), "approval_denied");
    assert_eq!(proxy.call("write_post", json!({})).code(), "frozen");
    assert!(proxy.run(&format!("undo {edit}")).out.contains("erased"));
    proxy.ok("audit verify");
}

#[test]
fn a_person_is_found_whatever_hides_them_and_the_others_stay_findable() {
    let group = "[groups]\npersonal-data = [\"read_post\"]";
    for (config, policy) in [("[audit]\nmask = [\"email\"]", ""), ("", "hide_personal = true"), ("", group)] {
        let site = site_with_ada();
        site.inside().data.get_mut("read_post").unwrap()["partner"] = "joada@mail.example".into();
        let mut proxy = Proxy::new(&(site.config("acme") + config), policy).started();
        proxy.call("read_post", json!({"text": "kept-until-erased"}));
        proxy.call("write_post", json!({"text": format!("{ADA}.org jo.{ADA}")}));
        proxy.stop(Signal::TERM);
        proxy.ok(&format!("freeze --reason kept-until-erased,{ADA}"));
        assert_eq!(found(&proxy, "Ada@Mail.example"), 1);
        assert_eq!(proxy.report(&format!("audit erase --matching {ADA}"))["records"], 2);
        assert!(files_with(&proxy, "kept-until-erased").is_empty());
        assert_eq!([ADA, "joada@mail.example"].map(|address| found(&proxy, address)), [0, 1]);
        proxy.ok("audit erase --person joada@mail.example");
        assert_eq!(found(&proxy, "joada@mail.example"), 0);
        proxy.ok("audit verify");
    }
}

#[test]
fn words_are_erased_only_where_they_stand_alone() {
    let proxy = Proxy::before(&Site::start(), "");
    for text in ["Hello,\nAnn!", "Announcement", "Joann", "?who=ann%20lee", "请联系Ann女士"] {
        proxy.call("read_post", json!({"text": text}));
    }
    assert_eq!(proxy.report("audit erase --matching ann")["records"], 3);
    assert!(proxy.audit_log().contains("Announcement") && proxy.audit_log().contains("Joann"));
}

#[test]
fn every_node_erases_and_one_that_is_stopped_does_so_when_it_starts() {
    let (site, Some(redis)) = (Site::start(), Redis::if_installed()) else { return };
    let ([first, second], [mut stopped, _third]) = (nodes(&site, &redis, ""), nodes(&site, &redis, ""));
    for node in [&first, &second, &stopped] {
        node.call("read_post", json!({"text": ADA}));
    }
    eventually(|| first.report("status")["nodes"].as_object().unwrap().len() == 4);
    stopped.stop(Signal::TERM);
    assert_eq!(first.report(&format!("audit erase --person {ADA} --dry-run"))["records"], 2);
    let ran = first.run(&format!("audit erase --person {ADA}"));
    assert!(ran.status == 1 && ran.out.contains("2 records") && ran.out.contains("has not answered"), "{ran:?}");
    assert!(files_with(&first, ADA).is_empty() && files_with(&second, ADA).is_empty());
    stopped.start();
    eventually(|| files_with(&stopped, ADA).is_empty());
    assert_eq!(stopped.records("erasure", 1)[0]["records"], 1);
}
