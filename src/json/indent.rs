//! JSON for people to read.

use super::{Json, Kind, Scan, Value};

/// Indents JSON without reading it into a tree, so that numbers stay as they were written.
pub fn indented(json: &[u8]) -> String {
    fn write(value: Value<'_>, depth: usize, out: &mut String) {
        let children: Vec<_> = value
            .elements()
            .map(|element| (None, element))
            .chain(value.members().map(|(key, value)| (Some(key), value)))
            .collect();
        let is_flat = children.iter().all(|(key, child)| key.is_none() && child.kind() == Kind::Number);
        let (open, close) = if value.is_object() { ('{', '}') } else { ('[', ']') };
        match value.as_str() {
            // Escapes could hide from an approver what a text says.
            Some(text) => *out += &serde_json::Value::from(text).to_string(),
            None if children.is_empty() => *out += &String::from_utf8_lossy(value.raw()),
            None => {
                let line = |depth| if is_flat { " ".into() } else { format!("\n{}", "  ".repeat(depth)) };
                for (index, (key, child)) in children.into_iter().enumerate() {
                    *out += &format!("{}{}", if index == 0 { open } else { ',' }, line(depth + 1));
                    if let Some(key) = key {
                        write(key, depth, out);
                        *out += ": ";
                    }
                    write(child, depth + 1, out);
                }
                *out += &format!("{}{close}", line(depth));
            }
        }
    }
    let mut out = String::new();
    if let Ok(json) = Json::parse(json.to_vec(), Scan::WHOLE) {
        match json.value().as_str() {
            Some(start) => out = format!("{start}…"),
            None => write(json.value(), 0, &mut out),
        }
    }
    out
}
