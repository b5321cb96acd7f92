//! The overlay networks that a swarm offers.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bollard::models::NetworkCreateRequest;

use super::network::subnets;
use super::request::{call, found, refused_with};
use super::{Engine, Network};
use crate::base::deadline;
use crate::base::error::{Result, message};
use crate::base::wait::{self, Check};

const PAUSE: Duration = Duration::from_millis(50);

impl Engine {
    /// Creates an overlay if it is missing. This engine must be a manager of the swarm.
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

    /// Removes an overlay if it exists. This engine must be a manager, which learns only after a
    /// while that containers have left.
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

    /// Waits until this engine has dropped its own side of a removed overlay.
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
