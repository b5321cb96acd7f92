//! The list of engines by which a cluster that spans several is found.
//!
//! Each of them has a copy, and so has the engine of the user who created the cluster. A copy is a
//! label on an empty volume. It is made before any node and removed after all else, so whatever cuts a
//! command short, `delete cluster` finds what is left.

use std::collections::BTreeMap;

use futures::future::{join_all, try_join_all};
use serde::{Deserialize, Serialize};

use super::labels;
use crate::base::error::{Hint, Result, WrapErr, all_ok, ensure, eyre};
use crate::config::{ClusterSpec, EngineSpec};
use crate::engine::{Engine, Network, Volume};

const FORMAT: u32 = 1;
const PREFIX: &str = "kindrs-overlay-";

#[derive(Clone, Debug, PartialEq)]
pub struct Roster {
    pub cluster: String,
    /// The name of the overlay, and of the volumes. No two creations have the same.
    pub network: String,
    pub engines: Vec<EngineSpec>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    engines: T,
}

/// One of a cluster's engines that does not answer, so that nothing is known of its containers.
#[derive(Clone, Debug)]
pub struct Away {
    pub engine: String,
    pub reason: String,
}

impl std::fmt::Display for Away {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the engine {} does not answer: {}", self.engine, self.reason)
    }
}

pub fn ensure_none_away(cluster: &str, away: &[Away]) -> Result<()> {
    all_ok(away.iter().map(|one| {
        Err::<(), _>(eyre!("{one}"))
            .hint(format!("try again when it is back; see `kindrs status --name {cluster}`"))
    }))
}

impl Roster {
    /// Returns the name of the overlay that the command `run` makes.
    pub fn network_of(run: &str) -> String {
        format!("{PREFIX}{run}")
    }

    pub(super) fn is_overlay(network: &str) -> bool {
        network.starts_with(PREFIX)
    }

    /// Returns `None` for a cluster on one engine.
    pub fn of(spec: &ClusterSpec, network: &str) -> Option<Self> {
        spec.spans_engines().then(|| Self {
            cluster: spec.name.to_string(),
            network: network.to_owned(),
            engines: spec.engines.clone(),
        })
    }

    /// Returns the rosters of one cluster, or of all.
    pub(super) async fn list(engine: &Engine, cluster: Option<&str>) -> Result<Vec<Self>> {
        let filter = cluster.map(|name| format!("{}={name}", labels::SPANNING));
        let volumes = engine.list_volumes(filter.as_deref().unwrap_or(labels::SPANNING)).await?;
        volumes.iter().map(Self::read).collect()
    }

    fn read(Volume { name, labels: all }: &Volume) -> Result<Self> {
        let label = |key| all.get(key).map_or("", String::as_str);
        let engines = || {
            let Stored { format, engines } = serde_json::from_str(label(labels::ENGINES))?;
            ensure!(format == FORMAT, "it has format {format}; upgrade kindrs");
            Ok(serde_json::from_value(engines)?)
        };
        Ok(Self {
            cluster: label(labels::SPANNING).to_owned(),
            network: name.clone(),
            engines: engines().wrap_err_with(|| format!("cannot read the volume {name}"))?,
        })
    }

    pub fn volume(&self) -> Volume {
        let engines = serde_json::json!(Stored { format: FORMAT, engines: &self.engines });
        let mut labels = self.labels();
        labels.insert(labels::ENGINES.to_owned(), engines.to_string());
        Volume { name: self.network.clone(), labels }
    }

    fn labels(&self) -> BTreeMap<String, String> {
        [(labels::SPANNING.to_owned(), self.cluster.clone())].into()
    }

    /// Returns the engines in their order, each with a connection or the reason why there is none.
    pub async fn connect(&self, own: &Engine) -> Vec<(&str, Result<Engine>)> {
        let one = async |engine| own.peer(engine).await;
        let names = self.engines.iter().map(|engine| engine.name.as_str());
        names.zip(join_all(self.engines.iter().map(one)).await).collect()
    }

    async fn connect_all(&self, own: &Engine) -> Result<Vec<Engine>> {
        let all = self.connect(own).await.into_iter();
        all.map(|(name, one)| one.wrap_err(format!("the engine {name} does not answer"))).collect()
    }

    /// Makes the copies and the overlay, where they are missing.
    pub async fn establish(&self, own: &Engine, encrypted: bool) -> Result<Network> {
        let engines = self.connect_all(own).await?;
        let volume = self.volume();
        own.create_volume(&volume).await?;
        try_join_all(engines.iter().map(|engine| engine.create_volume(&volume))).await?;
        manager(&engines)?.ensure_overlay(&self.network, self.labels(), encrypted).await
    }

    /// Removes the copies and the overlay, once no engine has a container of the cluster.
    pub async fn dissolve(&self, own: &Engine) -> Result<()> {
        let engines = self.connect_all(own).await?;
        // An overlay ends with its swarm.
        if engines.iter().any(|engine| engine.facts().swarm.is_some()) {
            manager(&engines)?.remove_overlay(&self.network).await?;
            join_all(engines.iter().map(|engine| engine.outwait_overlay(&self.network))).await;
        }
        let others = engines.iter().filter(|engine| !engine.is(own));
        try_join_all(others.map(|engine| engine.remove_volume(&self.network))).await?;
        own.remove_volume(&self.network).await
    }
}

fn manager(engines: &[Engine]) -> Result<&Engine> {
    let manages = |engine: &&Engine| engine.facts().swarm.as_ref().is_some_and(|s| s.is_manager);
    engines.iter().find(manages).ok_or_else(|| {
        eyre!("none of the cluster's engines is a manager of the swarm")
            .hint("make one a manager with `docker node promote`")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::error::message;

    fn volume(engines: &str) -> Volume {
        let labels = [(labels::SPANNING, "dev"), (labels::ENGINES, engines)];
        let labels = labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        Volume { name: Roster::network_of("1"), labels }
    }

    /// Clusters in this format exist, so the text never changes.
    #[test]
    fn format_1_opens_whole_and_a_later_one_is_refused() {
        let stored = volume(concat!(
            r#"{"format":1,"engines":[{"name":"a","context":"x","id":"1","memoryBytes":2},"#,
            r#"{"name":"b","host":"ssh://y","id":"3","memoryBytes":4}]}"#
        ));
        assert_eq!(Roster::read(&stored).unwrap().volume(), stored);
        let error = Roster::read(&volume(r#"{"format":2,"engines":{}}"#)).unwrap_err();
        assert!(message(&error).contains("format 2"));
    }
}
