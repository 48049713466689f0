//! The members that a policy calls `personal`.

/// Each is a member's name, or several with dots between them for a member within another. Arrays count for nothing,
/// and nor do letter case and what stands between words.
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
            let mut key = letters(key).rev();
            for name in path.iter().rev() {
                if !letters(name.as_ref()).rev().all(|letter| key.next() == Some(letter)) {
                    break;
                }
                match key.next() {
                    Some(b'.') => {}
                    rest => return rest.is_none(),
                }
            }
            false
        };
        self.iter().any(names)
    }
}

fn letters(name: &str) -> impl DoubleEndedIterator<Item = u8> {
    name.bytes().filter(|byte| !b"_- ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
}
