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
use crate::health::ready;
use crate::plan::usable::{self, Leader};
use crate::provision::Env;
use crate::provision::existing::Existing;
use crate::provision::kubeadm_node::Stage;
use crate::render::components::CONTROLLERS;

pub const ABOUT: About = About { name: "dead-leases", checked: None };

/// `restarted` is as in `ready::Goal`. This has no deadline, as it runs beside a wait that has.
pub async fn delete(env: &Env, restarted: &BTreeMap<&str, Timestamp>) -> Result<()> {
    let existing = Existing::read(env, &[]).await?;
    let planes = existing.running_control_planes();
    let [first, _, ..] = planes[..] else { return Ok(()) };
    let starts = ready::starts(&planes, restarted).await?;
    first.await_api(Stage::Serving, false).await?;
    let api = first.api().await?;
    for name in CONTROLLERS {
        let lease = loop {
            match api.get::<Lease>("kube-system", name).await {
                Ok(lease) => break lease,
                Err(_) => tokio::time::sleep(Duration::from_millis(300)).await,
            }
        };
        if let Some(lease) = lease.filter(|lease| usable::leader(&starts, lease) == Leader::Dead) {
            ABOUT.log_use(first.name());
            api.delete_unchanged(&lease).await?;
        }
    }
    Ok(())
}
