//! A value's placeholder is the value itself, encrypted for one site. So nothing has to be stored to turn it back.

use std::sync::LazyLock;

use anyhow::anyhow;
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use data_encoding::{Encoding, Specification};
use regex::Regex;

use super::contacts::is_address;
use crate::text::regex;

const DOMAIN: &str = "hidden.invalid";
const OPENING: &str = "[hidden:";
/// No part of an address may be longer than 63 characters.
const PART_LEN: usize = 60;
/// Neither is ever part of UTF-8.
const NUMBER_MARK: u8 = 0xFE;
const PADDING: u8 = 0xFF;
/// Values are padded to a multiple of this, so that a placeholder does not give their exact length away.
const BLOCK: usize = 4;
/// A longer value would fill a model's context with noise. Its placeholder is only a digest.
const MAX_VALUE_LEN: usize = 16 << 10;

/// In lower case, because sites and clients change the case of addresses.
#[expect(clippy::expect_used, reason = "it is made of constants, and tests use it")]
static BASE32: LazyLock<Encoding> = LazyLock::new(|| {
    let symbols = "abcdefghijklmnopqrstuvwxyz234567".into();
    Specification { symbols, ..Specification::new() }.encoding().expect("32 different symbols")
});

/// Whether any part of the text looks like a placeholder, of whichever site and however damaged.
pub fn has_placeholder(text: &str) -> bool {
    static FORM: LazyLock<Regex> = LazyLock::new(|| regex(r"(?i-u)hidden(?:(?::|%3A)[a-z2-7]{16}|\.invalid)"));
    FORM.is_match(text)
}

#[derive(Debug)]
pub struct PlaceholderKey(LessSafeKey);

impl PlaceholderKey {
    pub fn new(key: &[u8; 32]) -> anyhow::Result<Self> {
        Ok(Self(LessSafeKey::new(UnboundKey::new(&AES_256_GCM_SIV, key).map_err(|_| anyhow!("AES is not available"))?)))
    }

    pub fn on<'a>(&'a self, site: &'a str) -> Placeholders<'a> {
        Placeholders { key: self, site }
    }
}

/// Those of one site.
#[derive(Clone, Copy, Debug)]
pub struct Placeholders<'a> {
    key: &'a PlaceholderKey,
    site: &'a str,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Revealed {
    Text(String),
    Number(String),
}

/// GCM-SIV is made to stay safe when a nonce is repeated. It then shows which values are equal, as it is meant to here.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; NONCE_LEN])
}

impl Placeholders<'_> {
    pub fn of_text(self, text: &str) -> String {
        let sealed = self.seal(text.into());
        if !is_address(text) {
            return format!("{OPENING}{sealed}]");
        }
        let mut parts = sealed.as_bytes().chunks(PART_LEN).map(String::from_utf8_lossy);
        let mailbox = parts.next().unwrap_or_default();
        format!("{mailbox}@{}", Vec::from_iter(parts.chain([DOMAIN.into()])).join("."))
    }

    pub fn of_number(self, number: &str) -> String {
        format!("{OPENING}{}]", self.seal([&[NUMBER_MARK], number.as_bytes()].concat()))
    }

    #[expect(clippy::expect_used, reason = "it fails only for many gigabytes, which no reply may have")]
    fn seal(self, mut value: Vec<u8>) -> String {
        value.resize(value.len().next_multiple_of(BLOCK), PADDING);
        let tag =
            self.key.0.seal_in_place_separate_tag(nonce(), Aad::from(self.site), &mut value).expect("a short value");
        let sealed = if value.len() <= MAX_VALUE_LEN { &*value } else { &[] };
        BASE32.encode(&[sealed, tag.as_ref()].concat())
    }

    /// `None` for anything but a whole placeholder of this site.
    pub fn open(self, placeholder: &str) -> Option<Revealed> {
        let placeholder = placeholder.to_ascii_lowercase();
        let sealed = match placeholder.strip_prefix(OPENING) {
            Some(rest) => rest.strip_suffix(']')?.into(),
            None => placeholder.strip_suffix(DOMAIN)?.replace(['@', '.'], ""),
        };
        let mut sealed = BASE32.decode(sealed.as_bytes()).ok()?;
        let padded = self.key.0.open_in_place(nonce(), Aad::from(self.site), &mut sealed).ok()?;
        let text = |value: &[u8]| String::from_utf8(value.into()).ok();
        match padded.split(|byte| *byte == PADDING).next()? {
            [NUMBER_MARK, number @ ..] => text(number).map(Revealed::Number),
            value => text(value).map(Revealed::Text),
        }
    }
}
