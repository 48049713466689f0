use crate::string_enum::string_enum;

string_enum! {
    /// The revisions of MCP, oldest first.
    pub enum Revision {
        V2024_11_05 = "2024-11-05",
        V2025_03_26 = "2025-03-26",
        V2025_06_18 = "2025-06-18",
        V2025_11_25 = "2025-11-25",
        V2026_07_28 = "2026-07-28",
    }
}

impl Revision {
    pub const STATELESS: Self = Self::V2026_07_28;
    pub const LAST_WITH_SESSIONS: Self = Self::V2025_11_25;

    /// Whether each request stands alone, with no `initialize` before it.
    pub fn is_stateless(self) -> bool {
        self >= Self::STATELESS
    }

    /// The answer to an `initialize` that asks for `wanted`.
    pub fn negotiate(wanted: &str) -> Self {
        wanted.parse().ok().filter(|revision: &Self| !revision.is_stateless()).unwrap_or(Self::LAST_WITH_SESSIONS)
    }

    pub fn newest_first() -> Vec<Self> {
        Self::ALL.iter().rev().copied().collect()
    }
}
