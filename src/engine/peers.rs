//! The other engines of a cluster that spans several.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, OnceCell};

use super::{Endpoint, Engine};
use crate::base::deadline;
use crate::base::error::{Result, ensure, eyre, message};
use crate::config::{EngineAddress, EngineSpec};

/// A failure is kept too, so that a command waits only once for a machine that is off.
type Attempt = std::result::Result<Engine, String>;

#[derive(Debug, Default)]
pub(super) struct Peers(Mutex<HashMap<EngineAddress, Arc<OnceCell<Attempt>>>>);

impl Peers {
    pub async fn connected(&self) -> Vec<Engine> {
        self.0.lock().await.values().filter_map(|cell| cell.get()?.clone().ok()).collect()
    }
}

impl Engine {
    pub fn is(&self, other: &Self) -> bool {
        self.facts().id == other.facts().id
    }

    /// It may be this one.
    pub async fn peer(&self, EngineSpec { address, id, .. }: &EngineSpec) -> Result<Self> {
        if *id == self.facts().id {
            return Ok(self.clone());
        }
        let cell = self.shared.peers.0.lock().await.entry(address.clone()).or_default().clone();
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
