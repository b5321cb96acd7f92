//! Trying out an overlay between a config's engines, with a small container on each.

use futures::future::{join_all, try_join_all};
use tokio_util::sync::CancellationToken;

use super::finding::{Finding, Verdict};
use super::swarm::PORTS;
use crate::base::deadline;
use crate::base::error::{Result, message, unless_interrupted, with_cleanup};
use crate::config::{ClusterSpec, EngineSpec};
use crate::engine::{ContainerSpec, Engine};
use crate::node::Node;
use crate::ops::delete;
use crate::provision::haproxy;
use crate::state::{Roster, labels};
use crate::{image, render};

pub(super) async fn check(
    own: &Engine,
    spec: &ClusterSpec,
    interrupt: &CancellationToken,
) -> Finding {
    let image = image::ensure_haproxy(own, &spec.extras, &image::silent()).await;
    let image = match image {
        Ok(image) => image,
        Err(error) => {
            let text = format!("there is no image to try it with: {}", message(&error));
            return Finding::new("overlay", Verdict::Skipped, text);
        }
    };
    // As a cluster without nodes, it can be found and deleted even if this command is killed.
    let id = format!("{:08x}", rand::random::<u32>());
    let roster = Roster {
        cluster: format!("doctor-{id}"),
        network: Roster::network_of(&id),
        engines: spec.engines.clone(),
    };
    let encrypted = spec.networking.encrypt_overlay;
    let tried = async {
        roster.establish(own, encrypted).await?;
        let start = |engine| start(own, &roster, engine, &image);
        let started = join_all(roster.engines.iter().map(start)).await;
        let probes = started.into_iter().collect::<Result<Vec<_>>>()?;
        unless_interrupted(interrupt, gaps(&roster, &probes)).await
    };
    let tried = tried.await;
    match with_cleanup(tried, delete::sweep(own, &roster.cluster, false).await.map(drop)) {
        Ok(gaps) if gaps.is_empty() => {
            Finding::new("overlay", Verdict::Ok, "full-size packets pass between all engines")
        }
        Ok(gaps) => {
            let esp = if encrypted { ", and IP protocol 50," } else { "" };
            let kernel = match encrypted {
                true => "; where a kernel has no IPsec (ESP), only `encryptOverlay: false` works",
                false => "",
            };
            let text = format!("full-size packets do not pass {}", gaps.join(", "));
            Finding::new("overlay", Verdict::Error, text).fix(format!(
                "open {PORTS}{esp} between the machines; if their link has an MTU below 1500, set \
                 `mtu` in each daemon.json{kernel}"
            ))
        }
        Err(error) => Finding::of_error("overlay", &error),
    }
}

fn probe_name(roster: &Roster, engine: &EngineSpec) -> String {
    format!("{}-{}", roster.cluster, engine.name.replace('.', "-"))
}

async fn start(own: &Engine, roster: &Roster, on: &EngineSpec, image: &str) -> Result<Node> {
    let engine = own.peer(on).await?;
    let container = ContainerSpec {
        name: probe_name(roster, on),
        image: image::share(own, image, &engine, &image::silent()).await?,
        labels: [(labels::HELPER.to_owned(), roster.cluster.clone())].into(),
        network: Some(roster.network.clone()),
        ..ContainerSpec::default()
    };
    let id = engine.create_container(&container).await?;
    let probe = Node::new(engine.clone(), id, container.name);
    let peers: Vec<_> = roster.engines.iter().map(|other| probe_name(roster, other)).collect();
    haproxy::write_config(&probe, &render::haproxy::overlay_check(&peers)?).await?;
    engine.start(probe.id()).await.map(|()| probe)
}

/// Returns the directions in which packets do not pass, each as "from a to b".
async fn gaps(roster: &Roster, probes: &[Node]) -> Result<Vec<String>> {
    let reaches = async |from: &Node, to: &Node, seconds| {
        let line = format!("peers/{} succeeded", to.name());
        let is_it = |text: &str| text.contains(&line);
        from.engine().await_log_line(from.id(), is_it, deadline::secs(seconds)).await
    };
    // One that cannot even reach itself says nothing about the way between the machines.
    try_join_all(probes.iter().map(|probe| reaches(probe, probe, 30))).await?;
    let named = || roster.engines.iter().map(|engine| &engine.name).zip(probes);
    let gap = async |((a, from), (b, to))| {
        reaches(from, to, 15).await.err().map(|_| format!("from {a} to {b}"))
    };
    let pairs = named().flat_map(|from| named().map(move |to| (from, to)));
    Ok(join_all(pairs.map(gap)).await.into_iter().flatten().collect())
}
