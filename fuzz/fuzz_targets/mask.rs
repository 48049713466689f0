//! Masking keeps JSON valid and on one line, and hides a known secret wherever it stands.
#![no_main]

use std::sync::{Arc, LazyLock};

use serde_json::json;
use sitewarden::json::{Json, Scan};
use sitewarden::mask::{KnownSecrets, Masker, Personal};

const SECRET: &str = "Zq7Lm2Xw9Rt4Vb8N";

static MASKERS: LazyLock<[Masker; 2]> = LazyLock::new(|| {
    let known = Arc::new(KnownSecrets::new([SECRET], 8));
    [Masker::new(known.clone(), &[]), Masker::new(known, &[Personal::Email, Personal::Phone])]
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let middle = text.floor_char_boundary(text.len() / 2);
    let planted = format!("{} {SECRET} {}", &text[..middle], &text[middle..]);
    let mut documents = vec![json!({"text": text}).to_string(), json!([planted]).to_string()];
    documents.extend(Json::parse(text.to_owned(), Scan::WHOLE).is_ok().then(|| text.to_owned()));
    for masker in &*MASKERS {
        assert!(!masker.text(&planted).contains(SECRET));
        for (document, limit) in documents.iter().flat_map(|document| [(document, 40), (document, 1 << 20)]) {
            let mut excerpt = Vec::new();
            masker.excerpt(document.as_bytes(), limit, &mut excerpt);
            assert!(!excerpt.contains(&b'\n') && !str::from_utf8(&excerpt).unwrap().contains(SECRET));
            Json::parse(excerpt, Scan::WHOLE).unwrap();
        }
    }
});
