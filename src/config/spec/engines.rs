//! The engines of a cluster across several machines.

use serde::{Deserialize, Serialize};

use super::suggest;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EngineSpec {
    pub name: String,
    #[serde(flatten)]
    pub address: EngineAddress,
    /// The engine's ID, since an address may lead elsewhere from another computer. Like the
    /// memory, it is empty until the engine has been asked.
    pub id: String,
    pub memory_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineAddress {
    /// The name of a Docker context.
    Context(String),
    /// An address as `DOCKER_HOST` takes it.
    Host(String),
}

pub fn check_engine_choice(name: &str, engines: &[EngineSpec]) -> Result<(), String> {
    let known: Vec<_> = engines.iter().map(|engine| engine.name.as_str()).collect();
    match &known[..] {
        [] => Err(format!("there is no engine {name:?}, as the cluster has no `engines`")),
        _ if known.contains(&name) => Ok(()),
        _ => Err(format!("there is no engine {name:?}; {}", suggest::advice(name, &known))),
    }
}
