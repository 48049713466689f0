//! The members that a policy calls `personal`.

/// Each is a member's name, or several with dots between them for a member within another. Arrays count for nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PersonalKeys(Vec<String>);

impl PersonalKeys {
    pub fn add<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) {
        self.0.extend(keys.into_iter().map(|key| key.trim().to_ascii_lowercase().replace(".*.", ".")));
        self.0.sort_unstable();
        self.0.dedup();
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `path` has the names of a member and of those around it, outermost first.
    pub(super) fn includes(&self, path: &[impl AsRef<str>]) -> bool {
        let names = |key: &str| {
            let mut rest = key.as_bytes();
            for name in path.iter().rev().map(|name| name.as_ref().as_bytes()) {
                match rest.len().checked_sub(name.len()).and_then(|at| rest.split_at_checked(at)) {
                    Some(([], last)) => return last.eq_ignore_ascii_case(name),
                    Some(([outer @ .., b'.'], last)) if last.eq_ignore_ascii_case(name) => rest = outer,
                    _ => break,
                }
            }
            false
        };
        self.iter().any(names)
    }
}
