//! Why a request got no reply.

use std::error::Error;
use std::io;

use rustix::io::Errno;

use super::LookupError;

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error(transparent)]
    NotSent(#[from] ConnectError),
    /// A [`super::Gate`] held it back.
    #[error("the request was withheld")]
    Withheld,
    #[error("the connection failed ({0})")]
    Unanswered(hyper::Error),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectError {
    #[error("its name does not resolve ({0})")]
    Dns(String),
    #[error("the connection was refused")]
    Refused,
    #[error("its TLS certificate was not accepted ({0}); a private one needs `ca_file`")]
    Certificate(String),
    #[error("it does not speak TLS on this port")]
    NotTls,
    #[error("the way through the proxy failed: {0}")]
    Proxy(String),
    #[error("the connection timed out")]
    TimedOut,
    /// The fault is this machine's, not the other side's.
    #[error("Sitewarden has run out of file descriptors or threads")]
    Exhausted,
    #[error("the connection failed ({0})")]
    Other(String),
}

type Cause<'a> = &'a (dyn Error + 'static);

impl ConnectError {
    pub(super) fn of(error: Cause<'_>) -> Self {
        // An I/O error's `source` skips the error that it wraps.
        fn inner<'a>(error: &Cause<'a>) -> Option<Cause<'a>> {
            match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
                Some(wrapped) => Some(wrapped),
                None => (*error).source(),
            }
        }
        let causes = || std::iter::successors(Some(error), inner);
        causes().find_map(Self::recognize).unwrap_or_else(|| Self::Other(causes().last().unwrap_or(error).to_string()))
    }

    fn recognize(cause: Cause<'_>) -> Option<Self> {
        if let Some(error) = cause.downcast_ref::<Self>() {
            return Some(error.clone());
        }
        if let Some(error) = cause.downcast_ref::<LookupError>() {
            return Some(match error {
                LookupError::Failed(cause) => Self::Dns(cause.clone()),
                LookupError::Exhausted => Self::Exhausted,
                LookupError::Forbidden => Self::Other(error.to_string()),
            });
        }
        if let Some(error) = cause.downcast_ref::<rustls::Error>() {
            return match error {
                rustls::Error::InvalidCertificate(_) => Some(Self::Certificate(error.to_string())),
                rustls::Error::InvalidMessage(_) => Some(Self::NotTls),
                _ => None,
            };
        }
        match cause.downcast_ref::<io::Error>() {
            Some(error) if is_exhaustion(error) => Some(Self::Exhausted),
            Some(error) if error.kind() == io::ErrorKind::ConnectionRefused => Some(Self::Refused),
            Some(error) if error.kind() == io::ErrorKind::TimedOut => Some(Self::TimedOut),
            _ => None,
        }
    }
}

pub(super) fn is_exhaustion(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM))
}
