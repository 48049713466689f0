//! Generators shared by the property tests.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use serde_json::Value;

/// The same cases on every run.
pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

pub fn any_json() -> impl Strategy<Value = Value> {
    let text = "[a-z\"\\\\/\n é😀]{0,70}";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<i16>().prop_map(|n| Value::from(f64::from(n) / 8.0)),
        text.prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 40, 6, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            prop::collection::btree_map(text, inner, 0..6).prop_map(Value::from_iter),
        ]
    })
}

/// Writes a value with random escapes, member order and white space.
pub fn respell(value: &Value, seed: u64) -> String {
    fn write(value: &Value, rng: &mut StdRng) -> String {
        let text = match value {
            Value::String(text) => {
                let spell = |c: char| match rng.random_bool(0.3) || c < ' ' || "\"\\".contains(c) {
                    true => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
                    false => c.to_string(),
                };
                format!("\"{}\"", text.chars().map(spell).collect::<String>())
            }
            Value::Array(all) => format!("[{}]", all.iter().map(|one| write(one, rng)).collect::<Vec<_>>().join(",")),
            Value::Object(all) => {
                let member = |(key, value): (&String, _)| write(&key.as_str().into(), rng) + ":" + &write(value, rng);
                let mut members: Vec<_> = all.iter().map(member).collect();
                members.shuffle(rng);
                format!("{{{}}}", members.join(","))
            }
            other => other.to_string(),
        };
        let mut space = || *["", "", " ", "\r\n\t"].choose(rng).unwrap();
        format!("{}{text}{}", space(), space())
    }
    write(value, &mut StdRng::seed_from_u64(seed))
}
