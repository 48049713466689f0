//! The shape of a value, from which a model can write a `select`.

use crate::json::{Kind, Value};
use crate::text::shorten;

const MAX_DEPTH: usize = 6;
const MAX_MEMBERS: usize = 60;

pub(super) fn name_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Null => "null",
        Kind::Bool => "boolean",
        Kind::Number => "number",
        Kind::String => "string",
        Kind::Array => "array",
        Kind::Object => "object",
    }
}

/// Such as `{orders: [2000 x {id: number}]}`, as deep as fits in `limit` bytes.
pub fn outline(value: Value<'_>, limit: usize) -> String {
    let mut fitting = String::new();
    for depth in 0..=MAX_DEPTH {
        let mut text = String::new();
        write(value, depth, limit, &mut text);
        match text.len() <= limit {
            true => fitting = text,
            false if depth == 1 => return shorten(&text, limit / 4).into(),
            false => break,
        }
    }
    fitting
}

fn write(value: Value<'_>, depth: usize, limit: usize, out: &mut String) {
    match (value.kind(), value.elements().next()) {
        _ if out.len() > limit => {}
        (Kind::Array, None) => out.push_str("[]"),
        (Kind::Array, Some(first)) if depth > 0 => {
            out.push_str(&format!("[{} x ", value.elements().count()));
            write(first, depth - 1, limit, out);
            out.push(']');
        }
        (Kind::Object, _) if depth > 0 => {
            out.push('{');
            for (index, (key, member)) in value.members().take(MAX_MEMBERS).enumerate() {
                out.push_str(&format!(
                    "{}{}: ",
                    if index > 0 { ", " } else { "" },
                    shorten(&key.as_str().unwrap_or_default(), 60)
                ));
                write(member, depth - 1, limit, out);
            }
            let more = value.members().count().saturating_sub(MAX_MEMBERS);
            out.push_str(&if more > 0 { format!(", and {more} more}}") } else { "}".into() });
        }
        (Kind::String, _) if value.raw().len() > 500 => {
            out.push_str(&format!("string of {} bytes", value.raw().len() - 2))
        }
        (kind, _) => out.push_str(name_of(kind)),
    }
}
