//! What can go wrong at a site, sorted by what is known about whether the call ran.

use std::time::Duration;

use crate::buffers::Overflow;
use crate::net::{ConnectError, SendError};
use crate::refusal::{Code, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// No connection could be made.
    Unreachable,
    /// The site turned the request away unread.
    NotRun,
    SignIn,
    /// A firewall or a challenge stopped it on its way.
    Blocked,
    /// The site no longer knows our session. It checks that before it runs a call.
    SessionGone,
    /// A bare 404, which a lost session gets, but which could also follow a call that ran.
    SessionInDoubt,
    /// We took the request back before it left.
    Withheld,
    /// This machine lacked what it takes to send the request.
    Exhausted,
    /// The site does not speak the revision that it spoke before.
    WrongRevision,
    /// The request was sent and may have run.
    BadReply,
    /// The request was sent, and there is no room for its reply.
    NoRoom,
    /// The client has gone, and the call was a read.
    Cancelled,
}

impl FailureKind {
    pub fn may_have_run(self) -> bool {
        matches!(self, Self::BadReply | Self::NoRoom | Self::Cancelled)
    }

    pub(super) fn voids_session(self) -> bool {
        matches!(self, Self::SessionGone | Self::SessionInDoubt | Self::WrongRevision)
    }
}

/// What is likely to be behind a failure, for choosing advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Diagnosis {
    Tls,
    Redirect,
    /// A security plugin refuses all that comes from our address.
    LockedOut,
    /// The upstream signs in with OAuth, and has no grant.
    NeedsLogin,
    /// The site has refused our credentials, and names an authorization server.
    OffersOAuth,
    PlainPermalinks,
    NoRoute,
    /// A bare 404, from a server that is no WordPress.
    NotFound,
    /// The URL is not that of a WordPress site, or its REST API is off.
    NoRestApi,
    Maintenance,
    ServerError,
    EmptyBody,
    LostSession,
    /// The same, in the words of WordPress, which keeps few sessions.
    LostWordPressSession,
    /// The site took longer than its `timeout`.
    Slow,
    /// We gave the site less time than its `timeout`, as a read across several sites does.
    Hurried,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Failure {
    pub kind: FailureKind,
    /// Completes "The site failed: ...". It never holds the upstream's URL.
    pub cause: String,
    pub diagnosis: Option<Diagnosis>,
    /// How long the site is to be left alone.
    pub retry_after: Option<Duration>,
    /// Whether it repeats an earlier request's failure, and the site was not asked.
    pub is_remembered: bool,
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        let kind = match &error {
            SendError::NotSent(ConnectError::Certificate(_) | ConnectError::NotTls) => {
                return Self::new(FailureKind::Unreachable, error.to_string()).diagnosed(Diagnosis::Tls);
            }
            SendError::NotSent(ConnectError::Exhausted) => FailureKind::Exhausted,
            SendError::NotSent(_) => FailureKind::Unreachable,
            SendError::Withheld => FailureKind::Withheld,
            SendError::Unanswered(_) => return Self::bad_reply("it closed the connection without answering"),
        };
        Self::new(kind, error.to_string())
    }
}

/// For arguments that cannot be put into a request.
impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::new(FailureKind::Withheld, refusal.text.clone())
    }
}

impl Failure {
    pub fn new(kind: FailureKind, cause: impl Into<String>) -> Self {
        Self { kind, cause: cause.into(), diagnosis: None, retry_after: None, is_remembered: false }
    }

    pub(super) fn diagnosed(self, diagnosis: Diagnosis) -> Self {
        Self { diagnosis: Some(diagnosis), ..self }
    }

    /// Whether it says nothing about the site.
    pub(super) fn is_ours(&self) -> bool {
        self.is_remembered
            || matches!(
                self.kind,
                FailureKind::Withheld | FailureKind::Exhausted | FailureKind::NoRoom | FailureKind::Cancelled
            )
    }

    /// Whether the same request in another revision of MCP would fare no better.
    pub(super) fn is_beyond_protocol(&self) -> bool {
        self.is_ours()
            || self.kind == FailureKind::Unreachable
            || self.retry_after.is_some()
            || matches!(self.diagnosis, Some(Diagnosis::Slow | Diagnosis::LockedOut | Diagnosis::NeedsLogin))
    }

    pub(super) fn bad_reply(cause: impl Into<String>) -> Self {
        Self::new(FailureKind::BadReply, cause)
    }

    pub(super) fn of_overflow(overflow: Overflow, limit: usize) -> Self {
        match overflow {
            Overflow::TooLarge => {
                Self::bad_reply(format!("its reply is larger than the limit of {limit} bytes; ask for less at a time"))
            }
            Overflow::Full => Self::no_room(),
        }
    }

    pub(super) fn no_room() -> Self {
        Self::new(FailureKind::NoRoom, "there was no memory free for its reply")
    }

    pub fn late_list() -> Self {
        Self::new(FailureKind::NotRun, "it did not list what it offers in time").diagnosed(Diagnosis::Slow)
    }

    /// The failure of a step before the call itself, which therefore did not run.
    pub fn before_call(self) -> Self {
        let kind = match self.kind {
            FailureKind::Unreachable | FailureKind::SignIn | FailureKind::Blocked | FailureKind::Exhausted => self.kind,
            FailureKind::NoRoom => FailureKind::Exhausted,
            _ => FailureKind::NotRun,
        };
        Self { kind, ..self }
    }

    pub fn refusal(&self, site: &str, is_write: bool) -> Refusal {
        let mut refusal = self.explain(site, is_write);
        let Some(wait) = self.retry_after else { return refusal };
        refusal.text += &format!(" The site is left alone for {} s.", wait.as_millis().div_ceil(1000));
        refusal.retry_after(wait)
    }

    fn explain(&self, site: &str, is_write: bool) -> Refusal {
        let cause = crate::text::sentence(&self.cause);
        match self.kind {
            kind if kind.may_have_run() && is_write => Refusal::new(
                Code::OutcomeUnknown,
                format!(
                    "The call was sent to {site}, but {cause} It may or may not have run. Do not simply repeat it: \
                     first check with a read whether it took effect."
                ),
            ),
            FailureKind::NoRoom => Refusal::overloaded(&format!("The call was sent to {site}, but {cause}")),
            kind if kind.may_have_run() => Refusal::new(
                Code::SiteBadReply,
                format!("The call was sent to {site}, but {cause} It changes nothing, so it is safe to try again."),
            ),
            FailureKind::Exhausted => Refusal::overloaded(&format!("The call was not sent to {site}, because {cause}")),
            FailureKind::Blocked => Refusal::new(
                Code::SiteBlocked,
                format!(
                    "The call to {site} was stopped on its way: {cause} It did not run, and this is no refusal of the password. \
                     Do not reword the call to get past this; tell the user."
                ),
            ),
            FailureKind::SignIn => Refusal::new(
                Code::SiteAuthFailed,
                format!(
                    "The site {site} refused Sitewarden's sign-in: {cause} The call did not run. Your own token is fine; \
                     tell the user that an administrator must renew the site's credentials."
                ),
            ),
            _ => Refusal::new(
                Code::SiteUnavailable,
                format!(
                    "The site {site} is not available: {cause} The call did not run. Try again later, or tell the user."
                ),
            ),
        }
    }
}
