//! Dotted paths into a call's arguments.

use std::ops::ControlFlow;
use std::str::FromStr;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value as Schema;

use super::argument::Literal;

use crate::json::{Json, Kind, Value};
use crate::mcp::schema::{declared_properties, forms, has_type, referenced};
use crate::refusal::Refusal;
use crate::toml_schema::text_format;

const EVERY_ELEMENT: &str = "*";
pub(super) const BEFORE: &str = "@before";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path(Vec<String>);

text_format!(Path, "argument path");

impl FromStr for Path {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let steps: Vec<String> = text.split('.').map(Into::into).collect();
        let is_sound = |step: &String| !step.is_empty() && step.trim() == step && !step.ends_with("[*]");
        if steps.iter().all(is_sound) {
            Ok(Self(steps))
        } else {
            Err("join keys with dots, and write `*` for every element: \"contacts.*.email\"".into())
        }
    }
}

impl std::fmt::Display for Path {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

impl serde::Serialize for Path {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Path {
    pub fn then(&self, rest: &Self) -> Self {
        Self([&*self.0, &*rest.0].concat())
    }

    /// What is left of this path within `parent`. `None` for one that leads elsewhere.
    pub fn below(&self, parent: &Self) -> Option<Self> {
        Some(Self(self.0.strip_prefix(&*parent.0).filter(|rest| !rest.is_empty())?.to_vec()))
    }

    /// The one value at this path. A number picks an element of an array.
    pub fn find<'a>(&self, root: Value<'a>) -> Option<Value<'a>> {
        self.0.iter().try_fold(root, |value, step| child(value, step))
    }

    /// Every value that this path leads to, in a reply. `None` if the reply lacks any.
    pub fn find_all<'a>(&self, root: Value<'a>) -> Option<Vec<Value<'a>>> {
        self.0.iter().try_fold(vec![root], |values, step| match step.as_str() {
            EVERY_ELEMENT => values
                .iter()
                .all(|value| value.kind() == Kind::Array)
                .then(|| values.into_iter().flat_map(Value::elements).collect()),
            step => values.into_iter().map(|value| child(value, step)).collect(),
        })
    }

    /// What a reply has at this path: with a `*`, the list of those values.
    pub fn select(&self, root: Value<'_>) -> Option<Json> {
        if !self.has_wildcard() {
            return self.find(root).map(Value::expand);
        }
        let values: Vec<_> = self.find_all(root)?.into_iter().map(Value::raw).collect();
        Some(Json::own([b"[", &*values.join(&b','), b"]"].concat()))
    }

    /// A reply with nothing but what these paths lead to.
    pub fn prune(root: Value<'_>, paths: &[&Self]) -> Bytes {
        prune(root, &Vec::from_iter(paths.iter().map(|path| &*path.0)))
    }

    pub(super) fn steps(&self) -> &[String] {
        &self.0
    }

    pub fn has_wildcard(&self) -> bool {
        self.0.iter().any(|step| step == EVERY_ELEMENT)
    }

    /// For `@before.PATH`, the path into the target's state.
    pub(super) fn in_state(&self) -> Option<Self> {
        let (_, rest) = self.0.split_first().filter(|(first, rest)| *first == BEFORE && !rest.is_empty())?;
        Some(Self(rest.to_vec()))
    }

    /// The members of the object at this path that none of `covered` leads to, by their paths from that object.
    pub(super) fn others_within(&self, object: Value<'_>, covered: &[&Self]) -> Vec<Self> {
        let mut others = Vec::new();
        for (key, value) in object.members() {
            let step = Self(key.as_str().into_iter().map(String::from).collect());
            let path = self.then(&step);
            if covered.contains(&&path) {
                continue;
            }
            match value.is_object() && covered.iter().any(|inner| inner.0.starts_with(&path.0)) {
                true => others.extend(path.others_within(value, covered).iter().map(|rest| step.then(rest))),
                false => others.push(step),
            }
        }
        others
    }

    /// Where a schema rules this path out: the paths that it has there.
    pub fn lacking_in(&self, schema: &Schema) -> Option<Vec<String>> {
        let step = |step: &String| if step.parse::<usize>().is_ok() { EVERY_ELEMENT.into() } else { step.clone() };
        let general = Self(self.0.iter().map(step).collect());
        general.alternatives(schema).filter(|_| self.schema(schema).is_none() && general.schema(schema).is_none())
    }

    /// Where this path's schema lies within a tool's, as a JSON Pointer.
    pub(super) fn schema_pointer(&self) -> String {
        let step = |step: &String| match step.as_str() {
            EVERY_ELEMENT => "/items".into(),
            key => format!("/properties/{}", key.replace('~', "~0").replace('/', "~1")),
        };
        self.0.iter().map(step).collect()
    }

    /// The parent's path and the last key.
    pub(super) fn split_last(&self) -> Option<(Self, &str)> {
        let (last, parent) = self.0.split_last().filter(|(last, _)| *last != EVERY_ELEMENT)?;
        Some((Self(parent.to_vec()), last))
    }

    /// This path's schema, found through references and alternatives too.
    pub fn schema<'a>(&self, root: &'a Schema) -> Option<&'a Schema> {
        let found = self.0.iter().try_fold(root, |schema, step| {
            let below = |form: &'a Schema| {
                if step == EVERY_ELEMENT { form.get("items") } else { form.get("properties")?.get(step) }
            };
            below(schema).or_else(|| forms(root, schema).into_iter().find_map(below))
        })?;
        Some(referenced(root, found).filter(|_| found.get("default").is_none()).unwrap_or(found))
    }

    /// For a path that the schema lacks: the paths that it has there. `None` where it leaves that part open.
    fn alternatives(&self, root: &Schema) -> Option<Vec<String>> {
        let mut parents = (0..self.0.len()).rev().filter_map(|len| Some(Self(self.0.get(..len)?.to_vec())));
        let (parent, schema) = parents.find_map(|parent| parent.schema(root).map(|schema| (parent, schema)))?;
        let is_list = has_type(schema, "array") && !has_type(schema, "object");
        let steps = match self.0.get(parent.0.len())? == EVERY_ELEMENT {
            false if is_list => vec![EVERY_ELEMENT.to_owned()],
            _ => declared_properties(schema),
        };
        let is_plain = ["string", "number", "integer", "boolean"].iter().any(|kind| has_type(schema, kind));
        let is_open = steps.is_empty() && (!is_plain || is_list || has_type(schema, "object"));
        let paths = steps.into_iter().map(|step| parent.then(&Self(vec![step])).to_string());
        (!is_open).then(|| paths.collect()).filter(|paths: &Vec<_>| !paths.contains(&self.to_string()))
    }

    /// `root` with `new` at this path: in every case, or only where nothing stands yet.
    pub fn put(&self, root: Value<'_>, new: &Bytes, overwrite: bool) -> Bytes {
        put(&self.0, Some(root), new, overwrite).unwrap_or_else(|| root.bytes())
    }

    /// `root` with `new` in place of whatever stands at this path.
    pub fn replace(&self, root: Value<'_>, new: &Bytes) -> Bytes {
        replace(&self.0, root, new)
    }
}

