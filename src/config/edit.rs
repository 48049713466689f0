//! Changing a TOML file and keeping its comments, layout and line ends.

use std::path::{Path, PathBuf};

use anyhow::Context;
use toml_edit::{DocumentMut, Item, Table};

use crate::disk;

/// Held while files are read, changed and saved, so that two commands lose none of each other's edits.
pub struct EditLock(#[expect(dead_code, reason = "held for its drop")] std::fs::File);

impl EditLock {
    /// Waits for the lock of the configuration whose main file this is.
    pub fn acquire(main: &Path) -> anyhow::Result<Self> {
        // The folder, because each save puts a new file in the old one's place.
        let dir = disk::dir_of(main);
        let locked = std::fs::File::open(dir).and_then(|folder| folder.lock().map(|()| folder));
        locked.map(Self).with_context(|| format!("cannot lock {}", dir.display()))
    }
}

pub struct Editor<'a> {
    _lock: &'a EditLock,
    path: PathBuf,
    pub document: DocumentMut,
    has_windows_line_ends: bool,
}

impl<'a> Editor<'a> {
    /// A file that does not exist starts empty.
    pub fn open(lock: &'a EditLock, path: &Path) -> anyhow::Result<Self> {
        let text = if path.exists() { std::fs::read_to_string(path) } else { Ok(String::new()) };
        let text = text.with_context(|| format!("cannot read {}", path.display()))?;
        // The parser's message would repeat the line, which may hold a secret.
        let document = text
            .parse()
            .ok()
            .with_context(|| format!("{} is not valid TOML: `sitewarden check` shows where", path.display()))?;
        Ok(Self { _lock: lock, path: path.into(), document, has_windows_line_ends: text.contains("\r\n") })
    }

    /// The entry `[SECTION.NAME]`, made if it is missing.
    pub fn entry(&mut self, section: &str, name: &str) -> anyhow::Result<&mut dyn toml_edit::TableLike> {
        let mut implicit = Table::new();
        implicit.set_implicit(true);
        let entries = self.document.entry(section).or_insert(Item::Table(implicit)).as_table_like_mut();
        let entry = entries.and_then(|entries| entries.entry(name).or_insert(toml_edit::table()).as_table_like_mut());
        entry.with_context(|| format!("`{section}.{name}` is not a table"))
    }

    pub fn remove(&mut self, section: &str, name: &str) -> Option<Item> {
        self.document.get_mut(section)?.as_table_like_mut()?.remove(name)
    }

    /// Whether anything but empty tables is left.
    pub fn has_content(&self) -> bool {
        self.document.iter().any(|(_, item)| item.as_table_like().is_none_or(|table| !table.is_empty()))
    }

    pub fn save(&self) -> anyhow::Result<()> {
        let text = self.document.to_string();
        let text = if self.has_windows_line_ends { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text };
        disk::replace(&self.path, text.as_bytes(), disk::Access::Shared)
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
