//! Where a secret comes from.

use std::path::PathBuf;

use schemars::JsonSchema;
use secrecy::SecretString;
use serde::Deserialize;

use super::context::FileContext;
use crate::toml_schema::{Severity, Spanned};

/// A string, { env = "NAME" } or { file = "path" }.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum SecretSource {
    Plain(String),
    SecretReference(SecretReference),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretReference {
    /// The environment variable that holds it.
    pub env: Option<String>,
    /// The file that holds it, less its final line end.
    pub file: Option<PathBuf>,
}

impl FileContext<'_> {
    /// Looks a value up, without taking it for something that must be masked.
    pub fn resolve(&mut self, source: &Spanned<SecretSource>) -> Option<String> {
        let found = match &source.value {
            SecretSource::Plain(text) => Ok(text.clone()),
            SecretSource::SecretReference(SecretReference { env: Some(name), file: None }) => std::env::var(name)
                .map_err(|_| (format!("the environment variable {name} is not set"), "set it where Sitewarden starts")),
            SecretSource::SecretReference(SecretReference { env: None, file: Some(file) }) => {
                match self.files.read(file) {
                    Ok(text) => {
                        let line = text.trim_start_matches('\u{feff}');
                        Ok(line.strip_suffix('\n').map_or(line, |line| line.strip_suffix('\r').unwrap_or(line)).into())
                    }
                    Err(cause) => Err((cause, "paths are relative to the file that names them")),
                }
            }
            SecretSource::SecretReference(_) => {
                self.error(&source.span, "a secret needs exactly one source")
                    .help("write { env = \"NAME\" } or { file = \"path\" }");
                return None;
            }
        };
        let filled = |text: String| {
            if text.is_empty() { Err(("this secret is empty".into(), "give it a value")) } else { Ok(text) }
        };
        let report = |(message, help): (String, &str)| {
            self.problems.add(Severity::MissingSecret, &self.source, source.span.clone(), message).help(help);
        };
        found.and_then(filled).map_err(report).ok()
    }

    pub fn secret(&mut self, source: &Spanned<SecretSource>) -> Option<SecretString> {
        let secret = self.resolve(source)?;
        self.secrets.push(secret.clone());
        Some(secret.into())
    }
}
