//! The command line: arguments in, output out.

mod apply;
mod args;
mod build;
mod cache;
mod completion;
mod confirm;
mod create;
mod delete;
mod doctor;
mod env;
mod exec;
mod export;
mod expose;
mod fault;
mod get;
mod help;
mod images;
mod interrupt;
mod load;
mod man;
mod nodes;
mod output;
mod persona;
mod pool;
mod ports;
mod power;
mod program;
mod prune;
#[cfg(test)]
mod reference;
mod renew;
mod reset;
mod run;
mod session;
mod sleep;
mod snapshot;
mod status;
mod table;
mod test_command;
mod upgrade;
mod usage;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::output::print;
use self::persona::Persona;
use self::session::Session;
use crate::base::deadline;
use crate::base::error::{Result, WrapErr};
use crate::{image, ui};

/// Run real Kubernetes clusters in Docker containers
#[derive(Parser)]
#[command(name = "kindrs", disable_version_flag = true, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print no progress or warnings
    #[arg(short, long, global = true, help_heading = "Global options")]
    quiet: bool,
    /// Print more: 1 each node's steps, 2 kubeadm's configs, 3 its output, 4 API checks, 5 the add-ons
    #[arg(short, long, global = true, default_value_t = 0, value_name = "LEVEL")]
    #[arg(help_heading = "Global options")]
    verbosity: u32,
    /// Print the version
    #[arg(long)]
    version: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Create a cluster, nodes, a baseline, a snapshot or a port
    #[command(subcommand)]
    Create(create::Command),
    /// Delete clusters, nodes, images, a snapshot, a port or a registry
    #[command(subcommand)]
    Delete(delete::Command),
    /// Create the cluster that a config describes, or change it to match
    Apply(apply::Args),
    /// Run a command against a throwaway cluster, and pass on its exit code
    Run(run::Args),
    /// Put a running cluster back to its baseline, and destroy all that was made since
    Reset(reset::Args),
    /// Keep clean clusters ready for tests
    #[command(subcommand)]
    Pool(pool::Command),
    /// Open a shell in a node, or run a command there and pass on its exit code
    Exec(exec::Args),
    /// Make a Service lead to a program on this machine, for as long as this runs
    Expose(expose::Args),
    /// Move a cluster to another node image
    #[command(subcommand)]
    Upgrade(upgrade::Command),
    /// List what exists, or print a kubeconfig or config
    #[command(subcommand)]
    Get(get::Command),
    /// Print the variables that point a shell at one cluster alone
    Env(env::Args),
    /// Show a cluster's health; exit with 1 if it is unhealthy
    Status(status::Args),
    /// Stop a cluster or nodes, keeping all their data
    #[command(subcommand)]
    Stop(power::Scope<power::StopArgs>),
    /// Start a stopped cluster or nodes, and wait until they are usable
    #[command(subcommand)]
    Start(power::Scope<power::StartArgs>),
    /// Restart a cluster, nodes, or the workers' components
    #[command(subcommand)]
    Restart(power::Restart),
    /// Put a cluster to sleep until a connection wakes it
    #[command(subcommand)]
    Sleep(sleep::Command),
    /// Restore a snapshot
    #[command(subcommand)]
    Restore(snapshot::Restore),
    /// Cut off, freeze or crash nodes, to test software that must survive that
    #[command(subcommand)]
    Fault(fault::Command),
    /// Renew certificates
    #[command(subcommand)]
    Renew(renew::Command),
    /// Load images into nodes
    #[command(subcommand)]
    Load(load::Command),
    /// Export a kubeconfig, logs or a snapshot
    #[command(subcommand)]
    Export(export::Command),
    /// Import a snapshot
    #[command(subcommand)]
    Import(snapshot::Import),
    /// Build an image, or fill the cache
    #[command(subcommand)]
    Build(build::Command),
    /// Check the engine and its host; exit with 1 if a cluster cannot work there
    Doctor(doctor::Args),
    /// Remove half-made clusters, those whose directory is gone, stale images, caches and dead kubeconfig entries
    Prune(prune::Args),
    /// Print a script that completes commands, and names of clusters, nodes and snapshots
    Completion(completion::Args),
    /// Write a man page for each command
    Man(man::Args),
    /// Print the version
    Version {
        #[command(flatten)]
        output: args::Output,
    },
    // Parsed apart, since clap suggests even a hidden command.
    #[cfg(target_os = "linux")]
    #[command(skip)]
    Agent(crate::agent::Command),
}

/// Runs the `kindrs` program with this process's arguments.
pub fn main() -> ExitCode {
    image::offer_this_program();
    let persona = Persona::of_this_process();
    completion::answer_if_asked(|| command(persona));
    let cli = match parse(persona) {
        Ok(cli) => cli,
        Err(error) => return explain(persona, &error),
    };
    // kind's -q hides errors too, and its scripts may count on that.
    let silent = cli.quiet && persona == Persona::Kind;
    match start(cli, persona) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(&test_command::Exit(code)) = error.downcast_ref() {
                return code.into();
            }
            if !silent {
                ui::print_error(&error);
            }
            ExitCode::FAILURE
        }
    }
}

