//! People whom an identity provider vouches for, and how a file names them.

use serde::{Deserialize, Serialize};

use crate::toml_schema::text_format;

/// An entry of `people`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct People {
    /// The `name` of the issuer that must vouch for them.
    pub issuer: Option<String>,
    claim: Claim,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Claim {
    Sub(String),
    Address(String),
    Group(String),
    Pattern(glob::Pattern),
}

text_format!(People, "person");

pub fn is_issuer_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Splits `NAME/` off. A group's own slashes come after its colon.
fn split_issuer(text: &str) -> (Option<String>, &str) {
    text.split_once('/')
        .filter(|(name, _)| is_issuer_name(name))
        .map_or((None, text), |(name, rest)| (Some(name.into()), rest))
}

impl std::str::FromStr for People {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (issuer, text) = split_issuer(text.trim());
        let claim = match text.split_once(':') {
            Some(("sub", sub)) => Some(Claim::Sub(sub.into())),
            Some(("group", group)) => Some(Claim::Group(group.into())),
            _ if !text.contains('@') => None,
            _ if text.contains('*') => glob::Pattern::new(text).ok().map(Claim::Pattern),
            _ => Some(Claim::Address(text.into())),
        };
        let help =
            "write an address, \"*@agency.example\", \"group:NAME\" or \"sub:ID\", perhaps after an issuer's \"NAME/\"";
        Ok(Self { issuer, claim: claim.ok_or(help)? })
    }
}

impl People {
    pub fn includes(&self, person: &Person) -> bool {
        let (email, any_case) =
            (person.email.as_ref(), glob::MatchOptions { case_sensitive: false, ..Default::default() });
        let is_vouched_for = match &self.issuer {
            Some(name) => person.standing.issuer_names.contains(name),
            None => person.standing.outside_subject.is_none(),
        };
        is_vouched_for
            && match &self.claim {
                Claim::Sub(sub) => *sub == person.sub,
                Claim::Address(address) => email.is_some_and(|email| email.eq_ignore_ascii_case(address)),
                Claim::Group(group) => person.groups.contains(group),
                Claim::Pattern(pattern) => {
                    !person.is_private && email.is_some_and(|email| pattern.matches_with(email, any_case))
                }
            }
    }

    pub fn is_exact(&self) -> bool {
        matches!(self.claim, Claim::Sub(_) | Claim::Address(_))
    }

    pub fn group(&self) -> Option<&str> {
        if let Claim::Group(group) = &self.claim { Some(group) } else { None }
    }
}

impl std::fmt::Display for People {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.issuer.iter().try_for_each(|name| write!(f, "{name}/"))?;
        match &self.claim {
            Claim::Sub(sub) => write!(f, "sub:{sub}"),
            Claim::Address(address) => f.write_str(&address.to_lowercase()),
            Claim::Group(group) => write!(f, "group:{group}"),
            Claim::Pattern(pattern) => pattern.fmt(f),
        }
    }
}

/// Someone whom an identity provider vouches for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person {
    pub sub: String,
    /// Only ever a verified address.
    pub email: Option<String>,
    pub groups: Vec<String>,
    /// Whether the account is known not to be managed by the owner of its address's domain.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_private: bool,
    /// Its entry of `[[issuers]]`, by URL. `None` for `[login]`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issuer: Option<String>,
    /// Worked out anew under each configuration, because an issuer can be renamed.
    #[serde(skip)]
    pub standing: Standing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub issuer_names: Vec<String>,
    /// Set where only entries with such a name match: `NAME/SUBJECT`, so that no issuer's people pass for another's.
    pub outside_subject: Option<String>,
}

impl Person {
    /// Someone who is made up to try a policy. `subject` is an address, perhaps after an outside issuer's `NAME/`.
    pub fn with_address(subject: &str) -> Self {
        let (issuer, address) = split_issuer(subject);
        let standing = Standing {
            outside_subject: issuer.is_some().then(|| subject.into()),
            issuer_names: Vec::from_iter(issuer),
        };
        Self { sub: address.into(), email: Some(address.into()), standing, ..Self::default() }
    }

    /// What the audit log calls this person.
    pub fn subject(&self) -> &str {
        self.standing.outside_subject.as_ref().or(self.email.as_ref()).unwrap_or(&self.sub)
    }
}
