//! An operator's session in the console.
//!
//! Sessions are sealed and held by browsers, so nobody knows which exist. They are ended by groups: all of
//! one person, or all that came in by one token or one entry of `people`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use http::HeaderMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::audit::{Entry, Event};
use crate::clock::{millis, now_ms};
use crate::config::{Account, Config, Operator};
use crate::gateway::{Credential, Gateway};
use crate::pages::{self, Cookie};
use crate::store::controls::Controls;
use crate::store::{Purpose, random_token};

pub const LIFETIME: Duration = Duration::from_secs(12 * 3600);

#[derive(Serialize, Deserialize)]
pub struct ConsoleSession {
    pub id: String,
    #[serde(rename = "proof")]
    pub credential: Credential,
    expires: u64,
    /// The revocations of its groups that came before it, and so do not end it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    outlived: BTreeMap<String, Timestamp>,
}

pub fn cookie() -> Cookie {
    Cookie::new("sitewarden-console".into())
}

/// The group of all the sessions of one person.
pub fn person_group(subject: &str) -> String {
    format!("person {}", subject.to_lowercase())
}

/// The groups of sessions that this configuration lets in.
pub(super) fn session_groups(config: &Config) -> BTreeSet<String> {
    config.operators.values().flat_map(|operator| operator.account.entries()).collect()
}

fn entries_admitting(account: &Account, credential: &Credential) -> Vec<String> {
    match credential {
        Credential::Token(digest) => vec![account.token_entry(digest)],
        Credential::Person(person) => account.entries_naming(person).collect(),
    }
}

/// A caller's token is no operator's.
fn operator_of<'a>(credential: &Credential, config: &'a Config, controls: &Controls) -> Option<&'a Arc<Operator>> {
    let mut operators = config.operators.values();
    match credential {
        Credential::Token(_) => operators.find(|operator| credential.is_valid_for(&operator.account, controls)),
        Credential::Person(person) => Account::of_person(operators, |operator| &operator.account, person),
    }
}

/// The session in a request's cookie. Its operator is looked up each time, so that a change takes effect at once.
pub fn current_session(
    gateway: &Gateway,
    config: &Config,
    headers: &HeaderMap,
) -> Option<(ConsoleSession, Arc<Operator>)> {
    let session: ConsoleSession = gateway.store().keys.open(Purpose::Console, &[], cookie().get(config, headers)?)?;
    let session = ConsoleSession { credential: session.credential.under(config)?, ..session };
    let controls = gateway.controls();
    let operator = operator_of(&session.credential, config, &controls)?;
    let is_ended =
        |group: &String| controls.revoked_at(group).is_some_and(|at| session.outlived.get(group) != Some(&at));
    let has_ended = session.expires <= now_ms()
        || controls.is_revoked(&session.id)
        || session.credential.subject().is_some_and(|subject| is_ended(&person_group(subject)))
        || entries_admitting(&operator.account, &session.credential).iter().all(is_ended);
    if has_ended { None } else { Some((session, operator.clone())) }
}

/// Signs an operator in and sends the browser on, if the credential is an operator's.
pub async fn open_session(gateway: &Gateway, credential: Credential, next: &str, ip: IpAddr) -> Option<Response> {
    let config = &gateway.snapshot().config;
    let credential = credential.under(config)?;
    operator_of(&credential, config, &gateway.controls())?;
    // A revocation that this node has not heard of yet would end the session as soon as it did.
    gateway.poll_controls().await;
    let controls = gateway.controls();
    let operator = operator_of(&credential, config, &controls)?;
    let mut entry = Entry::new(Event::SignIn);
    let detail = format!("Signed in to the console as {} ({}).", operator.account.name, operator.role);
    entry
        .text("subject", credential.subject().unwrap_or(&operator.account.name))
        .value("ip", ip)
        .text("detail", &*detail);
    gateway.audit().record(entry);

    let login = config.login.as_ref().filter(|_| credential.subject().is_some());
    let lifetime = login.map_or(LIFETIME, |login| login.max_age.min(LIFETIME));
    let groups =
        entries_admitting(&operator.account, &credential).into_iter().chain(credential.subject().map(person_group));
    let outlived = groups.filter_map(|group| controls.revoked_at(&group).map(|at| (group, at))).collect();
    let session = ConsoleSession { id: random_token(""), credential, expires: now_ms() + millis(lifetime), outlived };
    let is_ours = next.starts_with("/console")
        && next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
        && !next.contains("//");
    let onward = pages::redirect(if is_ours { next } else { "/console" });
    Some(cookie().set(config, &gateway.store().keys.seal(Purpose::Console, &[], &session), lifetime, onward))
}
