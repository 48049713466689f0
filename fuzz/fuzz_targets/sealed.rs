//! A sealed value opens only unchanged, and only for its own purpose and context.
#![no_main]

use std::sync::LazyLock;

use sitewarden::store::{Keys, Purpose};

static KEYS: LazyLock<Keys> = LazyLock::new(|| Keys::new("a key that is only for fuzzing, ever").unwrap());

libfuzzer_sys::fuzz_target!(|input: (&str, Vec<&str>, Vec<&str>, usize, &str)| {
    let (value, context, other_context, at, patch) = input;
    let open = |purpose, context: &[&str], sealed: &str| KEYS.open::<String>(purpose, context, sealed);
    let sealed = KEYS.seal(Purpose::Session, &context, &value);
    assert_eq!(open(Purpose::Session, &context, &sealed).as_deref(), Some(value));
    assert_eq!(open(Purpose::AccessToken, &context, &sealed), None);
    assert_eq!(open(Purpose::Session, &other_context, &sealed).is_some(), context == other_context);
    assert_eq!(open(Purpose::Code, &context, patch), None);

    let (mut changed, at) = (sealed.clone(), at % sealed.len());
    changed.replace_range(at..=at, patch);
    assert_eq!(open(Purpose::Session, &context, &changed).is_some(), changed == sealed);
});
