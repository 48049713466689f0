use std::io::Write;
use std::process::{Child, Command, Stdio};

/// A `redis-server` of the test's own, which keeps its data over a restart.
pub struct Redis {
    dir: tempfile::TempDir,
    port: u16,
    server: Option<Child>,
}

impl Redis {
    /// `None` where it is not installed, unless `SITEWARDEN_TEST_REDIS` demands it.
    pub fn if_installed() -> Option<Self> {
        if Command::new("redis-server").arg("--version").output().is_err() {
            assert!(std::env::var_os("SITEWARDEN_TEST_REDIS").is_none(), "redis-server is not installed");
            // Past the test runner, which hides what a passing test prints.
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            std::io::stderr().write_all(format!("skipped, for want of redis-server: {test}\n").as_bytes()).unwrap();
            return None;
        }
        let mut redis = Self { dir: tempfile::TempDir::new().unwrap(), port: super::free_port(), server: None };
        redis.start();
        Some(redis)
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn config(&self) -> String {
        format!("[store]\nurl = \"{}\"\nkey = \"Vb7nQ2xK9mT4wL8cR5zH1dF6gJ3sP0aY\"\n", self.url())
    }

    pub fn start(&mut self) {
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--appendonly", "yes", "--port", &self.port.to_string()]);
        self.server = Some(command.current_dir(&self.dir).stdout(Stdio::null()).spawn().unwrap());
        let client = redis::Client::open(self.url()).unwrap();
        super::eventually(|| {
            client.get_connection().and_then(|mut connection| redis::cmd("DBSIZE").exec(&mut connection)).is_ok()
        });
    }

    pub fn run(&self, command: &str) {
        let mut words = command.split(' ');
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        redis::cmd(words.next().unwrap()).arg(words.collect::<Vec<_>>()).exec(&mut connection).unwrap();
    }

    /// `SWAPDB 0 1` then takes the store back to this moment.
    pub fn copy_to_database_1(&self) {
        let script = "for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', key, key, 'DB', 1) end";
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        redis::cmd("EVAL").arg(script).arg(0).exec(&mut connection).unwrap();
    }

    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.stop();
    }
}
