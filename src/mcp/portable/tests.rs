//! Against an independent validator.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, json};

use super::*;
use crate::mcp::shorten::collapse;
use crate::testing::{any_json, seeded};

/// Each has one kind of value, as in real tools, whichever form declares it.
const NAMES: [&str; 5] = ["kind", "count", "tags", "to", "cc"];

fn property(name: &'static str) -> BoxedStrategy<Value> {
    let address = json!({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]});
    let choices = match name {
        "kind" => vec![
            json!({"const": "a"}),
            json!({"type": "string", "enum": ["b"]}),
            json!({"type": "string", "enum": ["a", "c"]}),
            json!({"type": "string"}),
        ],
        "count" => vec![
            json!({"type": "integer", "minimum": 1}),
            json!({"type": ["integer", "null"]}),
            json!({"oneOf": [{"maximum": 1}, {"minimum": 5}]}),
        ],
        "tags" => vec![
            json!({"type": "array"}),
            json!({"type": "array", "items": {"$ref": "#/$defs/word"}, "maxItems": 1}),
            json!({"not": {"maxItems": 0}}),
        ],
        "to" => vec![address, json!({"$ref": "#/$defs/address"}), json!({"type": "object"})],
        _ => vec![json!({"$ref": "#/$defs/address/properties/name"}), json!({"$ref": "#"}), json!({"$ref": "#word"})],
    };
    select(choices).boxed()
}

fn form() -> impl Strategy<Value = Value> {
    let plain = (subsequence(&NAMES, 0..4), NAMES.map(property), any::<[bool; 5]>(), prop::bool::weighted(0.3)).prop_map(
        |(declared, schemas, are_needed, is_closed)| {
            let properties = NAMES.into_iter().zip(schemas).filter(|(name, _)| declared.contains(name));
            let required = Vec::from_iter(declared.iter().zip(are_needed).filter(|(_, is)| *is).map(|(name, _)| name));
            json!({"properties": Value::from_iter(properties), "required": required, "additionalProperties": !is_closed})
        },
    );
    plain.clone().prop_recursive(2, 8, 3, move |inner| {
        (prop::option::of(plain.clone()), select(&["allOf", "anyOf", "oneOf"]), prop::collection::vec(inner, 1..4))
            .prop_map(|(own, keyword, forms)| {
                let mut schema = own.unwrap_or(json!({}));
                schema[keyword] = forms.into();
                schema
            })
    })
}

fn schema() -> impl Strategy<Value = Value> {
    (form(), any::<bool>()).prop_map(|(form, is_referenced)| {
        let word = json!({"$anchor": "word", "type": "string", "minLength": 1});
        let address =
            json!({"type": "object", "properties": {"name": {"type": "string"}}, "additionalProperties": false});
        let mut root = if is_referenced { json!({"$ref": "#/$defs/form"}) } else { form.clone() };
        root["type"] = "object".into();
        root["$defs"] = json!({"word": word, "address": address, "form": form});
        root
    })
}

fn call() -> impl Strategy<Value = Value> {
    let values = [
        vec![json!("a"), json!("b"), json!("c"), json!(1)],
        vec![json!(0), json!(3), json!(7), json!(null)],
        vec![json!([]), json!(["x"]), json!(["x", 2])],
        vec![json!({}), json!({"name": "x"}), json!({"name": "x", "more": 1})],
        vec![json!("x"), json!({}), json!({"kind": "a"})],
    ];
    values
        .map(|values| prop::option::weighted(0.35, select(values)))
        .prop_map(|values| NAMES.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?))).collect())
}

fn listed(mut schema: Value, is_compact: bool) -> Value {
    mend_input(&mut schema);
    if is_compact {
        collapse(&mut schema, 2, 10);
    }
    fill_gaps(&mut schema);
    schema
}

/// The same schema for calls that give only what the form which they fit declares.
fn without_strays(mut schema: Value) -> Value {
    schema["unevaluatedProperties"] = false.into();
    visit(&mut schema, &mut |keywords, _| {
        keywords.retain(|keyword, value| keyword != "additionalProperties" || *value != true)
    });
    schema
}

