//! The wire: MCP's messages, revisions, headers and event framing. No I/O.

pub mod definition;
mod error;
pub mod header;
mod message;
mod peer;
pub mod portable;
mod revision;
pub mod schema;
pub mod shorten;
pub mod sse;
mod wording;

pub use error::RpcError;
pub use message::{ListKind, Message, Method, notification, request, response};
pub use peer::{Capabilities, LogLevel};
pub use revision::Revision;

/// The keys of `_meta` that the specification reserves.
pub mod meta {
    pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
}

/// How Sitewarden introduces itself, to clients and to sites.
pub const IMPLEMENTATION: &str = concat!(r#"{"name":"sitewarden","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);

/// The lists that a server can announce a change to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum List {
    Tools,
    Prompts,
    Resources,
}

impl List {
    pub const ALL: [Self; 3] = [Self::Tools, Self::Prompts, Self::Resources];

    pub fn changed_notification(self) -> &'static str {
        match self {
            Self::Tools => "notifications/tools/list_changed",
            Self::Prompts => "notifications/prompts/list_changed",
            Self::Resources => "notifications/resources/list_changed",
        }
    }

    /// The list's switch in the filter of `subscriptions/listen`.
    pub fn filter_key(self) -> &'static str {
        match self {
            Self::Tools => "toolsListChanged",
            Self::Prompts => "promptsListChanged",
            Self::Resources => "resourcesListChanged",
        }
    }
}
