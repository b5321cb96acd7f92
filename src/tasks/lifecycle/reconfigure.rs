//! Changing the top-level fields of a running cluster.

use super::upgrade::edits::change_kubelet_flags;
use crate::addons::{api_proxy, ingress, optional, registry};
use crate::base::error::{Result, with_cleanup};
use crate::config::{ApiProxy, ClusterSpec};
use crate::pipeline::Task;
use crate::provision::credentials::Authorities;
use crate::provision::existing::Existing;
use crate::provision::kubeadm_node::KubeadmNode;
use crate::provision::{Env, endpoint};
use crate::render::optional::Addon;
use crate::tasks::commit;

/// The spec is stored last, so the next `apply` repeats what was cut short.
pub async fn reconfigure(env: &Env, spec: &ClusterSpec) -> Result<()> {
    let cluster = env.cluster().await?;
    let old = &cluster.stored().await?;
    let after = &Existing::under(env, cluster, spec.clone(), &[]).await?;
    // First, as a port or a name that is taken is the likeliest failure.
    if let Err(error) = switch_addons(after, old, spec).await {
        return with_cleanup(Err(error), switch_addons(after, spec, old).await);
    }
    // A proxy has to be there before anything uses it, and until nothing does.
    let switch = Some(spec.networking.api_proxy).filter(|proxy| *proxy != old.networking.api_proxy);
    if switch == Some(ApiProxy::Shared) {
        endpoint::point_all(after).await?;
    } else if switch.is_some() {
        let running: Vec<_> = after.running().collect();
        env.once(api_proxy::task(), async || api_proxy::load(env, spec, &running).await).await?;
    }
    env.once(commit::task(), async || commit::files(after, old, spec).await).await?;
    if switch == Some(ApiProxy::PerNode) {
        endpoint::point_all(after).await?;
    }
    if old.extras.cloud_provider.is_some() != spec.extras.cloud_provider.is_some() {
        restart_kubelets(after).await?;
    }
    if old.extras.local_registry != spec.extras.local_registry {
        registry::advertise(after.api().await?, &spec.extras).await?;
    }
    commit::store(env, spec).await?;
    if spec.extras.ingress.is_some() && old.extras.ingress != spec.extras.ingress {
        let planes = after.running_control_planes();
        env.once(ingress::wait_task(), async || ingress::await_serving(env, spec, &planes).await)
            .await?;
    }
    Ok(())
}

async fn switch_addons(
    existing: &Existing<'_>,
    old: &ClusterSpec,
    new: &ClusterSpec,
) -> Result<()> {
    let env = existing.env;
    let had = old.extras.ingress;
    let has = new.extras.ingress;
    let only_in = |one: &ClusterSpec, other: &ClusterSpec| -> Vec<_> {
        Addon::ALL
            .into_iter()
            .filter(|addon| addon.is_in(&one.extras) && !addon.is_in(&other.extras))
            .collect()
    };
    if had.is_none() && has.is_some() {
        let planes = existing.running_control_planes();
        env.once(ingress::load_task(), async || ingress::load_image(env, new, &planes).await)
            .await?;
    }
    for addon in only_in(new, old) {
        optional::install(addon, existing.control_plane().await?, env.events()).await?;
    }
    if had != has {
        ingress::publish(env, new, Some(existing.api().await?)).await?;
    }
    for addon in only_in(old, new) {
        optional::remove(addon, existing.control_plane().await?).await?;
    }
    Ok(())
}

async fn restart_kubelets(existing: &Existing<'_>) -> Result<()> {
    let authorities = Authorities::read(existing.control_plane().await?).await?;
    let names: Vec<_> = existing.running().map(KubeadmNode::name).collect();
    let change = async |name: &str| {
        change_kubelet_flags(&existing.spec, existing.machine(name)?, &authorities).await
    };
    existing.env.each(Task::new("kubelet", "Restarting kubelets"), &names, change).await
}
