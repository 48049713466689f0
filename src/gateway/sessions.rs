//! Handing the sessions with sites from one process to the next, which spares its first calls the handshakes.
//!
//! Nothing depends on it: a site that has forgotten a session says so, and a new one is opened.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;

use super::gateway::Gateway;
use crate::disk::{self, Access};
use crate::store::Purpose;
use crate::upstream::{SavedSession, Upstream};

type Saved = HashMap<String, Vec<SavedSession>>;

impl Gateway {
    fn sessions_file(&self) -> PathBuf {
        self.snapshot().config.data_dir.join("sessions")
    }

    /// A session belongs to one user at one URL.
    fn sessions_key(&self, upstream: &Upstream) -> String {
        self.store().keys.name(&[upstream.site(), &upstream.config.identity()])
    }

    pub fn suspend_sessions(&self) -> io::Result<()> {
        let (snapshot, mut saved) = (self.snapshot(), Saved::new());
        for cache in snapshot.sites().flat_map(|site| site.caches()) {
            saved.insert(self.sessions_key(&cache.upstream), cache.upstream.suspend_sessions());
        }
        saved.retain(|_, sessions| !sessions.is_empty());
        if saved.is_empty() {
            return Ok(());
        }
        let sealed = self.store().keys.seal(Purpose::SiteSessions, &[self.node()], &saved);
        disk::replace(&self.sessions_file(), sealed.as_bytes(), Access::Private)
    }

    pub fn resume_sessions(&self) -> io::Result<()> {
        let Some(sealed) = disk::if_present(std::fs::read_to_string(self.sessions_file()))? else { return Ok(()) };
        std::fs::remove_file(self.sessions_file())?;
        let saved = self.store().keys.open::<Saved>(Purpose::SiteSessions, &[self.node()], &sealed);
        let mut saved = saved.ok_or_else(|| io::Error::other("they are damaged, or another node's"))?;
        for cache in self.snapshot().sites().flat_map(|site| site.caches()) {
            if let Some(sessions) = saved.remove(&self.sessions_key(&cache.upstream)) {
                cache.upstream.resume_sessions(sessions);
            }
        }
        Ok(())
    }
}
