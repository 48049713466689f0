//! Who is calling: tokens, our own OAuth server, sign-in through OpenID Connect, and outside JWTs.

mod claims;
mod error;
mod jwt;
mod layer;
pub mod login;
pub mod oauth;
pub mod operator;
mod origin;
mod provider;
mod removals;
mod state;
mod throttle;

pub use layer::AuthenticationLayer;
pub use origin::RequestInfo;
pub use provider::Provider;
pub use removals::end_removed_access;
pub use state::Auth;
