//! What a key's name says about its value.

use std::cell::RefCell;
use std::collections::HashMap;

/// Every name that [`KeySensitivity::of`] does not find ordinary holds one of these, in some letter case.
const STEMS: &str = "pass|pwd|secret|token|key|cred|cookie|salt|otp|cvv|cvc|jwt|bearer|sess|nonce|code|mnemonic|pay(?:ment)?[_-]?(?:url|link)";
/// Or one of these, and then what tells it from `author`, `shipping` and `design`.
const STEMS_WITH_SUFFIXES: [(&str, &str); 3] =
    [("auth", "[^o]|o[^r]|or[iI]"), ("pin", "[^a-z]"), ("sig", "[^a-z]|(?i:nature)")];

/// A pattern for the part of a name that makes it worth a look.
pub fn stem() -> String {
    format!("(?i-u:{STEMS}|{})", STEMS_WITH_SUFFIXES.map(|(stem, _)| stem).join("|"))
}

/// A narrower pattern, which may take in what follows the name.
pub fn stem_with_suffix() -> String {
    format!("(?i:{STEMS})|{}", STEMS_WITH_SUFFIXES.map(|(stem, suffix)| format!("(?i:{stem})(?:{suffix})")).join("|"))
}

const MAX_CACHED: usize = 1024;

