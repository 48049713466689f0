//! Arguments as models send them: `null` for what they mean to leave out, and JSON written as text.
//!
//! They are mended before the call is judged, so what is judged is what is sent.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use serde::Serialize;
use serde_json::Value as Schema;

use super::Path;
use crate::intern::Interner;
use crate::json::{self, Json, Kind, Rope, Scan, Value};
use crate::mcp::portable::standard_type;
use crate::mcp::schema::{alternatives, forms, parts};

/// Schemas can refer to themselves. Below these limits, values are left as they are.
const MAX_DEPTH: usize = 8;
const MAX_SHAPES: usize = 2000;
const DEFAULT_REQUEST_DEPTH: usize = 64;
/// A request's envelope and its `params`.
const ENVELOPE_DEPTH: usize = 2;

/// A set of JSON's types.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
struct Types(u8);

impl Types {
    const ANY: Self = Self(u8::MAX);
    const NULL: Self = Self(1);
    const BOOLEAN: Self = Self(2);
    const INTEGER: Self = Self(4);
    const NUMBER: Self = Self(4 | 8);
    const STRING: Self = Self(16);
    const ARRAY: Self = Self(32);
    const OBJECT: Self = Self(64);

    fn named(name: &Schema) -> Self {
        match name.as_str().and_then(standard_type) {
            Some("null") => Self::NULL,
            Some("boolean") => Self::BOOLEAN,
            Some("integer") => Self::INTEGER,
            Some("number") => Self::NUMBER,
            Some("string") => Self::STRING,
            Some("array") => Self::ARRAY,
            Some("object") => Self::OBJECT,
            _ => Self::ANY,
        }
    }

    fn of_value(value: Value<'_>) -> Self {
        match value.kind() {
            Kind::Null => Self::NULL,
            Kind::Bool => Self::BOOLEAN,
            Kind::Number if value.raw().iter().all(|byte| matches!(byte, b'-' | b'0'..=b'9')) => Self::INTEGER,
            Kind::Number => Self::NUMBER,
            Kind::String => Self::STRING,
            Kind::Array => Self::ARRAY,
            Kind::Object => Self::OBJECT,
        }
    }

    /// Any, for none at all.
    fn union(all: impl Iterator<Item = Self>) -> Self {
        all.reduce(|a, b| Self(a.0 | b.0)).unwrap_or(Self::ANY)
    }

    /// `visits` bounds the walk through a schema that refers to itself.
    fn admitted_by(root: &Schema, schema: &Schema, visits: &mut usize) -> Self {
        let Some(left) = visits.checked_sub(1) else { return Self::ANY };
        *visits = left;
        let list = |keyword| {
            schema.get(keyword).map_or(&[][..], |own| own.as_array().map_or(std::slice::from_ref(own), Vec::as_slice))
        };
        let own = Self::union(list("type").iter().map(Self::named));
        let choices =
            || list("enum").iter().chain(schema.get("const")).map(|choice| Self::of_value(Json::of(choice).value()));
        let own = if schema.get("type").is_some() { own } else { Self::union(choices()) };
        let either = Self::union(alternatives(schema).map(|one| Self::admitted_by(root, one, visits)));
        let all = parts(root, schema).fold(own.0 & either.0, |all, part| all & Self::admitted_by(root, part, visits).0);
        Self(if schema.get("nullable").is_some_and(|is| *is == true) { all | Self::NULL.0 } else { all })
    }

    fn covers(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether, `null` aside, it is one type, and that is not text.
    fn is_one_other_than_text(self) -> bool {
        [Self::BOOLEAN, Self::INTEGER, Self::NUMBER, Self::ARRAY, Self::OBJECT].contains(&Self(self.0 & !Self::NULL.0))
    }
}

/// As much of a schema as coercing needs.
#[derive(Debug, Serialize)]
pub(super) struct Shape {
    types: Types,
    /// Whether a `null` here is a value: the member is required, or its schema names that type.
    keeps_null: bool,
    /// Whether these are a tool's arguments. Further in, an object may be a map in which `null` removes a key.
    is_top: bool,
    /// By name.
    members: Vec<(String, Self)>,
    elements: Option<Box<Self>>,
}

impl Shape {
    /// `within` is where a dispatcher has the arguments of its ability.
    pub fn of_arguments(schema: Option<&Schema>, within: &Path) -> Arc<Self> {
        // One tool is compiled under many policies.
        static SHAPES: LazyLock<Interner<Shape>> = LazyLock::new(Interner::default);
        let root = schema.unwrap_or(&Schema::Null);
        let own = Self {
            types: Types::OBJECT,
            keeps_null: true,
            is_top: true,
            ..Self::of(root, &[root], 0, &mut { MAX_SHAPES })
        };
        let shape = within.steps().iter().rev().fold(own, |inner, step| Self {
            types: Types::OBJECT,
            keeps_null: true,
            is_top: true,
            members: vec![(step.clone(), inner)],
            elements: None,
        });
        SHAPES.get(blake3::hash(&json::to_bytes(&shape)), || shape)
    }

