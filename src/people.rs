//! People whom an identity provider vouches for, and how a file names them.

use crate::toml_schema::text_format;

/// An entry of `people`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum People {
    Sub(String),
    Address(String),
    Group(String),
    Pattern(glob::Pattern),
}

text_format!(People, "person");

impl std::str::FromStr for People {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let entry = match text.trim().split_once(':') {
            Some(("sub", sub)) => Some(Self::Sub(sub.into())),
            Some(("group", group)) => Some(Self::Group(group.into())),
            _ if !text.contains('@') => None,
            _ if text.contains('*') => glob::Pattern::new(text.trim()).ok().map(Self::Pattern),
            _ => Some(Self::Address(text.trim().into())),
        };
        entry.ok_or_else(|| "write an address, \"*@agency.example\", \"group:NAME\" or \"sub:ID\"".into())
    }
}

impl People {
    pub fn includes(&self, person: &Person) -> bool {
        let (email, any_case) =
            (person.email.as_ref(), glob::MatchOptions { case_sensitive: false, ..Default::default() });
        match self {
            Self::Sub(sub) => *sub == person.sub,
            Self::Address(address) => email.is_some_and(|email| email.eq_ignore_ascii_case(address)),
            Self::Group(group) => person.groups.contains(group),
            Self::Pattern(pattern) => email.is_some_and(|email| pattern.matches_with(email, any_case)),
        }
    }

    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Sub(_) | Self::Address(_))
    }
}

impl std::fmt::Display for People {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sub(sub) => write!(f, "sub:{sub}"),
            Self::Address(address) => f.write_str(&address.to_lowercase()),
            Self::Group(group) => write!(f, "group:{group}"),
            Self::Pattern(pattern) => pattern.fmt(f),
        }
    }
}

/// Someone whom an identity provider vouches for.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Person {
    pub sub: String,
    /// Only ever a verified address.
    pub email: Option<String>,
    pub groups: Vec<String>,
}

impl Person {
    /// Someone who is made up to try a policy.
    pub fn with_address(address: &str) -> Self {
        Self { sub: address.into(), email: Some(address.into()), groups: Vec::new() }
    }
    /// What the audit log calls this person.
    pub fn subject(&self) -> &str {
        self.email.as_ref().unwrap_or(&self.sub)
    }
}