fn child<'a>(value: Value<'a>, step: &str) -> Option<Value<'a>> {
    if value.is_object() { value.get(step) } else { value.elements().nth(step.parse().ok()?) }
}

fn prune(value: Value<'_>, paths: &[&[String]]) -> Bytes {
    let below = |step: &str| {
        let leads = |first: &str| first == step || (first == EVERY_ELEMENT && value.kind() == Kind::Array);
        Vec::from_iter(
            paths.iter().filter_map(|path| path.split_first()).filter(|(first, _)| leads(first)).map(|(_, rest)| rest),
        )
    };
    let mut indices = 0..;
    match value.kind() {
        _ if paths.iter().any(|path| path.is_empty()) => value.bytes(),
        Kind::Object => value.members().fold(Json::empty_object().value().bytes(), |kept, (key, member)| {
            match key.as_str().map(|key| (below(&key), key)).filter(|(rest, _)| !rest.is_empty()) {
                Some((rest, key)) => Json::shallow(kept).value().with(&key, &prune(member, &rest)),
                None => kept,
            }
        }),
        Kind::Array if !paths.is_empty() => {
            value.map_elements(|element| Some(prune(element, &below(&usize::to_string(&indices.next()?)))))
        }
        _ => Bytes::from_static(b"null"),
    }
}

/// `None` where nothing stood and nothing is to stand.
fn put(steps: &[String], value: Option<Value<'_>>, new: &Bytes, overwrite: bool) -> Option<Bytes> {
    let Some((step, rest)) = steps.split_first() else {
        return Some(value.filter(|_| !overwrite).map_or_else(|| new.clone(), Value::bytes));
    };
    if step == EVERY_ELEMENT {
        return Some(value?.map_elements(|element| put(rest, Some(element), new, overwrite)));
    }
    let empty = Json::empty_object();
    let object = value.filter(|value| !is_nothing(*value)).unwrap_or(empty.value());
    let inner = put(rest, object.get(step), new, overwrite).filter(|_| object.is_object());
    inner.map(|inner| object.with(step, &inner)).or_else(|| value.map(Value::bytes))
}

fn replace(steps: &[String], value: Value<'_>, new: &Bytes) -> Bytes {
    let Some((step, rest)) = steps.split_first() else { return new.clone() };
    if step == EVERY_ELEMENT && value.kind() == Kind::Array {
        return value.map_elements(|element| Some(replace(rest, element, new)));
    }
    // A value in the wrong place or case is refused, but it is recorded, and is no less secret.
    if !value.is_object() && !is_nothing(value) {
        return new.clone();
    }
    let members = value.members().filter(|(key, _)| key.is(step) || differs_in_case(*key, step));
    members.fold(value.bytes(), |object, (key, inner)| {
        Json::own(object).value().with(&key.as_str().unwrap_or_default(), &replace(rest, inner, new))
    })
}

