//! Tools that are plain HTTP requests.

pub(super) mod exchange;
pub(super) mod parts;
pub(super) mod transport;
