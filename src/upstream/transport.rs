//! What a way of talking to sites has to do.

use std::time::Duration;

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::failure::Failure;
use super::peer::Answer;
use super::request::Request;
use super::saved_session::SavedSession;
use super::server_info::ServerInfo;
use crate::json::Json;
use crate::mcp::definition::Definition;
use crate::refusal::Refusal;

/// Why [`Transport::listen`] has returned.
#[derive(PartialEq, Eq)]
pub(super) enum Listened {
    /// The stream or its session is over, and may be opened again.
    Ended,
    /// The site announces no such changes.
    Unsupported,
}

#[async_trait]
pub(super) trait Transport: Send + Sync {
    async fn send(&self, request: &Request<'_>) -> Result<Answer, Failure>;

    async fn server_info(&self) -> Result<ServerInfo, Failure> {
        Ok(ServerInfo::default())
    }

    /// Whether the credentials could be checked without calling a tool.
    async fn check_sign_in(&self) -> Result<bool, Failure> {
        self.server_info().await.map(|_| true)
    }

    /// The definitions of the tools that are Sitewarden's or the operator's, and not the site's word.
    fn declared_tools(&self) -> Vec<Json> {
        Vec::new()
    }

    /// Whether the site has a list of its own.
    fn lists_tools(&self) -> bool {
        true
    }

    /// Refuses arguments that cannot be put into a request.
    fn check_arguments(&self, _tool: &Definition, _arguments: &Json) -> Result<(), Refusal> {
        Ok(())
    }

    /// Passes on the site's changes to one resource, or with `None` to its lists. Cancels `established`
    /// once no change can be missed.
    async fn listen(&self, _uri: Option<&str>, _established: &CancellationToken) -> Result<Listened, Failure> {
        Ok(Listened::Unsupported)
    }

    async fn unsubscribe(&self, _uri: &str) {}

    async fn close_idle_sessions(&self, _idle: Duration) {}

    fn assume(&self, _server: &ServerInfo) {}

    fn suspend_sessions(&self) -> Vec<SavedSession> {
        Vec::new()
    }

    fn resume_sessions(&self, _sessions: Vec<SavedSession>) {}
}
