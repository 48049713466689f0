//! Why a request has no principal.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AuthError {
    NoToken,
    Invalid,
    /// The token may be good, but what would say so cannot be reached.
    Unavailable,
}
