//! `create`.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::args::{self, Kubeconfig, Output};
use super::persona::Persona;
use super::session::{Session, print, print_json};
use super::{nodes, snapshot};
use crate::cluster::create::{self, Created, Options};
use crate::cluster::preview::preview;
use crate::config::{self, ClusterSpec, Loaded, Overrides};
use crate::engine::Engine;
use crate::error::{Result, ensure, message};
use crate::kubeconfig::entry_name;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a cluster, wait until it is usable, and make it kubectl's current context
    Cluster(Args),
    /// Add nodes to a running cluster, and wait until they are usable
    #[command(alias = "nodes")]
    Node(nodes::CreateArgs),
    /// Save a whole cluster on the engine; it pauses meanwhile
    Snapshot {
        #[command(flatten)]
        which: snapshot::Which,
        #[command(flatten)]
        name: args::Name,
    },
}

#[derive(clap::Args)]
#[command(mut_arg("name", |arg| arg.help("The cluster's name [default: $KIND_CLUSTER_NAME, the config's name, or kind]")))]
pub struct Args {
    #[command(flatten)]
    name: args::Name,
    /// The cluster's config, or - for stdin [default: one node]
    #[arg(long, value_name = "FILE", value_parser = args::maybe_empty_path())]
    config: Option<PathBuf>,
    /// The image of every node, whatever the config says
    #[arg(long)]
    image: Option<String>,
    /// How long to wait for a usable cluster once all nodes have joined; 0s does not wait [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = args::duration)]
    wait: Option<Duration>,
    /// Keep the nodes if creation fails
    #[arg(long, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, hide_possible_values = true, hide_default_value = true, value_name = "BOOL")]
    retain: bool,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
    /// Print the containers, steps and files, and create nothing; needs no engine
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    /// Print how long each task took, and the critical path
    #[arg(long, conflicts_with = "dry_run")]
    timings: bool,
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    match command {
        Command::Cluster(args) => cluster(session, args).await,
        Command::Node(args) => nodes::create(session, args).await,
        Command::Snapshot { which, name } => snapshot::create(session, which, &name).await,
    }
}

/// Reads a config and shows its warnings.
pub(super) fn load(
    session: &Session,
    path: Option<&Path>,
    name: &args::Name,
    image: Option<String>,
) -> Result<Loaded> {
    let overrides =
        Overrides { name: name.given(), image: image.filter(|image| !image.is_empty()) };
    let loaded = config::load(path, &overrides)?;
    loaded.warnings.iter().for_each(|warning| session.events.warn(warning));
    Ok(loaded)
}

pub(super) fn for_engine(
    Loaded { mut spec, states_api_address, .. }: Loaded,
    engine: &Engine,
) -> ClusterSpec {
    // Another machine's loopback is of no use to this one.
    if engine.remote_host().is_some() && !states_api_address {
        spec.networking.api_server_address = Ipv4Addr::UNSPECIFIED.into();
    }
    spec
}

async fn cluster(session: &Session, args: Args) -> Result<()> {
    ensure!(args.dry_run || !args.output.is_json(), "-o json goes with --dry-run");
    let events = &session.events;
    let loaded = load(session, args::non_empty(&args.config), &args.name, args.image)?;
    if args.dry_run {
        let preview = preview(&loaded.spec, args.wait)?;
        preview.warnings.iter().for_each(|warning| events.warn(warning));
        return if args.output.is_json() { print_json(&preview) } else { print(preview) };
    }

    let engine = session.engine().await?;
    let spec = for_engine(loaded, &engine);
    let name = spec.name.to_string();
    events.notice(format!("Creating cluster {name:?} ..."));
    let options =
        Options { wait: args.wait, retain: args.retain, kubeconfig: args.kubeconfig.path() };
    match create::create(&engine, &session.executor(), spec, &options).await? {
        Created::Usable(timings) if args.timings => print(timings)?,
        Created::Usable(_) => {}
        Created::WaitExpired(error) if session.persona == Persona::Kind => {
            events.warn(message(&error))
        }
        Created::WaitExpired(error) => return Err(error),
    }
    let context = entry_name(&name);
    let file = options
        .kubeconfig
        .map(|path| format!(" --kubeconfig {}", path.display()))
        .unwrap_or_default();
    events.notice(format!("Set kubectl context to {context:?}. Try it:\n\n  kubectl get nodes --context {context}{file}\n"));
    Ok(())
}
