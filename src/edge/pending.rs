//! Calls that wait for a later message from their client.

use std::sync::Arc;

use bytes::Bytes;
use dashmap::DashMap;
use tokio::sync::{mpsc, oneshot};

use super::dispatch::Finished;
use super::session::{SessionKey, keyed_hash};
use super::task::Task;
use crate::mcp::RpcError;
use crate::store::random_token;
use crate::upstream::{Answer, Interim, Question};

const MAX_HELD_PER_OWNER: usize = 100;

/// The calls that `notifications/cancelled` can end.
#[derive(Default)]
pub(super) struct Cancellations(DashMap<u64, oneshot::Sender<()>, foldhash::fast::RandomState>);

impl Cancellations {
    pub fn register(&self, session: SessionKey, id: &Bytes) -> oneshot::Receiver<()> {
        let (cancel, cancelled) = oneshot::channel();
        self.0.insert(keyed_hash((session, id)), cancel);
        cancelled
    }

    pub fn cancel(&self, session: SessionKey, id: &Bytes) {
        if let Some((_, cancel)) = self.0.remove(&keyed_hash((session, id))) {
            let _ = cancel.send(());
        }
    }

    /// A later request with the same id may have taken the entry over, and then keeps it.
    pub fn forget(&self, session: SessionKey, id: &Bytes) {
        self.0.remove_if(&keyed_hash((session, id)), |_, cancel| cancel.is_closed());
    }
}

/// Our questions to clients, by id, each with the only owner who may answer it.
#[derive(Default)]
pub(super) struct Questions(DashMap<String, (Arc<str>, oneshot::Sender<Answer>)>);

impl Questions {
    /// Returns the question's id.
    pub fn register(&self, owner: Arc<str>, answer: oneshot::Sender<Answer>) -> String {
        let id = random_token("ask-");
        self.0.insert(id.clone(), (owner, answer));
        id
    }

    pub fn answer(&self, id: &str, owner: &str, answer: Answer) {
        if let Some((_, (_, asker))) = self.0.remove_if(id, |_, (own, _)| **own == *owner) {
            let _ = asker.send(answer);
        }
    }

    pub fn sweep(&self) {
        self.0.retain(|_, (_, answer)| !answer.is_closed());
    }

    pub fn clear(&self) {
        self.0.clear();
    }
}

pub(super) struct Running {
    pub interim: mpsc::Receiver<Interim>,
    pub task: Task<Finished>,
}

/// A call on a site of the older era that waits, mid-stream, for a stateless client to come back with an answer.
pub(super) struct HeldCall {
    pub owner: Arc<str>,
    pub running: Running,
    pub question: Question,
}

#[derive(Default)]
pub(super) struct HeldCalls(DashMap<String, HeldCall>);

impl HeldCalls {
    /// Returns the key to take it back with.
    pub fn hold(&self, call: HeldCall) -> Result<String, RpcError> {
        if self.0.iter().filter(|held| held.owner == call.owner).count() >= MAX_HELD_PER_OWNER {
            return Err(RpcError::new(RpcError::REFUSED, "Too many of your calls wait for input already"));
        }
        let key = random_token("");
        self.0.insert(key.clone(), call);
        Ok(key)
    }

    pub fn take(&self, key: &str) -> Result<HeldCall, RpcError> {
        let gone = "This requestState has been used or has expired, or belongs to another node";
        self.0.remove(key).map(|(_, held)| held).ok_or_else(|| RpcError::invalid_params(gone))
    }

    pub fn sweep(&self) {
        self.0.retain(|_, held| !held.question.answer.is_closed());
    }

    pub fn clear(&self) {
        self.0.clear();
    }
}
