//! Making a cluster match a config.

use std::fmt;

use super::{Request, create, delete, grow, power, shrink};
use crate::actions::{self, api_proxy, credentials, endpoint, managed, reconfigure, replace};
use crate::config::diff::{self, Diff, Update};
use crate::config::{ApiProxy, ClusterSpec, NodeSpec, Role};
use crate::error::{Hint, Result, eyre};
use crate::pipeline::Group;
use crate::state::{Cluster, Lock};

#[derive(Clone, Copy)]
pub struct Options {
    pub dry_run: bool,
    pub workers_only: bool,
    pub prune: bool,
}

/// What is to be done, in this order.
#[derive(Default)]
pub struct Changes {
    /// Nodes whose making was cut short.
    clear: Vec<String>,
    /// The containers of a whole new cluster.
    create: Vec<String>,
    start: Vec<String>,
    balancer: Option<String>,
    diff: Diff,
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

/// Calls `show` before anything is touched.
pub async fn apply(
    request: &Request<'_>,
    wanted: ClusterSpec,
    options: Options,
    show: impl Fn(&Changes) -> Result<()>,
) -> Result<Changes> {
    let cluster = Cluster::find(request.engine, request.name).await?;
    let mut exists = false;
    if let Some(cluster) = &cluster {
        cluster.ensure_ours()?;
        let unfinished = shrink::unfinished(request).await?;
        let finished = cluster.nodes().count() - unfinished.len();
        exists = finished > 0 || !cluster.replaced.is_empty();
    }
    if !exists {
        return anew(request, wanted, cluster, options, show).await;
    }
    let decide = async || {
        let mut wanted = wanted.clone();
        wanted.extras.fill_stored(&request.spec().await?.extras)?;
        let changes = plan(request, &wanted, options).await?;
        show(&changes)?;
        if !changes.diff.remove.is_empty() && !options.prune {
            return Err(eyre!("the config lacks {}", changes.diff.remove.join(", "))
                .hint("--prune removes such nodes, with the data on them"));
        }
        Ok((changes, wanted))
    };
    if options.dry_run {
        return Ok(decide().await?.0);
    }
    request
        .change(async || {
            let (changes, wanted) = decide().await?;
            if changes.is_empty() {
                request.lift_cordons().await;
            } else {
                converge(request, &changes, &wanted, options).await?;
            }
            Ok(changes)
        })
        .await
}

async fn anew(
    request: &Request<'_>,
    wanted: ClusterSpec,
    remains: Option<Cluster>,
    options: Options,
    show: impl Fn(&Changes) -> Result<()>,
) -> Result<Changes> {
    if options.workers_only {
        return Err(eyre!("cluster {:?} has no control plane for workers to join", request.name)
            .hint("leave out --workers-only to create it"));
    }
    Lock::ensure_free(request.engine, request.name).await?;
    let remains: Vec<_> = remains.iter().flat_map(Cluster::containers).cloned().collect();
    let changes = Changes {
        clear: remains.iter().map(|container| container.name.clone()).collect(),
        create: actions::targets(&wanted).into_iter().map(|target| target.name).collect(),
        ..Changes::default()
    };
    show(&changes)?;
    if options.dry_run {
        return Ok(changes);
    }
    // The holder of the lock may have finished since the nodes were looked at.
    if !remains.is_empty()
        && shrink::unfinished(request).await?.len() < request.cluster().await?.nodes().count()
    {
        return Err(eyre!("another kindrs command has just created cluster {:?}", request.name)
            .hint("try again"));
    }
    delete::containers(request.engine, &remains).await?;
    let how = create::Options { wait: None, retain: false, kubeconfig: request.kubeconfig };
    match create::create(request.engine, request.executor, wanted, &how).await? {
        create::Created::Usable(_) => Ok(changes),
        create::Created::WaitExpired(error) => Err(error),
    }
}

async fn plan(request: &Request<'_>, wanted: &ClusterSpec, options: Options) -> Result<Changes> {
    let cluster = request.cluster().await?;
    let clear: Vec<_> =
        shrink::unfinished(request).await?.iter().map(|m| m.name().to_owned()).collect();
    let current = cluster.spec().await?.without(|node| clear.contains(&node.name));
    let diff = diff::diff(&current, wanted, options.workers_only)?;
    let grown = current.with_nodes(&diff.add)?;
    super::preview::check(wanted)?;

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
    Ok(Changes { clear, create: Vec::new(), start, balancer, diff })
}

fn is_worker(spec: &ClusterSpec, name: &str) -> bool {
    spec.node(name).is_some_and(|node| node.role == Role::Worker)
}

async fn converge(
    request: &Request<'_>,
    changes: &Changes,
    wanted: &ClusterSpec,
    options: Options,
) -> Result<()> {
    let Diff { api_port, shared, update, add, remove } = &changes.diff;
    let spec = request.spec().await?;
    let lost_balancer = changes.balancer.is_some() && spec.has_load_balancer();
    if !changes.start.is_empty() {
        let wait = lost_balancer.then_some(std::time::Duration::ZERO);
        power::start_locked(request, &changes.start, wait).await?;
    }
    if lost_balancer {
        grow::ensure_balancer(request, &[]).await?;
    }
    shrink::clear_unfinished(request).await?;
    let unready = request.require_api().await?;
    let mut spec = request.spec().await?;

    let front = spec.endpoint_host();
    let mut restarting: Vec<_> =
        update.iter().filter(|u| u.needs_new_container).map(|u| u.node.name.as_str()).collect();
    restarting.extend((api_port.is_some() || changes.balancer.is_some()).then_some(front.as_str()));
    if !restarting.is_empty() {
        request
            .run(&request.context(&spec, &restarting).await?, &[actions::power::check_durable])
            .await?;
    }
    if let Some(port) = api_port {
        spec.networking.api_server_port = *port;
        replace(request, &spec, &front, &unready).await?;
    }
    for Update { node, needs_new_container, .. } in update {
        let set = |spec: &mut ClusterSpec, node: NodeSpec| {
            spec.nodes
                .iter_mut()
                .filter(|old| old.name == node.name)
                .for_each(|old| *old = node.clone());
        };
        // The labels are recorded only once they are set.
        if let Some(old) = spec.node(&node.name).filter(|_| *needs_new_container) {
            let container = NodeSpec {
                mounts: node.mounts.clone(),
                ports: node.ports.clone(),
                resources: node.resources,
                ..old.clone()
            };
            set(&mut spec, container);
            replace(request, &spec, &node.name, &unready).await?;
        }
        set(&mut spec, node.clone());
        request.commit(&spec).await?;
    }
    if !shared.is_empty() {
        spec = share(request, spec, wanted, &unready).await?;
    }
    if options.workers_only && !add.is_empty() {
        spec.stay_schedulable();
    }
    grow::add(request, spec, add, &unready).await?;
    shrink::remove(request, remove).await
}

/// Takes over the top-level fields that can change in place.
async fn share(
    request: &Request<'_>,
    old: ClusterSpec,
    wanted: &ClusterSpec,
    unready: &[String],
) -> Result<ClusterSpec> {
    let mut spec = ClusterSpec { extras: wanted.extras.clone(), ..old.clone() };
    spec.networking.api_proxy = wanted.networking.api_proxy;
    let cluster = request.cluster().await?;
    let names: Vec<_> =
        cluster.nodes().filter(|member| member.is_running()).map(|member| member.name()).collect();
    let (before, after) =
        (request.context(&old, &names).await?, request.context(&spec, &names).await?);
    // A proxy has to be there before anything uses it, and until nothing does.
    let switch = Some(spec.networking.api_proxy).filter(|proxy| *proxy != old.networking.api_proxy);
    if switch == Some(ApiProxy::Shared) {
        request.run(&after, &[endpoint::tasks]).await?;
    } else if switch.is_some() {
        request.run(&after, &[api_proxy::retrofit]).await?;
    }
    managed::converge(&before, &spec).await?;
    if switch == Some(ApiProxy::PerNode) {
        request.run(&after, &[endpoint::tasks]).await?;
    }
    if old.extras.cloud_provider.is_some() != spec.extras.cloud_provider.is_some() {
        request.run(&after, &[credentials::adopt, reconfigure::kubelets]).await?;
    }
    request.store(&spec).await?;
    request.settle(unready).await?;
    Ok(spec)
}

async fn replace(
    request: &Request<'_>,
    spec: &ClusterSpec,
    name: &str,
    unready: &[String],
) -> Result<()> {
    request.run(&request.context(spec, &[name]).await?, &[replace::tasks]).await?;
    request.store(spec).await?;
    request.settle(unready).await
}
