//! The transport of a `tools_file`.

use std::sync::Arc;

use async_trait::async_trait;
use http::StatusCode;

use super::exchange::tool_result;
use super::parts::parts;
use crate::config::{HttpTool, HttpTools};
use crate::json::Json;
use crate::mcp::RpcError;
use crate::mcp::definition::Definition;
use crate::refusal::Refusal;
use crate::upstream::failure::{Failure, FailureKind};
use crate::upstream::http::SiteClient;
use crate::upstream::peer::Answer;
use crate::upstream::request::Request;
use crate::upstream::transport::Transport;
use crate::upstream::wordpress::sign_in::{check_sign_in, is_rest_root};

pub(in crate::upstream) struct RestTransport {
    tools: Arc<HttpTools>,
    client: Arc<SiteClient>,
}

impl RestTransport {
    pub fn new(tools: Arc<HttpTools>, client: Arc<SiteClient>) -> Self {
        Self { tools, client }
    }

    async fn call(&self, tool: &HttpTool, arguments: &Json, call: &Request<'_>) -> Result<Json, Failure> {
        let (client, root) = (&self.client, &self.client.config.url);
        let reply = parts(tool, arguments.value())?.request.send(client, root, Some(call)).await?;
        // With plain permalinks, WordPress answers any such URL with its home page.
        let is_home_page =
            reply.head.status == StatusCode::OK && reply.as_bad().is_html() && root.path().contains("/wp-json");
        // WordPress uses 501 for ordinary errors, such as a post that cannot be trashed.
        if is_home_page || matches!(reply.head.status.as_u16(), 300..=399 | 401 | 500 | 502..) {
            return Err(reply.as_bad().diagnose(client));
        }
        let text = if reply.json.is_none() { String::from_utf8_lossy(&reply.body) } else { "".into() };
        Ok(tool_result(reply.head.status, reply.json.as_ref(), &client.masker().text(&text)))
    }
}

#[async_trait]
impl Transport for RestTransport {
    async fn send(&self, request: &Request<'_>) -> Result<Answer, Failure> {
        let Some((tool, arguments)) =
            request.tool().and_then(|tool| self.tools.find(&tool.name)).zip(request.arguments())
        else {
            return Ok(Err(RpcError::method_not_found()));
        };
        request.within(self.client.config.timeout, self.call(tool, arguments, request)).await.map(Ok)
    }

    /// Only WordPress has a known way to ask.
    async fn check_sign_in(&self) -> Result<bool, Failure> {
        let config = &self.client.config;
        if !is_rest_root(&config.url) {
            return Ok(false);
        }
        let checked = tokio::time::timeout(config.timeout, check_sign_in(&self.client, &config.url)).await;
        match checked.map_err(|_| Failure::late_list())? {
            // The tools may be those of a plugin with a sign-in of its own, under a route of its own.
            Err(failure) if failure.kind == FailureKind::NotRun => Ok(false),
            checked => checked.map(|_| true),
        }
    }

    fn declared_tools(&self) -> Vec<Json> {
        self.tools.definitions()
    }

    fn lists_tools(&self) -> bool {
        false
    }

    fn check_arguments(&self, tool: &Definition, arguments: &Json) -> Result<(), Refusal> {
        self.tools.find(&tool.name).map_or(Ok(()), |tool| parts(tool, arguments.value()).map(drop))
    }
}
