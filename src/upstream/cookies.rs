//! The cookies of one session, by which a balancer finds the server that holds it.

use std::collections::BTreeMap;

use cookie::Cookie;
use http::header::SET_COOKIE;
use http::{HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 4096;
/// With one of these and no nonce, WordPress serves a request as a stranger's, whatever password it has.
const WORDPRESS_LOGIN: &str = "wordpress_";

/// A session has one URL and a short life, so domains, paths and later expiry do not matter.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Cookies(BTreeMap<String, String>);

impl Cookies {
    pub fn update(&mut self, reply: &HeaderMap) {
        let set = reply.get_all(SET_COOKIE).iter().filter_map(|value| Cookie::parse(value.to_str().ok()?).ok());
        for cookie in set.filter(|cookie| !cookie.name().starts_with(WORDPRESS_LOGIN)) {
            self.0.remove(cookie.name());
            let has_passed = || cookie.expires_datetime().is_some_and(|at| at < std::time::SystemTime::now());
            let is_removal = cookie.max_age().map_or_else(has_passed, |age| !age.is_positive());
            let pairs = self.0.iter().map(|(name, value)| (&**name, &**value)).chain([cookie.name_value()]);
            if !is_removal && pairs.map(|(name, value)| name.len() + value.len()).sum::<usize>() <= MAX_BYTES {
                self.0.insert(cookie.name().into(), cookie.value().into());
            }
        }
    }

    pub fn header(&self) -> Option<HeaderValue> {
        if self.0.is_empty() {
            return None;
        }
        Vec::from_iter(self.0.iter().map(|(name, value)| format!("{name}={value}"))).join("; ").try_into().ok()
    }
}
