//! One plain object in place of the `oneOf`, `anyOf`, `allOf` or `$ref` at a schema's root, which model APIs refuse.
//!
//! An argument that only some forms declare keeps its type, though another form may not mind its being anything.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::mcp::schema::{Keywords, has_type, referenced};
use crate::mcp::shorten::drop_unused_definitions;

const COMBINING: [&str; 4] = ["$ref", "allOf", "anyOf", "oneOf"];
/// Keywords that mean the same whatever stands beside them.
const INDEPENDENT: [&str; 17] = [
    "type",
    "enum",
    "const",
    "title",
    "description",
    "default",
    "format",
    "pattern",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "uniqueItems",
];
const MAX_FORMS: usize = 256;

#[derive(Default)]
struct Form {
    properties: Keywords,
    /// The properties whose schemas hold in some alternatives only.
    partial: HashSet<String>,
    required: Vec<Value>,
    is_closed: bool,
}

struct Flattener<'a> {
    root: &'a Value,
    forms_left: usize,
    /// What the alternatives say that one object cannot.
    notes: Vec<String>,
}

pub(super) fn flatten(root: &mut Value) {
    let is_combined = COMBINING.iter().any(|keyword| root.get(keyword).is_some());
    let mut flattener = Flattener { root, forms_left: MAX_FORMS, notes: Vec::new() };
    let (form, notes) = (is_combined.then(|| flattener.form(flattener.root)).flatten(), flattener.notes);
    let Value::Object(keywords) = root else { return };
    keywords.insert("type".into(), json!("object"));
    keywords.retain(|keyword, _| match keyword.as_str() {
        "not" | "enum" | "const" => false,
        "unevaluatedProperties" => !is_combined,
        keyword => !COMBINING.contains(&keyword),
    });
    let Some(form) = form else { return };
    keywords.insert("properties".into(), form.properties.into());
    keywords.insert("required".into(), form.required.into());
    if form.is_closed {
        keywords.insert("additionalProperties".into(), false.into());
    }
    if !notes.is_empty() {
        let own = keywords.get("description").and_then(Value::as_str).map(String::from);
        keywords.insert("description".into(), Vec::from_iter(own.into_iter().chain(notes)).join(" ").into());
    }
    drop_unused_definitions(root);
}

impl<'a> Flattener<'a> {
    /// `None` for a schema that admits no object.
    fn form(&mut self, schema: &'a Value) -> Option<Form> {
        if *schema == false || (schema.get("type").is_some() && !has_type(schema, "object")) {
            return None;
        }
        let Some(left) = self.forms_left.checked_sub(1) else { return Some(Form::default()) };
        self.forms_left = left;
        let list = |keyword| schema.get(keyword).and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
        let mut form = Form {
            properties: schema.get("properties").and_then(Value::as_object).cloned().unwrap_or_default(),
            partial: HashSet::new(),
            required: list("required").to_vec(),
            is_closed: schema.get("additionalProperties").is_some_and(|others| *others == false)
                && schema.get("patternProperties").is_none(),
        };
        for part in referenced(self.root, schema).into_iter().chain(list("allOf")) {
            form.intersect(self.form(part)?);
        }
        for alternatives in [list("anyOf"), list("oneOf")].into_iter().filter(|all| !all.is_empty()) {
            let forms: Vec<_> = alternatives.iter().filter_map(|one| self.form(one)).collect();
            let union = Form::union(&forms)?;
            self.notes.extend(union.explain(&forms));
            form.intersect(union);
        }
        Some(form)
    }
}

impl Form {
    fn intersect(&mut self, other: Self) {
        for (name, theirs) in other.properties {
            let (is_ours_partial, is_theirs_partial) = (self.partial.contains(&name), other.partial.contains(&name));
            let merged = match (self.properties.get(&name), is_ours_partial, is_theirs_partial) {
                (None, ..) | (Some(_), true, false) => theirs,
                (Some(_), false, true) => continue,
                (Some(ours), true, true) => either(vec![ours, &theirs]),
                (Some(ours), false, false) => both(ours, &theirs),
            };
            if is_theirs_partial {
                self.partial.insert(name.clone())
            } else {
                self.partial.remove(&name)
            };
            self.properties.insert(name, merged);
        }
        let further = Vec::from_iter(other.required.into_iter().filter(|name| !self.required.contains(name)));
        self.required.extend(further);
        self.is_closed |= other.is_closed;
    }