    /// For a value that has one of these schemas.
    fn of(root: &Schema, schemas: &[&Schema], depth: usize, room: &mut usize) -> Self {
        let types = Types::union(schemas.iter().map(|schema| Types::admitted_by(root, schema, &mut 64)));
        let keeps_null = types != Types::ANY && types.covers(Types::NULL);
        let mut shape = Self { types, keeps_null, is_top: false, members: Vec::new(), elements: None };
        *room = room.saturating_sub(1);
        if depth >= MAX_DEPTH || *room == 0 {
            return shape;
        }
        let all: Vec<_> = schemas.iter().flat_map(|schema| forms(root, schema)).collect();
        let binding = || schemas.iter().flat_map(|schema| [*schema].into_iter().chain(parts(root, schema)));
        let required: Vec<_> = binding()
            .filter_map(|form| form.get("required")?.as_array())
            .flatten()
            .filter_map(Schema::as_str)
            .collect();
        let mut declared =
            std::collections::BTreeMap::<&str, Vec<_>>::from_iter(required.iter().map(|name| (*name, Vec::new())));
        for (name, schema) in all.iter().filter_map(|form| form.get("properties")?.as_object()).flatten() {
            declared.entry(name).or_default().push(schema);
        }
        for (name, schemas) in declared {
            let member = Self::of(root, &schemas, depth + 1, room);
            shape
                .members
                .push((name.into(), Self { keeps_null: member.keeps_null || required.contains(&name), ..member }));
        }
        let elements: Vec<_> = all.iter().filter_map(|form| form.get("items")).collect();
        if !elements.is_empty() && all.iter().all(|form| form.get("prefixItems").is_none()) {
            shape.elements = Some(Box::new(Self::of(root, &elements, depth + 1, room)));
        }
        shape
    }

    /// `None` where nothing changes.
    pub fn coerce_arguments(&self, arguments: Value<'_>, request_depth: Option<usize>) -> Option<Bytes> {
        self.coerce(arguments, request_depth.unwrap_or(DEFAULT_REQUEST_DEPTH).saturating_sub(ENVELOPE_DEPTH))
    }

    /// `depth` is how deeply the value may nest.
    fn coerce(&self, value: Value<'_>, depth: usize) -> Option<Bytes> {
        match value.kind() {
            Kind::Object => self.coerce_members(value, depth.saturating_sub(1)),
            Kind::Array => {
                let shape = self.elements.as_ref()?;
                let coerced =
                    |element| is_suspect(element).then(|| shape.coerce(element, depth.saturating_sub(1))).flatten();
                let first =
                    value.elements().enumerate().find_map(|(index, element)| Some((index, coerced(element)?)))?;
                let mut indices = 0..;
                Some(value.map_elements(|element| match indices.next()?.cmp(&first.0) {
                    std::cmp::Ordering::Less => Some(element.bytes()),
                    std::cmp::Ordering::Equal => Some(first.1.clone()),
                    std::cmp::Ordering::Greater => coerced(element).or_else(|| Some(element.bytes())),
                }))
            }
            Kind::String if self.types.is_one_other_than_text() => {
                let json =
                    json_in_text(value, depth).filter(|json| self.types.covers(Types::of_value(json.value())))?;
                self.coerce(json.value(), depth).or_else(|| Some(json.value().bytes()))
            }
            _ => None,
        }
    }

    fn coerce_members(&self, object: Value<'_>, depth: usize) -> Option<Bytes> {
        // By the member's place. `None` leaves it out.
        let mut changes = Vec::new();
        for (index, (key, value)) in object.members().enumerate().filter(|(_, (_, value))| is_suspect(*value)) {
            let place =
                key.as_str().and_then(|key| self.members.binary_search_by(|(name, _)| name.as_str().cmp(&key)).ok());
            let shape = place.and_then(|place| self.members.get(place)).map(|(_, shape)| shape);
            if value.kind() != Kind::Null {
                changes.extend(shape.and_then(|shape| shape.coerce(value, depth)).map(|new| (index, Some(new))));
            } else if shape.map_or(self.is_top, |shape| !shape.keeps_null) {
                changes.push((index, None));
            }
        }
        if changes.is_empty() {
            return None;
        }
        let (mut changes, mut out) = (changes.into_iter().peekable(), Rope::new());
        out.push("{");
        for (index, (key, value)) in object.members().enumerate() {
            if let Some(value) =
                changes.next_if(|(changed, _)| *changed == index).map_or_else(|| Some(value.bytes()), |(_, new)| new)
            {
                out.comma().push(key.raw()).push(":").share(&value);
            }
        }
        out.push("}");
        Some(out.into_bytes())
    }
}

/// Most values are ruled out by their first bytes.
fn is_suspect(value: Value<'_>) -> bool {
    match value.raw() {
        [b'n' | b'{' | b'[', ..] | [b'"', b'-' | b'0'..=b'9' | b'{' | b'[' | b'\\', ..] => true,
        [b'"', b't', ..] => value.is("true"),
        [b'"', b'f', ..] => value.is("false"),
        _ => false,
    }
}

fn json_in_text(text: Value<'_>, depth: usize) -> Option<Json> {
    let text = text.as_str().filter(|text| text.trim().len() == text.len())?;
    Json::parse(text.into_owned(), Scan::strict(depth)).ok()
}

/// Whether a schema could change anything in these arguments.
pub fn may_be_coerced(value: Value<'_>) -> bool {
    match value.kind() {
        _ if !is_suspect(value) => false,
        Kind::Object => value.members().any(|(_, member)| may_be_coerced(member)),
        Kind::Array => value.elements().any(may_be_coerced),
        Kind::String => json_in_text(value, DEFAULT_REQUEST_DEPTH).is_some(),
        _ => true,
    }
}
