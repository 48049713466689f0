//! The process's own log: JSON lines on standard error, or text on a terminal. Every line is masked.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, LazyLock};

use arc_swap::ArcSwap;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::mask::Masker;

static MASKER: LazyLock<ArcSwap<Masker>> = LazyLock::new(|| ArcSwap::from_pointee(Masker::new(Arc::default(), &[])));

/// `SITEWARDEN_LOG` sets the level in place of `usual`.
pub fn start(default_level: LevelFilter) {
    let filter = EnvFilter::builder()
        .with_default_directive(default_level.into())
        .with_env_var("SITEWARDEN_LOG")
        .from_env_lossy();
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(|| Masking);
    // Only the first start in a process counts.
    let _ = if io::stderr().is_terminal() {
        logger.with_ansi(false).try_init()
    } else {
        logger.json().flatten_event(true).try_init()
    };
}

/// Teaches the log the secrets of a configuration.
pub fn mask_with(masker: &Masker) {
    MASKER.store(Arc::new(masker.clone()));
}

pub fn masked(text: &str) -> String {
    MASKER.load().text(text).into_owned()
}

/// The logger hands over each line in one piece.
struct Masking;

impl Write for Masking {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A log that cannot be written must not take the server down with it.
        let _ = io::stderr().write_all(masked(&String::from_utf8_lossy(line)).as_bytes());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
