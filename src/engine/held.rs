//! Containers that cannot outlive this process, however it ends.

use std::pin::Pin;
use std::sync::Mutex;

use bollard::query_parameters::AttachContainerOptions;
use tokio::io::AsyncWrite;

use super::{ContainerId, ContainerSpec, Engine, call, create};
use crate::error::Result;

/// A container whose program waits for the end of its input, which this value keeps open. When the
/// connection closes, the program ends and the engine removes the container.
pub struct Held {
    pub id: ContainerId,
    engine: Engine,
    _input: Mutex<Pin<Box<dyn AsyncWrite + Send>>>,
}

impl Engine {
    /// Creates the container without starting it. Fails with `NameInUse` if its name is taken.
    pub async fn hold(&self, spec: &ContainerSpec) -> Result<Held> {
        let mut body = create::body(spec, self.facts())?;
        (body.open_stdin, body.stdin_once, body.attach_stdin) =
            (Some(true), Some(true), Some(true));
        body.network_disabled = Some(true);
        body.host_config.get_or_insert_default().auto_remove = Some(true);
        let id = self.submit(&spec.name, body).await?;
        let options = AttachContainerOptions {
            stdin: true,
            stdout: true,
            stream: true,
            ..Default::default()
        };
        let attach = self.docker.attach_container(&id, Some(options));
        match call(&format!("attach to container {}", spec.name), attach).await {
            Ok(streams) => Ok(Held { id, engine: self.clone(), _input: Mutex::new(streams.input) }),
            Err(error) => self.remove(&id).await.and(Err(error)),
        }
    }
}

impl Held {
    /// Removes the container now.
    pub async fn release(&self) -> Result<()> {
        self.engine.remove(&self.id).await
    }
}
