//! `init`, `serve`, `connect` and `schema`.

use anyhow::{Context, ensure};
use tracing::level_filters::LevelFilter;

use super::output::{self, outln};
use super::{BOLD, CommandResult, Exit, Global, load, one_of};
use crate::config::{ConfigFile, HttpToolsFile};
use crate::connect::ClientApp;
use crate::disk::{self, Access};
use crate::policy::PolicyFile;
use crate::server::{self, Server};
use crate::toml_schema::{Reader, Severity};

const COMPANY: &str = r#"# The baseline binds every call on every site, and can only tighten what a site's policies allow.
# Sites are read-only until one of their own policies sets a `max_level`.

# Whatever sends mail or cannot be undone waits for a person.
approve = ["level:destructive_send"]

# FluentCRM picks a campaign's recipients when it goes out. Until then, tagging can add people whom no approver saw.
[tools.fluent-crm-apply-segments-to-contacts]
before = { tool = "fluent-crm-list-campaigns", with = { statuses = ["scheduled", "pending-scheduled", "paused", "processing"] }, show = ["items.*.title"] }

[[rules]]
name = "Tagging while a campaign waits to go out can add to its audience"
match = ["fluent-crm-apply-segments-to-contacts"]
when = { "@before.total" = { min = 1 } }
then = "approve"
"#;

pub const EDITORS: &str = r#"# List "editors" in a site's `policies` to let agents create and edit there, but not send or delete.

max_level = "mutating_with_dry_run"

# WooCommerce's products can be put on sale and trashed at that level, which this and the last two rules prevent.
deny = ["woocommerce-product-delete"]

[[rules]]
name = "Changing what is published or scheduled waits for a person"
match = ["wp_update_post", "wp_update_page", "wp_update_item"]
when = { "@before.status" = { none_of = ["draft", "pending"] } }
then = "approve"

[[rules]]
name = "New products are drafts"
match = ["woocommerce-product-create", "woocommerce-products-create"]
unless = { status = ["draft", "pending"] }
then = "deny"

[[rules]]
name = "Editors do not publish products"
match = ["woocommerce-product-update", "woocommerce-products-update"]
when = { status = { present = true, none_of = ["draft", "pending"] } }
then = "deny"
"#;

pub fn init(global: &Global) -> CommandResult {
    let (path, dir) = (&global.config, disk::dir_of(&global.config));
    ensure!(!path.exists(), "{} exists already, and is left as it is", path.display());
    let files = [
        (path.clone(), include_str!("starter.toml")),
        (dir.join("policies/company.toml"), COMPANY),
        (dir.join("policies/editors.toml"), EDITORS),
        (dir.join(".gitignore"), "/data/\n/secrets/\n"),
    ];
    for (path, text) in files.iter().filter(|(path, _)| !path.exists()) {
        disk::replace(path, text.as_bytes(), Access::Shared)
            .with_context(|| format!("cannot write {}", path.display()))?;
        outln!("Wrote {}", path.strip_prefix(".").unwrap_or(path).display());
    }
    outln!("\n{BOLD}Next{BOLD:#}");
    outln!("  sitewarden site add acme https://acme.example");
    outln!("  sitewarden token new laptop --sites acme\n  sitewarden serve\n  sitewarden connect claude-code");
    Ok(Exit::Success)
}

pub fn serve(global: &Global) -> CommandResult {
    let loaded = load::checked(global, None, Severity::MissingSecret)?;
    crate::telemetry::log::start(LevelFilter::INFO);
    loaded.problems.sorted().iter().for_each(|warning| tracing::warn!("{warning}"));
    let runtime = server::runtime(loaded.config.workers)?;
    let served = runtime.block_on(async { Server::bind(loaded).await?.run().await });
    // A search of the log for the console must not hold up the exit.
    runtime.shutdown_background();
    served.map(|()| Exit::Success)
}

#[derive(clap::Args)]
pub struct Connect {
    #[arg(value_parser = one_of(ClientApp::ALL, ClientApp::as_str))]
    client: ClientApp,
    /// Connect to this one site, in place of the whole fleet
    #[arg(long)]
    site: Option<String>,
}

impl Connect {
    pub fn run(self, global: &Global) -> CommandResult {
        let config = load::despite_mistakes(global)?;
        if let Some(id) = self.site.as_ref().filter(|id| !config.sites.contains_key(*id)) {
            return Err(load::no_such_site(&config, id));
        }
        let setup = self.client.setup(&config, self.site.as_deref());
        if global.json {
            return output::json(&setup).map(|()| Exit::Success);
        }
        // Only the set-up goes to standard output, so that it can be redirected into its file.
        anstream::eprintln!("{BOLD}{}{BOLD:#}\n{}:\n", self.client.title(), setup.place);
        outln!("{}", setup.text);
        anstream::eprintln!("\n{}", setup.note);
        Ok(Exit::Success)
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum FileKind {
    /// sitewarden.toml, and the files that it includes
    Config,
    Policy,
    /// An upstream's tools_file
    Tools,
}

impl FileKind {
    pub fn print(self) -> CommandResult {
        match self {
            Self::Config => output::json(Reader::<ConfigFile>::default().schema()),
            Self::Policy => output::json(Reader::<PolicyFile>::default().schema()),
            Self::Tools => output::json(Reader::<HttpToolsFile>::default().schema()),
        }?;
        Ok(Exit::Success)
    }
}
