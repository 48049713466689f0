//! What a node remembers between sign-ins.

use std::net::IpAddr;
use std::sync::Arc;

use dashmap::DashMap;

use super::jwt::JwtVerifier;
use super::oauth::document::Documents;
use super::provider::Providers;
use super::throttle::Throttle;
use crate::audit::{Entry, Event};
use crate::gateway::Gateway;
use crate::store::Keys;

pub struct Auth {
    pub gateway: Arc<Gateway>,
    pub(super) providers: Providers,
    pub(super) jwts: JwtVerifier,
    pub(super) documents: Documents,
    /// The endpoints that grants without a `resource` were bound to on first use.
    pub(super) bound_grants: DashMap<String, String>,
    pub(super) throttle: Throttle,
}

impl Auth {
    pub fn new(gateway: Arc<Gateway>) -> Arc<Self> {
        Arc::new(Self {
            gateway,
            providers: Providers::default(),
            jwts: JwtVerifier::default(),
            documents: Documents::default(),
            bound_grants: DashMap::new(),
            throttle: Throttle::default(),
        })
    }

    pub(super) fn keys(&self) -> &Keys {
        &self.gateway.store().keys
    }

    /// Counts a failed sign-in, and records it unless strangers are flooding the log. Returns false
    /// if this address has failed too often.
    pub fn note_failure(&self, ip: IpAddr, detail: &str) -> bool {
        self.gateway.metrics().auth_failures.inc();
        let is_within_rate = self.throttle.may_fail(ip);
        if let Some(unrecorded) = self.throttle.may_record(is_within_rate) {
            let mut entry = Entry::new(Event::AuthFailure);
            entry.value("ip", ip).text("detail", &*self.gateway.snapshot().config.masker.text(detail));
            entry.value("unrecorded_before", unrecorded);
            self.gateway.audit().record_if_room(entry);
        }
        is_within_rate
    }
}
