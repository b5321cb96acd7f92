//! Lets a clone's first API server load while etcd gets the saved objects.
//!
//! The server is held at its signing key, which it reads among its options, before it turns to etcd. See
//! `completeServiceAccountOptions` in <https://github.com/kubernetes/kubernetes/blob/v1.34.3/pkg/controlplane/apiserver/options/options.go>.

use tokio_util::sync::CancellationToken;

use super::pipe::load_until;
use super::speedup::{About, Speedup};
use crate::config::{ClusterSpec, Role};
use crate::provision::extension::Extension;
use crate::provision::new_nodes::NodeTask;
use crate::render::components::API_SERVER;
use crate::tasks::create::Base;

pub const ABOUT: About = About { name: "piped-api-server", checked: Some(29..=37) };

#[derive(Default)]
pub struct PipedApiServer {
    due: CancellationToken,
}

impl Extension for PipedApiServer {}

impl Speedup for PipedApiServer {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tasks(&self, spec: &ClusterSpec, base: &Base) -> Vec<NodeTask<'_>> {
        let load = NodeTask::new("load-api", "Loading the API server").waits().unbounded();
        let load = load
            .on(spec.names_with(&[Role::ControlPlane]).into_iter().take(1))
            .after(base.etcd)
            .before(base.serving)
            .run(async |new, name| {
                let first = new.first()?;
                let key = format!("{}/sa.key", first.effective.certificates_dir);
                ABOUT.log_use(name);
                load_until(first, API_SERVER, ("service-account-signing-key-file", &key), &self.due)
                    .await
            });
        let go = NodeTask::new("unblock-api", "Letting the API server go on").waits();
        let go = go.after(base.stored).run(async |_, _| {
            self.due.cancel();
            Ok(())
        });
        vec![load, go]
    }
}
