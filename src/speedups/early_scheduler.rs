//! Starts the first scheduler as soon as it has its rights, and not with the controller manager.
//!
//! See the role `system:kube-scheduler` in
//! <https://github.com/kubernetes/kubernetes/blob/v1.34.3/plugin/pkg/auth/authorizer/rbac/bootstrappolicy/policy.go>.

use std::time::Duration;

use k8s_openapi::api::rbac::v1::ClusterRole;

use super::speedup::{About, Speedup};
use crate::base::deadline;
use crate::base::error::Result;
use crate::base::wait::{self, Check};
use crate::config::{ClusterSpec, Role};
use crate::provision::control_plane::release;
use crate::provision::extension::Extension;
use crate::provision::kubeadm_node::{API_SECS, KubeadmNode};
use crate::provision::new_nodes::NodeTask;
use crate::render::components::SCHEDULER;
use crate::tasks::create::Base;

pub const ABOUT: About = About { name: "early-scheduler", checked: Some(29..=37) };

pub struct EarlyScheduler;

impl Extension for EarlyScheduler {}

impl Speedup for EarlyScheduler {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tasks(&self, spec: &ClusterSpec, base: &Base) -> Vec<NodeTask<'_>> {
        let task =
            NodeTask::new("scheduler", "Starting the scheduler").waits().within(API_SECS + 10);
        let task = task.on(spec.names_with(&[Role::ControlPlane]).into_iter().take(1));
        vec![task.after(base.serving).before(base.controllers).run(async |new, name| {
            await_roles(new.first()?).await?;
            ABOUT.log_use(name);
            release(new.first()?, &[SCHEDULER]).await
        })]
    }
}

/// A scheduler that asks before it has the right waits seconds to ask again. The API server makes this
/// role partway through its built-in ones, and the rest take less time than the scheduler's start.
async fn await_roles(machine: &KubeadmNode) -> Result<()> {
    let api = machine.api().await?;
    let check = async || {
        let is_due = api.has::<ClusterRole>("system:kube-scheduler").await.unwrap_or(false)
            || api.failing_checks().await.is_ok_and(|failing| failing.is_empty());
        Ok(if is_due { Check::Done(()) } else { Check::NotYet("it has not made them".to_owned()) })
    };
    let pause = Duration::from_millis(100);
    wait::until("the API server's roles", deadline::secs(API_SECS), pause, check).await
}
