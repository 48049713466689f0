//! A sample site: a small MCP server with contacts or workflows, kept in memory.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};

use super::basics::{self, Basics};
use crate::net::Body;

pub const CAMPAIGN_TEXT: &str =
    "<p>Thank you for coming by so often. Until Sunday, all that we bake costs 10 percent less.</p>";

#[derive(Clone, Copy)]
pub enum Plugin {
    /// A few of FluentCRM's tools.
    Crm,
    /// A few of FlowMattic's.
    Workflows,
    None,
}

#[derive(Clone, Serialize)]
struct Contact {
    id: u64,
    email: String,
    tags: Vec<String>,
}

#[derive(Serialize)]
struct Campaign {
    id: u64,
    status: &'static str,
    email_subject: String,
    body_html: String,
    recipients: Value,
    recipients_estimate: Value,
}

#[derive(Serialize)]
struct Workflow {
    name: String,
    is_live: bool,
    runs: u64,
}

struct Site {
    plugin: Plugin,
    basics: Basics,
    authorization: String,
    contacts: Vec<Contact>,
    campaigns: Vec<Campaign>,
    workflows: Vec<Workflow>,
    mails_sent: u64,
}

pub async fn start(plugin: Plugin, place: usize, token: &str) -> std::io::Result<SocketAddr> {
    let contacts = if matches!(plugin, Plugin::Crm) { 120 + 85 * place } else { 0 };
    let contact = |id: u64| Contact {
        id,
        email: format!("customer{id}@mail.example"),
        tags: Vec::from_iter(id.is_multiple_of(7).then(|| "vip".into())),
    };
    let campaign = |id, status, subject: &str| Campaign {
        id,
        status,
        email_subject: subject.into(),
        body_html: CAMPAIGN_TEXT.into(),
        recipients: json!({"tags": ["vip"]}),
        recipients_estimate: json!({"count": contacts / 7}),
    };
    let workflow = |name: &str| Workflow { name: name.into(), is_live: true, runs: 0 };
    let site = Arc::new(Mutex::new(Site {
        plugin,
        basics: Basics::new(place),
        authorization: format!("Bearer {token}"),
        contacts: (1..).take(contacts).map(contact).collect(),
        campaigns: vec![campaign(1, "draft", "Our autumn menu"), campaign(2, "scheduled", "Ten percent off this week")],
        workflows: ["Appointment reminder", "New patient welcome"].map(workflow).into(),
        mails_sent: 0,
    }));
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let site = site.clone();
            let service = hyper::service::service_fn(move |request| answer(site.clone(), request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    Ok(address)
}

async fn answer(site: Arc<Mutex<Site>>, request: Request<Incoming>) -> Result<Response<Body>, tower::BoxError> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, 8 << 20).collect().await?.to_bytes();
    let message = if body.is_empty() { Value::Null } else { serde_json::from_slice(&body)? };
    let mut site = site.lock();
    let empty = |status| Ok(Response::builder().status(status).body(Body::default())?);
    if head.headers.get(AUTHORIZATION).is_none_or(|given| *given != site.authorization) {
        return empty(StatusCode::UNAUTHORIZED);
    }
    let Some(id) = message.get("id") else { return empty(StatusCode::ACCEPTED) };
    let at = |pointer| message.pointer(pointer).unwrap_or(&Value::Null);
    let (member, content) = match at("/method").as_str() {
        Some("initialize") => (
            "result",
            json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "sample", "version": "1"}}),
        ),
        Some("tools/list") => ("result", json!({"tools": site.plugin.tools()})),
        Some("tools/call") => match site.call(at("/params/name").as_str().unwrap_or_default(), at("/params/arguments"))
        {
            Some(data) => {
                ("result", json!({"content": [{"type": "text", "text": data.to_string()}], "structuredContent": data}))
            }
            None => (
                "result",
                json!({"content": [{"type": "text", "text": "An argument is missing, or names nothing on this site."}], "isError": true}),
            ),
        },
        _ => ("error", json!({"code": -32601, "message": "Method not found"})),
    };
    let reply = json!({"jsonrpc": "2.0", "id": id, member: content}).to_string();
    Ok(Response::builder().header(CONTENT_TYPE, "application/json").body(reply.into())?)
}

