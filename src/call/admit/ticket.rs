//! What an upstream asks for before it sends a call. Only admission can make one.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::mcp::Method;
use crate::policy::Permit;
use crate::queue::ConcurrencyPermit;

/// The very call that was judged, with its place among those in flight at the site.
pub struct Ticket {
    method: Method,
    name: Arc<str>,
    permit: Permit,
    place: Mutex<Option<ConcurrencyPermit>>,
}

impl Ticket {
    pub(super) fn new(method: Method, name: Arc<str>, permit: Permit, place: ConcurrencyPermit) -> Self {
        Self { method, name, permit, place: Mutex::new(Some(place)) }
    }

    pub fn method(&self) -> Method {
        self.method
    }

    /// The upstream's own name for the tool, prompt or resource.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn permit(&self) -> &Permit {
        &self.permit
    }

    /// For when the site has answered, or has begun to wait for a person.
    pub fn release_place(&self) {
        let place = self.place.lock().take();
        drop(place);
    }
}
