//! Creating a cluster.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{access, change, delete, doctor, logs};
use crate::actions::{
    self, Context, addons, api_proxy, balancer, control_plane, credentials, join, kubeadm,
    local_registry, nodes, pod_ranges, prepare, ready,
};
use crate::config::{ApiProxy, ClusterSpec, Extras, Loaded};
use crate::engine::Engine;
use crate::error::{Hint, Report, Result, WrapErr, message};
use crate::kubeconfig;
use crate::pipeline::{Action, Events, Executor, Plan, Timings};
use crate::state::{Cluster, Member, labels};

pub struct Options<'a> {
    /// The bound on the wait for a usable cluster; zero ends the command once all nodes have joined.
    pub wait: Option<Duration>,
    /// Keep the containers of a failed attempt.
    pub retain: bool,
    pub kubeconfig: Option<&'a Path>,
    /// Where the logs of a failed attempt go, if not to a temporary directory.
    pub logs: Option<&'a Path>,
}

/// Either way the cluster exists and the kubeconfig has its entry.
pub enum Created {
    Usable(Timings),
    WaitExpired(Report),
}

pub fn for_engine(
    Loaded { mut spec, states_api_address, .. }: Loaded,
    engine: &Engine,
) -> ClusterSpec {
    // Another machine's loopback is of no use to this one.
    if engine.remote_host().is_some() && !states_api_address {
        spec.networking.api_server_address = Ipv4Addr::UNSPECIFIED.into();
    }
    spec
}

/// Each action says what its tasks wait for; the order here only has to be a possible one.
pub(super) fn plan(spec: &ClusterSpec, wait: Option<Duration>) -> Result<Plan<Context>> {
    let mut actions: Vec<Action<Context>> = vec![
        prepare::tasks,       // images, network
        prepare::lock,        // no other command touches this name
        nodes::tasks,         // containers, booted as far as containerd
        credentials::tasks,   // CAs and RSA keys
        balancer::tasks,      // haproxy, with two or more control planes
        pod_ranges::tasks,    // each node's share of the pod subnet
        kubeadm::tasks,       // each node's kubeadm config and credentials
        control_plane::first, // etcd on all at once, and the first API server
        join::tasks,          // kubelets register
        control_plane::rest,  // controllers, and the other API servers
        addons::tasks,        // kube-proxy, CoreDNS, pod network, storage
    ];
    if spec.networking.api_proxy == ApiProxy::PerNode {
        actions.push(api_proxy::tasks);
    }
    if spec.extras.local_registry.is_some() {
        actions.push(local_registry::tasks);
    }
    if wait != Some(Duration::ZERO) {
        actions.push(ready::tasks);
    }
    Plan::new(&actions::targets(spec), &actions)
}

/// What follows the wait, whether or not that ran out.
pub(super) fn last(spec: &ClusterSpec) -> Result<Plan<Context>> {
    Plan::new(&actions::targets(spec), &[control_plane::standbys])
}

pub async fn create(
    engine: &Engine,
    executor: &Executor,
    mut spec: ClusterSpec,
    options: &Options<'_>,
) -> Result<Created> {
    spec.extras.fill_stored(&Extras::default())?;
    check(engine, &executor.events, &spec, options).await?;
    let plan = plan(&spec, options.wait)?;
    let mut cx = Context::new(engine.clone(), spec, executor.events.clone());
    cx.reserve_service_addresses().await?;
    cx.wait = options.wait.unwrap_or(cx.wait);
    let run = async {
        let created = match executor.run(&plan, &cx).await {
            Ok(timings) => Created::Usable(timings),
            Err(error) if cx.wait_expired.get().is_some() => Created::WaitExpired(error),
            Err(error) => return Err(error),
        };
        executor.run(&last(&cx.spec)?, &cx).await?;
        Ok(created)
    };
    let created = match run.await {
        Ok(created) => created,
        Err(error) => {
            let error = roll_back(&cx, executor, error, options).await;
            cx.unlock().await;
            return Err(error);
        }
    };
    let finished = async {
        let cluster = Cluster::open(engine, cx.spec.name.as_str()).await?;
        change::finish(engine, &cluster, |_| true).await.map(|()| cluster)
    };
    let finished = finished.await;
    let export = async { publish(engine, &finished?, options.kubeconfig).await };
    tokio::join!(export, cx.unlock()).0.map(|()| created)
}

/// Everything that can be refused before anything is made.
async fn check(
    engine: &Engine,
    events: &Events,
    spec: &ClusterSpec,
    options: &Options<'_>,
) -> Result<()> {
    let name = spec.name.as_str();
    Cluster::ensure_absent(engine, name).await?;
    kubeconfig::check(options.kubeconfig)?;
    super::preview::check(spec)?;
    doctor::preflight(engine, spec, events).await?;
    let address = spec.networking.api_server_address;
    if !address.is_loopback() {
        events.warn(format!(
            "the API server listens on {address}, where other machines can reach it"
        ));
    }
    Ok(())
}

async fn publish(engine: &Engine, cluster: &Cluster, kubeconfig: Option<&Path>) -> Result<()> {
    let (exported, name) =
        (access::export(engine, cluster, false, kubeconfig).await, &cluster.name);
    exported
        .map(drop)
        .wrap_err("the cluster is up, but its kubeconfig was not written")
        .hint(format!("once that is fixed, run `kindrs export kubeconfig --name {name}`"))
}

/// Removes what this run made, and only that: another may have won a race for the name.
async fn roll_back(
    cx: &Context,
    executor: &Executor,
    mut error: Report,
    options: &Options<'_>,
) -> Report {
    let (name, retain) = (&cx.spec.name, options.retain);
    let remove = format!("`kindrs delete cluster --name {name}`");
    if !retain
        && let Some(Some(dir)) =
            executor.interrupt.run_until_cancelled(save_logs(cx, options.logs)).await
    {
        error = error.hint(format!("the nodes' logs are in {}", dir.display()));
    }
    let cleanup = async {
        let made = cx.engine.list_containers(labels::RUN, Some(&cx.run)).await?;
        if !retain {
            delete::containers(&cx.engine, &made).await?;
        }
        Result::<_>::Ok(made.len())
    };
    match cleanup.await {
        Ok(0) => error,
        Ok(_) if retain => error.hint(format!(
            "the nodes were kept: collect their logs with `kindrs export logs --name {name}`, and \
             remove them with {remove}"
        )),
        Ok(_) => error.hint("the nodes were removed; --retain keeps them for inspection"),
        Err(failure) => {
            error.hint(format!("some containers are left ({}); run {remove}", message(&failure)))
        }
    }
}

async fn save_logs(cx: &Context, dir: Option<&Path>) -> Option<PathBuf> {
    let cluster = Cluster::find(&cx.engine, cx.spec.name.as_str()).await.ok()??;
    let has_logs =
        |m: &&Member| m.container.labels.get(labels::RUN) == Some(&cx.run) && !m.never_started();
    let nodes: Vec<_> = cluster.nodes().filter(has_logs).map(|m| m.node.clone()).collect();
    if nodes.is_empty() {
        return None;
    }
    logs::salvage(&cx.engine, &nodes, dir).await.ok()
}
