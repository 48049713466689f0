//! Who is calling, and whether they still may.

use std::sync::Arc;

use jiff::Timestamp;

use super::snapshot::Snapshot;
use crate::config::{Account, Caller, Config, Person, TokenDigest, has_passed};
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
    pub credential: Credential,
    /// The OAuth grant that the credential was exchanged for.
    pub grant: Option<String>,
    pub expires: Option<Timestamp>,
    /// The caller's name, and a person's beside it: each person counts as a caller of their own.
    pub owner: Arc<str>,
}

/// The name under which a caller, or one of its people, has counters and a past.
pub fn owner_name(caller: &str, subject: Option<&str>) -> String {
    subject.map_or_else(|| caller.into(), |subject| format!("{caller}/{subject}"))
}

impl Principal {
    /// Whom a credential stands for under the current configuration.
    pub fn new(credential: Credential, snapshot: &Snapshot, controls: &Controls) -> Option<Self> {
        let credential = credential.under(&snapshot.config)?;
        let (caller, owner) = match &credential {
            Credential::Token(digest) => snapshot.tokens.get(digest).cloned()?,
            Credential::Person(person) => {
                let caller = Account::of_person(snapshot.config.callers.values(), |caller| &caller.account, person)?;
                (caller.clone(), owner_name(&caller.account.name, Some(person.subject())).into())
            }
        };
        if !credential.is_valid_for(&caller.account, controls) {
            return None;
        }
        Some(Self { caller, credential, grant: None, expires: None, owner })
    }

    pub fn name(&self) -> &str {
        &self.caller.account.name
    }

    pub fn subject(&self) -> Option<&str> {
        self.credential.subject()
    }

    /// The same caller under the current configuration, unless they have lost access since.
    pub fn renewed(&self, snapshot: &Snapshot, controls: &Controls) -> Option<Self> {
        let has_ended = has_passed(self.expires) || self.grant.as_ref().is_some_and(|grant| controls.is_revoked(grant));
        let now = Self::new(self.credential.clone(), snapshot, controls)
            .filter(|now| now.owner == self.owner && !has_ended)?;
        Some(Self { grant: self.grant.clone(), expires: self.expires, ..now })
    }
}

/// On whose behalf a call is made.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every request is a caller's, and a box would cost each one")]
pub enum Requester {
    Caller(Principal),
    /// Someone at the console or the command line, for whom Sitewarden looks something up.
    Operator(Arc<str>),
}

impl Requester {
    /// Whether it is the one who asked under these names.
    pub fn is(&self, caller: &str, subject: Option<&str>) -> bool {
        self.caller().is_some() && self.caller_name() == caller && self.subject() == subject
    }
    pub fn caller(&self) -> Option<&Caller> {
        match self {
            Self::Caller(principal) => Some(&principal.caller),
            Self::Operator(_) => None,
        }
    }

    /// Empty for an operator, which no caller's name is.
    pub fn caller_name(&self) -> &str {
        self.caller().map_or("", |caller| &caller.account.name)
    }

    pub fn subject(&self) -> Option<&str> {
        match self {
            Self::Caller(principal) => principal.subject(),
            Self::Operator(name) => Some(name),
        }
    }

    pub fn person(&self) -> Option<&Person> {
        match self {
            Self::Caller(principal) => principal.credential.person(),
            Self::Operator(_) => None,
        }
    }

    /// Whose counters, sessions and shares a call uses.
    pub fn owner(&self) -> &Arc<str> {
        match self {
            Self::Caller(principal) => &principal.owner,
            Self::Operator(name) => name,
        }
    }
}

impl Credential {
    /// `None` for a person whose issuer this configuration lacks.
    pub fn under(self, config: &Config) -> Option<Self> {
        match self {
            Self::Token(_) => Some(self),
            Self::Person(person) => config.vouch_for(person).map(Self::Person),
        }
    }

    pub fn person(&self) -> Option<&Person> {
        match self {
            Self::Token(_) => None,
            Self::Person(person) => Some(person),
        }
    }

    pub fn subject(&self) -> Option<&str> {
        self.person().map(Person::subject)
    }

    /// Whether the account is current, and a token is its own, unexpired and unrevoked.
    pub fn is_valid_for(&self, account: &Account, controls: &Controls) -> bool {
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