/// `null`, or `[]` as PHP writes an empty map: a parent that holds no argument.
fn is_nothing(value: Value<'_>) -> bool {
    value.kind() == Kind::Null || value.is_empty()
}

fn differs_in_case(key: Value<'_>, wanted: &str) -> bool {
    let raw = key.raw();
    // Most keys are told apart by their first letter.
    if let ([_, own, ..], [other, ..]) = (raw, wanted.as_bytes())
        && own.is_ascii_alphabetic()
        && other.is_ascii()
        && !own.eq_ignore_ascii_case(other)
    {
        return false;
    }
    if raw.is_ascii() && wanted.is_ascii() && !raw.contains(&b'\\') {
        return raw.len() == wanted.len() + 2
            && raw.get(1..=wanted.len()).is_some_and(|key| key.eq_ignore_ascii_case(wanted.as_bytes()));
    }
    key.as_str().is_some_and(|key| fold(&key).eq(fold(wanted)))
}

/// Through upper case first, which also folds such letters as `ſ` the way Go's JSON reader does.
pub(super) fn fold(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

/// An argument that a rule reads, with what the tool's schema says about it.
#[derive(Clone, Debug, Default)]
pub struct Argument {
    /// As the policy names it.
    pub name: Path,
    /// From the root of the call's arguments, which for a dispatched ability lies further out.
    pub path: Path,
    pub default: Option<Json>,
    pub is_declared: bool,
    /// Set where the schema rules the path out: what it has in place of the step that fails.
    pub alternatives: Option<Vec<String>>,
    /// The values that the schema lists.
    pub choices: Vec<Literal>,
    pub is_list: bool,
    pub is_number: bool,
    pub is_text: bool,
    pub is_object: bool,
    pub takes_null: bool,
}

/// The rest follows from the tool's schema.
impl PartialEq for Argument {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl Argument {
    pub fn new(name: &Path, within: &Path, tool_schema: Option<&Schema>) -> Self {
        let schema = tool_schema.and_then(|root| name.schema(root));
        let choices = schema.and_then(|schema| schema.get("enum")?.as_array());
        let is = |kind| schema.is_some_and(|schema| has_type(schema, kind));
        Self {
            name: name.clone(),
            path: within.then(name),
            default: schema.and_then(|schema| schema.get("default")).filter(|default| !default.is_null()).map(Json::of),
            // Without a schema, as when a policy is tested, the policy's word is taken.
            is_declared: schema.is_some() || tool_schema.is_none(),
            alternatives: tool_schema.filter(|_| schema.is_none()).and_then(|root| name.alternatives(root)),
            choices: choices.into_iter().flatten().flat_map(Literal::deserialize).collect(),
            is_list: is("array"),
            is_number: is("integer") || is("number"),
            is_text: is("string"),
            is_object: is("object"),
            takes_null: is("null"),
        }
    }

    pub fn invalid(&self, problem: &str) -> Refusal {
        Refusal::invalid_argument(&self.name, problem)
    }

    /// Calls `each` for every place that the path leads to, with `None` where the argument is absent.
    pub fn each_given<'a>(
        &self,
        arguments: Value<'a>,
        mut each: impl FnMut(Option<Value<'a>>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        self.walk(&self.path.0, Some(arguments), &mut each)
    }

    /// Calls `each` for every value that the site will use: the one given, or the schema's default.
    pub fn each(
        &self,
        arguments: Value<'_>,
        mut each: impl FnMut(Value<'_>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        self.each_given(arguments, |given| given.or(self.default.as_ref().map(Json::value)).map_or(Ok(()), &mut each))
    }

    fn walk<'a>(
        &self,
        steps: &[String],
        value: Option<Value<'a>>,
        each: &mut impl FnMut(Option<Value<'a>>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let Some((step, rest)) = steps.split_first() else { return each(value) };
        match (value.filter(|value| !is_nothing(*value)), step == EVERY_ELEMENT) {
            (None, true) => Ok(()),
            (None, false) => self.walk(rest, None, each),
            (Some(list), true) if list.kind() == Kind::Array => {
                list.elements().try_for_each(|element| self.walk(rest, Some(element), each))
            }
            (Some(_), true) => Err(self.invalid("must lie in a JSON array where its path has `*`")),
            (Some(object), false) if object.is_object() => {
                let found = object.members().try_fold(None, |found, (key, value)| match key.is(step) {
                    true => ControlFlow::Continue(Some(value)),
                    false if differs_in_case(key, step) => ControlFlow::Break(()),
                    false => ControlFlow::Continue(found),
                });
                match found {
                    ControlFlow::Continue(found) => self.walk(rest, found, each),
                    ControlFlow::Break(()) => {
                        Err(self.invalid(&format!("must be spelled `{step}`, in that letter case")))
                    }
                }
            }
            (Some(_), false) => Err(self.invalid(&format!("needs a JSON object around `{step}`"))),
        }
    }
}
