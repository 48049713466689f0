//! Making every reference lead to one of the root's definitions.
//!
//! Any other place may later be narrowed, shortened or taken out, and the reference would then mean something
//! else or nothing. So what it leads to is copied among the definitions.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::mcp::header::MIRROR_KEYWORD;
use crate::mcp::schema::{DEFINITIONS, Keywords, local_pointer, object_at, visit};

/// Copies can hold copies, so their size has a limit. Past it, references are dropped.
const MAX_COPIED_BYTES: usize = 256 << 10;
const MAX_CHAIN: usize = 32;

struct Gatherer {
    original: Value,
    /// The pointers of the schemas that have an anchor or an id, by the reference that names them.
    named: HashMap<String, String>,
    /// The names of the copies, by the pointers of their originals.
    copied: HashMap<String, String>,
    due: Vec<(String, Value)>,
    room: usize,
    has_dropped: bool,
}

/// Returns whether any had to be dropped.
pub(super) fn gather(root: &mut Value) -> bool {
    let (mut named, mut has_references) = (HashMap::new(), false);
    visit(root, &mut |keywords, place| {
        has_references |= keywords.contains_key("$ref");
        let text = |keyword| keywords.get(keyword).and_then(Value::as_str);
        let names = text("$anchor")
            .map(|name| format!("#{name}"))
            .into_iter()
            .chain(text("$id").or(text("id")).map(Into::into));
        named.extend(names.map(|name| (name, place.pointer.clone())));
    });
    if !has_references {
        return false;
    }
    let mut gatherer = Gatherer {
        original: root.clone(),
        named,
        copied: HashMap::new(),
        due: Vec::new(),
        room: MAX_COPIED_BYTES,
        has_dropped: false,
    };
    visit(root, &mut |keywords, _| gatherer.redirect(keywords));
    while let Some((name, mut copy)) = gatherer.due.pop() {
        visit(&mut copy, &mut |keywords, _| {
            // Each of these may stand in one place only.
            keywords.retain(|keyword, _| {
                !DEFINITIONS.contains(&keyword.as_str()) && keyword != "$anchor" && keyword != MIRROR_KEYWORD
            });
            gatherer.redirect(keywords);
        });
        root.as_object_mut().and_then(|keywords| object_at(keywords, "$defs")).map(|all| all.insert(name, copy));
    }
    gatherer.has_dropped
}

impl Gatherer {
    fn redirect(&mut self, keywords: &mut Keywords) {
        let Some(written) = keywords.get("$ref") else { return };
        match written.as_str().and_then(|written| self.definition_for(written)) {
            Some(reference) => _ = keywords.insert("$ref".into(), json!(reference)),
            None => self.has_dropped |= keywords.shift_remove("$ref").is_some(),
        }
    }

    fn pointer_of(&self, reference: &str) -> Option<String> {
        let within_named = || {
            let (base, fragment) = reference.split_once('#')?;
            Some(format!("{}{}", self.named.get(base)?, local_pointer(&format!("#{fragment}"))?))
        };
        local_pointer(reference).or_else(|| self.named.get(reference).cloned()).or_else(within_named)
    }

    /// False for references that lead only to each other.
    fn ends(&self, target: &Value) -> bool {
        let next = |schema: &&Value| self.original.pointer(&self.pointer_of(schema.get("$ref")?.as_str()?)?);
        std::iter::successors(Some(target), next).nth(MAX_CHAIN).is_none()
    }

    fn definition_for(&mut self, reference: &str) -> Option<String> {
        let pointer = self.pointer_of(reference)?;
        let target = self
            .original
            .pointer(&pointer)
            .filter(|target| (target.is_object() || target.is_boolean()) && self.ends(target))?;
        let is_plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        let steps = Vec::from_iter(pointer.split('/').skip(1));
        if matches!(*steps, [all, name] if DEFINITIONS.contains(&all) && is_plain(name) && self.original.get(all).is_some_and(Value::is_object))
        {
            return Some(format!("#{pointer}"));
        }
        if !self.copied.contains_key(&pointer) {
            self.room = self.room.checked_sub(crate::json::to_bytes(target).len())?;
            let last = steps.last().filter(|last| is_plain(last)).unwrap_or(&"schema");
            let name = format!("{last}_{:.6}", blake3::hash(pointer.as_bytes()).to_hex().as_str());
            self.due.push((name.clone(), target.clone()));
            self.copied.insert(pointer.clone(), name);
        }
        Some(format!("#/$defs/{}", self.copied.get(&pointer)?))
    }
}
