//! What the engine knows about a container.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use std::time::{Duration, Instant};

use bollard::errors::Error as ApiError;
use bollard::models::{
    self, ContainerInspectResponse, ContainerStateStatusEnum as Status, PortMap,
};
use bollard::query_parameters as query;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Engine;
use super::request::{call, found, url_safe};
use crate::base::error::{Result, eyre};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct ContainerId(pub(super) String);

impl std::ops::Deref for ContainerId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(short(&self.0))
    }
}

/// Returns an ID as people know it, or a name as it is.
pub(super) fn short(id: &str) -> &str {
    if id.len() == 64 && id.bytes().all(|b| b.is_ascii_hexdigit()) { &id[..12] } else { id }
}

#[derive(Clone, Debug)]
pub struct Container {
    pub id: ContainerId,
    pub name: String,
    /// The reference that it was created from.
    pub image: String,
    pub image_id: String,
    pub labels: BTreeMap<String, String>,
    pub env: BTreeMap<String, String>,
    pub state: State,
    pub created: Option<Timestamp>,
    /// The time of its latest start.
    pub started: Option<Timestamp>,
    /// Its first process on the engine's machine, while it is up.
    pub pid: Option<i64>,
    /// The processes that were started in it, of which some may have ended.
    pub execs: Vec<String>,
    /// Whether the engine starts it again after a crash or a reboot.
    pub keeps_running: bool,
    /// The network that it was created on.
    pub network: String,
    /// The mounts by their path in the container, each with its volume's name unless it is a host
    /// path.
    pub mounts: BTreeMap<String, Option<String>>,
    /// Addresses are those on the network that it was created on.
    pub ipv4: Option<Ipv4Addr>,
    pub ipv6: Option<Ipv6Addr>,
    pub mac: Option<String>,
    /// The actual bindings while it runs; otherwise the configured ones.
    pub ports: Vec<Port>,
}

impl Container {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<> {
        self.ipv4.map(IpAddr::V4).into_iter().chain(self.ipv6.map(IpAddr::V6))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Created,
    Running,
    Paused,
    Restarting,
    Exited,
    Removing,
    Dead,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// A container's port that is published on the engine's machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Port {
    pub container: u16,
    /// `tcp`, `udp` or `sctp`.
    pub protocol: String,
    pub host_ip: IpAddr,
    /// The host's port. Without one, the engine picks a new port on every start.
    pub host_port: Option<u16>,
}

#[derive(Clone, Debug, Default)]
pub struct Occupant {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub running: bool,
    pub image_id: String,
    pub volumes: Vec<String>,
    pub ports: Vec<Port>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Usage {
    pub cpu_cores: f64,
    pub memory_bytes: u64,
}

impl Engine {
    /// Returns the containers in any state that carry a label, sorted by name.
    pub async fn list_containers(
        &self,
        label: &str,
        value: Option<&str>,
    ) -> Result<Vec<Container>> {
        let filter = value.map_or(label.to_owned(), |value| format!("{label}={value}"));
        let filters = Some(HashMap::from([("label".to_owned(), vec![filter])]));
        let options = query::ListContainersOptions { all: true, filters, ..Default::default() };
        let listed = self.summaries(options).await?;
        // The list lacks stopped containers' ports, and forgets an image's name once the tag moves.
        let ids: Vec<String> = listed.into_iter().filter_map(|summary| summary.id).collect();
        let inspected = futures::stream::iter(ids).map(|id| async move { self.find(&id).await });
        let inspected: Vec<_> = inspected.buffer_unordered(6).try_collect().await?;
        let mut containers: Vec<_> = inspected.into_iter().flatten().collect();
        containers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(containers)
    }

    /// Returns what every container on the engine occupies, whoever made it.
    pub async fn occupants(&self) -> Result<Vec<Occupant>> {
        let options = query::ListContainersOptions { all: true, ..Default::default() };
        let listed = self.summaries(options).await?;
        let port = |port: models::PortSummary| Port {
            container: port.private_port,
            protocol: port.typ.map_or("tcp".to_owned(), |protocol| protocol.to_string()),
            host_ip: port.ip.and_then(|ip| ip.parse().ok()).unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
            host_port: port.public_port,
        };
        let occupant = |summary: models::ContainerSummary| {
            use models::ContainerSummaryStateEnum::{PAUSED, RUNNING};
            // A paused container keeps its ports and its memory.
            let running = matches!(summary.state, Some(RUNNING | PAUSED));
            Occupant {
                name: summary.names.unwrap_or_default().concat().trim_start_matches('/').into(),
                image_id: summary.image_id.unwrap_or_default(),
                volumes: summary.mounts.into_iter().flatten().filter_map(|m| m.name).collect(),
                ports: summary.ports.into_iter().flatten().filter(|_| running).map(port).collect(),
                labels: summary.labels.into_iter().flatten().collect(),
                running,
            }
        };
        Ok(listed.into_iter().map(occupant).collect())
    }