    fn union(forms: &[Self]) -> Option<Self> {
        let is_needed = |name: &&Value| forms.iter().all(|form| form.required.contains(name));
        let required = forms.first()?.required.iter().filter(is_needed).cloned().collect();
        let mut union = Self { required, is_closed: forms.iter().all(|form| form.is_closed), ..Self::default() };
        for name in forms.iter().flat_map(|form| form.properties.keys()) {
            let is_bound = |form: &Self| {
                if form.properties.contains_key(name) { !form.partial.contains(name) } else { form.is_closed }
            };
            union
                .properties
                .entry(name)
                .or_insert_with(|| either(forms.iter().filter_map(|form| form.properties.get(name)).collect()));
            if !forms.iter().all(is_bound) {
                union.partial.insert(name.clone());
            }
        }
        Some(union)
    }

    /// How the forms that this is the union of differ.
    fn explain(&self, forms: &[Self]) -> Option<String> {
        let describe = |form: &Self| {
            let fixed = form.properties.iter().filter(|(name, own)| self.properties.get(*name) != Some(own));
            let fixed = fixed.filter_map(|(name, own)| {
                Some(format!("{name} = {}", choices(own).filter(|all| all.len() == 1)?.first()?))
            });
            let needed = Vec::from_iter(
                form.required.iter().filter(|name| !self.required.contains(name)).filter_map(Value::as_str),
            );
            let is_own =
                |name: &&str| !needed.contains(name) && forms.iter().any(|other| !other.properties.contains_key(*name));
            let optional = Vec::from_iter(form.properties.keys().map(String::as_str).filter(is_own));
            let lists =
                [("needs", needed.clone()), ("takes", optional)].into_iter().filter(|(_, names)| !names.is_empty());
            Vec::from_iter(fixed.chain(lists.map(|(verb, names)| format!("{verb} {}", names.join(", "))))).join("; ")
        };
        let described = Vec::from_iter(forms.iter().map(describe));
        let numbered = described
            .iter()
            .zip(1..)
            .map(|(text, number)| format!("({number}) {}.", if text.is_empty() { "nothing more" } else { text }));
        described
            .iter()
            .any(|text| !text.is_empty())
            .then(|| format!("One of these forms: {}", Vec::from_iter(numbered).join(" ")))
    }
}

fn choices(schema: &Value) -> Option<&[Value]> {
    schema.get("const").map(std::slice::from_ref).or_else(|| Some(schema.get("enum")?.as_array()?))
}

/// Admits at least what both admit.
fn both(first: &Value, second: &Value) -> Value {
    let is_independent = |keyword: &String| INDEPENDENT.contains(&keyword.as_str());
    let (Some(ours), Some(theirs)) = (first.as_object(), second.as_object()) else {
        return if first.is_object() { first } else { second }.clone();
    };
    let (is_plain, mut merged) = (ours.keys().all(is_independent), ours.clone());
    if !is_plain && !theirs.keys().all(is_independent) && ours != theirs {
        return json!({"allOf": [first, second]});
    }
    for (keyword, value) in theirs.iter().filter(|(keyword, _)| is_plain || is_independent(keyword)) {
        merged.entry(keyword).or_insert_with(|| value.clone());
    }
    merged.into()
}

/// Admits at least what any of them admits.
fn either(schemas: Vec<&Value>) -> Value {
    let without = |schema: &Value, keywords: &[&str]| match schema.as_object() {
        Some(all) => all
            .iter()
            .filter(|(keyword, _)| !keywords.contains(&keyword.as_str()))
            .map(|(keyword, value)| (keyword, value.clone()))
            .collect(),
        None => schema.clone(),
    };
    let (mut distinct, mut seen) = (schemas.clone(), HashSet::new());
    distinct.retain(|schema| seen.insert(without(schema, &["title", "description"]).to_string()));
    let [first, rest @ ..] = &*distinct else { return json!({}) };
    if rest.is_empty() {
        return (*first).clone();
    }
    let apart_from_choices = |schema| without(schema, &["title", "description", "default", "const", "enum"]);
    let all_choices = distinct.iter().map(|schema| choices(schema)).collect::<Option<Vec<_>>>();
    match (all_choices, apart_from_choices(first)) {
        (Some(all), Value::Object(mut merged))
            if rest.iter().all(|other| apart_from_choices(other).as_object() == Some(&merged)) =>
        {
            let mut seen = HashSet::new();
            merged.insert(
                "enum".into(),
                all.concat().into_iter().filter(|choice| seen.insert(choice.to_string())).collect(),
            );
            let descriptions = schemas.iter().filter_map(|schema| schema.get("description")?.as_str());
            let descriptions = Vec::from_iter(descriptions.filter(|text| seen.insert((*text).into())));
            merged.extend((!descriptions.is_empty()).then(|| ("description".into(), descriptions.join(" ").into())));
            merged.into()
        }
        _ => json!({"anyOf": distinct}),
    }
}