impl Plugin {
    fn tools(self) -> Vec<Value> {
        let tool = |name: &str, description: &str, arguments: &[(&str, &str)]| {
            let schema = |kind: &str| {
                kind.strip_suffix("[]")
                    .map_or(json!({"type": kind}), |element| json!({"type": "array", "items": {"type": element}}))
            };
            let properties: serde_json::Map<_, _> =
                arguments.iter().map(|(name, kind)| ((*name).into(), schema(kind))).collect();
            json!({"name": name, "description": description, "inputSchema": {"type": "object", "properties": properties}})
        };
        let own = match self {
            Self::None => Vec::new(),
            Self::Crm => vec![
                tool(
                    "fluent-crm-list-contacts",
                    "Lists contacts whose address or tags hold `search`.",
                    &[("search", "string"), ("per_page", "integer")],
                ),
                tool(
                    "fluent-crm-upsert-contact",
                    "Adds a contact.",
                    &[("email", "string"), ("double_optin", "boolean")],
                ),
                tool(
                    "fluent-crm-apply-segments-to-contacts",
                    "Tags the contacts that are listed, or that match filter.search.",
                    &[
                        ("contact_ids", "integer[]"),
                        ("filter", "object"),
                        ("add_tags", "string[]"),
                        ("dry_run", "boolean"),
                    ],
                ),
                tool(
                    "fluent-crm-send-email-to-contact",
                    "Mails one contact.",
                    &[("contact_id", "integer"), ("subject", "string"), ("body", "string")],
                ),
                tool("fluent-crm-get-contact", "Reads a contact.", &[("contact_id", "integer"), ("email", "string")]),
                tool(
                    "fluent-crm-get-campaign",
                    "Reads the draft campaign 1, or the scheduled campaign 2.",
                    &[("campaign_id", "integer")],
                ),
                tool(
                    "fluent-crm-upsert-campaign",
                    "Edits a campaign.",
                    &[("campaign_id", "integer"), ("email_subject", "string"), ("email_body", "string")],
                ),
                tool("fluent-crm-delete-contact", "Deletes a contact for good.", &[("contact_id", "integer")]),
            ],
            Self::Workflows => vec![
                tool("wf_list_workflows", "Lists the workflows.", &[]),
                tool(
                    "wf_create_workflow",
                    "Saves a new workflow, switched off.",
                    &[("name", "string"), ("settings", "object")],
                ),
                tool("wf_test_run_workflow", "Runs a workflow once.", &[("name", "string")]),
            ],
        };
        own.into_iter()
            .chain(basics::TOOLS.map(|(name, description, arguments)| tool(name, description, arguments)))
            .collect()
    }
}

impl Contact {
    fn matches(&self, search: &str) -> bool {
        self.email.contains(search) || self.tags.iter().any(|tag| tag == search)
    }
}

impl Site {
    fn call(&mut self, tool: &str, arguments: &Value) -> Option<Value> {
        let text = |pointer| arguments.pointer(pointer).and_then(Value::as_str);
        let list = |name| arguments.get(name).and_then(Value::as_array).into_iter().flatten();
        let contact = self.contacts.iter().position(|contact| {
            arguments.get("contact_id").is_some_and(|id| *id == contact.id) || text("/email") == Some(&contact.email)
        });
        Some(match tool {
            "fluent-crm-list-contacts" => {
                let found: Vec<_> = self
                    .contacts
                    .iter()
                    .filter(|contact| contact.matches(text("/search").unwrap_or_default()))
                    .collect();
                let page = arguments.get("per_page").and_then(Value::as_u64).unwrap_or(10) as usize;
                json!({"total": found.len(), "contacts": found.into_iter().take(page).collect::<Vec<_>>()})
            }
            "fluent-crm-upsert-contact" => {
                let (email, id) = (text("/email")?, self.contacts.last().map_or(1, |last| last.id + 1));
                let known = self.contacts.iter().find(|contact| contact.email == email).cloned();
                json!(known.unwrap_or_else(|| {
                    self.contacts.push_mut(Contact { id, email: email.into(), tags: Vec::new() }).clone()
                }))
            }
            "fluent-crm-apply-segments-to-contacts" => {
                let is_meant = |contact: &&mut Contact| {
                    list("contact_ids").any(|id| *id == contact.id)
                        || text("/filter/search").is_some_and(|search| contact.matches(search))
                };
                let (mut meant, is_dry_run) = (
                    self.contacts.iter_mut().filter(is_meant).collect::<Vec<_>>(),
                    arguments.get("dry_run") == Some(&json!(true)),
                );
                for contact in meant.iter_mut().filter(|_| !is_dry_run) {
                    contact.tags.extend(list("add_tags").filter_map(Value::as_str).map(String::from));
                    contact.tags.sort();
                    contact.tags.dedup();
                }
                json!({"matched_contacts": meant.len(), "dry_run": is_dry_run})
            }
            "fluent-crm-send-email-to-contact" => {
                let to = self.contacts.get(contact?)?;
                self.mails_sent += 1;
                json!({"sent_to": to.email, "mails_sent": self.mails_sent})
            }
            "fluent-crm-get-contact" => json!(self.contacts.get(contact?)?),
            "fluent-crm-get-campaign" | "fluent-crm-upsert-campaign" => {
                let campaign = self
                    .campaigns
                    .iter_mut()
                    .find(|campaign| arguments.get("campaign_id").is_some_and(|id| *id == campaign.id))?;
                text("/email_subject").into_iter().for_each(|subject| campaign.email_subject = subject.into());
                text("/email_body").into_iter().for_each(|body| campaign.body_html = body.into());
                json!(campaign)
            }
            "fluent-crm-delete-contact" => json!({"deleted": self.contacts.remove(contact?)}),
            "wf_list_workflows" => json!({"workflows": self.workflows}),
            "wf_create_workflow" => {
                json!(self.workflows.push_mut(Workflow { name: text("/name")?.into(), is_live: false, runs: 0 }))
            }
            "wf_test_run_workflow" => {
                let workflow = self.workflows.iter_mut().find(|workflow| Some(&*workflow.name) == text("/name"))?;
                workflow.runs += 1;
                json!(workflow)
            }
            _ => return self.basics.call(tool, arguments),
        })
    }
}