    async fn summaries(
        &self,
        options: query::ListContainersOptions,
    ) -> Result<Vec<models::ContainerSummary>> {
        call("list containers", with_docker_states(self.docker.list_containers(Some(options))))
            .await
    }

    /// Inspects a container by its ID or name.
    pub async fn inspect(&self, id: &str) -> Result<Container> {
        self.details(id).await.map(Container::from)
    }

    /// Inspects a container. Returns `None` if it does not exist.
    pub async fn find(&self, id: &str) -> Result<Option<Container>> {
        found(self.inspect(id).await)
    }

    pub async fn inspect_json(&self, id: &str) -> Result<Value> {
        Ok(serde_json::to_value(self.details(id).await?)?)
    }

    pub(super) async fn details(&self, id: &str) -> Result<ContainerInspectResponse> {
        let id = url_safe(id)?;
        let request = with_docker_states(self.docker.inspect_container(id, None));
        call(&format!("inspect container {}", short(id)), request).await
    }

    /// Measures a container for a moment. The engine's own comparison of two samples takes a second or two.
    pub async fn usage(&self, id: &str) -> Result<Usage> {
        let (before, _) = self.sample(id).await?;
        let start = Instant::now();
        tokio::time::sleep(Duration::from_millis(100)).await;
        let (busy, memory_bytes) = self.sample(id).await?;
        Ok(Usage {
            cpu_cores: busy.saturating_sub(before).div_duration_f64(start.elapsed()),
            memory_bytes,
        })
    }

    /// Returns the bytes of memory that a container uses, at once.
    pub async fn memory(&self, id: &str) -> Result<u64> {
        Ok(self.sample(id).await?.1)
    }

