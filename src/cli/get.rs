//! `get`.

use std::io::IsTerminal;

use indicatif::HumanDuration;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::args::{Name, Output};
use super::output::{print, print_json};
use super::session::Session;
use super::{images, pool, ports, snapshot, table};
use crate::base::error::{Result, all_ok};
use crate::base::yaml;
use crate::config;
use crate::ops::images::TargetNodes;
use crate::ops::listing::{self, Summary};
use crate::ops::registries;
use crate::provision::access;
use crate::state::watcher::{self, Sleep, Watcher};
use crate::state::{Cluster, Member, labels};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List clusters, stopped ones and kind's included
    Clusters {
        /// Show state, nodes, memory, expiry and directory
        #[arg(long)]
        wide: bool,
        #[command(flatten)]
        output: Output,
    },
    /// List a cluster's containers, the load balancer included
    Nodes {
        #[command(flatten)]
        name: Name,
        /// List the containers of every cluster
        #[arg(short = 'A', long)]
        all_clusters: bool,
        #[command(flatten)]
        output: Output,
    },
    /// List the images in a cluster's nodes
    Images {
        #[command(flatten)]
        place: images::Place,
        /// Show ID, size, whether it was loaded and how many nodes have it, which a terminal always gets
        #[arg(long)]
        wide: bool,
        #[command(flatten)]
        output: Output,
    },
    /// List the ports that `create port` and `ingress` published
    Ports {
        #[command(flatten)]
        name: Name,
        /// Show where each leads and whether it is up, which a terminal always gets
        #[arg(long)]
        wide: bool,
        #[command(flatten)]
        output: Output,
    },
    /// List snapshots, those of the setup cache included
    Snapshots {
        /// Show age, size, nodes and version, which a terminal always gets
        #[arg(long)]
        wide: bool,
        #[command(flatten)]
        output: Output,
    },
    /// List pools
    Pools {
        /// Show size, ready and leased clusters and time to live, which a terminal always gets
        #[arg(long)]
        wide: bool,
        #[command(flatten)]
        output: Output,
    },
    /// List local registries and pull-through caches
    Registries {
        #[command(flatten)]
        output: Output,
    },
    /// Print a cluster's kubeconfig
    Kubeconfig {
        #[command(flatten)]
        name: Name,
        /// Use the address at which containers on the nodes' network reach the API
        #[arg(long)]
        internal: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Print the CA that signs a cluster's Ingresses under localhost
    Ca {
        #[command(flatten)]
        name: Name,
    },
    /// Print the config that describes a cluster as it is now
    Config {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        output: Output,
    },
    /// Print the JSON Schema of a config, for editors
    Schema,
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    let engine = match command {
        Command::Schema => return print(config::SCHEMA),
        _ => session.engine().await?,
    };
    let cluster = async |name| session.likely_name(&engine, &name).await;
    match command {
        Command::Schema => Ok(()),
        Command::Clusters { wide, output } => {
            let rows = if wide || output.is_json() {
                let all = listing::summaries(&engine, wide).await?;
                if !output.is_json() && !all.is_empty() {
                    return print(cluster_table(&all));
                }
                all.iter().map(|row| json!(row)).collect()
            } else {
                Cluster::names(&engine).await?.iter().map(|name| json!({"name": name})).collect()
            };
            list(session, rows, &output, "No kind clusters found.")
        }
        Command::Nodes { name, all_clusters, output } => {
            let (clusters, none) = if all_clusters {
                (Cluster::all(&engine).await?, "No kind nodes found.".to_owned())
            } else {
                let name = cluster(name).await?;
                let found = Cluster::find(&engine, &name).await?;
                (Vec::from_iter(found), format!("No kind nodes found for cluster {name:?}."))
            };
            let mut rows = Vec::new();
            for cluster in &clusters {
                let sleep = match output.is_json() {
                    true => watcher::sleep_of(&engine, &cluster.name).await?,
                    false => Sleep::Awake,
                };
                rows.extend(cluster.members.iter().map(|member| node_row(cluster, member, sleep)));
            }
            let is_whole = all_ok(clusters.iter().map(Cluster::ensure_whole));
            if is_whole.is_ok() || !rows.is_empty() {
                list(session, rows, &output, &none)?;
            }
            is_whole
        }
        Command::Images { place, wide, output } => {
            let nodes = place.nodes();
            let name = cluster(place.name).await?;
            let mut all = TargetNodes::find(&engine, &name, &nodes).await?.list().await?;
            if wants_table(wide, &output) {
                return print(images::table(&all));
            }
            if !output.is_json() {
                all.dedup_by(|one, other| one.name == other.name);
            }
            list(session, all.iter().map(|row| json!(row)).collect(), &output, "No images found.")
        }
        Command::Ports { name, wide, output } => {
            let all = ports::all(&engine, &cluster(name).await?).await?;
            if wants_table(wide, &output) && !all.is_empty() {
                return print(ports::table(&all));
            }
            list(session, all.iter().map(ports::row).collect(), &output, "No ports found.")
        }
        Command::Snapshots { wide, output } => {
            let all = snapshot::all(session, &engine).await?;
            if wants_table(wide, &output) && !all.is_empty() {
                return print(snapshot::table(&all));
            }
            list(session, all.iter().map(snapshot::row).collect(), &output, "No snapshots found.")
        }
        Command::Pools { wide, output } => {
            let rows = pool::rows(&engine).await?;
            if wants_table(wide, &output) && !rows.is_empty() {
                return print(pool::table(&rows));
            }
            list(session, rows, &output, "No pools found.")
        }
        Command::Registries { output } => {
            let rows = registries::list(&engine).await?.iter().map(|row| json!(row)).collect();
            list(session, rows, &output, "No registries found.")
        }
        Command::Kubeconfig { name, internal, output } => {
            let cluster = Cluster::open_reachable(&engine, &cluster(name).await?).await?;
            // kind ends it with a blank line.
            document(&(access::entry(&cluster, internal).await?.to_yaml()? + "\n"), &output)
        }
        Command::Ca { name } => {
            let cluster = Cluster::open_reachable(&engine, &cluster(name).await?).await?;
            print(access::localhost_ca(&cluster).await?)
        }
        Command::Config { name, output } => {
            let name = cluster(name).await?;
            let spec = Cluster::open_reachable(&engine, &name).await?.spec().await?;
            let settings = Watcher::find(&engine, &name).await?.map(|watcher| watcher.settings);
            document(&config::to_yaml(&spec, &settings.unwrap_or_default().timers)?, &output)
        }
    }
}