fn command(persona: Persona) -> clap::Command {
    // As in kind, a flag may be repeated and the last one counts.
    let mut command = Cli::command().bin_name(persona.name()).args_override_self(true);
    for (name, verb) in [("stop", "Stop"), ("start", "Start"), ("restart", "Restart")] {
        // `mut_subcommand` would move it to the end of the list.
        command = command.mut_subcommands(|group| match group.get_name() == name {
            true => group.mut_subcommands(power::with_verb(verb)),
            false => group,
        });
    }
    help::with_examples(command, persona.name())
}

fn parse(persona: Persona) -> Result<Cli, clap::Error> {
    #[cfg(target_os = "linux")]
    if std::env::args_os().nth(1).is_some_and(|word| word == "agent") {
        let agent = crate::agent::Command::try_parse_from(std::env::args_os().skip(1))?;
        let command = Some(Command::Agent(agent));
        return Ok(Cli { command, quiet: false, verbosity: 0, version: false });
    }
    Cli::from_arg_matches(&help::unbreakable(command(persona)).try_get_matches()?)
}

fn print_help(help: &clap::builder::StyledStr) -> Result<()> {
    print(help::text(help, ui::is_capable(&std::io::stdout())))
}

/// Shows help or a usage error. Like kind, exits with 1 on the latter, where clap would use 2.
fn explain(persona: Persona, error: &clap::Error) -> ExitCode {
    if let ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =
        error.kind()
    {
        drop(print_help(&error.render()));
    } else {
        let args = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned());
        ui::print_error(&usage::error(&command(persona), error, &args.collect::<Vec<_>>()));
    }
    if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn start(cli: Cli, persona: Persona) -> Result<()> {
    let hook = color_eyre::config::HookBuilder::blank().theme(color_eyre::config::Theme::new());
    // Its hook for errors would resolve a backtrace for each, which takes 30 MiB and is never shown.
    let (panics, _) =
        hook.display_env_section(false).panic_section("This is a bug in kindrs.").into_hooks();
    panics.install();
    deadline::check_scale()?;
    // The work is mostly waiting, and the agent runs on every node of every cluster.
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime =
        runtime.worker_threads(2).enable_all().build().wrap_err("cannot start threads")?;
    let result = runtime.block_on(run(cli, persona));
    runtime.shutdown_background();
    result
}

async fn run(cli: Cli, persona: Persona) -> Result<()> {
    let verbosity = u8::try_from(cli.verbosity).unwrap_or(u8::MAX);
    let session = Session::new(persona, ui::Ui::new(cli.quiet, verbosity).events());
    session.interrupts.guard(Box::pin(dispatch(&session, cli))).await
}

async fn dispatch(session: &Session, cli: Cli) -> Result<()> {
    let persona = session.persona;
    match cli.command {
        _ if cli.version => {
            print(format_args!("{} version {}\n", persona.name(), persona.version()))
        }
        None => print_help(&help::unbreakable(command(persona)).render_help()),
        Some(Command::Create(command)) => create::run(session, command).await,
        Some(Command::Delete(command)) => delete::run(session, command).await,
        Some(Command::Apply(args)) => apply::run(session, args).await,
        Some(Command::Run(args)) => run::run(session, args).await,
        Some(Command::Reset(args)) => reset::run(session, args).await,
        Some(Command::Pool(command)) => Box::pin(pool::run(session, command)).await,
        Some(Command::Exec(args)) => exec::run(session, args).await,
        Some(Command::Expose(args)) => Box::pin(expose::run(session, args)).await,
        Some(Command::Upgrade(command)) => upgrade::run(session, command).await,
        Some(Command::Get(command)) => get::run(session, command).await,
        Some(Command::Status(args)) => status::run(session, args).await,
        Some(Command::Stop(scope)) => power::stop(session, scope).await,
        Some(Command::Start(scope)) => power::start(session, scope).await,
        Some(Command::Restart(scope)) => power::restart(session, scope).await,
        Some(Command::Sleep(command)) => sleep::run(session, command).await,
        Some(Command::Env(args)) => env::run(session, args).await,
        Some(Command::Restore(command)) => snapshot::restore(session, command).await,
        Some(Command::Import(command)) => snapshot::import(session, command).await,
        Some(Command::Fault(command)) => fault::run(session, command).await,
        Some(Command::Renew(command)) => renew::run(session, command).await,
        Some(Command::Load(command)) => load::run(session, command).await,
        Some(Command::Export(command)) => export::run(session, command).await,
        Some(Command::Build(command)) => build::run(session, command).await,
        Some(Command::Doctor(args)) => doctor::run(session, args).await,
        Some(Command::Prune(args)) => prune::run(session, args).await,
        Some(Command::Completion(args)) => completion::run(persona, &args),
        Some(Command::Man(args)) => man::run(command(Persona::Kindrs), &args),
        Some(Command::Version { output }) if output.is_json() => {
            output::print_json(&persona.version_json())
        }
        Some(Command::Version { .. }) if cli.quiet => {
            print(format_args!("{}\n", persona.version()))
        }
        Some(Command::Version { .. }) => print(format_args!("{}\n", persona.version_line())),
        #[cfg(target_os = "linux")]
        Some(Command::Agent(command)) => crate::agent::run(command).await,
    }
}