    /// Returns the processor time so far, and the bytes of memory.
    async fn sample(&self, id: &str) -> Result<(Duration, u64)> {
        let what = format!("measure container {}", short(id));
        let options = query::StatsOptions { stream: false, one_shot: true };
        let mut samples = self.docker.stats(url_safe(id)?, Some(options)).boxed();
        let stats = call(&what, samples.try_next()).await?;
        let stats = stats.ok_or_else(|| eyre!("cannot {what}: the engine sent nothing"))?;
        let busy = stats.cpu_stats.and_then(|cpu| cpu.cpu_usage?.total_usage).unwrap_or(0);
        // Page cache that the kernel can drop does not count; the key differs by cgroup version.
        let memory = stats.memory_stats.unwrap_or_default();
        let detail = memory.stats.unwrap_or_default();
        let cache = detail.get("total_inactive_file").or(detail.get("inactive_file"));
        let memory_bytes = memory.usage.unwrap_or(0).saturating_sub(*cache.unwrap_or(&0));
        Ok((Duration::from_nanos(busy), memory_bytes))
    }
}

/// Maps Podman's own container states to Docker's, as one unknown state would fail the whole
/// answer.
async fn with_docker_states<T: DeserializeOwned>(
    request: impl Future<Output = Result<T, ApiError>>,
) -> Result<T, ApiError> {
    let contents = match request.await {
        Err(ApiError::JsonDataError { contents, .. }) => contents,
        other => return other,
    };
    let mut answer: Value = serde_json::from_str(&contents)?;
    let states: Vec<_> = match &mut answer {
        Value::Array(summaries) => {
            summaries.iter_mut().filter_map(|one| one.get_mut("State")).collect()
        }
        details => details.pointer_mut("/State/Status").into_iter().collect(),
    };
    for state in states {
        *state = match state.as_str() {
            Some("stopped") => "exited".into(),
            Some("configured" | "initialized") => "created".into(),
            _ => continue,
        };
    }
    Ok(serde_json::from_value(answer)?)
}

impl From<ContainerInspectResponse> for Container {
    fn from(details: ContainerInspectResponse) -> Self {
        let config = details.config.unwrap_or_default();
        let host = details.host_config.unwrap_or_default();
        let settings = details.network_settings.unwrap_or_default();
        let started =
            details.state.as_ref().and_then(|state| timestamp(state.started_at.as_ref()?));
        let started = started.filter(|time| *time > Timestamp::UNIX_EPOCH);
        let pid = details.state.as_ref().and_then(|state| state.pid).filter(|pid| *pid > 0);
        let state = match details.state.and_then(|state| state.status) {
            // After a reboot, an old Podman says so of containers that have run.
            Some(Status::CREATED) if started.is_none() => State::Created,
            Some(Status::RUNNING) => State::Running,
            Some(Status::PAUSED) => State::Paused,
            Some(Status::RESTARTING) => State::Restarting,
            Some(Status::REMOVING) => State::Removing,
            Some(Status::DEAD) => State::Dead,
            _ => State::Exited,
        };
        let networks = settings.networks.unwrap_or_default().into_iter();
        let primary = networks.min_by_key(|(name, endpoint)| {
            let mode = host.network_mode.as_ref();
            (mode != Some(name) && mode != endpoint.network_id.as_ref(), name.clone())
        });
        let (network, endpoint) = primary.unwrap_or_default();
        let live = matches!(state, State::Running | State::Paused);
        let policy = host.restart_policy.and_then(|policy| policy.name);
        let variable = |text: &String| text.split_once('=').map(|(a, b)| (a.into(), b.into()));
        let mount = |mount: models::MountPoint| Some((mount.destination?, mount.name));
        Self {
            image_id: details.image.unwrap_or_default(),
            env: config.env.iter().flatten().filter_map(variable).collect(),
            keeps_running: policy == Some(models::RestartPolicyNameEnum::UNLESS_STOPPED),
            network,
            mounts: details.mounts.into_iter().flatten().filter_map(mount).collect(),
            id: ContainerId(details.id.unwrap_or_default()),
            name: details.name.unwrap_or_default().trim_start_matches('/').to_owned(),
            image: config.image.unwrap_or_default(),
            labels: config.labels.into_iter().flatten().collect(),
            state,
            created: details.created.as_deref().and_then(timestamp),
            started,
            pid,
            execs: details.exec_ids.unwrap_or_default(),
            ipv4: endpoint.ip_address.and_then(|text| text.parse().ok()),
            ipv6: endpoint.global_ipv6_address.and_then(|text| text.parse().ok()),
            mac: endpoint.mac_address.filter(|text| !text.is_empty()),
            ports: ports(if live { settings.ports } else { host.port_bindings }),
        }
    }
}

pub(super) fn timestamp(text: &str) -> Option<Timestamp> {
    text.parse().ok()
}

fn ports(map: Option<PortMap>) -> Vec<Port> {
    let mut ports = Vec::new();
    for (key, bindings) in map.into_iter().flatten() {
        let (number, protocol) = key.split_once('/').unwrap_or((&key, "tcp"));
        let Ok(container) = number.parse() else { continue };
        ports.extend(bindings.into_iter().flatten().map(|binding| {
            let host_ip = binding.host_ip.and_then(|text| text.parse().ok());
            Port {
                container,
                protocol: protocol.to_owned(),
                host_ip: host_ip.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
                host_port: binding.host_port.and_then(|text| text.parse().ok()).filter(|&n| n != 0),
            }
        }));
    }
    ports.sort();
    ports
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn container(status: &str) -> Container {
        let details = json!({
            "State": {"Status": status},
            "HostConfig": {
                "NetworkMode": "kind",
                "PortBindings": {"6443/tcp": [{"HostIp": "::1", "HostPort": ""}]},
            },
            "NetworkSettings": {
                "Ports": {"6443/tcp": [{"HostIp": "::1", "HostPort": "4000"}], "80/tcp": null},
                "Networks": {"app": {"IPAddress": "10.0.0.2"}, "kind": {"IPAddress": "10.1.0.2"}},
            },
        });
        serde_json::from_value::<ContainerInspectResponse>(details).unwrap().into()
    }

    #[tokio::test]
    async fn podmans_own_states_do_not_spoil_an_answer() {
        async fn read<T: DeserializeOwned>(answer: Value) -> T {
            let message = String::new();
            let contents = answer.to_string();
            let refused = async { Err(ApiError::JsonDataError { message, column: 0, contents }) };
            with_docker_states(refused).await.unwrap()
        }
        let one: ContainerInspectResponse = read(json!({"State": {"Status": "stopped"}})).await;
        assert_eq!(Container::from(one).state, State::Exited);
        let listed = json!([{"State": "stopped"}, {"State": "initialized"}, {"State": "running"}]);
        let listed: Vec<models::ContainerSummary> = read(listed).await;
        let states: Vec<_> = listed.iter().map(|one| one.state.unwrap().to_string()).collect();
        assert_eq!(states, ["exited", "created", "running"]);
    }

    #[test]
    fn a_second_network_does_not_change_the_address() {
        assert_eq!(container("running").ipv4, Some(Ipv4Addr::new(10, 1, 0, 2)));
    }

    #[test]
    fn ports_are_the_actual_ones_only_while_running() {
        let host_ports = |c: Container| c.ports.iter().map(|p| p.host_port).collect::<Vec<_>>();
        assert_eq!(host_ports(container("running")), [Some(4000)]);
        assert_eq!(host_ports(container("exited")), [None]);
    }
}
