//! The proxy under test, and the sites, stores and clients around it.

mod http;
mod proxy;
mod redis;
mod site;
mod waiting;

use std::sync::LazyLock;

use tokio::runtime::Runtime;

pub use self::http::{Answer, between, client, get, send, serve};
pub use self::redis::Redis;
pub use proxy::{Proxy, TOKEN};
pub use serde_json::{Value, json};
pub use site::{PASSWORD, Site};
pub use waiting::{eventually, free_port, in_parallel};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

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
