//! Where a node's log is, and what it is called there.

pub fn dir(config: &crate::config::Config) -> std::path::PathBuf {
    config.data_dir.join("audit")
}

/// This node's name in records.
pub fn node_name(config: &crate::config::Config) -> String {
    let default_name = || format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), config.listen.port());
    std::env::var("SITEWARDEN_NODE").unwrap_or_else(|_| default_name())
}
