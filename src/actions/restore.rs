//! Making a cluster's containers from a snapshot, while the ones that they replace stop.

use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;
use tokio_util::sync::CancellationToken;

use super::host::HostSettings;
use super::nodes::{BOOT, CONTAINER};
use super::{
    Context, Task, balancer, containers, control_plane, etcd_nodes, kubeadm, managed, node_files,
    nodes, power, prepare, ready,
};
use crate::error::Result;
use crate::node::{Files, Node};
use crate::pipeline::Selector::All;
use crate::snapshot::Snapshot;
use crate::state::{Member, UNFINISHED, stored};
use crate::{deadline, image};

pub(super) struct Restoring {
    snapshot: Snapshot,
    /// As they were before they were set aside.
    previous: Vec<Member>,
    /// Cancelled once those have given up their ports and addresses.
    vacated: CancellationToken,
}

impl Context {
    pub fn restore(&mut self, snapshot: Snapshot, previous: Vec<Member>) {
        if let Some(first) = previous.first() {
            self.host = HostSettings::of(&first.container);
        }
        self.restoring.fill(Restoring { snapshot, previous, vacated: CancellationToken::new() });
    }
}

pub fn tasks() -> Vec<Task> {
    vec![
        Task::once("vacate", "Stopping the current containers", |cx| vacate(cx).boxed()).waits(),
        Task::once(prepare::NETWORK, "Ensuring the network", |cx| prepare::network(cx).boxed()),
        Task::on(All, CONTAINER, "Restoring containers", |cx, n| launch(cx, n).boxed())
            .after(&[prepare::NETWORK])
            .deadline(deadline::secs(3600)),
        nodes::booting(),
        etcd_nodes::await_health().after(&[CONTAINER]).after_own(&[BOOT]),
        power::await_apis().after(&[CONTAINER]).after_own(&[BOOT]),
        ready::again().after(&[BOOT, control_plane::API]),
    ]
}

/// They are not asked, as they are about to go. What they have written stays, should they come back.
async fn vacate(cx: &Context) -> Result<()> {
    let Restoring { previous, vacated, .. } = cx.restoring.get()?;
    let _done = vacated.drop_guard_ref();
    let stops = previous.iter().map(|member| cx.engine.stop(member.node.id(), Duration::ZERO));
    try_join_all(stops).await.map(drop)
}

async fn launch(cx: &Context, name: &str) -> Result<()> {
    let Restoring { snapshot, previous, vacated } = cx.restoring.get()?;
    let image = match snapshot.image_for(&cx.engine, name).await? {
        Some(image) => image,
        // The cluster had lost its load balancer.
        None => {
            let progress = prepare::progress(cx, CONTAINER);
            image::ensure_haproxy(&cx.engine, &cx.spec.extras, &progress).await?
        }
    };
    let mut draft = match cx.spec.node(name) {
        Some(node) => containers::node(&cx.spec, node, &image, &cx.placement()?),
        None => containers::load_balancer(&cx.spec, &image, &cx.placement()?),
    };
    if let Some(old) = previous.iter().find(|member| member.name() == name) {
        draft.keep_ports(&old.container, &[]);
    }
    let furnish = |node: Node| async move {
        let files = match cx.spec.node(name) {
            Some(spec) => {
                snapshot.fill(&node).await?;
                kubeadm::observe(cx, &node).await?;
                let files = node_files::support_files().file(UNFINISHED, 0o644, "unfinished\n");
                let files = files.file(stored::PATH, 0o600, stored::encode(&cx.spec)?);
                managed::add_to(files, &cx.spec, spec)?
            }
            None => Files::new().file(balancer::CONFIG_PATH, 0o644, balancer::config(&cx.spec)?),
        };
        node.write(&files).await?;
        vacated.cancelled().await;
        Ok(())
    };
    cx.member(name)?.node.fill(draft.launch(cx, furnish).await?);
    Ok(())
}
