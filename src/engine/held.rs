//! Containers that cannot outlive this process, however it ends.

use std::pin::Pin;
use std::sync::{Arc, Mutex};

use bollard::query_parameters::AttachContainerOptions;
use futures::StreamExt;
use tokio::io::AsyncWrite;
use tokio_util::sync::CancellationToken;

use super::request::{call, found};
use super::{ContainerId, ContainerSpec, Engine, create};
use crate::base::error::{Result, with_cleanup};

/// Marks a container that serves the named cluster, and is none of its members.
pub const HELPER_LABEL: &str = "io.kindrs.helper";

/// A container whose program waits for the end of its input, which this value keeps open. When the
/// connection closes, the program ends and the engine removes the container.
#[derive(Clone)]
pub struct Held {
    pub id: ContainerId,
    /// A token that is cancelled when the container ends, or the connection to it does.
    pub ended: CancellationToken,
    engine: Engine,
    _input: Arc<Mutex<Pin<Box<dyn AsyncWrite + Send>>>>,
}

impl Engine {
    /// Creates the container without starting it. Fails with `NameInUse` if its name is taken. One that
    /// has the engine's socket has to remove itself.
    pub async fn hold(&self, spec: &ContainerSpec) -> Result<Held> {
        let mut body = create::body(spec, self)?;
        body.host_config.get_or_insert_default().auto_remove = Some(!spec.has_socket);
        body.open_stdin = Some(true);
        body.stdin_once = Some(true);
        body.attach_stdin = Some(true);
        body.network_disabled = Some(true);
        let id = self.submit(&spec.name, body).await?;
        let options = AttachContainerOptions {
            stdin: true,
            stdout: true,
            stream: true,
            ..Default::default()
        };
        let attach = self.docker.attach_container(&id, Some(options));
        match call(&format!("attach to container {}", spec.name), attach).await {
            Ok(streams) => {
                let ended = CancellationToken::new();
                let mut output = streams.output;
                let at_end = ended.clone().drop_guard();
                tokio::spawn(async move {
                    while let Some(Ok(_)) = output.next().await {}
                    drop(at_end);
                });
                Ok(Held {
                    id,
                    ended,
                    engine: self.clone(),
                    _input: Arc::new(Mutex::new(streams.input)),
                })
            }
            Err(error) => with_cleanup(Err(error), self.remove(&id).await),
        }
    }
}

impl Held {
    /// Returns false if the container has been removed.
    pub async fn start(&self) -> Result<bool> {
        Ok(found(self.engine.start(&self.id).await)?.is_some())
    }

    /// Removes the container now.
    pub async fn release(&self) -> Result<()> {
        self.engine.remove(&self.id).await
    }
}
