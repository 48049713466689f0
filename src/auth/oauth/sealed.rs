//! What the OAuth server seals and hands to clients.

use serde::{Deserialize, Serialize};

use crate::gateway::Credential;

pub const ACCESS_PREFIX: &str = "swa_";
pub(super) const REFRESH_PREFIX: &str = "swr_";
pub(super) const CODE_PREFIX: &str = "swc_";

/// An authorization request that has been checked.
#[derive(Clone, Serialize, Deserialize)]
pub struct AuthorizationRequest {
    pub(super) client: String,
    pub(super) client_name: String,
    /// The host of its metadata document, which is all that is known for sure about a client.
    pub(super) vouched_by: Option<String>,
    pub(super) redirect_uri: String,
    pub(super) state: Option<String>,
    pub(super) challenge: String,
    pub(super) endpoint: Option<String>,
    pub(super) expires: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Code {
    /// The grant that it becomes, which ends if the code is used twice.
    pub grant: String,
    #[serde(rename = "proof")]
    pub credential: Credential,
    pub request: AuthorizationRequest,
}

/// The grant, its caller, their credential, its endpoint and the second at which it expires.
#[derive(Serialize, Deserialize)]
pub(super) struct AccessToken(pub String, pub String, pub Credential, pub Option<String>, pub i64);

/// The grant and the token's generation.
#[derive(Serialize, Deserialize)]
pub(super) struct RefreshToken(pub String, pub u64);
