//! An engine's place in a swarm, and the overlay networks that a swarm offers.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bollard::models::{LocalNodeState, NetworkCreateRequest, SwarmInfo};

use super::network::subnets;
use super::{Engine, Network, call, found, refused_with};
use crate::base::deadline;
use crate::base::error::{Result, message};
use crate::base::wait::{self, Check};

const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Default)]
pub struct Swarm {
    pub node_id: String,
    pub is_manager: bool,
    /// The address of each, by its node's ID.
    pub managers: BTreeMap<String, String>,
    /// Set unless its membership works.
    pub trouble: Option<String>,
}

impl Swarm {
    /// None for an engine that is in no swarm.
    pub(super) fn read(info: SwarmInfo) -> Option<Self> {
        let trouble = match info.local_node_state? {
            LocalNodeState::EMPTY | LocalNodeState::INACTIVE => return None,
            LocalNodeState::ACTIVE => None,
            other => Some(format!("its state is {other}")),
        };
        let managers = info.remote_managers.into_iter().flatten();
        Some(Self {
            node_id: info.node_id.unwrap_or_default(),
            is_manager: info.control_available == Some(true),
            managers: managers.filter_map(|peer| peer.node_id.zip(peer.addr)).collect(),
            trouble: info.error.filter(|text| !text.is_empty()).or(trouble),
        })
    }
}

impl Engine {
    /// On a manager. Any engine of the swarm can then start containers on it.
    pub async fn ensure_overlay(
        &self,
        name: &str,
        labels: BTreeMap<String, String>,
        encrypted: bool,
    ) -> Result<Network> {
        if self.inspect_network(name).await?.is_none() {
            let mut options = HashMap::from_iter(self.mtu_option().await?);
            options.extend(encrypted.then(|| ("encrypted".to_owned(), String::new())));
            let request = NetworkCreateRequest {
                name: name.to_owned(),
                driver: Some("overlay".into()),
                attachable: Some(true),
                options: Some(options),
                labels: Some(labels.into_iter().collect()),
                ..Default::default()
            };
            call(&format!("create network {name}"), self.docker.create_network(request)).await?;
        }
        let allocated = async || {
            let subnets = subnets(self.inspect_network(name).await?.and_then(|found| found.ipam));
            Ok(match subnets.is_empty() {
                true => Check::NotYet("the swarm has given it no subnet".to_owned()),
                false => Check::Done(subnets),
            })
        };
        let subnets = wait::until(name, deadline::secs(30), PAUSE, allocated).await?;
        Ok(Network { name: name.to_owned(), subnets, gateways: Vec::new(), ipv6: false, mtu: None })
    }

    /// On a manager, which learns only after a while that containers have left. An absent one is fine.
    pub async fn remove_overlay(&self, name: &str) -> Result<()> {
        let what = format!("remove network {name}");
        let remove = async || match found(call(&what, self.docker.remove_network(name)).await) {
            Err(error) if refused_with(&error, &["in use by task", "active endpoints"]) => {
                Ok(Check::NotYet(message(&error)))
            }
            other => other.map(|_| Check::Done(())),
        };
        wait::until("the swarm", deadline::secs(60), 4 * PAUSE, remove).await
    }

    /// Each engine drops its own side of a removed overlay a moment later. Nothing can hasten that.
    pub async fn outwait_overlay(&self, name: &str) {
        let is_gone = async || {
            Ok(match self.inspect_network(name).await? {
                Some(_) => Check::NotYet("it is still there".to_owned()),
                None => Check::Done(()),
            })
        };
        drop(wait::until(name, deadline::secs(10), PAUSE, is_gone).await);
    }
}
