//! Who is calling, and whether they still may.

use std::sync::Arc;

use jiff::Timestamp;

use super::Snapshot;
use crate::config::{Account, Caller, Person, TokenDigest, has_passed};
use crate::store::controls::Controls;

/// What a caller came in with.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Credential {
    Token(#[serde(with = "hex")] TokenDigest),
    Person(Person),
}

#[derive(Clone, Debug)]
pub struct Principal {
    pub caller: Arc<Caller>,
    pub proof: Credential,
    /// The OAuth grant that the proof was exchanged for.
    pub grant: Option<String>,
    pub expires: Option<Timestamp>,
    /// The caller's name, and a person's beside it: each person counts as a caller of their own.
    pub owner: Arc<str>,
}

impl Principal {
    /// Whom a proof stands for under the current configuration.
    pub fn new(proof: Credential, snapshot: &Snapshot, controls: &Controls) -> Option<Self> {
        let (caller, owner) = match &proof {
            Credential::Token(digest) => snapshot.tokens.get(digest).cloned()?,
            Credential::Person(person) => {
                let caller = Account::of_person(snapshot.config.callers.values(), |caller| &caller.account, person)?;
                (caller.clone(), format!("{}/{}", caller.account.name, person.subject()).into())
            }
        };
        proof.opens(&caller.account, controls).then_some(Self { caller, proof, grant: None, expires: None, owner })
    }

    pub fn name(&self) -> &str {
        &self.caller.account.name
    }

    pub fn subject(&self) -> Option<&str> {
        self.proof.subject()
    }

    /// The same caller under the current configuration, unless they have lost access since.
    pub fn renewed(&self, snapshot: &Snapshot, controls: &Controls) -> Option<Self> {
        let has_ended = has_passed(self.expires) || self.grant.as_ref().is_some_and(|grant| controls.is_revoked(grant));
        let now =
            Self::new(self.proof.clone(), snapshot, controls).filter(|now| now.owner == self.owner && !has_ended)?;
        Some(Self { grant: self.grant.clone(), expires: self.expires, ..now })
    }
}

impl Credential {
    pub fn subject(&self) -> Option<&str> {
        match self {
            Self::Token(_) => None,
            Self::Person(person) => Some(person.subject()),
        }
    }

    /// Whether the account is current, and a token is its own, unexpired and unrevoked.
    pub fn opens(&self, account: &Account, controls: &Controls) -> bool {
        !has_passed(account.expires)
            && match self {
                Self::Person(_) => true,
                Self::Token(digest) => {
                    account.tokens.iter().any(|token| token.digest == *digest && !has_passed(token.expires))
                        && !controls.is_token_revoked(digest)
                }
            }
    }
}
