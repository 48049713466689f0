//! A site that behaves like WordPress with the MCP Adapter: Application Passwords, sessions, plain JSON replies.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use super::{Value, json, serve};

pub const PASSWORD: &str = "q7Rk Zp2m 9XvT b4Lc Wn8s D3hY";
const ROUTE: &str = "/wp-json/mcp/mcp-adapter-default-server";

#[derive(Default)]
pub struct Inside {
    pub tools: Vec<Value>,
    pub sessions: HashSet<String>,
    /// The parameters of each call that ran, and the headers that it came with.
    pub ran: Vec<(Value, HeaderMap)>,
    /// Stand in for the next replies to calls: a status, and a body in which `$ID` is the request's id.
    pub replies: VecDeque<(u16, String)>,
    /// What these tools answer, in place of an echo.
    pub data: HashMap<&'static str, Value>,
    /// By id.
    pub posts: Value,
    /// Its one resource, with its content.
    pub resource: Option<Value>,
    pub handshakes: usize,
    pub capabilities: Value,
    pub password: String,
    pub held_method: &'static str,
    pub held_tool: Option<&'static str>,
    /// Requests of that method, and perhaps only of that tool, wait while this is true.
    pub is_held: watch::Sender<bool>,
}

pub struct Site {
    pub origin: String,
    inside: Arc<Mutex<Inside>>,
}

pub fn tool(name: &str) -> Value {
    let properties = json!({
        "status": {"type": "string", "enum": ["draft", "publish", "trash"]}, "text": {"type": "string"},
        "ids": {"type": "array"}, "filter": {"type": "object"}, "dry_run": {"type": "boolean"},
    });
    json!({"name": name, "description": format!("Does {name}."), "inputSchema": {"type": "object", "properties": properties}})
}

impl Site {
    pub fn start() -> Self {
        let names = [
            "read_post",
            "write_post",
            "write_many",
            "send_mail",
            "delete_all",
            "mystery",
            "mcp-adapter-execute-ability",
        ];
        let inside = Arc::new(Mutex::new(Inside {
            tools: names.map(tool).into(),
            password: PASSWORD.into(),
            held_method: "tools/call",
            capabilities: json!({"tools": {}}),
            ..Inside::default()
        }));
        let index = json!({"name": "Acme Ltd", "namespaces": ["wp/v2", "mcp"], "routes": {"/mcp/mcp-adapter-default-server": {}}});
        let router = Router::new().route("/wp-json/", get(async || Json(index))).route(ROUTE, post(answer));
        Self { origin: serve(router.with_state(inside.clone())), inside }
    }

