//! How we talk to a site's servers.
//!
//! [`Upstream`] takes two things only: the ticket of an admitted call, and an [`Introspection`], which
//! runs no tool. It hands both to a transport, which builds each request anew from its parts and sends
//! one again only where the site has said that it did not run.

mod backoff;
mod body;
mod changes;
mod cookies;
mod credentials;
mod diagnose;
mod failure;
mod health;
mod http;
mod masking;
mod mcp;
pub mod oauth;
mod obstacle;
mod peer;
mod request;
mod rest;
mod saved_session;
mod server;
mod server_info;
mod shared;
mod transport;
#[expect(clippy::module_inception, reason = "this file only lists the module's parts")]
mod upstream;
mod watch;
mod wordpress;

pub use changes::{Change, ChangeEvent};
pub use failure::{Diagnosis, Failure, FailureKind};
pub use health::HealthStatus;
pub use mcp::HandshakeLock;
pub use peer::{ANSWER_TIMEOUT, Answer, Interim, Peer, Question};
pub use request::{CallOptions, Introspection};
pub use saved_session::SavedSession;
pub use server_info::ServerInfo;
pub use shared::UpstreamResources;
pub use upstream::Upstream;
pub use watch::Watch;
pub use wordpress::sign_in::rest_roots;
