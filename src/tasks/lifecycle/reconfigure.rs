//! Changing the top-level fields of a running cluster.

use crate::config::{ApiProxy, ClusterSpec, Extras};
use crate::error::Result;
use crate::pipeline::Task;
use crate::services::registry;
use crate::state::HostSettings;
use crate::tasks::bootstrap::{api_proxy, kubelet};
use crate::tasks::common::credentials::Authorities;
use crate::tasks::common::existing::Existing;
use crate::tasks::common::machine::Machine;
use crate::tasks::common::{commit, configs, endpoint};
use crate::tasks::env::Env;
use crate::tasks::ids::TaskId::{self, Commit, Configure, Registry, RestartKubelets};

/// The spec is stored last, so the next `apply` repeats what was cut short.
pub async fn reconfigure(env: &Env, spec: &ClusterSpec) -> Result<()> {
    let cluster = env.cluster().await?;
    let old = &cluster.stored().await?;
    let after = &Existing::under(env, cluster, spec.clone(), &[]).await?;
    // A proxy has to be there before anything uses it, and until nothing does.
    let switch = Some(spec.networking.api_proxy).filter(|proxy| *proxy != old.networking.api_proxy);
    if switch == Some(ApiProxy::Shared) {
        endpoint::point_all(after).await?;
    } else if switch.is_some() {
        let running: Vec<_> = after.running().collect();
        env.once(TaskId::ApiProxy, async || api_proxy::load(env, spec, &running).await).await?;
    }
    env.once(Commit, async || commit::files(after, old, spec).await).await?;
    if switch == Some(ApiProxy::PerNode) {
        endpoint::point_all(after).await?;
    }
    if old.extras.cloud_provider.is_some() != spec.extras.cloud_provider.is_some() {
        restart_kubelets(after).await?;
    }
    if old.extras.local_registry != spec.extras.local_registry {
        registry::advertise(after.api().await?, &spec.extras).await?;
    }
    commit::store(env, spec).await
}

async fn restart_kubelets(existing: &Existing<'_>) -> Result<()> {
    let authorities = Authorities::read(existing.control_plane().await?).await?;
    let names: Vec<_> = existing.running().map(Machine::name).collect();
    let tasks =
        [Task::on(&names, Configure), Task::on(&names, RestartKubelets).after_own(&[Configure])];
    let work = async |id, name: &str| match id {
        Configure => configs::rewrite(&existing.spec, existing.machine(name)?, &authorities).await,
        _ => kubelet::configure(existing.machine(name)?).await,
    };
    existing.env.run(tasks, work).await.map(drop)
}

pub async fn start_registries(env: &Env, extras: &Extras, host: &HostSettings) -> Result<()> {
    let setup = registry::Setup {
        engine: &env.engine,
        extras,
        host,
        events: env.events(),
        progress: env.progress(Registry),
    };
    env.once(Registry, async || registry::start(&setup).await).await
}
