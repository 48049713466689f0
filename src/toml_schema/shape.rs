//! Comparing TOML with a JSON Schema. Each check reports what is wrong and says whether the value can stay.

use std::ops::Range;
use std::sync::Arc;

use serde_json::Value as Schema;
use toml::Spanned;
use toml::de::{DeArray, DeTable, DeValue};

use super::{Problems, Source, StringFormat};
use crate::mcp::schema::{alternatives, has_type};
use crate::text::{nearest, suggestion};

/// JSON Schema's types, and what TOML calls them.
const TYPES: [(&str, &str); 6] = [
    ("string", "a string in quotes"),
    ("integer", "a whole number"),
    ("number", "a number"),
    ("boolean", "true or false"),
    ("array", "a list"),
    ("object", "a table"),
];

pub struct ShapeChecker<'a> {
    pub source: &'a Arc<Source>,
    pub formats: &'a [StringFormat],
    pub problems: Problems,
}

impl ShapeChecker<'_> {
    pub fn table(&mut self, schema: &Schema, table: &mut DeTable<'_>, span: Range<usize>) -> bool {
        let properties = schema.get("properties").and_then(Schema::as_object);
        let known = || properties.into_iter().flatten().map(|(key, _)| key.as_str());
        // Keys that are missing only because of a mistake that has been reported.
        let mut excused = Vec::new();
        for (key, mut value) in std::mem::take(table) {
            let name: &str = key.get_ref();
            let inner = properties.and_then(|all| all.get(name)).or(schema.get("additionalProperties"));
            let is_sound = match inner {
                Some(Schema::Bool(false)) => {
                    self.refuse(key.span(), format!("unknown key `{name}`"), suggestion(name, known()));
                    excused.extend(nearest(name, known()).first().map(|key| key.to_string()));
                    false
                }
                _ => {
                    let names = schema.get("propertyNames");
                    let has_sound_name = names.is_none_or(|names| self.string(&[names], name, key.span()));
                    inner.is_none_or(|inner| self.value(inner, name, &mut value)) && has_sound_name
                }
            };
            if is_sound {
                table.insert(key, value);
            } else {
                excused.push(name.to_owned());
            }
        }
        let required =
            schema.get("required").and_then(Schema::as_array).into_iter().flatten().filter_map(Schema::as_str);
        let missing: Vec<_> = required.filter(|key| !table.contains_key(*key)).collect();
        for key in missing.iter().filter(|key| !excused.iter().any(|excused| excused == *key)) {
            let purpose = properties.and_then(|all| all.get(*key)?.get("description")?.as_str()).unwrap_or("add it");
            self.refuse(span.clone(), format!("`{key}` is missing"), purpose);
        }
        missing.is_empty()
    }

    fn value(&mut self, schema: &Schema, key: &str, value: &mut Spanned<DeValue<'_>>) -> bool {
        let span = value.span();
        // JSON has no dates, so a date is read as its text.
        if let DeValue::Datetime(date) = value.get_ref() {
            *value.get_mut() = DeValue::String(date.to_string().into());
        }
        let types: &[&str] = match value.get_ref() {
            DeValue::Integer(_) => &["integer", "number"],
            DeValue::Float(_) => &["number"],
            DeValue::Boolean(_) => &["boolean"],
            DeValue::Array(_) => &["array"],
            DeValue::Table(_) => &["object"],
            DeValue::String(_) | DeValue::Datetime(_) => &["string"],
        };
        let mut forms = forms(schema);
        forms.retain(|form| form.get("type").is_none() || types.iter().any(|kind| has_type(form, kind)));
        let Some(form) = forms.first() else {
            let expected: Vec<_> =
                TYPES.iter().filter(|(kind, _)| has_type(schema, kind)).map(|(_, name)| *name).collect();
            let help = match value.get_ref() {
                DeValue::Table(_) if has_type(schema, "array") && !has_type(schema, "string") => {
                    "write its header with double brackets, [[like.this]]".into()
                }
                _ if has_type(schema, "array") && !has_type(schema, "string") => {
                    "put it in brackets, even if there is only one".into()
                }
                _ => match (
                    schema.get("description").and_then(Schema::as_str),
                    schema.get("required").and_then(Schema::as_array),
                ) {
                    (Some(description), _) => description.to_owned(),
                    (None, Some(keys)) => format!(
                        "write {{ {} = ... }}",
                        Vec::from_iter(keys.iter().filter_map(Schema::as_str)).join(" = ..., ")
                    ),
                    (None, None) => String::new(),
                },
            };
            return self.refuse(span, format!("`{key}` must be {}", expected.join(" or ")), help);
        };
        match value.get_mut() {
            DeValue::String(text) => self.string(&forms, text, span),
            DeValue::Table(table) => self.table(form, table, span),
            DeValue::Integer(number) => {
                let number = i64::from_str_radix(number.as_str(), number.radix()).ok();
                let bound = |keyword| form.get(keyword).and_then(Schema::as_i64);
                let range = bound("minimum").unwrap_or(i64::MIN)..=bound("maximum").unwrap_or(i64::MAX);
                let max = bound("maximum").map(|max| format!(" and at most {max}")).unwrap_or_default();
                number.is_some_and(|number| range.contains(&number))
                    || self.refuse(
                        span,
                        format!("`{key}` is out of range"),
                        format!("it must be at least {}{max}", range.start()),
                    )
            }
            DeValue::Array(elements) => {
                let (inner, key) = (form.get("items").unwrap_or(&Schema::Null), format!("{key}[]"));
                for mut element in std::mem::replace(elements, DeArray::new()) {
                    if self.value(inner, &key, &mut element) {
                        elements.push(element);
                    }
                }
                true
            }
            _ => true,
        }
    }

    fn string(&mut self, forms: &[&Schema], text: &str, span: Range<usize>) -> bool {
        let listed = |form: &'_ &Schema| -> Vec<String> {
            let words = form.get("enum").and_then(Schema::as_array).into_iter().flatten().chain(form.get("const"));
            words.filter_map(Schema::as_str).map(str::to_owned).collect()
        };
        let words: Vec<_> = forms.iter().flat_map(listed).collect();
        if !words.is_empty() && !words.iter().any(|word| word == text) {
            return self.refuse(
                span,
                format!("unknown value `{text}`"),
                suggestion(text, words.iter().map(String::as_str)),
            );
        }
        let format = forms.iter().find_map(|form| form.get("format"));
        match self.formats.iter().find(|(name, _)| format.is_some_and(|format| format == name)) {
            Some((name, check)) => {
                check(text).err().is_none_or(|help| self.refuse(span, format!("invalid {name}"), help))
            }
            None => true,
        }
    }

    fn refuse(&mut self, span: Range<usize>, message: String, help: impl Into<String>) -> bool {
        let (problem, help) = (self.problems.error(self.source, span, message), help.into());
        if !help.is_empty() {
            problem.help(help);
        }
        false
    }
}

/// The schema's alternatives, however deeply nested; or the schema itself.
fn forms(schema: &Schema) -> Vec<&Schema> {
    let inner: Vec<_> = alternatives(schema).flat_map(forms).collect();
    if inner.is_empty() { vec![schema] } else { inner }
}
