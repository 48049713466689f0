//! The proxy under test, and the sites, stores and clients around it.

mod front;
mod http;
mod posts;
mod provider;
mod proxy;
mod redis;
mod site;
mod waiting;

use std::sync::LazyLock;

use tokio::runtime::Runtime;

pub use self::http::{Answer, between, client, get, send, serve};
pub use self::redis::Redis;
pub use front::{Act, Front, Seen};
pub use posts::POSTS;
pub use provider::Provider;
pub use proxy::{Proxy, TOKEN};
pub use serde_json::{Value, json};
pub use site::{PASSWORD, Site, tool};
pub use waiting::{eventually, free_port, in_parallel};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// Runs `meanwhile` with one write at the site and another in its queue. Returns their codes, sorted,
/// after a `None` for `meanwhile` itself.
pub fn with_a_write_queued(meanwhile: impl Fn(&Proxy) + Sync) -> (Proxy, Vec<Option<String>>) {
    let site = Site::start();
    let proxy = Proxy::new(&site.config_with("acme", "max_concurrency = 1", ""), "").started();
    site.hold(true);
    let mut codes = in_parallel(3, |index| {
        if index > 0 {
            return Some(proxy.call("write_post", json!({})).code());
        }
        eventually(|| proxy.metric("sitewarden_calls_queued") == 1.0 && site.ran().len() == 1);
        meanwhile(&proxy);
        site.hold(false);
        None
    });
    codes.sort();
    (proxy, codes)
}

/// Classifies every tool of [`Site`], and switches all but `delete_all` on.
pub const POLICY: &str = r#"
max_level = "destructive_send"
[tools."read_*"]
level = "readonly"
[tools."write_*"]
level = "mutating_with_dry_run"
[tools.write_many]
items = ["ids"]
selects = ["filter"]
dry_run = { arg = "dry_run", count = "matched" }
[tools.send_mail]
level = "destructive_send"
[tools.delete_all]
level = "destructive_irrecoverable"
"#;
