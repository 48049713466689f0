//! The store of a single node.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, params};

use super::{Backend, Result, StoreError, StoredValue, Table, millis, now_ms};
use crate::disk;

pub const FILE: &str = "state.db";
const SCHEMA: u32 = 1;
const NEVER: i64 = i64::MAX;

pub struct Sqlite(Mutex<Connection>);

impl Sqlite {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        // SQLite gives its journal the mode of the database.
        let opened = disk::private_file(path)
            .map(drop)
            .map_err(Into::into)
            .and_then(|()| Self::prepare(Connection::open(path)?));
        opened.with_context(|| format!("cannot open {}", path.display()))
    }

    pub fn in_memory() -> anyhow::Result<Self> {
        Self::prepare(Connection::open_in_memory()?)
    }

    fn prepare(connection: Connection) -> anyhow::Result<Self> {
        connection.busy_timeout(Duration::from_secs(5))?;
        let schema: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(
            schema <= SCHEMA,
            "it has schema {schema}, and this release reads up to {SCHEMA}: run the newer Sitewarden that wrote it"
        );
        // With WAL, NORMAL survives a killed process. A power cut can lose the last moments, but corrupts nothing.
        connection
            .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;")?;
        if schema == 0 {
            connection.execute_batch(&format!(
                "CREATE TABLE IF NOT EXISTS entries (
                     tbl TEXT NOT NULL, key TEXT NOT NULL, expires INTEGER NOT NULL, value BLOB NOT NULL, PRIMARY KEY (tbl, key));
                 PRAGMA user_version = {SCHEMA};"
            ))?;
        }
        Ok(Self(Mutex::new(connection)))
    }

    fn execute(&self, sql: &str, params: impl rusqlite::Params) -> Result<bool> {
        let changed = self.0.lock().prepare_cached(sql).and_then(|mut statement| statement.execute(params));
        Ok(changed.map_err(StoreError::from)? > 0)
    }
}

fn now() -> i64 {
    now_ms().cast_signed()
}

fn expiry(entry: StoredValue<'_>) -> i64 {
    entry.lifetime.map_or(NEVER, |lifetime| now().saturating_add_unsigned(millis(lifetime)))
}

impl Backend for Sqlite {
    fn get(&self, table: Table, key: &str) -> Result<Option<Vec<u8>>> {
        let connection = self.0.lock();
        let select =
            connection.prepare_cached("SELECT value FROM entries WHERE tbl = ?1 AND key = ?2 AND expires > ?3");
        let value =
            select.and_then(|mut select| select.query_one(params![table.as_str(), key, now()], |row| row.get(0)));
        value.optional().map_err(StoreError::from)
    }

    fn put(&self, table: Table, key: &str, new: Option<StoredValue<'_>>) -> Result<()> {
        let table = table.as_str();
        match new {
            Some(new) => self
                .execute("REPLACE INTO entries VALUES (?1, ?2, ?3, ?4)", params![table, key, expiry(new), new.value])?,
            None => self.execute("DELETE FROM entries WHERE tbl = ?1 AND key = ?2", params![table, key])?,
        };
        Ok(())
    }

    fn swap(&self, table: Table, key: &str, old: Option<&[u8]>, new: Option<StoredValue<'_>>) -> Result<bool> {
        let name = table.as_str();
        match (old, new) {
            (None, None) => Ok(self.get(table, key)?.is_none()),
            (None, Some(new)) => self.execute(
                "INSERT INTO entries VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET expires = ?3, value = ?4 WHERE expires <= ?5",
                params![name, key, expiry(new), new.value, now()],
            ),
            (Some(old), Some(new)) => self.execute(
                "UPDATE entries SET expires = ?3, value = ?4 WHERE tbl = ?1 AND key = ?2 AND value = ?5 AND expires > ?6",
                params![name, key, expiry(new), new.value, old, now()],
            ),
            (Some(old), None) => self.execute(
                "DELETE FROM entries WHERE tbl = ?1 AND key = ?2 AND value = ?3 AND expires > ?4",
                params![name, key, old, now()],
            ),
        }
    }

    fn list(&self, table: Table, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let connection = self.0.lock();
        let sql =
            "SELECT key, value FROM entries WHERE tbl = ?1 AND key BETWEEN ?2 AND ?3 AND expires > ?4 ORDER BY key";
        let rows = connection.prepare_cached(sql).and_then(|mut select| {
            let range = params![table.as_str(), prefix, format!("{prefix}{}", char::MAX), now()];
            select.query_map(range, |row| Ok((row.get(0)?, row.get(1)?)))?.collect()
        });
        rows.map_err(StoreError::from)
    }

    fn sweep(&self) -> Result<()> {
        self.execute("DELETE FROM entries WHERE expires <= ?1", [now()]).map(drop)
    }
}
