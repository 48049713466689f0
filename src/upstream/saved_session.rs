//! What it takes to go on with a session after a restart.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::cookies::Cookies;
use super::server_info::ServerInfo;
use crate::mcp::{Capabilities, Revision};

#[derive(Serialize, Deserialize)]
pub struct SavedSession {
    pub(super) revision: Revision,
    pub(super) id: Option<String>,
    pub(super) cookies: Cookies,
    /// `None` for the session that is shared.
    pub(super) owner: Option<(Arc<str>, Capabilities)>,
    pub(super) info: ServerInfo,
}
