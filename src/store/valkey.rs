//! The store that several nodes share: Valkey or Redis.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use redis::{Client, Connection, ConnectionLike, RedisResult, Script, TlsCertificates};

use super::{Backend, Result, StoreError, StoredValue, Table, millis};
use crate::policy::Quota;

const TIMEOUT: Duration = Duration::from_secs(1);
/// After a failure, calls fail at once for this long rather than each waiting out the timeout.
const REST: Duration = Duration::from_millis(200);
/// A connection that has rested longer may have been closed, so it is tried before it is trusted.
const FRESH: Duration = Duration::from_millis(100);
const MAX_IDLE: usize = 16;

/// Each table has a sorted set of its keys, scored by expiry, so that listing never scans the server.
/// ARGV: key, whether to compare, whether there is an old value, that value, whether there is a new one,
/// that one, its lifetime in milliseconds or 0.
static WRITE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if ARGV[2] == '1' and redis.call('GET', KEYS[1]) ~= (ARGV[3] == '1' and ARGV[4]) then return 0 end
         local now = redis.call('TIME')[1]
         redis.call('ZREMRANGEBYSCORE', KEYS[2], 0, now - 1)
         if ARGV[5] == '0' then
             redis.call('DEL', KEYS[1]); redis.call('ZREM', KEYS[2], ARGV[1])
         elseif ARGV[7] == '0' then
             redis.call('SET', KEYS[1], ARGV[6]); redis.call('ZADD', KEYS[2], 'inf', ARGV[1])
         else
             redis.call('SET', KEYS[1], ARGV[6], 'PX', ARGV[7])
             redis.call('ZADD', KEYS[2], now + math.ceil(ARGV[7] / 1000) + 1, ARGV[1])
         end
         return 1",
    )
});

/// A bucket that refills evenly, on the server's clock. It keeps how full it is, so that it carries
/// over to an edited rate. ARGV: the bucket's size, its window in microseconds. Returns the wait, or 0.
static THROTTLE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "local time = redis.call('TIME')
         local now, size, window = time[1] * 1e6 + time[2], tonumber(ARGV[1]), tonumber(ARGV[2])
         local last = redis.call('HMGET', KEYS[1], 'used', 'at')
         local used = math.max(0, math.min(size, last[1] or 0) - math.max(0, now - (last[2] or now)) * size / window)
         if used + 1 > size then return math.ceil((used + 1 - size) * window / size) end
         redis.call('HSET', KEYS[1], 'used', string.format('%.17g', used + 1), 'at', string.format('%.0f', now))
         redis.call('PEXPIRE', KEYS[1], math.ceil(window / 1000))
         return 0",
    )
});

pub struct Valkey {
    client: Client,
    idle: Mutex<Vec<(Connection, Instant)>>,
    failed: Mutex<Option<(Instant, String)>>,
}

impl Valkey {
    pub fn new(url: &str, ca_pem: Option<&str>) -> anyhow::Result<Self> {
        let client = match ca_pem {
            Some(pem) => Client::build_with_tls(url, TlsCertificates { client_tls: None, root_cert: Some(pem.into()) }),
            None => Client::open(url),
        };
        Ok(Self {
            client: client.context("[store] url cannot be used")?,
            idle: Mutex::default(),
            failed: Mutex::default(),
        })
    }

    fn connection(&self) -> RedisResult<Connection> {
        while let Some((mut connection, used)) = { self.idle.lock().pop() } {
            if used.elapsed() < FRESH || connection.check_connection() {
                return Ok(connection);
            }
            self.idle.lock().clear();
        }
        let connection = self.client.get_connection_with_timeout(TIMEOUT)?;
        connection.set_read_timeout(Some(TIMEOUT))?;
        connection.set_write_timeout(Some(TIMEOUT))?;
        Ok(connection)
    }

    /// A command that fails is never sent again: it may have run.
    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> RedisResult<T>) -> Result<T> {
        if let Some((_, cause)) = self.failed.lock().as_ref().filter(|(when, _)| when.elapsed() < REST) {
            return Err(StoreError::from(cause));
        }
        let outcome = self.connection().and_then(|mut connection| {
            let value = work(&mut connection)?;
            let mut idle = self.idle.lock();
            if idle.len() < MAX_IDLE {
                idle.push((connection, Instant::now()));
            }
            Ok(value)
        });
        outcome.map_err(|error| {
            self.idle.lock().clear();
            *self.failed.lock() = Some((Instant::now(), error.to_string()));
            StoreError::from(error)
        })
    }

    fn write(&self, table: Table, key: &str, old: Option<Option<&[u8]>>, new: Option<StoredValue<'_>>) -> Result<bool> {
        let lifetime = new.and_then(|new| new.lifetime).map_or(0, |lifetime| millis(lifetime).max(1));
        let mut script = WRITE.key(name(table, key));
        script.key(index(table)).arg(key).arg(old.is_some());
        script.arg(old.flatten().is_some()).arg(old.flatten().unwrap_or_default());
        script.arg(new.is_some()).arg(new.map(|new| new.value).unwrap_or_default()).arg(lifetime);
        self.with(|connection| script.invoke(connection))
    }
}

fn index(table: Table) -> String {
    format!("sitewarden:{table}")
}

fn name(table: Table, key: &str) -> String {
    format!("sitewarden:{table}:{key}")
}

impl Backend for Valkey {
    fn get(&self, table: Table, key: &str) -> Result<Option<Vec<u8>>> {
        self.with(|connection| redis::cmd("GET").arg(name(table, key)).query(connection))
    }

    fn put(&self, table: Table, key: &str, new: Option<StoredValue<'_>>) -> Result<()> {
        self.write(table, key, None, new).map(drop)
    }

    fn swap(&self, table: Table, key: &str, old: Option<&[u8]>, new: Option<StoredValue<'_>>) -> Result<bool> {
        self.write(table, key, Some(old), new)
    }

    fn list(&self, table: Table, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        self.with(|connection| {
            let mut keys: Vec<String> = redis::cmd("ZRANGE").arg(index(table)).arg(0).arg(-1).query(connection)?;
            keys.retain(|key| key.starts_with(prefix));
            keys.sort_unstable();
            let mut entries = Vec::new();
            for keys in keys.chunks(256) {
                let names: Vec<_> = keys.iter().map(|key| name(table, key)).collect();
                let values: Vec<Option<Vec<u8>>> = redis::cmd("MGET").arg(names).query(connection)?;
                entries.extend(keys.iter().zip(values).filter_map(|(key, value)| Some((key.clone(), value?))));
            }
            Ok(entries)
        })
    }

    fn throttle(&self, key: &str, quota: Quota) -> Result<Option<Duration>> {
        let mut script = THROTTLE.key(name(Table::Rates, key));
        script.arg(quota.count.get()).arg(millis(quota.window.0).saturating_mul(1000));
        let wait: u64 = self.with(|connection| script.invoke(connection))?;
        Ok((wait > 0).then(|| Duration::from_micros(wait)))
    }
}
