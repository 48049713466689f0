use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command};

use reqwest::RequestBuilder;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Answer, POLICY, Site, Value, client, eventually, free_port, get, json, send};

/// Of the caller `agent`, who may reach every site.
pub const TOKEN: &str = "agent-7Hq2vXn9Lr4sKd8W";

/// A folder with a configuration, and the server that runs in it.
pub struct Proxy {
    dir: TempDir,
    pub url: String,
    pub admin: String,
    pub env: Vec<(&'static str, String)>,
    server: Option<Child>,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Proxy {
    /// Not yet started. `policy` is the file `own`, which extends [`POLICY`].
    pub fn new(config: &str, policy: &str) -> Self {
        let [url, admin] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let proxy = Self { dir: TempDir::new().unwrap(), url, admin, env: Vec::new(), server: None };
        proxy.write("policies/base.toml", POLICY);
        proxy.write("policies/own.toml", &format!("extends = [\"base\"]\n{policy}"));
        proxy.configure(config);
        proxy
    }

    /// Running before one site, `acme`.
    pub fn before(site: &Site, policy: &str) -> Self {
        Self::new(&site.config("acme"), policy).started()
    }

    pub fn configure(&self, config: &str) {
        let [listen, admin] = [&self.url, &self.admin].map(|url| url.split_once("//").unwrap().1);
        let agent = format!("[callers.agent]\ntokens = [\"{TOKEN}\"]\nsites = [\"*\"]");
        self.write(
            "sitewarden.toml",
            &format!("listen = \"{listen}\"\nadmin_listen = \"{admin}\"\nworkers = 2\n{config}\n{agent}\n"),
        );
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path("next"), text).unwrap();
        fs::rename(self.path("next"), self.path(name)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sitewarden"));
        command
            .args(arguments)
            .current_dir(&self.dir)
            .env_clear()
            .envs(self.env.clone())
            .stdin(std::process::Stdio::null());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        let output = self.command(&line.split(' ').collect::<Vec<_>>()).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { status: output.status.code().unwrap(), out, err }
    }

    /// Runs a command that must succeed, and returns what it prints.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let ran = self.run(line);
        assert_eq!(ran.status, 0, "{line}: {}{}", ran.out, ran.err);
        ran.out
    }

    #[track_caller]
    pub fn report(&self, line: &str) -> Value {
        let ran = self.run(&format!("{line} --json"));
        ran.out.parse().unwrap_or_else(|_| panic!("{ran:?}"))
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    pub fn start(&mut self) {
        let log = fs::File::create(self.path("log")).unwrap();
        let mut server = self.command(&["serve"]).stderr(log).spawn().unwrap();
        eventually(|| {
            assert!(server.try_wait().unwrap().is_none(), "{}", self.read("log"));
            send(client().get(format!("{}/readyz", self.admin))).is_ok()
        });
        self.server = Some(server);
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.server.as_ref().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Returns the exit status, which a killed server has none of.
    pub fn stop(&mut self, signal: Signal) -> Option<i32> {
        self.signal(signal);
        self.server.take().unwrap().wait().unwrap().code()
    }

    /// Returns once the files as they are now have been read.
    pub fn reload(&self) {
        // The first to end may have begun before the last change.
        for _ in 0..2 {
            let before = self.metric("sitewarden_config_reloads_total");
            self.signal(Signal::HUP);
            eventually(|| self.metric("sitewarden_config_reloads_total") > before);
        }
    }

    /// The sum of the series that start so.
    pub fn metric(&self, start: &str) -> f64 {
        let text = get(&format!("{}/metrics", self.admin)).text;
        text.lines()
            .filter(|line| line.starts_with(start))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    /// A POST with no token.
    pub fn post(&self, path: &str, body: impl ToString) -> RequestBuilder {
        let request = client().post(format!("{}{path}", self.url)).body(body.to_string());
        request.header("content-type", "application/json").header("accept", "application/json, text/event-stream")
    }

    pub fn form(&self, path: &str, cookie: &str, fields: &[(&str, &str)]) -> Answer {
        let body = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        let request = client().post(format!("{}{path}", self.url)).header("cookie", cookie).body(body);
        send(request.header("content-type", "application/x-www-form-urlencoded")).unwrap()
    }

    pub fn request(&self, token: &str, path: &str, method: &str, params: Value) -> RequestBuilder {
        self.post(path, json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})).bearer_auth(token)
    }

    pub fn call_as(&self, token: &str, path: &str, tool: &str, arguments: Value) -> Answer {
        send(self.request(token, path, "tools/call", json!({"name": tool, "arguments": arguments}))).unwrap()
    }

    pub fn call(&self, tool: &str, arguments: Value) -> Answer {
        self.call_as(TOKEN, "/sites/acme/mcp", tool, arguments)
    }

    /// The code of a call with no arguments.
    pub fn code(&self, tool: &str) -> String {
        self.call(tool, json!({})).code()
    }

    pub fn readiness(&self) -> u16 {
        get(&format!("{}/readyz", self.admin)).status
    }

    /// The HTTP status of a read with this token.
    pub fn status_for(&self, token: &str, site: &str) -> u16 {
        self.call_as(token, &format!("/sites/{site}/mcp"), "read_post", json!({})).status
    }

    pub fn tools(&self, path: &str) -> serde_json::Map<String, Value> {
        let listed = send(self.request(TOKEN, path, "tools/list", json!({}))).unwrap().result();
        listed["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| (tool["name"].as_str().unwrap().into(), tool.clone()))
            .collect()
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        glob::glob(self.path("data/audit/*.jsonl").to_str().unwrap()).unwrap().flatten().collect()
    }

    pub fn audit_log(&self) -> String {
        self.segments().iter().map(|path| String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()).collect()
    }

    /// The records of this kind, once there are at least so many.
    pub fn records(&self, event: &str, least: usize) -> Vec<Value> {
        let mut records = Vec::new();
        eventually(|| {
            records = self
                .audit_log()
                .lines()
                .flat_map(str::parse::<Value>)
                .filter(|record| record["event"] == event)
                .collect();
            records.len() >= least
        });
        records
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if self.server.is_some() {
            self.stop(Signal::KILL);
        }
    }
}
