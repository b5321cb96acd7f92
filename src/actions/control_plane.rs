//! Starting all control planes together, as one etcd cluster.
//!
//! Components that depend on the API are held back until the first API server is ready. Started
//! earlier they would compete for the processor, repeat its bootstrap work and then back off.

use std::time::Duration;

use futures::FutureExt;

use super::kubeadm::{self, BOOTSTRAP, CONFIG};
use super::{Context, Task, balancer, probe};
use crate::api::Api;
use crate::deadline;
use crate::error::{Result, message};
use crate::pipeline::Selector::{ControlPlanes, FirstControlPlane, OtherControlPlanes};

pub const ETCD: &str = "etcd";
pub const API: &str = "api";
pub const CONTROLLERS: &str = "controllers";
pub const OTHER_APIS: &str = "other-apis";
pub const UPLOAD: &str = "upload-config";

/// The phases of `kubeadm init` that need the API, or whose work kindrs has done.
const LATER_PHASES: &str = "preflight,kubeconfig/admin,kubeconfig/kubelet,wait-control-plane,\
    upload-config,upload-certs,mark-control-plane,bootstrap-token,kubelet-finalize,addon,\
    show-join-command,control-plane/controller-manager,control-plane/scheduler";

pub fn tasks() -> Vec<Task> {
    let api_deadline = deadline::secs(API_SECS + 10);
    vec![
        Task::on(ControlPlanes, ETCD, "Starting etcd", |cx, n| start(cx, n).boxed())
            .after_own(&[kubeadm::CONFIGURE]),
        Task::on(FirstControlPlane, API, "Waiting for the API", |cx, n| first_api(cx, n).boxed())
            .after(&[ETCD])
            .deadline(api_deadline)
            .waits(),
        Task::on(ControlPlanes, CONTROLLERS, "Starting controllers", |cx, n| rest(cx, n).boxed())
            .after(&[API]),
        Task::on(OtherControlPlanes, OTHER_APIS, "Waiting for the other API servers", |cx, n| {
            first_api(cx, n).boxed()
        })
        .after_own(&[CONTROLLERS])
        .deadline(api_deadline)
        .waits(),
        Task::on(FirstControlPlane, UPLOAD, "Storing kubeadm's state", |cx, n| {
            upload(cx, n).boxed()
        })
        .after(&[API, balancer::BALANCER]),
    ]
}

pub(super) const API_SECS: u64 = 180;

async fn start(cx: &Context, name: &str) -> Result<()> {
    let mut skip = format!("--skip-phases={LATER_PHASES}");
    if name != cx.first_control_plane()? {
        skip.push_str(",control-plane/apiserver");
    }
    for phase in &cx.effective(name)?.skip_phases {
        skip = format!("{skip},{phase}");
    }
    kubeadm::run(cx, name, BOOTSTRAP, &["init", &skip]).await.map(drop)
}

async fn first_api(cx: &Context, name: &str) -> Result<()> {
    let nodes = [cx.node(name)?];
    probe::unless_crashing(&nodes, probe::Suspects::UnitsAndPods, await_api(cx, name)).await
}

/// Waits until the node's own API server is ready.
pub(super) async fn await_api(cx: &Context, name: &str) -> Result<()> {
    let (node, port) = (cx.node(name)?, cx.effective(name)?.api_port);
    let api = cx.member(name)?.api.fill(Api::new(node, port).await?);
    let mut last = "it does not listen".to_owned();
    let wait = async {
        probe::until(node, &["port", &port.to_string()]).await?;
        while let Err(error) = api.ready().await {
            last = message(&error);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    };
    let limit = deadline::secs(API_SECS);
    let waited = tokio::time::timeout(limit, wait).await;
    waited.unwrap_or_else(|_| Err(deadline::expired(limit, &format!("the API server: {last}"))))
}

async fn rest(cx: &Context, name: &str) -> Result<()> {
    // The kubelet has been backing off from an API that was not there; a new one registers at once.
    cx.node(name)?.command(["systemctl", "restart", "kubelet"]).run().await?;
    kubeadm::phase(cx, name, BOOTSTRAP, "control-plane/all", &[]).await.map(drop)
}

/// What `kubeadm join`, `upgrade` and the kubelets' certificate rotation expect to find.
async fn upload(cx: &Context, name: &str) -> Result<()> {
    tokio::try_join!(
        kubeadm::phase(cx, name, CONFIG, "upload-config/all", &[]),
        kubeadm::phase(cx, name, CONFIG, "bootstrap-token", &["--skip-token-print"]),
    )
    .map(drop)
}
