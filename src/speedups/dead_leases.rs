//! After a start or a deep sleep, deletes the leases of leaders that have ended as soon as an API server answers.
//!
//! The wait for a usable cluster would do that seconds later, and their successors try only every two seconds. See
//! `acquire` in <https://github.com/kubernetes/client-go/blob/v0.34.3/tools/leaderelection/leaderelection.go>.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;

use super::speedup::About;
use crate::base::error::Result;
use crate::base::{deadline, wait};
use crate::health::ready;
use crate::plan::usable::{self, Leader};
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::provision::kubeadm_node::Stage;
use crate::render::components::CONTROLLERS;
use crate::state::Group;

pub const ABOUT: About = About { name: "dead-leases", checked: None };

/// `restarted` is as in `ready::Goal`. It is dropped when the wait beside it ends.
pub async fn delete(env: &Env, restarted: &BTreeMap<&str, Timestamp>) -> Result<()> {
    let cluster = env.cluster().await?;
    // A sole control plane's components take no lease.
    if cluster.group(Group::ControlPlane).count() < 2 {
        return Ok(());
    }
    let spec = cluster.spec().await?;
    let existing = Existing::under(env, cluster, spec, &[]).await?;
    let planes = existing.running_control_planes();
    let [first, _, ..] = planes[..] else { return Ok(()) };
    let starts = ready::starts(&planes, restarted).await?;
    first.await_api(Stage::Serving, false).await?;
    let api = first.api().await?;
    for name in CONTROLLERS {
        let read = async || api.get::<Lease>("kube-system", name).await;
        let lease =
            wait::until_ok(name, deadline::secs(300), Duration::from_millis(300), read).await?;
        if let Some(lease) = lease.filter(|lease| usable::leader(&starts, lease) == Leader::Dead) {
            ABOUT.log_use(first.name());
            api.delete_unchanged(&lease).await?;
        }
    }
    Ok(())
}
