//! An operator's session in the console.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use serde::{Deserialize, Serialize};

use crate::audit::{Entry, Event};
use crate::config::{Account, Operator};
use crate::gateway::{Credential, Gateway, Snapshot};
use crate::pages::{self, Cookie};
use crate::store::{Purpose, millis, now_ms, random_token};

pub const LIFETIME: Duration = Duration::from_secs(12 * 3600);

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    pub proof: Credential,
    pub expires: u64,
}

pub fn cookie() -> Cookie {
    Cookie::new("sitewarden-console".into())
}

/// Looked up on every request, so that removing an operator takes effect at once. A caller's token is no operator's.
pub fn operator_of(gateway: &Gateway, snapshot: &Snapshot, proof: &Credential) -> Option<Arc<Operator>> {
    let mut operators = snapshot.config.operators.values();
    match proof {
        Credential::Token(_) => operators.find(|operator| proof.opens(&operator.account, &gateway.controls())).cloned(),
        Credential::Person(person) => Account::of_person(operators, |operator| &operator.account, person).cloned(),
    }
}

/// Signs an operator in and sends the browser on, if the proof is an operator's.
pub fn open_session(gateway: &Gateway, proof: Credential, next: &str, ip: IpAddr) -> Option<Response> {
    let snapshot = gateway.snapshot();
    let operator = operator_of(gateway, &snapshot, &proof)?;
    let mut entry = Entry::new(Event::SignIn);
    let detail = format!("Signed in to the console as {} ({}).", operator.account.name, operator.role);
    entry.text("subject", proof.subject().unwrap_or(&operator.account.name)).value("ip", ip).text("detail", &*detail);
    gateway.audit.record(entry);

    let lifetime = snapshot
        .config
        .login
        .as_ref()
        .filter(|_| proof.subject().is_some())
        .map_or(LIFETIME, |login| login.max_age.min(LIFETIME));
    let session = Session { id: random_token(""), proof, expires: now_ms() + millis(lifetime) };
    let is_ours = next.starts_with("/console")
        && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
        && !next.contains("//");
    let onward = pages::redirect(if is_ours { next } else { "/console" });
    Some(cookie().set(&snapshot.config, &gateway.state.keys.seal(Purpose::Console, &[], &session), lifetime, onward))
}
