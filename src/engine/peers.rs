//! The other engines of a cluster that spans several.

use super::Engine;
use super::endpoint::Endpoint;
use crate::base::deadline;
use crate::base::error::{Result, ensure, eyre, message};
use crate::config::EngineSpec;

impl Engine {
    pub(super) async fn connected_peers(&self) -> Vec<Self> {
        self.shared
            .peers
            .lock()
            .await
            .values()
            .filter_map(|cell| cell.get()?.clone().ok())
            .collect()
    }

    pub fn is(&self, other: &Self) -> bool {
        self.facts().id == other.facts().id
    }

    /// Connects to one of a cluster's engines, which may be this one.
    pub async fn peer(&self, EngineSpec { address, id, .. }: &EngineSpec) -> Result<Self> {
        if *id == self.facts().id {
            return Ok(self.clone());
        }
        let cell = self.shared.peers.lock().await.entry(address.clone()).or_default().clone();
        let connect = async || {
            let config = self.shared.config.clone();
            let endpoint = Endpoint::at(address, &config, |name| std::env::var(name).ok())?;
            Box::pin(Self::open(config, &endpoint, deadline::secs(15))).await
        };
        let attempt = cell.get_or_init(async || connect().await.map_err(|error| message(&error)));
        let peer = attempt.await.clone().map_err(|reason| eyre!(reason))?;
        // Its containers would seem to be gone.
        ensure!(id.is_empty() || *id == peer.facts().id, "another engine answers at its address");
        Ok(if peer.is(self) { self.clone() } else { peer })
    }
}
