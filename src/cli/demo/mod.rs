//! `demo`: the real proxy before forty sample sites, and a short tour of it.

mod basics;
mod site;
mod tour;

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;

use anyhow::{Context, ensure};
use tracing::level_filters::LevelFilter;

use crate::config::{self, token_digest};
use crate::disk::{self, Access};
use crate::server::{self, Server};
use crate::store::random_token;
use crate::toml_schema::Severity;
use site::Plugin;

const SITES: [(&str, &str, &str, Plugin); 3] = [
    ("acme", "Acme Outdoors", "retail", Plugin::Crm),
    ("bakery", "Corner Bakery", "retail", Plugin::Crm),
    ("clinic", "Harbour Clinic", "health", Plugin::Workflows),
];

/// With those, so many sites in all. The others have only what every site has.
const FLEET: usize = 40;

#[derive(clap::Args)]
pub struct Options {
    /// The port to listen on [default: 8700, or any free one]
    #[arg(long)]
    port: Option<u16>,
    /// Stop after the tour, in place of serving on
    #[arg(long)]
    exit: bool,
}

struct Tokens {
    agent: String,
    operator: String,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    crate::telemetry::log::start(LevelFilter::ERROR);
    let dir =
        tempfile::Builder::new().prefix("sitewarden-demo-").tempdir().context("cannot make a folder for the demo")?;
    let (tokens, path) =
        (Tokens { agent: random_token("sw_"), operator: random_token("sw_") }, dir.path().join("sitewarden.toml"));
    let runtime = server::runtime(None)?;
    let outcome = runtime.block_on(async {
        write_files(&path, options, &tokens).await?;
        let loaded = config::load(&path)?;
        ensure!(
            !loaded.problems.has_at_least(Severity::Warning),
            "the demo's own files have a mistake: {:?}",
            loaded.problems.sorted().first().map(ToString::to_string)
        );
        let server = Server::bind(loaded).await?;
        let gateway = server.gateway();
        let mut serving = std::pin::pin!(server.run());
        tokio::select! {
            toured = tour::give(&gateway, &tokens) => toured?,
            stopped = &mut serving => return stopped,
        }
        if options.exit { Ok(()) } else { serving.await }
    });
    runtime.shutdown_background();
    outcome
}

fn free_port(wanted: u16) -> std::io::Result<u16> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    Ok(bind(wanted).or_else(|_| bind(0))?.local_addr()?.port())
}

async fn write_files(path: &Path, options: &Options, tokens: &Tokens) -> anyhow::Result<()> {
    let port = options.port.map_or_else(|| free_port(8700), Ok)?;
    let admin = free_port(if port == 8700 { 8701 } else { 0 })?;
    let [agent, operator] = [&tokens.agent, &tokens.operator].map(|token| hex::encode(token_digest(token)));
    let mut text = format!(
        "listen = \"127.0.0.1:{port}\"\nadmin_listen = \"127.0.0.1:{admin}\"\n\n\
         [callers.assistant]\ntokens = [{{ sha256 = \"{agent}\" }}]\nsites = [\"*\"]\n\n\
         [operators.you]\ntokens = [{{ sha256 = \"{operator}\" }}]\nrole = \"admin\"\nsites = [\"*\"]\n"
    );
    let named = SITES.map(|(id, name, tag, plugin)| (id.to_owned(), name.to_owned(), tag, plugin));
    let others = (1..).map(|number| (format!("shop{number:02}"), format!("Shop {number}"), "chain", Plugin::None));
    for (index, (id, name, tag, plugin)) in named.into_iter().chain(others).take(FLEET).enumerate() {
        let password = random_token("");
        let address = site::start(plugin, index, &password).await?;
        disk::replace(&disk::dir_of(path).join("secrets").join(&id), password.as_bytes(), Access::Private)?;
        text += &format!(
            "\n[sites.{id}]\nname = \"{name}\"\nurl = \"https://{id}.example\"\ntags = [\"{tag}\"]\npolicies = [\"agency\"]\n\n\
             [[sites.{id}.upstreams]]\nurl = \"http://{address}/mcp\"\nauth = {{ bearer = {{ file = \"secrets/{id}\" }} }}\n"
        );
    }
    disk::replace(&disk::dir_of(path).join("policies/agency.toml"), include_bytes!("agency.toml"), Access::Shared)?;
    Ok(disk::replace(path, text.as_bytes(), Access::Shared)?)
}
