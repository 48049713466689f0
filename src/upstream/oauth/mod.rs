//! Signing in to an upstream with OAuth, as MCP's authorization rules say.

mod authority;
mod credentials;
mod grant;

pub use authority::Authority;
pub(super) use credentials::OAuthCredentials;
pub use grant::{GrantSlot, forget_site};
