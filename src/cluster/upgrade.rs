//! Moving a cluster to another node image.

use std::sync::Arc;

use super::{Request, access, power, shrink};
use crate::actions::release::Release;
use crate::actions::{Context, credentials, drain, endpoint, upgrade};
use crate::config::{ClusterSpec, Role};
use crate::error::{Hint, Result, unless_interrupted};
use crate::image;
use crate::pipeline::Action;

/// Returns how many nodes it moved. Run again after a failure, it goes on where it was.
pub async fn upgrade(
    request: &Request<'_>,
    image: &str,
    progress: &image::Progress,
) -> Result<usize> {
    request
        .change(async || {
            let spec = request.spec().await?;
            let opening = Release::open(request.engine, &spec, image, progress);
            let release = unless_interrupted(&request.executor.interrupt, opening).await?;
            let result = Upgrade { request, release: &release }.run().await;
            release.close().await;
            result
        })
        .await
}

struct Upgrade<'a> {
    request: &'a Request<'a>,
    release: &'a Arc<Release>,
}

impl Upgrade<'_> {
    async fn context(&self, spec: &ClusterSpec, names: &[&str]) -> Result<Context> {
        let cx = self.request.context(spec, names).await?;
        cx.aim_at(self.release);
        Ok(cx)
    }

    async fn step(
        &self,
        spec: &ClusterSpec,
        names: &[&str],
        actions: &[Action<Context>],
    ) -> Result<()> {
        self.request.run(&self.context(spec, names).await?, actions).await
    }

    async fn run(&self) -> Result<usize> {
        let request = self.request;
        upgrade::check(&self.context(&request.spec().await?, &[]).await?).await?;
        // Every node has to take part, and an earlier try may have left one stopped.
        power::start_locked(request, &[], None).await?;
        shrink::clear_unfinished(request).await?;
        request.settle(&[]).await?;

        let cluster = request.cluster().await?;
        let due =
            cluster.nodes().filter(|member| member.container.image_id != self.release.image_id);
        let due: Vec<_> = due.map(|member| member.name()).collect();
        if due.is_empty() {
            return Ok(0);
        }
        let again = "the same command goes on from where this one stopped";
        self.roll(request.spec().await?, &due).await.hint(again)?;
        // kubeadm has renewed the admin's certificate.
        access::refresh(request.engine, &request.cluster().await?, request.kubeconfig).await?;
        Ok(due.len())
    }

    async fn roll(&self, mut spec: ClusterSpec, due: &[&str]) -> Result<()> {
        let (request, version) = (self.request, &self.release.version);
        let events = &request.executor.events;
        self.step(&spec, due, &[credentials::adopt, upgrade::prepare]).await?;
        for name in due
            .iter()
            .filter(|name| spec.node(name).is_some_and(|node| node.role == Role::ControlPlane))
        {
            if upgrade::components_are_due(&self.context(&spec, &[]).await?, name).await? {
                events.notice(format!("Taking the components of {name} to v{version} ..."));
                self.step(&spec, &[name], &[upgrade::components]).await?;
                request.settle(&[]).await?;
            }
        }
        self.step(&spec, due, &[upgrade::addons]).await?;
        // kubeadm has pointed kube-proxy past the nodes' own proxies.
        endpoint::converge_objects(&self.context(&spec, &[]).await?).await?;
        for name in due {
            events.notice(format!("Moving {name} to {} ...", self.release.image));
            for node in spec.nodes.iter_mut().filter(|node| node.name == *name) {
                node.image = Some(self.release.image.clone());
            }
            self.step(&spec, &[name], &[drain::replaceable_pods, upgrade::node]).await?;
            request.store(&spec).await?;
            request.settle(&[]).await?;
        }
        Ok(())
    }
}
