//! The call that an approval is about, with all that its approvers are shown.

use serde::{Deserialize, Serialize};

use super::rollouts::{Part, Terms};
use super::{Result, StoreError};
use crate::policy::Path;

/// Kept apart from its approval, so that lists stay small.
#[derive(Debug, Serialize, Deserialize)]
pub struct WaitingCall {
    pub owner: String,
    pub site: String,
    pub method: crate::mcp::Method,
    pub tool: String,
    pub arguments: String,
    /// The arguments that the policy calls secret.
    pub secrets: Vec<String>,
    /// Where a dispatched ability's own arguments lie.
    #[serde(default)]
    pub within: Option<String>,
    #[serde(default)]
    pub present: Option<Present>,
    /// The write that it takes back.
    #[serde(default)]
    pub undoes: Option<String>,
    /// For a rollout, by site.
    #[serde(default)]
    pub parts: Vec<PlannedPart>,
}

/// One site's verdict on its part of a rollout.
#[derive(Debug, Serialize, Deserialize)]
pub enum PlannedPart {
    /// With the site's id.
    Write(String, Box<PlannedWrite>),
    Refused(Part),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PlannedWrite {
    pub terms: Terms,
    pub effect: Option<String>,
    pub rules: Vec<String>,
    pub can_be_undone: bool,
    pub secrets: Vec<Path>,
    /// What its site's policy adds to the arguments, as JSON.
    pub defaults: Vec<(Path, String)>,
    pub present: Option<Present>,
}

impl PlannedPart {
    pub fn site(&self) -> &str {
        match self {
            Self::Write(site, _) | Self::Refused(Part { site, .. }) => site,
        }
    }

    pub fn write(&self) -> Option<&PlannedWrite> {
        if let Self::Write(_, write) = self { Some(write) } else { None }
    }

    pub fn refusal(&self) -> Option<&Part> {
        if let Self::Refused(part) = self { Some(part) } else { None }
    }
}

/// A call's target, as it was when approval was asked for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Present {
    pub is_read: bool,
    /// Each by the name of the argument that sets it.
    pub fields: Vec<PresentValue>,
    pub others: Vec<PresentValue>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PresentValue {
    pub name: String,
    pub json: Option<String>,
}

impl WaitingCall {
    pub fn within_path(&self) -> Result<Path> {
        self.within.as_ref().map_or(Ok(Path::default()), |path| path.parse().map_err(StoreError::new))
    }
    pub fn secret_paths(&self) -> Result<Vec<Path>> {
        self.secrets.iter().map(|path| path.parse().map_err(StoreError::new)).collect()
    }
}
