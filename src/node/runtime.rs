//! The calls to a node's container runtime with which a kubelet ends a pod. They work without the API.
//!
//! The field numbers are those of `runtime/v1/api.proto` in k8s.io/cri-api.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::Node;
use crate::base::deadline;
use crate::base::error::{Result, WrapErr, ensure, eyre};
use crate::base::protobuf::{self, encode, encode_number};
use crate::base::script::script;

const CONTAINER_RUNNING: u64 = 1;

#[derive(Clone, Debug, Default)]
pub struct PodContainer {
    pub id: String,
    pub sandbox: String,
    /// The labels and annotations in which the kubelet has recorded how to end the container.
    pub record: BTreeMap<String, String>,
}

impl Node {
    pub async fn running_containers(&self) -> Result<Vec<PodContainer>> {
        let filter = encode(1, &encode(2, &encode_number(1, CONTAINER_RUNNING)));
        let list = self.call_runtime("ListContainers", &filter, Duration::ZERO).await?;
        let read = |container: &[u8]| {
            let entries = [8, 9].into_iter().flat_map(|map| protobuf::find(container, &[map]));
            PodContainer {
                id: text(container, &[1]),
                sandbox: text(container, &[2]),
                record: entries.map(|entry| (text(entry, &[1]), text(entry, &[2]))).collect(),
            }
        };
        Ok(protobuf::find(&list, &[1]).into_iter().map(read).collect())
    }

    /// Sends the container its stop signal, kills it after `grace`, and returns once it has ended.
    pub async fn stop_container(&self, id: &str, grace: Duration) -> Result<()> {
        let request = [encode(1, id.as_bytes()), encode_number(2, whole_seconds(grace))].concat();
        self.call_runtime("StopContainer", &request, grace).await.map(drop)
    }

    /// Runs a command in the container for at most `limit`, and fails unless it exits with 0.
    pub async fn run_in_container(
        &self,
        id: &str,
        command: &[String],
        limit: Duration,
    ) -> Result<()> {
        let mut request = encode(1, id.as_bytes());
        request.extend(command.iter().flat_map(|word| encode(2, word.as_bytes())));
        request.extend(encode_number(3, whole_seconds(limit)));
        let answer = self.call_runtime("ExecSync", &request, limit).await?;
        let code = protobuf::integer(&answer, 3);
        ensure!(code == 0, "it has failed: {}", text(&answer, &[2]).trim());
        Ok(())
    }

    /// Returns `None` for a pod in the node's own network.
    pub async fn sandbox_address(&self, sandbox: &str) -> Result<Option<String>> {
        let request = encode(1, sandbox.as_bytes());
        let status = self.call_runtime("PodSandboxStatus", &request, Duration::ZERO).await?;
        Ok(Some(text(&status, &[1, 5, 1])).filter(|address| !address.is_empty()))
    }

    /// Calls a CRI method. `takes` is how long the runtime may wait on purpose.
    async fn call_runtime(&self, method: &str, request: &[u8], takes: Duration) -> Result<Vec<u8>> {
        let request = BASE64_STANDARD.encode(protobuf::frame(request));
        let call = async {
            let command = self.command(script!("call-runtime")).args([method, &request]);
            let output =
                command.deadline(takes.saturating_add(deadline::secs(20))).output().await?;
            let header = |name| output.stderr.lines().find_map(|line| line.strip_prefix(name));
            let refusal = header("grpc-message: ").unwrap_or(&output.stderr).trim();
            ensure!(header("grpc-status: ").map(str::trim) == Some("0"), "{refusal}");
            let answer = BASE64_STANDARD.decode(output.stdout.trim())?;
            let (message, _) =
                protobuf::unframe(&answer).ok_or_else(|| eyre!("its answer is cut short"))?;
            Ok(message.into())
        };
        call.await.wrap_err_with(|| format!("{method} has failed in containerd on {}", self.name))
    }
}

fn whole_seconds(time: Duration) -> u64 {
    time.as_secs_f64().ceil() as u64
}

/// Follows field numbers through nested messages. An absent field is empty text.
fn text(message: &[u8], path: &[u64]) -> String {
    String::from_utf8_lossy(protobuf::first(message, path)).into_owned()
}
