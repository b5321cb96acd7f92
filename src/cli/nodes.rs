//! `create node`, `delete node` and `delete workers`.

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::args::{DeleteVolumes, Drain, Grace, Kubeconfig, Name};
use super::completion;
use super::session::Session;
use crate::base::error::Result;
use crate::config::Role;
use crate::ops::{Request, nodes};

#[derive(clap::Args)]
pub struct CreateArgs {
    #[command(flatten)]
    name: Name,
    /// The role of the new nodes
    #[arg(long, default_value = "worker", value_parser = role())]
    role: Role,
    /// How many to add
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    count: u8,
    /// Their image [default: that of the cluster's other nodes]
    #[arg(long)]
    image: Option<String>,
    /// Which of the cluster's `engines` gets them [default: as for a config]
    #[arg(long, value_name = "NAME")]
    engine: Option<String>,
    #[command(flatten)]
    grace: Grace,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
}

fn role() -> impl TypedValueParser<Value = Role> {
    let named =
        |name: String| Role::ALL.into_iter().find(|role| role.name() == name).ok_or("no such role");
    PossibleValuesParser::new(Role::ALL.map(Role::name)).try_map(named)
}

pub async fn create(session: &Session, args: CreateArgs) -> Result<()> {
    let subject = session.likely_subject(&args.name, &[]).await?;
    let request =
        Request { grace_limit: args.grace.timeout, ..subject.request(args.kubeconfig.path()) };
    let image = args.image.as_deref().filter(|image| !image.is_empty());
    let engine = args.engine.as_deref().filter(|engine| !engine.is_empty());
    let names = nodes::create(&request, args.role, args.count.into(), image, engine).await?;
    session.events.notice(format!("Added {}.", names.join(", ")));
    Ok(())
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    /// As `get nodes` prints them, or without the cluster's name
    #[arg(required = true, value_name = "NODE", add = completion::nodes())]
    nodes: Vec<String>,
    #[command(flatten)]
    name: Name,
    #[command(flatten)]
    drain: Drain,
    #[command(flatten)]
    volumes: DeleteVolumes,
}

pub async fn delete(session: &Session, args: DeleteArgs) -> Result<()> {
    let subject = session.subject(&args.name, &args.nodes).await?;
    let request = Request { drain_limit: args.drain.drain_timeout, ..subject.request(None) };
    nodes::delete(&request, &subject.nodes, args.volumes.get()).await?;
    session.events.notice(format!("Deleted {}.", subject.nodes.join(", ")));
    Ok(())
}

pub async fn delete_workers(session: &Session, name: &Name, volumes: &DeleteVolumes) -> Result<()> {
    let subject = session.subject(name, &[]).await?;
    session.events.notice(
        match nodes::delete_workers(&subject.request(None), volumes.get()).await? {
            false => format!("Nothing to do: cluster {:?} has no workers.", subject.name),
            true => format!("Deleted the workers of cluster {:?}.", subject.name),
        },
    );
    Ok(())
}
