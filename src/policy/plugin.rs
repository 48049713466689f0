//! How the plugin that a policy is for is found, and signed in to. The comments here are what editors show.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Selector, Target};
use crate::string_enum::string_enum;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Plugin {
    /// What people call it.
    pub name: String,
    /// A site that lists one of these tools or abilities has the plugin.
    #[serde(default)]
    tools: Vec<Selector>,
    /// Its MCP servers, which are tried even where the REST index leaves them out.
    #[serde(default)]
    pub servers: Vec<PluginServer>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PluginServer {
    /// Under the REST root. One that ends in `/` goes on with a secret, and is only recognized.
    pub route: String,
    #[serde(default)]
    pub sign_in: SignIn,
    /// The header that holds the token, with sign_in = "header".
    pub header: Option<String>,
    /// For tools with bare names. The policy then binds this server alone.
    pub prefix: Option<String>,
    /// How to get its token, or to switch it on.
    pub help: Option<String>,
}

string_enum! {
    #[derive(Default)]
    pub enum SignIn {
        /// An Application Password.
        #[default]
        Password = "password",
        Bearer = "bearer",
        Header = "header",
    }
}

impl Plugin {
    pub fn has_tool(&self, name: &str) -> bool {
        let target = Target::tool(name);
        self.tools.iter().any(|selector| target.is_named_by(selector))
    }

    /// The prefix of a plugin whose tools have bare names.
    pub fn prefix(&self) -> Option<&str> {
        self.servers.iter().find_map(|server| server.prefix.as_deref())
    }
}
