//! The client on whose behalf a request is made, and what a site may send it in mid-call.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::buffers::Share;
use crate::json::Json;
use crate::mcp::{Capabilities, LogLevel, RpcError};

/// How long a person may take to answer a site's question.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(600);

/// A result or an error of the site's own.
pub type Answer = Result<Json, RpcError>;

/// What a site sends before its answer.
#[derive(Debug)]
pub enum Interim {
    Progress(Json),
    Log(Json),
    /// A URL elicitation has ended.
    ElicitationComplete(Json),
    Question(Question),
}

/// A site's question to the client: elicitation, sampling or roots.
#[derive(Debug)]
pub struct Question {
    pub method: String,
    pub params: Json,
    pub answer: oneshot::Sender<Answer>,
}

#[derive(Clone, Debug)]
pub struct Peer {
    /// Tells callers and people apart.
    pub owner: Arc<str>,
    /// What the replies to its calls count against.
    pub buffers: Arc<Share>,
    pub capabilities: Capabilities,
    pub log_level: Option<LogLevel>,
    pub wants_progress: bool,
    /// Closed once the client has gone.
    pub interim: mpsc::Sender<Interim>,
    /// Whether anything may be sent on `interim`.
    pub is_listening: bool,
}

impl Peer {
    /// A peer that is asked and told nothing. It counts as gone once the receiver is dropped.
    pub fn silent(owner: Arc<str>, buffers: Arc<Share>) -> (Self, mpsc::Receiver<Interim>) {
        let (interim, presence) = mpsc::channel(1);
        let capabilities = Capabilities::default();
        (
            Self { owner, buffers, capabilities, log_level: None, wants_progress: false, interim, is_listening: false },
            presence,
        )
    }

    /// The same client, for a call of which it is told nothing.
    pub fn muted(&self) -> Self {
        let capabilities = Capabilities::default();
        Self { capabilities, log_level: None, wants_progress: false, is_listening: false, ..self.clone() }
    }

    /// `None` if the client goes, or does not answer in time.
    pub async fn ask(&self, method: String, params: Json) -> Option<Answer> {
        let (answer, answered) = oneshot::channel();
        let asking = async {
            self.interim.send(Interim::Question(Question { method, params, answer })).await.ok()?;
            tokio::select! {
                biased;
                answer = answered => answer.ok(),
                () = self.interim.closed() => None,
            }
        };
        timeout(ANSWER_TIMEOUT, asking).await.ok()?
    }
}
