//! What operators see from outside: logs, metrics and traces.

pub mod log;
mod metrics;
mod trace;

pub use metrics::{Metrics, SiteMetrics};
pub use trace::Trace;
