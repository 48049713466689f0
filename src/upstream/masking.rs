//! Keeping an upstream's credentials out of all that it sends.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};

use crate::mask::{KnownSecrets, Masker};

/// Shorter credentials could be ordinary words, and masking those would spoil replies.
const MIN_MASKED_LEN: usize = 12;

/// Its secrets change when a token is renewed.
pub(super) struct CredentialMasker(ArcSwap<Masker>);

fn masker_of<'a>(secrets: impl IntoIterator<Item = &'a String>) -> Arc<Masker> {
    Masker::only(KnownSecrets::new(secrets, MIN_MASKED_LEN).into()).into()
}

impl CredentialMasker {
    pub fn new(secrets: &[String]) -> Arc<Self> {
        Arc::new(Self(masker_of(secrets).into()))
    }

    pub fn load(&self) -> Guard<Arc<Masker>> {
        self.0.load()
    }

    pub fn set_secrets<'a>(&self, secrets: impl IntoIterator<Item = &'a String>) {
        self.0.store(masker_of(secrets));
    }
}