#[track_caller]
fn sound(schema: &Value) -> jsonschema::Validator {
    assert!(jsonschema::draft202012::meta::is_valid(schema), "{schema}");
    jsonschema::draft202012::new(schema).unwrap_or_else(|error| panic!("{error} in {schema}"))
}

fn garbled() -> impl Strategy<Value = Value> {
    const KEYWORDS: [&str; 30] = [
        "type",
        "enum",
        "required",
        "properties",
        "items",
        "prefixItems",
        "additionalItems",
        "additionalProperties",
        "anyOf",
        "oneOf",
        "allOf",
        "not",
        "$ref",
        "$defs",
        "definitions",
        "$schema",
        "$id",
        "$anchor",
        "minimum",
        "exclusiveMinimum",
        "multipleOf",
        "maxLength",
        "pattern",
        "patternProperties",
        "dependencies",
        "dependentRequired",
        "description",
        "examples",
        "nullable",
        "uniqueItems",
    ];
    let words = [
        "mixed",
        "date-time",
        "Array",
        "object",
        "#",
        "#/items",
        "#/$defs/type",
        "#nowhere",
        "https://x.example/s",
        "(?i)a",
        "5",
        "-1",
    ];
    let leaf = prop_oneof![select(words.to_vec()).prop_map(Value::from), any_json()];
    leaf.prop_recursive(4, 40, 5, |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            4 => prop::collection::btree_map(select(&KEYWORDS), inner, 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_call_that_the_site_takes_fits_the_listed_schema(schema in schema(), calls in prop::collection::vec(call(), 60), is_compact: bool) {
        let listed = listed(schema.clone(), is_compact);
        prop_assert!(["$ref", "allOf", "anyOf", "oneOf"].iter().all(|keyword| listed.get(keyword).is_none()));
        let (own, declared, fits) = (sound(&schema), sound(&without_strays(schema.clone())), sound(&listed));
        for call in calls.iter().filter(|call| own.is_valid(call) && declared.is_valid(call)) {
            prop_assert!(fits.is_valid(call), "{call} does not fit {listed}");
        }
    }

    #[test]
    fn any_schema_is_listed_as_a_valid_one(part in garbled(), reply in any_json(), is_compact: bool) {
        let mut schema = json!({"type": "object", "properties": {"part": part}});
        crate::mcp::schema::repair(&mut schema);
        sound(&listed(schema.clone(), is_compact));
        describe_output(&mut schema);
        let reply = json!({"part": reply});
        prop_assert!(sound(&schema).is_valid(&reply), "{reply} does not fit {schema}");
    }
}

#[test]
fn old_dialects_keep_their_meaning() {
    let old = json!({"$schema": "http://json-schema.org/draft-04/schema#", "id": "t", "type": "object", "dependencies": {"a": ["b"]},
        "properties": {
            "a": {"type": "number", "minimum": 0, "exclusiveMinimum": true},
            "b": {"type": "array", "items": [{"type": "int"}], "additionalItems": false},
            "c": {"$ref": "#/properties/b/items/0", "type": "string"},
            "d": {"type": "string", "nullable": true, "enum": {"0": "x", "2": "x"}},
    }});
    let fits = sound(&listed(old, false));
    assert!(fits.is_valid(&json!({"a": 0.5, "b": [1], "c": 1, "d": null})));
    for call in [json!({"a": 0, "b": []}), json!({"a": 1}), json!({"b": [1, 2]}), json!({"c": "1"}), json!({"d": "y"})]
    {
        assert!(!fits.is_valid(&call), "{call}");
    }
}

#[test]
fn only_patterns_that_every_client_reads_are_listed() {
    let is_kept = |pattern: &str| {
        listed(json!({"properties": {"p": {"pattern": pattern}}}), false).to_string().contains("pattern")
    };
    for pattern in [r"^\d{4}-\d{2}$", r"^(?:[a-z0-9_\-]+|\*)?$", r"^#([0-9a-f]{3}){1,2}$", r"^https?://[^/]+\.example"]
    {
        assert!(is_kept(pattern), "{pattern}");
    }
    for pattern in
        [r"/^\d+$/", "(?i)abc", r"\Aabc\z", r"^\p{L}+$", "a++", "[[:alpha:]]", r"a\_b", "(?P<n>a)", "a{", "(a"]
    {
        assert!(!is_kept(pattern), "{pattern}");
    }
}
