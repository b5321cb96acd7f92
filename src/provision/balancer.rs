//! haproxy in front of the control planes.

use super::containers::Draft;
use super::existing::Existing;
use super::launch::{Contents, Site};
use super::{Env, haproxy};
use crate::base::error::Result;
use crate::config::ClusterSpec;
use crate::engine::{Container, Engine};
use crate::node::Node;
use crate::pipeline::Task;
use crate::state::{Cluster, Group};
use crate::{image, render};

pub async fn configure(balancer: &Node, spec: &ClusterSpec) -> Result<()> {
    haproxy::write_config(balancer, &render::haproxy::balancer(spec, None)?).await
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

/// Gets haproxy's image onto the load balancer's engine, and returns its name.
pub async fn ensure_image(env: &Env, spec: &ClusterSpec) -> Result<String> {
    let engine = env.engine_of(spec, &spec.load_balancer_name()).await?;
    let progress = env.progress();
    let image = image::ensure_haproxy(&env.engine, &spec.extras, &progress).await?;
    image::share(&env.engine, &image, &engine, &progress).await
}

/// A new load balancer's contents.
pub struct Balancer<'a> {
    pub spec: &'a ClusterSpec,
    /// The container whose published port it takes over.
    pub predecessor: Option<&'a Container>,
}

impl Contents for Balancer<'_> {
    type Filled = ();

    fn edit_container(&self, _: &Engine, draft: &mut Draft) {
        self.predecessor.iter().for_each(|old| draft.keep_ports(old, &[]));
    }

    async fn fill(&self, node: &Node) -> Result<()> {
        configure(node, self.spec).await
    }
}

/// Makes the load balancer of an existing cluster, without starting it.
pub async fn create(env: &Env) -> Result<()> {
    let existing = Existing::read(env, &[]).await?;
    let spec = &existing.spec;
    // In a cluster that had none, it takes over the port that kubeconfigs name.
    let sole = &existing.cluster.control_plane()?.container;
    let contents = Balancer { spec, predecessor: (!spec.has_load_balancer()).then_some(sole) };
    let create = async || {
        let image = ensure_image(env, spec).await?;
        let site = Site::open(env, spec, existing.host()?).await?;
        site.create(&spec.load_balancer_name(), &image, &contents).await.map(drop)
    };
    env.once(Task::new("load-balancer", "Making the load balancer").within(3600), create).await
}
