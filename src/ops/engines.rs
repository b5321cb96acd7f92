//! Fitting a config to the engines that it is for.

use std::net::Ipv4Addr;

use futures::future::join_all;

use crate::base::error::{Hint, Result, WrapErr, combine};
use crate::config::{ClusterSpec, EngineSpec, Loaded};
use crate::engine::Engine;

/// Adds what only the engines know. All of them have to answer.
pub async fn for_engine(mut loaded: Loaded, own: &Engine) -> Result<Loaded> {
    let mut engines = Vec::new();
    let mut errors = Vec::new();
    for answer in survey(own, &mut loaded.spec).await {
        match answer {
            Ok(engine) => engines.push(engine),
            Err(error) => errors.push(error),
        }
    }
    combine(errors)?;
    if engines.is_empty() {
        engines.push(own.clone());
    }
    // Another machine's loopback is of no use to this one.
    if engines.iter().any(|engine| engine.remote_host().is_some()) && !loaded.states_api_address {
        loaded.spec.networking.api_server_address = Ipv4Addr::UNSPECIFIED.into();
    }
    Ok(loaded)
}

/// Connects to each of the spec's `engines`, and notes there what it says of itself.
pub(super) async fn survey(own: &Engine, spec: &mut ClusterSpec) -> Vec<Result<Engine>> {
    let ask = async |wanted: &mut EngineSpec| {
        let engine = (own.peer(wanted).await)
            .wrap_err_with(|| format!("the engine {} does not answer", wanted.name))
            .hint("start it, or correct its address under `engines`")?;
        wanted.id.clone_from(&engine.facts().id);
        wanted.memory_bytes = engine.facts().memory_bytes;
        Ok(engine)
    };
    join_all(spec.engines.iter_mut().map(ask)).await
}
