//! Secrets and personal data that give themselves away by their form.

use std::sync::LazyLock;

use regex::{Regex, RegexSet};

use super::masked;
use crate::personal::{Reading, contacts};
use crate::string_enum::string_enum;
use crate::text::{Replacement, regex};

string_enum! {
    /// Personal data that the audit log can mask beside secrets.
    pub enum Personal {
        Email = "email",
        Phone = "phone",
    }
}

struct Shape {
    /// Part of every match, free of anything that JSON escapes.
    anchor: &'static str,
    /// Its first group is the secret; without a group, the whole match is.
    pattern: &'static str,
    is_secret: fn(&str) -> bool,
}

const fn shape(anchor: &'static str, pattern: &'static str) -> Shape {
    Shape { anchor, pattern, is_secret: |_| true }
}

/// A token with a prefix that ordinary words can have too.
const fn token(anchor: &'static str, pattern: &'static str) -> Shape {
    Shape { anchor, pattern, is_secret: |text| text.contains(|c: char| c.is_ascii_digit()) && !is_slug(text) }
}

// `<` and `>` stand for the edges of an ASCII word, and `%` for a character of URL-safe Base64.
const SHAPES: &[Shape] = &[
    shape("-----BEGIN", r"(?s)-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?:.*?-----END [A-Z0-9 ]*-----|.*)"),
    shape("eyJ", r"<eyJ%{8,}\.%{8,}(?:\.%*)*"),
    shape("gh[pousr]_|github_pat_", r"<(?:gh[pousr]_[[:alnum:]]{30,}|github_pat_%{22,})"),
    token("gl(?:pat|dt|rt|ptt)-", r"<gl(?:pat|dt|rt|ptt)-%{20,}"),
    shape("A[KS]IA", r"<A[KS]IA[A-Z0-9]{16}>"),
    shape("AIza|GOCSPX-|ya29", r"<(?:AIza%{35}|GOCSPX-%{20,}|ya29\.%{20,})"),
    token("sk-", r"<sk-%{20,}"),
    shape("k_(?:live|test)_|whsec_", r"<(?:[sr]k_(?:live|test)_[[:alnum:]]{16,}|whsec_[[:alnum:]+/=]{24,})"),
    token("xox[abeprs]|xapp-", r"<(?:xox[abeprs](?:\.xox[bp])?|xapp)-%{10,}"),
    shape(r"SG\.", r"<SG\.%{16,}\.%{16,}"),
    shape("key-", r"<key-[0-9a-f]{32}>"),
    shape("-us[0-9]", r"<[0-9a-f]{32}-us[0-9]{1,2}>"),
    shape("xkeysib-|xsmtpsib-", r"<x(?:key|smtp)sib-%{40,}"),
    shape("SK[0-9a-f]{4}", r"<SK[0-9a-f]{32}>"),
    shape("c[ks]_", r"<c[ks]_[0-9a-f]{40}>"),
    shape("shp(?:at|ca|pa|ss)_", r"<shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32}"),
    shape("sq0(?:atp|csp)-", r"<sq0(?:atp|csp)-%{22,}"),
    token("(?:npm|hf|gsk|ntn|lin_api|do[opr]_v1)_", r"<(?:npm|hf|gsk|ntn|lin_api|do[opr]_v1)_[[:alnum:]]{30,}"),
    shape("pypi-AgE", r"<pypi-AgE%{40,}"),
    shape("pat-(?:na|eu)", r"<pat-(?:na|eu)[0-9]-[0-9a-f-]{36}"),
    shape(":AA", r"[0-9]{8,10}:AA%{33}"),
    shape("sw[a-z]?_", r"<sw[a-z]?_%{40,}"),
    shape(
        r"\$(?:wp|2[abxy]|[PH]|argon2)",
        r"(?:\$wp)?\$2[abxy]\$[0-9]{2}\$[./[:alnum:]]{53}|\$[PH]\$[./[:alnum:]]{31}|\$argon2[[:alnum:]$=,+/]{30,}",
    ),
    shape(r"hooks\.slack", r"hooks\.slack\.com/(?:services|workflows|triggers)/([[:alnum:]/]{20,})"),
    shape("discord", r"discord(?:app)?\.com/api/webhooks/[0-9]+/(%{30,})"),
    shape("flowmattic", r"flowmattic/v1/mcp-server/(%{8,})"),
    // Whoever has an order's key, or a link to pay or see it, can read the buyer's details.
    shape("wc_order_", r"wc_order_[[:alnum:]]{13}>"),
    shape("(?:order|trx)_hash=", r"(?:order|trx)_hash=(%{8,})"),
    shape(r"\.stripe\.com", r"(?:checkout|invoice|pay|billing)\.stripe\.com/([^\s\x22'\x3C]{24,})"),
    shape("wordpress_", r"wordpress_(?:logged_in_|sec_)?[0-9a-f]{32}=([^;\s\x22']+)"),
    // Passwords in URLs and connection strings, and on curl's command line.
    shape("@", r"[[:alnum:]]:(?:\\*/){2}[^\s/:@\x22']*:([^\s/\x22']+)@"),
    shape("@", r"[[:alnum:]]://([[:alnum:]]{20,})@"),
    shape("curl", r#"curl [^\n]{0,200}?(?:-u|--user)[ =]+(?:"[^\s:"]+:([^"\n]+)|'[^\s:']+:([^'\n]+)|[^\s:]+:(\S+))"#),
    Shape {
        anchor: "(?i:bearer|basic) ",
        pattern: r"<(?i:bearer|basic) +([[:alnum:]._~+/-]{12,}=*)",
        is_secret: |text| !is_slug(text) && (has_inner_capital(text) || text.contains(|c: char| c.is_ascii_digit())),
    },
    // A WordPress Application Password. Of its three jumbled groups, one has a space on each side.
    Shape {
        anchor: " [[:alnum:]](?:[A-Z][[:alnum:]]{2}|[[:alnum:]][A-Z][[:alnum:]]|[[:alnum:]]{2}[A-Z]) ",
        pattern: r"<[[:alnum:]]{4}(?: [[:alnum:]]{4}){5,}>",
        is_secret: |text| text.split(' ').filter(|group| is_jumbled(group)).count() >= 3,
    },
];

/// No secret with a shape has fewer characters, unless it has some beside letters and `_`.
pub const MIN_WORD_LEN: usize = 20;

fn expand(pattern: &str) -> String {
    pattern.replace(['<', '>'], r"(?-u:\b)").replace('%', "[A-Za-z0-9_-]")
}

/// Lower-case words and numbers with dashes between them, as in a URL.
fn is_slug(text: &str) -> bool {
    let is_word = |part: &str| part.bytes().all(|b| b.is_ascii_lowercase()) || part.bytes().all(|b| b.is_ascii_digit());
    text.split(['-', '/']).all(is_word)
}

fn has_inner_capital(text: &str) -> bool {
    text.as_bytes().windows(2).any(|pair| matches!(pair, [b'a'..=b'z', b'A'..=b'Z']))
}

fn is_jumbled(group: &str) -> bool {
    let has = |test: fn(&u8) -> bool| group.as_bytes().iter().skip(1).any(test);
    group.contains(|c: char| c.is_ascii_lowercase()) && has(u8::is_ascii_uppercase)
}

pub fn anchors() -> impl Iterator<Item = &'static str> {
    SHAPES.iter().map(|shape| shape.anchor)
}

