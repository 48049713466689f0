//! Turning the placeholders in a call's arguments back into their values.

use super::keys::PersonalKeys;
use super::leaves::{Layer, Role, for_each_leaf};
use super::placeholder::{Placeholders, Revealed, has_placeholder};
use crate::json::Json;
use crate::refusal::Refusal;
use crate::text::{replace, shorten};

/// Anywhere but under a personal key, a value would go where it is not hidden again, such as a post's title.
pub fn reveal(arguments: Json, keys: &PersonalKeys, placeholders: Placeholders<'_>) -> Result<Json, Refusal> {
    let (json, mut changes, mut refusal) = (String::from_utf8_lossy(arguments.raw()), Vec::new(), None);
    for_each_leaf(&json, keys, Layer::Data, |leaf| {
        if refusal.is_some() || !has_placeholder(leaf.text) {
            return;
        }
        let problem = match (leaf.role, placeholders.open(leaf.text)) {
            (Role::Personal, Some(Revealed::Number(number))) => return changes.push((leaf.span, number.into())),
            (Role::Personal, Some(Revealed::Text(text))) => {
                return changes.push((leaf.span, serde_json::Value::from(text).to_string().into()));
            }
            (Role::Personal, None) => {
                "must be one whole placeholder exactly as this site has given it, and none for a very long text".into()
            }
            _ if keys.is_empty() => "holds a placeholder, and this tool takes none. Use an id, or leave it out".into(),
            _ => format!(
                "holds a placeholder, which is taken only as the whole value of `{}`",
                shorten(&Vec::from_iter(keys.iter()).join("`, `"), 400)
            ),
        };
        let name = if leaf.path.is_empty() { leaf.text.into() } else { leaf.path.join(".") };
        refusal = Some(Refusal::invalid_argument(shorten(&name, 64), &problem));
    });
    let revealed = replace(&json, changes);
    refusal.map_or_else(|| Ok(revealed.map_or(arguments, Json::own)), Err)
}
