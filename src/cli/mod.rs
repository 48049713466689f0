//! The commands.

mod approval;
mod audit;
mod check;
mod context;
mod demo;
mod doctor;
mod erase;
mod filters;
mod freeze;
mod grant;
mod load;
mod offline;
mod output;
mod policy;
mod report;
mod rows;
mod setup;
mod site;
mod status;
mod token;
mod undo;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use output::{BAD, BOLD, GOOD, QUIET, WARN, outln};

#[derive(Parser)]
#[command(version, about, max_term_width = 110, after_help = EXAMPLES)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
struct Global {
    /// The configuration file
    #[arg(long, global = true, value_name = "FILE", default_value = "sitewarden.toml", env = "SITEWARDEN_CONFIG")]
    config: PathBuf,
    /// Report as JSON
    #[arg(long, global = true)]
    json: bool,
}

const EXAMPLES: &str = "\
Examples:
  sitewarden demo                                       See it work, with no set-up
  sitewarden init                                       Write a starter configuration
  sitewarden site add acme https://acme.example
  sitewarden token new pat --sites acme                 Make a token for a new caller
  sitewarden serve
  sitewarden connect claude-code                        Print a client's set-up

Exit status: 0 fine, 1 a finding or a failure, 2 wrong usage.";

#[derive(Subcommand)]
enum Command {
    /// Run the proxy before sample sites, with no set-up, and show what to try
    Demo(demo::Options),
    /// Write a starter configuration
    Init,
    /// Run the proxy. SIGHUP or a change to a file reloads; SIGTERM finishes the calls in flight
    Serve,
    /// Check every file without running
    Check(check::Check),
    /// Bring sites in and out, classify their tools, accept changed definitions
    #[command(subcommand)]
    Site(site::Command),
    /// Say what is wrong now
    Status,
    /// Try each step to a site, and say how to mend what fails
    Doctor {
        /// A site's id. By default, every site
        id: Option<String>,
    },
    /// Make and revoke tokens
    #[command(subcommand)]
    Token(token::Token),
    /// List and revoke OAuth grants
    #[command(subcommand)]
    Grant(grant::Grant),
    /// Print a client's set-up
    Connect(setup::Connect),
    /// Test, explain and compare policies, without reaching any site
    #[command(subcommand)]
    Policy(policy::Command),
    /// Search, export, verify and erase the audit log
    #[command(subcommand)]
    Audit(audit::Command),
    /// Decide calls that wait for a person
    #[command(subcommand)]
    Approval(approval::Approval),
    /// Take back one write, or all that match, newest first. It works during a freeze
    Undo(Box<undo::Undo>),
    /// Stop all writes in a scope, within a second
    Freeze(freeze::Freeze),
    /// Lift the freeze of exactly this scope
    Unfreeze(freeze::Scoped),
    /// Print the JSON Schema of a kind of file, for editors
    Schema { kind: setup::FileKind },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
}

/// How a command that did its work ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Success,
    Finding,
}

impl Exit {
    fn finding_if(has_finding: bool) -> Self {
        if has_finding { Self::Finding } else { Self::Success }
    }
}

type CommandResult = anyhow::Result<Exit>;

/// Lets clap offer an enum's words in help and completions.
fn one_of<T>(all: &'static [T], word: fn(T) -> &'static str) -> impl clap::builder::TypedValueParser<Value = T>
where
    T: Copy + Send + Sync + std::str::FromStr<Err = crate::string_enum::UnknownVariant>,
{
    use clap::builder::TypedValueParser;
    clap::builder::PossibleValuesParser::new(all.iter().copied().map(word)).try_map(|word| word.parse::<T>())
}

/// The grammar of the command line.
pub fn command() -> clap::Command {
    Cli::command()
}

pub fn main() -> ExitCode {
    let Cli { global, command } = Cli::parse();
    // The Redis and ACME clients take the process's provider.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    match run(command, &global) {
        Ok(Exit::Success) => ExitCode::SUCCESS,
        Ok(Exit::Finding) => ExitCode::FAILURE,
        // Whoever was reading has seen enough.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            anstream::eprintln!(
                "{BAD}error{BAD:#}: {}",
                crate::text::visible(&crate::telemetry::log::masked(&format!("{error:#}")))
            );
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command, global: &Global) -> CommandResult {
    match command {
        Command::Demo(options) => demo::run(&options).map(|()| Exit::Success),
        Command::Init => setup::init(global),
        Command::Serve => setup::serve(global),
        Command::Check(check) => block_on(check.run(global)),
        Command::Site(command) => block_on(command.run(global)),
        Command::Status => block_on(status::status(global)),
        Command::Doctor { id } => block_on(doctor::doctor(global, id.as_deref())),
        Command::Token(command) => block_on(command.run(global)),
        Command::Grant(command) => block_on(command.run(global)),
        Command::Connect(connect) => connect.run(global),
        Command::Policy(command) => block_on(command.run(global)),
        Command::Audit(command) => block_on(command.run(global)),
        Command::Approval(command) => block_on(command.run(global)),
        Command::Undo(undo) => block_on(undo.run(global)),
        Command::Freeze(freeze) => block_on(freeze.run(global)),
        Command::Unfreeze(scoped) => block_on(scoped.unfreeze(global)),
        Command::Schema { kind } => kind.print(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut self::command(), "sitewarden", &mut script);
            outln!("{}", String::from_utf8_lossy(&script));
            Ok(Exit::Success)
        }
    }
}

fn block_on(command: impl Future<Output = CommandResult>) -> CommandResult {
    crate::server::runtime(None)?.block_on(command)
}
