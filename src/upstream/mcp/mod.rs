//! MCP over Streamable HTTP in any revision, and over the HTTP+SSE transport of 2024-11-05.
//! Which one a server speaks is found out in the handshake.

mod channel;
mod exchange;
mod handshake;
mod inbox;
mod session;
mod session_pool;
mod transport;

pub use session_pool::HandshakeLock;
pub(super) use transport::McpTransport;
