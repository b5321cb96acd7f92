//! `delete`.

use super::args::{DeleteVolumes, Kubeconfig, Name};
use super::persona::Persona;
use super::session::Session;
use super::{completion, images, nodes, ports, snapshot};
use crate::base::error::{Hint, Result, WrapErr, combine, ensure, eyre, message};
use crate::engine::Engine;
use crate::ops::delete::delete;
use crate::ops::registries;
use crate::state::Cluster;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Delete a cluster, its volumes and its kubeconfig entry; a missing cluster is no error
    Cluster {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        kubeconfig: Kubeconfig,
    },
    /// Drain nodes and remove them
    #[command(alias = "nodes")]
    Node(nodes::DeleteArgs),
    /// Remove every worker
    Workers {
        #[command(flatten)]
        name: Name,
        #[command(flatten)]
        volumes: DeleteVolumes,
    },
    /// Remove images from nodes, unless a pod runs them; a missing one is no error
    #[command(alias = "images")]
    Image(images::DeleteArgs),
    /// Close a port that `create port` published
    Port(ports::DeleteArgs),
    /// Delete a snapshot; a missing one is no error
    Snapshot(snapshot::Which),
    /// Delete a local registry or a pull-through cache, with its images
    Registry {
        /// As `get registries` prints it, such as localhost:5001 or docker.io
        registry: String,
    },
    /// Delete several clusters
    Clusters {
        /// The clusters to delete
        #[arg(value_name = "NAME", add = completion::clusters())]
        names: Vec<String>,
        /// Delete every cluster on the engine
        #[arg(short = 'A', long)]
        all: bool,
        #[command(flatten)]
        kubeconfig: Kubeconfig,
    },
}

pub async fn run(session: &Session, command: Command) -> Result<()> {
    match command {
        Command::Cluster { name, kubeconfig } => {
            let engine = session.engine().await?;
            let other = session.only_cluster(&engine, &name).await;
            delete_cluster(session, &engine, &session.name(&name)?, &kubeconfig).await?;
            if let Ok(Some(only)) = other {
                session.events.notice(format!(
                    "Hint: the only cluster is {only:?}; `kindrs delete cluster --name {only}` deletes it"
                ));
            }
            Ok(())
        }
        Command::Node(args) => nodes::delete(session, args).await,
        Command::Image(args) => images::delete(session, args).await,
        Command::Port(args) => ports::delete(session, args).await,
        Command::Snapshot(which) => snapshot::delete(session, which).await,
        Command::Registry { registry } => {
            let engine = session.engine().await?;
            session.interrupts.defer();
            registries::delete(&engine, &registry).await?;
            session.events.notice(format!("Deleted the registry {registry}."));
            Ok(())
        }
        Command::Workers { name, volumes } => nodes::delete_workers(session, &name, &volumes).await,
        Command::Clusters { names, all: false, .. } if names.is_empty() => {
            Err(eyre!("no cluster was named").hint("name the clusters to delete, or pass --all"))
        }
        Command::Clusters { mut names, all, kubeconfig } => {
            let engine = session.engine().await?;
            if all {
                names = Cluster::names(&engine).await?;
            }
            let mut errors = Vec::new();
            for name in &names {
                errors.extend(delete_cluster(session, &engine, name, &kubeconfig).await.err());
            }
            if session.persona == Persona::Kind {
                errors.drain(..).for_each(|error| session.events.warn(message(&error)));
            }
            combine(errors)
        }
    }
}

async fn delete_cluster(
    session: &Session,
    engine: &Engine,
    name: &str,
    kubeconfig: &Kubeconfig,
) -> Result<()> {
    // Half a cluster is of use to nobody, so only the next one is spared.
    ensure!(!session.interrupts.defer().is_cancelled(), "interrupted before cluster {name:?}");
    session.events.notice(format!("Deleting cluster {name:?} ..."));
    let removed = delete(engine, name, kubeconfig.path()).await;
    session.events.notice(
        match removed.wrap_err_with(|| format!("cannot delete cluster {name:?}"))? {
            nodes if nodes.is_empty() => format!("There is no cluster named {name:?}."),
            nodes => format!("Deleted nodes: {}", nodes.join(", ")),
        },
    );
    Ok(())
}
