//! `create`.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::args::{self, Kubeconfig, Output};
use super::output::{print, print_json};
use super::persona::Persona;
use super::session::Session;
use super::sleep::TimerFlags;
use super::{get, nodes, ports, reset, snapshot};
use crate::base::error::{Result, ensure, message};
use crate::config::Timer;
use crate::kubeconfig::{self, entry_name};
use crate::ops::Request;
use crate::ops::create::{OnFailure, Outcome, create};
use crate::ops::engines::for_engine;
use crate::ops::preview::preview;
use crate::ops::sleep::{self, Retiming};
use crate::provision::access;
use crate::state::Cluster;
use crate::state::watcher::Sleep;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a cluster, wait until it is usable, and make it kubectl's current context
    Cluster(Box<Args>),
    /// Add nodes to a running cluster, and wait until they are usable
    #[command(alias = "nodes")]
    Node(nodes::CreateArgs),
    /// Publish a Service, or a port of a running cluster's nodes, on the host
    Port(ports::CreateArgs),
    /// Make a cluster's present state the one that `reset` goes back to
    Baseline {
        #[command(flatten)]
        name: args::Name,
    },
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
    /// The cluster's config, or - for stdin [default: the directory's kindrs.yaml, or one node]
    #[arg(short = 'f', long, value_name = "FILE", value_parser = args::maybe_empty_path())]
    config: Option<PathBuf>,
    #[command(flatten)]
    flags: args::ClusterFlags,
    #[command(flatten)]
    start: args::Start,
    #[command(flatten)]
    timers: TimerFlags,
    /// How long to wait for a usable cluster once all nodes have joined; 0s does not wait [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = args::duration)]
    wait: Option<Duration>,
    /// Keep the nodes if creation fails
    #[arg(long, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, hide_possible_values = true, hide_default_value = true, value_name = "BOOL")]
    retain: bool,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
    /// Print the containers, steps and files, and create nothing; only `engines` need to answer
    #[arg(long, conflicts_with = "from_snapshot")]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    /// Neither use nor fill the engine's cache; KINDRS_NO_CACHE=1 does so for any command
    #[arg(long, conflicts_with_all = ["cache", "cache_dir"])]
    no_cache: bool,
    /// Print how long each task took, and the critical path
    #[arg(long, conflicts_with = "dry_run")]
    timings: bool,
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    match command {
        Command::Cluster(args) => cluster(session, *args).await,
        Command::Node(args) => nodes::create(session, args).await,
        Command::Port(args) => ports::create(session, args).await,
        Command::Baseline { name } => reset::create_baseline(session, &name).await,
        Command::Snapshot { which, name } => snapshot::create(session, which, &name).await,
    }
}

async fn cluster(session: &Session, args: Args) -> Result<()> {
    ensure!(
        !args.timings || !args.output.is_json(),
        "--timings prints text, so it does not go with -o json"
    );
    let events = &session.events;
    let loaded = session.load_config(&args.config, &args.flags.overrides(args.name.given()))?;
    if args.dry_run {
        // Workers are placed by their engines' memory.
        let loaded = match loaded.spec.spans_engines() {
            true => for_engine(loaded, &session.engine().await?).await?,
            false => loaded,
        };
        let preview = preview(&loaded, args.wait)?;
        preview.warnings.iter().for_each(|warning| events.warn(warning));
        return if args.output.is_json() { print_json(&preview) } else { print(preview) };
    }

    let engine = session.engine().await?;
    let loaded = for_engine(loaded, &engine).await?;
    let name = loaded.spec.name.to_string();
    let timers = args.timers.over(loaded.timers.clone());
    sleep::check(&engine, &loaded.spec, &timers).await?;
    events.notice(format!("Creating cluster {name:?} ..."));
    let registry = loaded.spec.extras.local_registry.as_ref().map(|local| local.port);
    let executor = session.executor();
    let request = Request {
        wait: args.wait,
        no_cache: args.no_cache,
        ..Request::new(&engine, &executor, &name, args.kubeconfig.path())
    };
    let on_failure = OnFailure { retain: args.retain, logs: None };
    let outcome = create(&request, args.start.recipe(loaded), on_failure).await?;
    // A cluster that is kept after a failure expires too.
    let timed = async { Retiming::plan(&request, &timers, false).await?.carry_out(&request).await };
    let timed = if timers.any_is_on() { Box::pin(timed).await } else { Ok(()) };
    match outcome {
        Outcome::Ready(timings) if args.timings => print(timings)?,
        Outcome::WaitExpired(error) if session.persona == Persona::Kind => {
            events.warn(message(&error))
        }
        other => drop(other.into_result()?),
    }
    timed?;
    if let Some(ttl) = timers.text(Timer::Ttl) {
        events.notice(format!("The cluster will be deleted {ttl} after its last use."));
    }
    if let Some(port) = registry {
        events.notice(format!("Push images to localhost:{port}, and use the same names in pods."));
    }
    ports::show_ingress(session, &engine, &name).await?;
    let context = entry_name(&name);
    let file = request
        .kubeconfig
        .map(|path| format!(" --kubeconfig {}", path.display()))
        .unwrap_or_default();
    events.notice(format!("Set kubectl context to {context:?}. Try it:\n\n  kubectl get nodes --context {context}{file}\n"));
    if args.output.is_json() {
        let cluster = Cluster::open(&engine, &name).await?;
        let nodes: Vec<_> = cluster
            .members
            .iter()
            .map(|member| get::node_row(&cluster, member, Sleep::Awake))
            .collect();
        let server = access::entry(&cluster, false).await?.server().map(String::from);
        let kubeconfig = std::path::absolute(kubeconfig::file(request.kubeconfig)?)?;
        print_json(
            &json!({"name": name, "context": context, "kubeconfig": kubeconfig, "server": server, "nodes": nodes}),
        )?;
    }
    Ok(())
}
