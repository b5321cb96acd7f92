//! Starting all control planes together, as one etcd cluster.
//!
//! Whatever depends on the API is held back until the first API server answers. Started earlier, it
//! would compete for the processor and then back off. The other API servers wait until the first is
//! ready, so that they do not repeat its bootstrap work.

use std::time::Duration;

use futures::FutureExt;
use k8s_openapi::api::rbac::v1::ClusterRole;
use serde_json::json;

use super::credentials::ADMINS;
use super::kubeadm::{self, BOOTSTRAP, CONFIG};
use super::{Context, Task, balancer, etcd_nodes, join, probe};
use crate::api::Api;
use crate::config::Role;
use crate::deadline;
use crate::error::{Result, message};
use crate::pipeline::Group;
use crate::pipeline::Selector::{FirstControlPlane, OtherControlPlanes, Servers};

pub const ETCD: &str = "etcd";
pub const SERVING: &str = "api-serving";
pub const API: &str = "api";
pub const CONTROLLERS: &str = "controllers";
const OTHERS: &str = "other-planes";
pub const OTHER_APIS: &str = "other-apis";
pub const UPLOAD: &str = "upload-config";

/// The phases of `kubeadm init` that need the API, or whose work kindrs has done.
const LATER_PHASES: &str = "preflight,kubeconfig/admin,kubeconfig/kubelet,wait-control-plane,\
    upload-config,upload-certs,mark-control-plane,bootstrap-token,kubelet-finalize,addon,\
    show-join-command,control-plane/controller-manager,control-plane/scheduler";

pub(super) fn waiting(task: Task) -> Task {
    task.deadline(deadline::secs(API_SECS + 10)).waits()
}

/// All of etcd, and the first API server.
pub fn first() -> Vec<Task> {
    vec![
        Task::on(Servers, ETCD, "Starting etcd", |cx, n| start(cx, n).boxed())
            .after_own(&[kubeadm::CONFIGURE]),
        waiting(Task::on(FirstControlPlane, SERVING, "Starting the API server", |cx, n| {
            first_boot(cx, n, Stage::Serving).boxed()
        }))
        .after(&[ETCD]),
        waiting(Task::on(FirstControlPlane, API, "Waiting for the API", |cx, n| {
            first_api(cx, n).boxed()
        }))
        .after(&[SERVING]),
    ]
}

/// The first controllers and the other API servers.
pub fn rest() -> Vec<Task> {
    vec![
        // The controller manager learns which pod ranges are taken only as it starts.
        waiting(Task::on(FirstControlPlane, CONTROLLERS, "Starting controllers", |cx, n| {
            controllers(cx, n).boxed()
        }))
        .after(&[join::JOIN]),
        Task::on(OtherControlPlanes, OTHERS, "Starting the other API servers", |cx, n| {
            manifests(cx, n, "control-plane/apiserver").boxed()
        })
        .after(&[API]),
        waiting(Task::on(
            OtherControlPlanes,
            OTHER_APIS,
            "Waiting for those API servers",
            |cx, n| first_boot(cx, n, Stage::Ready).boxed(),
        ))
        .after_own(&[OTHERS]),
        Task::on(FirstControlPlane, UPLOAD, "Storing kubeadm's state", |cx, n| {
            upload(cx, n).boxed()
        })
        .after(&[API, balancer::BALANCER]),
    ]
}

/// The controllers that only wait for a lease. Nothing waits for them, so they go last.
pub fn standbys() -> Vec<Task> {
    vec![Task::on(OtherControlPlanes, "standbys", "Starting standby controllers", |cx, n| {
        manifests(cx, n, "control-plane/all").boxed()
    })]
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// It answers requests, but may still be creating its built-in objects.
    Serving,
    Ready,
}

pub(super) const API_SECS: u64 = 180;

pub(super) async fn start(cx: &Context, name: &str) -> Result<()> {
    if cx.node_spec(name)?.role == Role::Etcd {
        return etcd_nodes::start(cx, name).await;
    }
    let mut skip = format!("--skip-phases={LATER_PHASES}");
    if name != cx.first_control_plane()? {
        skip.push_str(",control-plane/apiserver");
    }
    for phase in &cx.effective(name)?.skip_phases {
        skip = format!("{skip},{phase}");
    }
    kubeadm::run(cx, name, BOOTSTRAP, &["init", &skip]).await.map(drop)
}

pub(super) async fn first_boot(cx: &Context, name: &str, stage: Stage) -> Result<()> {
    let nodes = [name].into_iter().chain(cx.names(Group::Etcd)).map(|name| cx.node(name));
    let nodes = nodes.collect::<Result<Vec<_>>>()?;
    probe::unless_crashing(&nodes, probe::Suspects::UnitsAndPods, await_api(cx, name, stage)).await
}

/// Each kubeadm phase binds the admin's rights if nobody has, and two doing so at once can fail.
async fn first_api(cx: &Context, name: &str) -> Result<()> {
    first_boot(cx, name, Stage::Ready).await?;
    let binding = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": ADMINS},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "Group", "name": ADMINS}],
    });
    cx.api()?.create_missing(&[binding]).await
}

/// Waits for the node's own API server.
pub(super) async fn await_api(cx: &Context, name: &str, stage: Stage) -> Result<()> {
    let (node, port) = (cx.node(name)?, cx.effective(name)?.api_port);
    let slot = &cx.member(name)?.api;
    // Each question costs the server a request to etcd, and only the first holds other work up.
    let pause = Duration::from_millis(if name == cx.first_control_plane()? { 100 } else { 300 });
    let mut last = "it does not listen".to_owned();
    let wait = async {
        if slot.get().is_err() {
            slot.fill(Api::new(node, port).await?);
            probe::until(node, &["port", &port.to_string()]).await?;
        }
        loop {
            let now = match slot.get()?.failing_checks().await {
                Ok(failing) if failing.is_empty() || stage == Stage::Serving => return Ok(()),
                Ok(failing) => format!("it fails {}", failing.join(", ")),
                Err(error) => message(&error),
            };
            if now != last {
                cx.events.detail(4, format!("API server of {name}: {now}"));
                last = now;
            }
            tokio::time::sleep(pause).await;
        }
    };
    let limit = deadline::secs(API_SECS);
    let waited = tokio::time::timeout(limit, wait).await;
    waited.unwrap_or_else(|_| Err(deadline::expired(limit, &format!("the API server: {last}"))))
}

/// A controller that asks for its lease before it has the right waits seconds to ask again. The API
/// server makes this role partway through its built-in ones, and the rest take less time than a
/// controller's start.
async fn controllers(cx: &Context, name: &str) -> Result<()> {
    let api = cx.api()?;
    while !api.has::<ClusterRole>("system:kube-scheduler").await.unwrap_or(false)
        && !api.failing_checks().await.is_ok_and(|failing| failing.is_empty())
    {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    manifests(cx, name, "control-plane/all").await
}

pub(super) async fn manifests(cx: &Context, name: &str, phase: &str) -> Result<()> {
    kubeadm::phase(cx, name, BOOTSTRAP, phase, &[]).await.map(drop)
}

/// What `kubeadm join`, `upgrade` and the kubelets' certificate rotation expect to find.
async fn upload(cx: &Context, name: &str) -> Result<()> {
    tokio::try_join!(
        kubeadm::phase(cx, name, CONFIG, "upload-config/all", &[]),
        kubeadm::phase(cx, name, CONFIG, "bootstrap-token", &["--skip-token-print"]),
    )
    .map(drop)
}