/// Names that end so, once separators and letter case are gone, hold a secret.
#[rustfmt::skip]
const SECRET_ENDINGS: &[&str] = &[
    "password", "passwd", "passphrase", "passcode", "passkey", "pwd", "secret", "token", "credential", "creds",
    "authorization", "cookie", "bearer", "jwt", "mnemonic", "apikey", "appkey", "accesskey", "accountkey", "adminkey",
    "applicationkey", "authkey", "clientkey", "consumerkey", "deploykey", "developerkey", "encryptionkey",
    "functionskey", "hmackey", "licencekey", "licensekey", "activationkey", "loggedinkey", "masterkey", "noncekey",
    "privatekey", "privkey", "resetkey", "secretkey", "securitykey", "serverkey", "servicekey", "rolekey",
    "sessionkey", "sharedkey", "signingkey", "sshkey", "subscriptionkey", "transactionkey", "webhookkey", "writekey",
    "authsalt", "noncesalt", "loggedinsalt", "hashsalt", "passwordsalt", "basicauth", "authheader", "authcode",
    "authorizationcode", "authorizationheader", "recoverycode", "backupcode", "securitycode", "verificationcode",
    "otpcode", "codeverifier", "phpsessid", "jsessionid", "sharedaccesssignature", "orderkey", "paymenturl",
    "paymentlink", "payurl", "paylink",
];
/// Too short to be recognized but as a word of their own: `smtp_pass`, but not `bypass`.
const SECRET_LAST_WORDS: &[&str] = &["pass", "otp", "totp", "cvv", "cvc"];
/// These may hold a secret or an ordinary label, and the value has to tell.
const DOUBTFUL_LAST_WORDS: &[&str] = &["key", "auth", "salt", "sig", "signature", "nonce", "session", "code"];
/// Words that follow a name without changing what it holds.
#[rustfmt::skip]
const QUALIFIERS: &[&str] = &[
    "value", "plain", "plaintext", "raw", "hash", "hashed", "encrypted", "enc", "b", "base", "confirm", "confirmation",
    "new", "old", "live", "test", "prod", "production", "sandbox", "staging", "dev", "v", "pem", "json", "string",
];
/// Before `token` or `pass`, these words make it an ordinary thing.
#[rustfmt::skip]
const ORDINARY_KINDS: &[&str] = &[
    "page", "next", "prev", "previous", "continuation", "cursor", "pagination", "sync", "progress", "max", "min",
    "total", "num", "input", "output", "prompt", "completion", "cached", "reasoning", "per", "design", "stop", "eos",
    "bos", "pad", "boarding", "season", "day", "first", "second",
];
const QUESTIONS: &[&str] = &["is", "has", "show", "hide", "use", "require", "requires", "needs", "enable", "allow"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeySensitivity {
    #[default]
    Ordinary,
    /// The value is a secret if it looks random.
    Ambiguous,
    /// Strings are secrets, and numbers are counts: `tokens`.
    SecretText,
    Secret,
}

impl KeySensitivity {
    pub fn of(name: &str) -> Self {
        if name.len() > 96 {
            return Self::Ordinary;
        }
        // The same few keys come in every row of every reply.
        thread_local!(static CACHE: RefCell<HashMap<String, KeySensitivity, foldhash::fast::RandomState>> = RefCell::default());
        CACHE.with_borrow_mut(|seen| {
            if seen.len() >= MAX_CACHED {
                seen.clear();
            }
            seen.get(name).copied().unwrap_or_else(|| *seen.entry(name.into()).or_insert(Self::classify(name)))
        })
    }

    fn classify(name: &str) -> Self {
        let mut words = words(name);
        // `pAsSwOrD` has no words to speak of.
        if words.iter().all(|word| word.len() <= 2) {
            words = vec![words.concat()];
        }
        if let Some(at) = words.iter().position(|word| word == "for").filter(|at| *at > 0) {
            words.truncate(at);
        }
        while words.len() > 1 && words.last().is_some_and(|word| QUALIFIERS.contains(&word.as_str())) {
            words.pop();
        }
        let joined = words.concat();
        let singular = joined.strip_suffix('s').unwrap_or(&joined);
        let is = |list: &[&str], word: Option<&String>| word.is_some_and(|word| list.contains(&word.as_str()));
        let (last, before_last) = (words.last(), words.iter().nth_back(1));

        let can_be_ordinary = is(&["token", "tokens", "pass"], last);
        if (is(QUESTIONS, words.first()) && words.len() > 1) || (can_be_ordinary && is(ORDINARY_KINDS, before_last)) {
            Self::Ordinary
        } else if joined.ends_with("tokens") {
            Self::SecretText
        } else if SECRET_ENDINGS.iter().any(|ending| singular.ends_with(ending) || joined.ends_with(ending))
            || is(SECRET_LAST_WORDS, last)
            || (is(&["pin"], last) && !is(&["map", "drop"], before_last))
        {
            Self::Secret
        } else if is(DOUBTFUL_LAST_WORDS, last)
            && !is(&["public", "publishable", "site", "cache", "idempotency"], before_last)
        {
            Self::Ambiguous
        } else {
            Self::Ordinary
        }
    }

    /// Whether a string under such a name is to be masked.
    pub fn masks(self, value: &str) -> bool {
        match self {
            Self::Ordinary => false,
            Self::Ambiguous => looks_random(value),
            Self::SecretText | Self::Secret => !value.is_empty() && value != super::MASKED,
        }
    }
}

/// Splits at separators, digits and the humps of camelCase, and lowers the case.
fn words(name: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    let mut previous = ' ';
    for letter in name.chars() {
        let continues = previous.is_alphabetic() && !(previous.is_lowercase() && letter.is_uppercase());
        match words.last_mut() {
            _ if !letter.is_alphabetic() => {}
            Some(word) if continues => word.push(letter.to_ascii_lowercase()),
            _ => words.push(letter.to_ascii_lowercase().into()),
        }
        previous = letter;
    }
    words
}

/// Whether a value has a long run of letters and digits that no person would have chosen as a label.
fn looks_random(value: &str) -> bool {
    !value.contains(char::is_whitespace) && random_run_end(value).is_some()
}

/// The length of the shortest start of `text` that holds a random run: 16 bytes or more without a
/// separator, which change to or from a digit at least three times.
pub fn random_run_end(text: &str) -> Option<usize> {
    let (mut length, mut changes, mut was_digit) = (0usize, 0usize, false);
    for (at, byte) in text.bytes().enumerate() {
        if b"-_.:".contains(&byte) {
            (length, changes) = (0, 0);
            continue;
        }
        if length > 0 && byte.is_ascii_digit() != was_digit {
            changes += 1;
        }
        length += 1;
        was_digit = byte.is_ascii_digit();
        if length >= 16 && changes >= 3 {
            return Some(at + 1);
        }
    }
    None
}

/// The two halves of a name/value pair, such as `{"option_name": ..., "option_value": ...}`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PairSide {
    Name,
    Value,
}

impl PairSide {
    pub fn of(key: &str) -> Option<Self> {
        let ends = |ending: &&str| {
            let start = key.len().checked_sub(ending.len());
            start.and_then(|start| key.get(start..)).is_some_and(|end| end.eq_ignore_ascii_case(ending))
        };
        if ["value", "val", "values"].iter().any(ends) {
            Some(Self::Value)
        } else {
            ["name", "key", "field", "header", "label", "option", "setting", "param", "slug"]
                .iter()
                .any(ends)
                .then_some(Self::Name)
        }
    }
}
