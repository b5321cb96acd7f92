//! What `apply` has to do, and how that is shown.

use std::fmt;

use super::Options;
use crate::actions::local_registry;
use crate::cluster::{Request, preview, shrink};
use crate::config::diff::{self, Diff, Update};
use crate::config::{ClusterSpec, Role};
use crate::error::Result;
use crate::pipeline::Group;

/// What is to be done, in this order.
#[derive(Default)]
pub struct Changes {
    /// Nodes whose making was cut short.
    pub(super) clear: Vec<String>,
    /// The containers of a whole new cluster.
    pub(super) create: Vec<String>,
    pub(super) start: Vec<String>,
    pub(super) balancer: Option<String>,
    pub(super) registries: Vec<String>,
    pub(super) diff: Diff,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.lines().is_empty()
    }

    fn lines(&self) -> Vec<(&'static str, String)> {
        let Diff { api_port, shared, update, add, remove } = &self.diff;
        let mut lines: Vec<_> =
            self.clear.iter().map(|name| ("remove", format!("{name} (unfinished)"))).collect();
        lines.extend(self.create.iter().map(|name| ("create", name.clone())));
        lines.extend(self.start.iter().map(|name| ("start", name.clone())));
        lines.extend(self.balancer.iter().map(|name| ("create", name.clone())));
        lines.extend(self.registries.iter().map(|name| ("start", name.clone())));
        lines.extend(
            api_port.map(|_| {
                ("update", "networking.apiServerPort (restarts its container)".to_owned())
            }),
        );
        lines.extend(shared.iter().map(|field| ("update", (*field).to_owned())));
        lines.extend(update.iter().map(|Update { node, fields, needs_new_container }| {
            let note = if *needs_new_container { " (restarts the node)" } else { "" };
            ("update", format!("{}: {}{note}", node.name, fields.join(", ")))
        }));
        lines.extend(add.iter().map(|node| ("create", node.name.clone())));
        lines.extend(remove.iter().map(|name| ("remove", name.clone())));
        lines
    }
}

impl fmt::Display for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines().iter().try_for_each(|(verb, what)| writeln!(f, "{verb:6} {what}"))
    }
}

pub(super) async fn plan(
    request: &Request<'_>,
    wanted: &ClusterSpec,
    options: Options,
) -> Result<Changes> {
    let cluster = request.cluster().await?;
    let clear: Vec<_> =
        shrink::unfinished(request).await?.iter().map(|m| m.name().to_owned()).collect();
    let current = cluster.spec().await?.without(|node| clear.contains(&node.name));
    let diff = diff::diff(&current, wanted, options.workers_only)?;
    let grown = current.with_nodes(&diff.add)?;
    preview::check(wanted)?;

    let is_ours = |group| !options.workers_only || group == Group::Worker;
    let stopped =
        cluster.members.iter().filter(|member| !member.is_running() && is_ours(member.group));
    let mut start: Vec<_> = stopped.map(|member| member.name().to_owned()).collect();
    // A worker can be removed as it is; other nodes may be needed for the quorum.
    let doomed = |name: &String| diff.remove.contains(name) && is_worker(&current, name);
    start.retain(|name| !clear.contains(name) && !doomed(name));
    let balancer = Some(grown.load_balancer_name()).filter(|name| {
        grown.has_load_balancer() && cluster.member(name).is_none() && is_ours(Group::LoadBalancer)
    });
    let registries = local_registry::missing(request.engine, &wanted.extras).await?;
    Ok(Changes { clear, create: Vec::new(), start, balancer, registries, diff })
}

fn is_worker(spec: &ClusterSpec, name: &str) -> bool {
    spec.node(name).is_some_and(|node| node.role == Role::Worker)
}
