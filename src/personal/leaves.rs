//! Going through the keys and values of a JSON text, and telling which are personal.

use std::borrow::Cow;
use std::ops::Range;

use super::contacts::{could_be_phone, is_phone_key};
use super::keys::PersonalKeys;
use crate::json::{Token, text_of_token, tokens};

/// The members of an MCP message within which a site's own data begins.
const DATA_MEMBERS: [&str; 3] = ["structuredContent", "_meta", "data"];
/// Those whose values a client must get as they are.
#[rustfmt::skip]
const PROTOCOL_MEMBERS: [&str; 10] = [
    "type", "role", "mimeType", "method", "mode", "level", "resultType", "requestState", "progressToken", "cacheScope",
];

/// What a text is, at its outermost level.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layer {
    /// A result or a notification. Its members are the protocol's, even where a policy names `text` or `content`.
    Message,
    Data,
    /// The value of a personal member.
    Personal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Key,
    /// It stands under one of the policy's keys.
    Personal,
    /// It stands under a key such as `phone`.
    Phone,
    /// A file's content, in Base64.
    Blob,
    Other,
}

pub(super) struct Leaf<'a> {
    pub role: Role,
    pub span: Range<usize>,
    pub text: &'a str,
    pub is_number: bool,
    /// The names of the members that it stands within.
    pub path: &'a [Cow<'a, str>],
}

struct Container {
    is_object: bool,
    layer: Layer,
    /// The length of the path to the container itself.
    depth: usize,
}

/// Calls `each` with the keys, strings and numbers of the value that `text` starts with. Returns where that
/// ends, or where the text stops being JSON.
pub(super) fn for_each_leaf(text: &str, keys: &PersonalKeys, top: Layer, mut each: impl FnMut(Leaf<'_>)) -> usize {
    let (mut open, mut path) = (Vec::<Container>::new(), Vec::<Cow<str>>::new());
    let (mut layer, mut expects_key) = (top, false);
    for (token, span) in tokens(text) {
        let raw = text.get(span.clone()).unwrap_or_default();
        match (token, open.last()) {
            (Token::Open { is_object }, _) => {
                open.push(Container { is_object, layer, depth: path.len() });
                expects_key = is_object;
            }
            (Token::Close, _) => _ = open.pop(),
            (Token::Comma, Some(inside)) => {
                path.truncate(inside.depth);
                (layer, expects_key) = (inside.layer, inside.is_object);
            }
            (Token::String, Some(inside)) if expects_key => {
                let key = text_of_token(raw);
                each(Leaf { role: Role::Key, span: span.clone(), text: &key, is_number: false, path: &path });
                path.push(key);
                (layer, expects_key) = (layer_of_member(inside.layer, &path, keys), false);
            }
            (Token::Scalar, _) if ["true", "false", "null"].contains(&raw) => {}
            (Token::Scalar, _) if raw.parse::<f64>().is_err() || raw.starts_with(['+', 'i', 'I', 'n', 'N']) => {
                return span.start;
            }
            _ => {
                let (text, is_number) = (&text_of_token(raw), token == Token::Scalar);
                if let Some(role) = role_of(text, layer, &path) {
                    each(Leaf { role, span: span.clone(), text, is_number, path: &path });
                }
            }
        }
        if open.is_empty() {
            return span.end;
        }
    }
    text.len()
}

fn layer_of_member(around: Layer, path: &[Cow<'_, str>], keys: &PersonalKeys) -> Layer {
    match (around, path) {
        // An image's or a sound's.
        (Layer::Message, [.., block, last]) if block == "content" && last == "data" => Layer::Message,
        (Layer::Message, [.., last]) if DATA_MEMBERS.contains(&&**last) => Layer::Data,
        (Layer::Data, _) if keys.includes(path) => Layer::Personal,
        _ => around,
    }
}

/// `None` for what must stay as it is.
fn role_of(text: &str, layer: Layer, path: &[Cow<'_, str>]) -> Option<Role> {
    let key = path.last().map_or("", |key| key);
    match layer {
        Layer::Message if key == "blob" => Some(Role::Blob),
        Layer::Message if key == "data" || PROTOCOL_MEMBERS.contains(&key) => None,
        Layer::Personal => Some(Role::Personal),
        Layer::Data if is_phone_key(key) && could_be_phone(text) => Some(Role::Phone),
        Layer::Message | Layer::Data => Some(Role::Other),
    }
}
