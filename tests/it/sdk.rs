//! The official Rust SDK on both sides of the proxy.

use std::sync::Arc;

use rmcp::model::*;
use rmcp::service::{RequestContext, RunningService};
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransport, StreamableHttpClientTransportConfig};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ClientHandler, ClientLifecycleMode, ClientServiceExt, RoleClient, RoleServer, ServerHandler};
use serde::de::DeserializeOwned;

use crate::support::*;

const OLD: &str = "2025-11-25";
const NEW: &str = "2026-07-28";

fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// `write_post` asks the person for a title, in the way of the revision that it is called in.
#[derive(Clone)]
struct Server(&'static str);

impl ServerHandler for Server {
    fn supported_protocol_versions(&self) -> std::borrow::Cow<'static, [ProtocolVersion]> {
        vec![typed(self.0.into())].into()
    }

    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |name| typed(json!({"name": name, "inputSchema": {"type": "object"}}));
        Ok(ListToolsResult::with_all_items(["read_post", "write_post", "delete_all"].map(tool).into()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let question = json!({"mode": "form", "message": "Which title?", "requestedSchema": {"type": "object", "properties": {"title": {"type": "string"}}}});
        let data = match (&*call.name, self.0, &call.input_responses) {
            ("read_post", ..) => json!({"got": call.arguments}),
            (_, OLD, _) => json!(context.peer.create_elicitation(typed(question)).await.unwrap().content),
            (.., Some(responses)) => {
                assert_eq!(call.request_state.as_deref(), Some("the site's own"));
                json!(responses)["title"]["content"].take()
            }
            _ => {
                let requests = json!({"title": {"method": "elicitation/create", "params": question}});
                let paused = json!({"resultType": "input_required", "inputRequests": requests, "requestState": "the site's own"});
                return Ok(CallToolResponse::InputRequired(typed(paused)));
            }
        };
        Ok(CallToolResult::structured(data).into())
    }
}

fn site_config(revision: &'static str) -> String {
    let service = StreamableHttpService::new(
        move || Ok(Server(revision)),
        Arc::new(LocalSessionManager::default()),
        StreamableHttpServerConfig::default(),
    );
    let origin = serve(axum::Router::new().route_service("/mcp", service));
    format!("[sites.acme]\npolicies = [\"own\"]\n[[sites.acme.upstreams]]\nurl = \"{origin}/mcp\"\n")
}

struct Person;

impl ClientHandler for Person {
    fn get_info(&self) -> ClientConfig {
        typed(
            json!({"protocolVersion": OLD, "capabilities": {"elicitation": {"form": {}}}, "clientInfo": {"name": "sdk", "version": "1"}}),
        )
    }

    async fn create_elicitation(
        &self,
        _: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        Ok(typed(json!({"action": "accept", "content": {"title": "Spring sale"}})))
    }
}

struct Client(RunningService<RoleClient, Person>);

impl Client {
    fn connect(http: &reqwest::Client, url: String, revision: &str) -> Self {
        let mode = match revision {
            OLD => ClientLifecycleMode::Initialize,
            _ => ClientLifecycleMode::Discover { preferred_versions: vec![typed(revision.into())] },
        };
        let config = StreamableHttpClientTransportConfig::with_uri(url).auth_header(TOKEN);
        let connect = async {
            Person.serve_with_lifecycle(StreamableHttpClientTransport::with_client(http.clone(), config), mode).await
        };
        Self(RUNTIME.block_on(connect).unwrap())
    }

    fn call(&self, name: &str, arguments: Value) -> Value {
        json!(RUNTIME.block_on(self.0.call_tool(typed(json!({"name": name, "arguments": arguments})))).unwrap())
    }

    fn lists_reads_and_is_refused(&self) {
        let tools = RUNTIME.block_on(self.0.list_all_tools()).unwrap();
        assert!(
            tools.iter().any(|tool| tool.name == "read_post") && tools.iter().all(|tool| tool.name != "delete_all")
        );
        let data = self.call("read_post", json!({"text": "Grüße"}))["structuredContent"].take();
        assert_eq!((&data["got"]["text"], &data["_site"]), (&json!("Grüße"), &json!("acme")));
        assert_eq!(self.call("delete_all", json!({}))["_meta"]["sitewarden/refusal"]["code"], "level_too_high");
    }
}

#[test]
fn clients_of_both_eras_work_with_every_kind_of_server() {
    for config in [site_config(OLD), site_config(NEW), Site::start().config("acme")] {
        let proxy = Proxy::new(&config, "").started();
        for revision in [OLD, NEW] {
            Client::connect(client(), format!("{}/sites/acme/mcp", proxy.url), revision).lists_reads_and_is_refused();
        }
        assert!(proxy.records("call", 4).iter().all(|record| record["client"] == "sdk"));
    }
}

#[test]
fn elicitation_crosses_the_eras_in_both_directions_and_is_charged_once() {
    for (of_client, of_site) in [(OLD, OLD), (OLD, NEW), (NEW, OLD), (NEW, NEW)] {
        let proxy = Proxy::new(&site_config(of_site), "[tools.write_post]\nbudget = \"1/day\"").started();
        let client = Client::connect(client(), format!("{}/sites/acme/mcp", proxy.url), of_client);
        let result = client.call("write_post", json!({}));
        assert_eq!(
            result["structuredContent"],
            json!({"title": "Spring sale", "_site": "acme"}),
            "{of_client} to {of_site}: {result}"
        );
        assert_eq!(client.call("write_post", json!({}))["_meta"]["sitewarden/refusal"]["code"], "budget_spent");
    }
}

#[test]
fn tls_serves_both_versions_of_http_and_takes_a_renewed_certificate() {
    let mut proxy = Proxy::new(&(site_config(OLD) + "[tls]\ncert_file = \"cert.pem\"\nkey_file = \"key.pem\"\n"), "");
    let certify = |proxy: &Proxy| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        proxy.write("key.pem", &made.signing_key.serialize_pem());
        proxy.write("cert.pem", &made.cert.pem());
        move || {
            reqwest::Client::builder()
                .no_proxy()
                .tls_certs_only([reqwest::Certificate::from_der(made.cert.der()).unwrap()])
        }
    };
    let trusting = certify(&proxy);
    proxy.start();
    let url = format!("{}/sites/acme/mcp", proxy.url.replace("http:", "https:"));
    for builder in [trusting().http1_only(), trusting().http2_prior_knowledge()] {
        Client::connect(&builder.build().unwrap(), url.clone(), OLD).lists_reads_and_is_refused();
    }
    let renewed = certify(&proxy)().build().unwrap();
    eventually(|| send(renewed.get(&url)).is_ok());
    assert!(send(trusting().build().unwrap().get(&url)).is_err());
}