/// Scripts read one name on a line.
fn wants_table(wide: bool, output: &Output) -> bool {
    (wide || std::io::stdout().is_terminal()) && !output.is_json()
}

fn cluster_table(clusters: &[Summary]) -> String {
    let cells = |cluster: &Summary| {
        let details = cluster.details.as_ref();
        let memory =
            details.and_then(|it| it.memory_bytes).map(|bytes| format!("{} MiB", bytes >> 20));
        let expiry = details.and_then(|it| it.expires).map(|time| {
            let left = time.duration_since(Timestamp::now()).try_into().unwrap_or_default();
            format!("in {:#}", HumanDuration(left))
        });
        let directory = details.and_then(|it| it.directory.clone());
        let [memory, expiry, directory] =
            [memory, expiry, directory].map(|cell| cell.unwrap_or_else(|| "-".to_owned()));
        [
            cluster.name.clone(),
            cluster.state.into(),
            cluster.nodes.to_string(),
            memory,
            expiry,
            directory,
        ]
    };
    let heading = ["NAME", "STATE", "NODES", "MEMORY", "EXPIRES", "DIRECTORY"];
    table::render(heading, clusters.iter().map(cells))
}

pub fn node_row(cluster: &Cluster, member: &Member, sleep: Sleep) -> Value {
    let mut row = json!({
        "name": member.name(),
        "cluster": cluster.name,
        "role": member.container.labels.get(labels::ROLE),
        "state": member.container.state,
        "image": member.container.image,
        "addresses": member.addresses(),
    });
    if sleep != Sleep::Awake && member.is_up() {
        row["state"] = sleep.word().into();
    }
    if let Some(engine) = &member.engine_name {
        row["engine"] = json!(engine);
    }
    row
}

fn list(session: &Session, rows: Vec<Value>, output: &Output, if_empty: &str) -> Result<()> {
    if output.is_json() {
        return print_json(&rows);
    }
    if rows.is_empty() {
        session.events.notice(if_empty);
    }
    rows.iter()
        .filter_map(|row| row["name"].as_str())
        .try_for_each(|name| print(format_args!("{name}\n")))
}

fn document(text: &str, output: &Output) -> Result<()> {
    if output.is_json() { print_json(&yaml::documents(text)?.first()) } else { print(text) }
}