    pub fn inside(&self) -> MutexGuard<'_, Inside> {
        self.inside.lock()
    }

    pub fn config(&self, id: &str) -> String {
        self.config_with(id, "", "")
    }

    pub fn config_with(&self, id: &str, of_site: &str, of_upstream: &str) -> String {
        format!(
            "[sites.{id}]\nname = \"Site {id}\"\nurl = \"https://{id}.example\"\npolicies = [\"own\"]\n{of_site}\n\
             [[sites.{id}.upstreams]]\nurl = \"{}{ROUTE}\"\nauth = {{ user = \"agent\", password = \"{PASSWORD}\" }}\n{of_upstream}\n",
            self.origin
        )
    }

    /// A second upstream for the site `id`.
    pub fn upstream(&self, id: &str, of_upstream: &str) -> String {
        self.config_with(id, "", of_upstream).split_once("[[").map(|(_, upstream)| format!("[[{upstream}")).unwrap()
    }

    /// The arguments of each call that ran.
    pub fn ran(&self) -> Vec<Value> {
        self.inside().ran.iter().map(|(params, _)| params["arguments"].clone()).collect()
    }

    pub fn reply_once(&self, status: u16, body: &str) {
        self.inside().replies.push_back((status, body.into()));
    }

    pub fn result_once(&self, result: impl std::fmt::Display) {
        self.reply_once(200, &format!(r#"{{"jsonrpc":"2.0","id":$ID,"result":{result}}}"#));
    }

    pub fn hold(&self, is_held: bool) {
        self.inside().is_held.send_replace(is_held);
    }
}

async fn answer(State(inside): State<Arc<Mutex<Inside>>>, headers: HeaderMap, Json(message): Json<Value>) -> Response {
    let (reply, mut is_held, is_meant) = {
        let mut inside = inside.lock();
        let is_meant = message["method"] == inside.held_method
            && inside.held_tool.is_none_or(|tool| message["params"]["name"] == tool);
        (inside.answer(headers, &message), inside.is_held.subscribe(), is_meant)
    };
    is_held.wait_for(|is_held| !is_held || !is_meant).await.unwrap();
    reply
}

impl Inside {
    fn answer(&mut self, headers: HeaderMap, message: &Value) -> Response {
        let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
        let (id, params) = (&message["id"], &message["params"]);
        let result = |result: Value| Json(json!({"jsonrpc": "2.0", "id": id, "result": result}));
        let error = |status: StatusCode, code: i32, text: &str| {
            (status, Json(json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}})))
                .into_response()
        };
        let credentials = base64::engine::general_purpose::STANDARD.encode(format!("agent:{}", self.password));
        if header("authorization") != format!("Basic {credentials}") {
            return (StatusCode::UNAUTHORIZED, Json(json!({"code": "rest_forbidden", "message": "Not allowed."})))
                .into_response();
        }
        match message["method"].as_str().unwrap_or_default() {
            "initialize" => {
                self.handshakes += 1;
                let session = rand::random::<u64>().to_string();
                self.sessions.insert(session.clone());
                let hello = json!({"protocolVersion": "2025-06-18", "capabilities": self.capabilities, "serverInfo": {"name": "wp", "version": "1"}});
                ([("mcp-session-id", session)], result(hello)).into_response()
            }
            _ if header("mcp-session-id").is_empty() => {
                error(StatusCode::BAD_REQUEST, -32600, "Missing Mcp-Session-Id header")
            }
            _ if !self.sessions.contains(header("mcp-session-id")) => {
                error(StatusCode::NOT_FOUND, -32005, "Invalid or expired session")
            }
            _ if id.is_null() => StatusCode::ACCEPTED.into_response(),
            "tools/list" => result(json!({"tools": self.tools})).into_response(),
            "resources/list" | "resources/read" if self.resource.is_some() => {
                result(json!({"resources": [self.resource], "contents": [self.resource]})).into_response()
            }
            "resources/list" => {
                result(json!({"resources": [{"uri": "crm://contacts", "name": "Contacts"}]})).into_response()
            }
            "prompts/list" => result(json!({"prompts": [{"name": "summary"}]})).into_response(),
            "resources/read" | "prompts/get" | "completion/complete" => {
                result(json!({"contents": [{"text": "the list"}]})).into_response()
            }
            "tools/call" => {
                self.ran.push((params.clone(), headers.clone()));
                let echo = json!({"got": params["arguments"], "matched": params["arguments"]["filter"]["matches"]});
                let name = params["name"].as_str().unwrap();
                let of_posts = self
                    .posts
                    .is_object()
                    .then(|| super::posts::answer(&mut self.posts, name, &params["arguments"]))
                    .flatten();
                if let Some(Value::String(text)) = &of_posts {
                    return result(json!({"content": [{"type": "text", "text": text}], "isError": true}))
                        .into_response();
                }
                let data = of_posts.as_ref().or(self.data.get(name)).unwrap_or(&echo);
                let Some((status, body)) = self.replies.pop_front() else {
                    return result(
                        json!({"content": [{"type": "text", "text": data.to_string()}], "structuredContent": data}),
                    )
                    .into_response();
                };
                let kind = if body.starts_with("data:") { "text/event-stream" } else { "application/json" };
                let headers = [("content-type", kind), ("location", "/elsewhere")];
                (StatusCode::from_u16(status).unwrap(), headers, body.replace("$ID", &id.to_string())).into_response()
            }
            _ => error(StatusCode::OK, -32601, "Method not found"),
        }
    }
}
