use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::testing::{any_json, respell, seeded};

fn fault(text: &'static str) -> Option<Fault> {
    Json::parse(text, Scan::strict(4)).err().map(|error| error.fault)
}

fn rebuilt(value: Value<'_>) -> serde_json::Value {
    match value.kind() {
        Kind::Array => value.elements().map(rebuilt).collect(),
        Kind::Object => value.members().map(|(key, value)| (key.as_str().unwrap(), rebuilt(value))).collect(),
        Kind::String => value.as_str().into(),
        _ => value.deserialize().unwrap(),
    }
}

#[test]
fn duplicate_keys_are_found_however_they_are_spelled() {
    assert_eq!(fault(r#"{"a":1,"b":{"a":2}}"#), None);
    assert_eq!(fault(r#"{"a":1,"\u0061":2}"#), Some(Fault::DuplicateKey));
    assert_eq!(fault(r#"[{"x":{"a/":[1],"b":2,"a\/":3}}]"#), Some(Fault::DuplicateKey));
    for repeated in [0, 11, 12, 39] {
        let members: Vec<_> = (0..40).chain([repeated]).map(|n| format!("\"k{n}\":0")).collect();
        let error = Json::parse(format!("{{{}}}", members.join(",")), Scan::strict(4)).unwrap_err();
        assert_eq!(error.fault, Fault::DuplicateKey);
    }
}

#[test]
fn depth_and_encoding_are_checked() {
    assert_eq!(fault("[[[[1]]]]"), None);
    assert_eq!(fault("[[[[[1]]]]]"), Some(Fault::TooDeep));
    assert_eq!(Json::parse(&b"\"\xff\""[..], Scan::WHOLE).unwrap_err().fault, Fault::Encoding);
    assert_eq!(Json::parse("[".repeat(1 << 20), Scan::WHOLE).unwrap_err().fault, Fault::TooDeep);
}

#[test]
fn patches_keep_the_text_of_everything_else() {
    let base =
        Json::parse(r#"{"n":1.10,"list":[ ],"map":[],"old":1,"full":[18446744073709551617]}"#, Scan::to_depth(1));
    let mut patched = Patched::new(base.unwrap());
    patched.edit("list", Edit::Extend("[1]".into())).edit("list", Edit::Extend("[2]".into()));
    patched.edit("map", Edit::Extend(r#"{"a":1}"#.into())).edit("full", Edit::Extend("[0]".into()));
    patched.edit("old", Edit::Remove).set("new", "true");
    assert_eq!(
        patched.to_bytes(),
        r#"{"n":1.10,"list":[1,2],"map":{"a":1},"full":[18446744073709551617,0],"new":true}"#
    );
}

#[test]
fn large_values_are_shared_and_still_separated() {
    let large = "x".repeat(10_000);
    let mut patched = Patched::new(Json::of(&json!({"a": [large], "b": large})));
    patched.edit("a", Edit::Extend("[1]".into())).set("c", "2");
    assert_eq!(patched.to_bytes(), to_bytes(&json!({"a": [large, 1], "b": large, "c": 2})));
}

#[test]
fn half_characters_are_found_and_mended_wherever_they_stand() {
    let whole = Scan { whole_characters: true, ..Scan::WHOLE };
    let pieces = [
        (r"\ud83d\ude00", "😀"),
        (r"\uD83Dx", "\u{fffd}x"),
        (r"x\ude00", "x\u{fffd}"),
        (r"\\ud83d", r"\ud83d"),
        (r"\ud83d\u00e9", "\u{fffd}é"),
    ];
    for ((first, second), padding) in pieces
        .iter()
        .flat_map(|a| pieces.iter().map(move |b| (a, b)))
        .flat_map(|pair| (40..70).map(move |n| (pair, "-".repeat(n))))
    {
        let (text, meant) =
            (format!(r#""\n{padding}{}{}""#, first.0, second.0), format!("\n{padding}{}{}", first.1, second.1));
        let fault = Json::parse(text.clone(), whole).err().map(|error| error.fault);
        assert_eq!(fault, meant.contains('\u{fffd}').then_some(Fault::Encoding), "{text}");
        assert_eq!(serde_json::from_str::<String>(&string::mend_characters(text.as_bytes())).unwrap(), meant);
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn any_spelling_reads_as_the_same_value(value in any_json(), seed: u64) {
        let json = Json::parse(respell(&value, seed), Scan::strict(64)).unwrap();
        prop_assert_eq!(&rebuilt(json.value()), &value);
        prop_assert_eq!(json.value().digest(), Json::of(&value).value().digest());
    }

    #[test]
    fn a_string_is_quoted_as_serde_json_quotes_it(text in "[a-f\"\\\\\\x00-\\x20é😀]{0,70}") {
        let mut quoted = Vec::new();
        string::quote(&text, &mut quoted);
        prop_assert_eq!(quoted, serde_json::to_vec(&text).unwrap());
    }

    #[test]
    fn damaged_text_is_judged_as_serde_json_judges_it(value in any_json(), at: usize, byte in "[\\\\\"{}\\[\\],:0-9eu.\n -]") {
        let mut text = value.to_string().into_bytes();
        let at = at % text.len();
        text[at] = byte.as_bytes()[0];
        let valid = str::from_utf8(&text).is_ok_and(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok());
        prop_assert_eq!(Json::parse(text, Scan::to_depth(1)).is_ok(), valid);
    }

    #[test]
    fn runs_of_backslashes_are_followed_across_blocks(inside in r#"(\\\\|\\\\\\\\|\\"|\\/|\\t|\\u00e9|a|aaaaaaa){0,90}(\\|\\x)?"#) {
        let text = format!("\"{inside}\"");
        let ours = Json::parse(text.clone(), Scan::WHOLE).ok().map(|json| json.value().as_str().unwrap().into_owned());
        prop_assert_eq!(ours, serde_json::from_str::<String>(&text).ok());
    }
}
