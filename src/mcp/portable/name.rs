//! Names that fit `[A-Za-z0-9_-]{1,64}`, as model APIs demand.

use crate::mcp::definition::OWN_PREFIX;

const MAX_LEN: usize = 64;
const DIGEST_LEN: usize = 8;

/// `None` for a name that fits. `is_taken` says whether a plain respelling could mean another tool too.
pub fn listed_name(name: &str, is_taken: impl Fn(&str) -> bool) -> Option<String> {
    let fits = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if name.len() <= MAX_LEN && name.chars().all(fits) {
        return None;
    }
    // WordPress spells an ability's tool so.
    let mut plain = deunicode::deunicode(name).replace('/', "-").replace(|c| !fits(c), "_");
    if plain.starts_with(OWN_PREFIX) {
        plain.insert(0, '_');
    }
    if plain.is_empty() || plain.len() > MAX_LEN || is_taken(&plain) {
        plain.truncate(MAX_LEN - DIGEST_LEN - 1);
        plain += &format!("_{:.DIGEST_LEN$}", blake3::hash(name.as_bytes()).to_hex().as_str());
    }
    Some(plain)
}
