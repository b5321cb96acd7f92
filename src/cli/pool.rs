//! `pool`, and `get pools`.

use std::path::PathBuf;
use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::args::{self, ClusterFlags, Kubeconfig};
use super::output::print;
use super::session::Session;
use super::table;
use super::test_command::{TestCommand, exit_with};
use crate::base::count::count;
use crate::base::deadline;
use crate::base::error::{Result, message};
use crate::config::{Loaded, Overrides};
use crate::engine::Engine;
use crate::ops::engines::for_engine;
use crate::ops::pool::{self, Lease, Pool, Wishes};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make clusters that tests lease one at a time, and wait until all are ready
    Create {
        /// The pool's name
        pool: String,
        #[command(flatten)]
        shape: Shape,
    },
    /// Lease a clean cluster to a command, and pass on its exit code
    Run {
        /// The pool's name
        pool: String,
        #[command(flatten)]
        patience: Patience,
        #[command(flatten)]
        command: TestCommand,
    },
    /// Print a clean cluster as a line of JSON, and lease it until the input ends or has a line
    Lease {
        /// The pool's name [default: that of a pool with this config, which is made if need be]
        pool: Option<String>,
        /// Make the named pool if there is none
        #[arg(long, requires = "pool")]
        create: bool,
        #[command(flatten)]
        shape: Shape,
        /// Names one run of a test suite. A setup whose inputs are not all known is shared only within that
        #[arg(long, value_name = "ID")]
        run: Option<String>,
        #[command(flatten)]
        patience: Patience,
    },
    /// Delete a pool and its clusters, leased or not; a missing pool is no error
    Delete {
        /// The pool's name
        pool: String,
        #[command(flatten)]
        kubeconfig: Kubeconfig,
    },
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Shape {
    /// How many clusters it has [default: one for each core, from 2 to 8]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    size: Option<u8>,
    /// The clusters' config, or - for stdin. Its name and its fixed host ports are not used [default: one node]
    #[arg(short = 'f', long, value_name = "FILE", value_parser = args::maybe_empty_path())]
    config: Option<PathBuf>,
    #[command(flatten)]
    flags: ClusterFlags,
    /// Take the config's finished setup from the cache, or save it there
    #[arg(long)]
    cache: bool,
    /// How long after its last lease the pool removes itself [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = args::duration)]
    ttl: Option<Duration>,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Patience {
    /// How long to wait for a free cluster [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = args::duration)]
    wait: Option<Duration>,
}

impl Patience {
    fn limit(&self) -> Duration {
        // Even a free cluster takes a moment to claim.
        self.wait.unwrap_or(deadline::secs(pool::WAIT_SECS)).max(deadline::secs(2))
    }
}

/// A config that is read only when it is needed.
struct Config(Option<PathBuf>, Overrides);

impl Shape {
    fn split(self, name: Option<String>, run: Option<String>) -> (Config, Wishes) {
        let Self { size, config, flags, cache, ttl } = self;
        let wishes =
            Wishes { name, size: size.map(usize::from), ttl, uses_setup_cache: cache, run };
        (Config(config, flags.overrides(Some("pool".into()))), wishes)
    }
}

impl Config {
    async fn load(&self, session: &Session, engine: &Engine) -> Result<Loaded> {
        for_engine(session.load_config(&self.0, &self.1)?, engine).await
    }
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    let engine = &session.engine().await?;
    let executor = &session.executor();
    match command {
        Command::Create { pool: name, shape } => {
            let (config, wishes) = shape.split(Some(name), None);
            let Pool { name, settings, .. } =
                pool::create(engine, executor, &config.load(session, engine).await?, &wishes)
                    .await?;
            let clusters = count(settings.size, "cluster");
            session.events.notice(format!("The pool {name:?} has {clusters}. Try it:\n\n  kindrs pool run {name} -- kubectl get nodes\n"));
            Ok(())
        }
        Command::Run { pool: name, patience, command } => {
            let wishes = Wishes { name: Some(name), ..Wishes::default() };
            let lease = pool::lease(engine, executor, &wishes, None, patience.limit()).await?;
            let code = command.run(session, engine, &lease.cluster).await;
            give_back(session, engine, &lease).await;
            exit_with(code, Ok(()))
        }
        Command::Lease { pool: name, create, shape, run, patience } => {
            let may_create = create || name.is_none();
            let (config, wishes) = shape.split(name, run);
            let load: &pool::Load<'_> = &|| Box::pin(config.load(session, engine));
            let lease = pool::lease(
                engine,
                executor,
                &wishes,
                may_create.then_some(load),
                patience.limit(),
            )
            .await?;
            let Lease { cluster, pool, .. } = &lease;
            let line = json!({"name": cluster.name, "kubeconfig": cluster.kubeconfig.path, "pool": pool.name, "fromConfig": may_create});
            print(format_args!("{line}\n"))?;
            executor.interrupt.run_until_cancelled(tokio::io::stdin().read(&mut [0])).await;
            give_back(session, engine, &lease).await;
            Ok(())
        }
        Command::Delete { pool: name, kubeconfig } => {
            session.events.notice(match pool::delete(engine, &name, kubeconfig.path()).await? {
                true => format!("Deleted the pool {name:?}."),
                false => format!("There is no pool named {name:?}."),
            });
            Ok(())
        }
    }
}

/// The next lease cleans a cluster that is left unclean, so a failure here is not the test's.
async fn give_back(session: &Session, engine: &Engine, lease: &Lease) {
    let executor = session.executor();
    if !executor.interrupt.is_cancelled()
        && let Err(error) = lease.give_back(engine, &executor).await
    {
        session.events.warn(format!(
            "cluster {:?} is left for its next lease to clean: {}",
            lease.cluster.name,
            message(&error)
        ));
    }
}

pub async fn rows(engine: &Engine) -> Result<Vec<Value>> {
    let row = async |pool: &Pool| {
        let (ready, leased) = pool.usage().await.ok().unzip();
        let settings = &pool.settings;
        let clusters: Vec<_> = settings.clusters().collect();
        json!({"name": pool.name, "size": settings.size, "ready": ready, "leased": leased, "ttlSeconds": settings.ttl_seconds, "clusters": clusters})
    };
    Ok(join_all(Pool::all(engine).await?.iter().map(row)).await)
}

pub fn table(rows: &[Value]) -> String {
    let cells = |row: &Value| {
        let number =
            |field| row[field].as_u64().map_or("unknown".into(), |number| number.to_string());
        let ttl = jiff::SignedDuration::from_secs(row["ttlSeconds"].as_i64().unwrap_or_default());
        [
            row["name"].as_str().unwrap_or_default().to_owned(),
            number("size"),
            number("ready"),
            number("leased"),
            format!("{ttl:#}"),
        ]
    };
    table::render(["NAME", "SIZE", "READY", "LEASED", "TTL"], rows.iter().map(cells))
}