pub fn find(text: &str, personal: &[Personal], findings: &mut Vec<Replacement>) {
    #[expect(clippy::expect_used, reason = "the anchors are constants, and tests use them")]
    static ANCHORS: LazyLock<RegexSet> = LazyLock::new(|| RegexSet::new(anchors()).expect("valid patterns"));
    static PATTERNS: [std::sync::OnceLock<Regex>; SHAPES.len()] = [const { std::sync::OnceLock::new() }; SHAPES.len()];

    for (shape, pattern) in ANCHORS.matches(text).into_iter().filter_map(|at| SHAPES.get(at).zip(PATTERNS.get(at))) {
        for found in pattern.get_or_init(|| regex(&expand(shape.pattern))).captures_iter(text) {
            let secret = found.iter().skip(1).flatten().next().unwrap_or(found.get_match());
            if (shape.is_secret)(secret.as_str()) {
                findings.push(masked(secret.range()));
            }
        }
    }
    if personal.is_empty() {
        return;
    }
    let reading = Reading::of(text);
    for kind in personal {
        let found: Vec<_> = match kind {
            Personal::Email => contacts::addresses(&reading.text).collect(),
            Personal::Phone => contacts::phones(&reading.text).collect(),
        };
        findings.extend(found.into_iter().map(|span| masked(reading.origin(span))));
    }
}
