//! haproxy in front of the control planes.

use super::containers::{self, Placement};
use super::existing::Existing;
use super::ids::TaskId;
use super::{Env, haproxy};
use crate::base::error::Result;
use crate::config::ClusterSpec;
use crate::node::Node;
use crate::state::{Cluster, Group};
use crate::{image, render};

pub async fn configure(balancer: &Node, spec: &ClusterSpec) -> Result<()> {
    haproxy::write_config(balancer, &render::haproxy::balancer(spec)?).await
}

/// Points the cluster's load balancer, if it has one, at the control planes of `spec`.
pub async fn reload(cluster: &Cluster, spec: &ClusterSpec) -> Result<()> {
    let Some(balancer) = cluster.group(Group::LoadBalancer).next() else { return Ok(()) };
    configure(&balancer.node, spec).await?;
    if balancer.is_running() {
        haproxy::reread_config(&balancer.node).await?;
    }
    Ok(())
}

/// On the load balancer's engine.
pub async fn ensure_image(env: &Env, spec: &ClusterSpec, task: TaskId) -> Result<String> {
    let (engine, progress) =
        (env.engine_of(spec, &spec.load_balancer_name()).await?, env.progress(task));
    let image = image::ensure_haproxy(&env.engine, &spec.extras, &progress).await?;
    image::share(&env.engine, &image, &engine, &progress).await
}

/// Makes the load balancer of an existing cluster, without starting it.
pub async fn create(env: &Env) -> Result<()> {
    let existing = Existing::read(env, &[]).await?;
    let (spec, host) = (&existing.spec, &existing.host()?);
    let create = async || {
        let image = ensure_image(env, spec, TaskId::CreateBalancer).await?;
        let subnets = &containers::network(env, spec, host).await?.subnets;
        let mut draft =
            containers::load_balancer(spec, &image, &Placement { host, subnets, run: &env.run });
        // In a cluster that had none, it takes over the port that kubeconfigs name.
        if !spec.has_load_balancer() {
            draft.keep_ports(&existing.cluster.control_plane()?.container, &[]);
        }
        configure(&draft.create(existing.cluster.primary_engine()?).await?, spec).await
    };
    env.once(TaskId::CreateBalancer, create).await
}
