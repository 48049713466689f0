//! The log's keys, of which one is public.

use std::sync::Arc;

use anyhow::anyhow;
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use super::line::{PersonDigest, to_hex};

#[derive(Clone)]
pub struct AuditKeys {
    pub(super) chain: [u8; 32],
    people: [u8; 32],
    signing: Arc<Ed25519KeyPair>,
}

impl AuditKeys {
    /// `derive` gives the key for a purpose.
    pub fn new(derive: impl Fn(&'static str) -> [u8; 32]) -> anyhow::Result<Self> {
        let signing = Ed25519KeyPair::from_seed_unchecked(&derive("sitewarden checkpoints 1"));
        Ok(Self {
            chain: derive("sitewarden audit 1"),
            people: derive("sitewarden people 1"),
            signing: signing.map_err(|_| anyhow!("Ed25519 is not available"))?.into(),
        })
    }

    /// `address` is in lower case.
    pub fn person(&self, address: &str) -> PersonDigest {
        to_hex(blake3::keyed_hash(&self.people, address.as_bytes()).as_bytes())
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.signing.public_key().as_ref().into())
    }

    pub(super) fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.signing.sign(message).as_ref().into()
    }
}

/// Checks checkpoints, and cannot make one.
#[derive(Clone, Debug)]
pub struct PublicKey(Vec<u8>);

impl PublicKey {
    const PREFIX: &str = "ed25519:";

    pub(super) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.0).verify(message, signature).is_ok()
    }
}

impl std::fmt::Display for PublicKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}", Self::PREFIX, hex::encode(&self.0))
    }
}

impl std::str::FromStr for PublicKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let key = hex::decode(text.trim().trim_start_matches(Self::PREFIX)).ok().filter(|key| key.len() == 32);
        key.map(Self).ok_or("write the key as `sitewarden audit key` prints it: ed25519: and 64 hex digits")
    }
}
