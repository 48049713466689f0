//! The scanner accepts what serde_json accepts, and reads it alike.
#![no_main]

use serde_json::Value as Tree;
use serde_json::value::RawValue;
use sitewarden::json::{Fault, Json, Kind, Scan, Value};

fn tree(value: Value<'_>) -> Tree {
    match value.kind() {
        Kind::Array => value.elements().map(tree).collect(),
        Kind::Object => value.members().map(|(key, value)| (key.as_str().unwrap(), tree(value))).collect(),
        Kind::String => value.as_str().unwrap().into(),
        _ => value.deserialize().unwrap(),
    }
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let ours = Json::parse(text.to_vec(), Scan::WHOLE);
    if ours.as_ref().is_err_and(|error| error.fault == Fault::TooDeep) {
        return;
    }
    // A raw value is checked as the RFC has it: huge numbers and half surrogate pairs are valid.
    assert_eq!(ours.is_ok(), serde_json::from_slice::<&RawValue>(text).is_ok());
    assert_eq!(ours.is_ok(), Json::parse(text.to_vec(), Scan::to_depth(0)).is_ok());
    let Ok(ours) = ours else { return };
    let is_serdes_marker = ours.value().scalars().any(|text| text.starts_with("$serde_json"));
    if let Some(theirs) = serde_json::from_slice::<Tree>(text).ok().filter(|_| !is_serdes_marker) {
        assert_eq!(tree(ours.value()), theirs);
    }
    if ours.value().is_object() {
        let edited = Json::parse(ours.value().with("added", &"1".into()), Scan::WHOLE).unwrap();
        assert_eq!(edited.get("added").unwrap().raw(), b"1");
    }
});
