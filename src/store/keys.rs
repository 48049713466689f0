//! The installation's key, and what is derived from it: the keys for sealing, the audit log and placeholders.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use secrecy::ExposeSecret;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::audit::AuditKeys;
use crate::config::Config;
use crate::disk;
use crate::personal::PlaceholderKey;
use crate::string_enum::string_enum;

/// The first byte of every sealed value.
const SEAL_FORMAT: u8 = 1;

string_enum! {
    /// What a value was sealed for. It opens for nothing else.
    pub enum Purpose {
        Session = "session",
        RequestState = "request_state",
        Approval = "approval",
        Undo = "undo",
        Rollout = "rollout",
        Client = "client",
        Consent = "consent",
        Login = "login",
        Code = "code",
        Grant = "grant",
        AccessToken = "access_token",
        RefreshToken = "refresh_token",
        Console = "console",
        Certificate = "certificate",
        SiteGrant = "site_grant",
        SiteSessions = "site_sessions",
        Erasure = "erasure",
    }
}

pub struct Keys {
    sealing: LessSafeKey,
    naming: [u8; 32],
    pub audit: AuditKeys,
    pub placeholders: PlaceholderKey,
}

/// 256 random bits behind a prefix that lets scanners, and our own masking, recognize them.
pub fn random_token(prefix: &str) -> String {
    format!("{prefix}{}", BASE64.encode(rand::random::<[u8; 32]>()))
}

impl Keys {
    pub fn new(key: &str) -> anyhow::Result<Self> {
        let derive = |context| blake3::derive_key(context, key.as_bytes());
        let sealing = UnboundKey::new(&AES_256_GCM, &derive("sitewarden sealing 1"))
            .map_err(|_| anyhow!("AES is not available"))?;
        Ok(Self {
            sealing: LessSafeKey::new(sealing),
            naming: derive("sitewarden naming 1"),
            audit: AuditKeys::new(derive)?,
            placeholders: PlaceholderKey::new(&derive("sitewarden placeholders 1"))?,
        })
    }

    /// The configured key, or else the one in the data folder, which is made on first use.
    pub fn load(config: &Config) -> anyhow::Result<Self> {
        if let Some(key) = &config.store.key {
            return Self::new(key.expose_secret());
        }
        let (dir, path) = (&config.data_dir, config.data_dir.join("key"));
        let has_data = dir.join(super::sqlite::FILE).exists()
            || dir.join("audit").read_dir().is_ok_and(|mut files| files.next().is_some());
        if !path.exists() {
            ensure!(
                !has_data,
                "{} is missing, but the data beside it was written with it. Restore the key from a backup; \
                 to start afresh, move the whole folder away",
                path.display()
            );
            generate(&path).with_context(|| format!("cannot write {}", path.display()))?;
        }
        let mut file = std::fs::File::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
        file.lock_shared()?;
        let key = std::io::read_to_string(&mut file)?;
        ensure!(key.trim().len() >= 32, "{} is damaged: restore it from a backup", path.display());
        Self::new(key.trim())
    }

    /// Tells keys apart without giving one away.
    pub fn fingerprint(&self) -> String {
        self.name(&["fingerprint"])
    }

    /// A name for these parts that only a holder of the key can work out.
    pub fn name(&self, parts: &[&str]) -> String {
        let hash = blake3::keyed_hash(&self.naming, &joined(parts));
        hex::encode(hash.as_bytes().first_chunk::<12>().unwrap_or(&[0; 12]))
    }

    /// Encrypts a value, and binds it to a purpose and a context that are not sent with it.
    pub fn seal(&self, purpose: Purpose, context: &[&str], value: &impl Serialize) -> String {
        let nonce: [u8; NONCE_LEN] = rand::random();
        let mut text = Vec::from(crate::json::to_bytes(value));
        match self.sealing.seal_in_place_append_tag(
            Nonce::assume_unique_for_key(nonce),
            binding(purpose, context),
            &mut text,
        ) {
            Ok(()) => BASE64.encode([&[SEAL_FORMAT][..], &nonce, &text].concat()),
            // Only a text of many gigabytes can fail. What is returned then never opens.
            Err(_) => String::new(),
        }
    }

    pub fn open<T: DeserializeOwned>(&self, purpose: Purpose, context: &[&str], sealed: &str) -> Option<T> {
        let mut bytes = BASE64.decode(sealed).ok()?;
        let (&mut SEAL_FORMAT, rest) = bytes.split_first_mut()? else { return None };
        let (nonce, text) = rest.split_first_chunk_mut()?;
        let text =
            self.sealing.open_in_place(Nonce::assume_unique_for_key(*nonce), binding(purpose, context), text).ok()?;
        serde_json::from_slice(text).ok()
    }
}

/// Of two commands that start at once, the first writes the key and the second finds it.
fn generate(path: &Path) -> std::io::Result<()> {
    let mut file = disk::private_file(path)?;
    file.lock()?;
    if file.metadata()?.len() == 0 {
        writeln!(file, "{}", random_token(""))?;
        file.sync_all()?;
    }
    disk::sync_dir_of(path)
}

/// Each part with its length, so that no two lists of parts read alike.
fn joined(parts: &[&str]) -> Vec<u8> {
    let mut joined = Vec::with_capacity(128);
    for part in parts {
        joined.extend((part.len() as u32).to_be_bytes());
        joined.extend(part.as_bytes());
    }
    joined
}

fn binding(purpose: Purpose, context: &[&str]) -> Aad<Vec<u8>> {
    let mut binding = joined(context);
    binding.extend(purpose.as_str().as_bytes());
    Aad::from(binding)
}
