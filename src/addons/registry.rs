//! The local registry and the pull-through caches. Clusters share them, and they outlive clusters.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::base::deadline;
use crate::base::error::{self, Hint, Result, WrapErr, ensure, message, with_cleanup};
use crate::config::Extras;
use crate::engine::{
    Bind, Container, ContainerSpec, Engine, NameInUse, Port, PortInUse, State, Volume,
};
use crate::image;
use crate::kube::Api;
use crate::node::{Files, Node};
use crate::pipeline::Task;
use crate::provision::Env;
use crate::render::registries::{HOSTING, PORT, Role, Server, hosting, servers};
use crate::state::{HostSettings, labels};

pub fn task<'a, C>() -> Task<'a, C> {
    Task::new("registry", "Starting the registry").within(3600)
}

struct Setup<'a> {
    engine: &'a Engine,
    extras: &'a Extras,
    host: &'a HostSettings,
    progress: image::Progress,
}

/// Returns the containers that a config asks for and that do not run.
pub async fn stopped(engine: &Engine, extras: &Extras) -> Result<Vec<String>> {
    let mut stopped = Vec::new();
    for Server { container, .. } in servers(extras) {
        if engine.find(&container).await?.is_none_or(|found| found.state != State::Running) {
            stopped.push(container);
        }
    }
    Ok(stopped)
}

/// Starts the registries as a task of its own.
pub async fn run(env: &Env, extras: &Extras, host: &HostSettings) -> Result<()> {
    env.once(task(), async || start(env, extras, host).await).await
}

pub async fn start(env: &Env, extras: &Extras, host: &HostSettings) -> Result<()> {
    let setup = &Setup { engine: &env.engine, extras, host, progress: env.progress() };
    let network = setup.engine.ensure_network(&setup.host.network).await?.name;
    for server in servers(setup.extras) {
        let started = converge(setup, &server, &network).await;
        match (started.wrap_err_with(|| format!("cannot start {}", server.container)), server.role)
        {
            // A cache needs its upstream in order to start, and nodes do without the cache.
            (Err(error), Role::Cache { .. }) => env.events().warn(format!(
                "pulls from {} are not cached: {}",
                server.host,
                message(&error)
                    .lines()
                    .find(|line| line.contains("panic:"))
                    .unwrap_or(&message(&error))
            )),
            (result, _) => result?,
        }
    }
    Ok(())
}

async fn converge(setup: &Setup<'_>, server: &Server, network: &str) -> Result<()> {
    let engine = setup.engine;
    let (spec, files) = describe(setup, server, network);
    let mut existing = engine.find(&spec.name).await?;
    existing.as_ref().map_or(Ok(()), ensure_ours)?;
    let is_outdated = |old: &mut Container| {
        old.labels.get(labels::SETTINGS) != spec.labels.get(labels::SETTINGS)
            // One that has stopped may have lost its network. Its images are in the volume.
            || !matches!(old.state, State::Created | State::Running)
    };
    if let Some(old) = existing.take_if(is_outdated) {
        engine.remove(&old.id).await?;
    }
    if existing.is_none() {
        let image = image::ensure_registry(engine, setup.extras, &setup.progress).await?;
        let labels = [(labels::REGISTRY.to_owned(), server.host.clone())].into();
        engine.create_volume(&Volume { name: spec.name.clone(), labels }).await?;
        match engine.create_container(&ContainerSpec { image, ..spec }).await {
            // Another cluster's creation was quicker.
            Err(error) if error::is::<NameInUse>(&error) => {}
            other => drop(other?),
        }
    }
    let container = engine.inspect(&server.container).await?;
    if container.state != State::Running
        && let Err(error) = launch(engine, &container, &files).await
    {
        let taken = error::is::<PortInUse>(&error);
        let error =
            if taken { error.hint("choose another with `registry: {port: ...}`") } else { error };
        return with_cleanup(Err(error), engine.remove(&container.id).await);
    }
    engine.keep_running(&container.id).await?;
    engine.connect_to(network, &container.id).await
}

fn ensure_ours(container: &Container) -> Result<()> {
    ensure!(
        container.labels.contains_key(labels::REGISTRY),
        "a container that kindrs did not make has that name; rename it"
    );
    Ok(())
}

async fn launch(engine: &Engine, container: &Container, files: &Files) -> Result<()> {
    Node::new(engine.clone(), container.id.clone(), &container.name).write(files).await?;
    engine.start(&container.id).await?;
    let listens = |line: &str| line.contains("listening on");
    engine.await_log_line(&container.id, listens, deadline::secs(45)).await
}

/// Returns the registry's files, and its container's spec without an image.
fn describe(setup: &Setup<'_>, server: &Server, network: &str) -> (ContainerSpec, Files) {
    let name = server.container.clone();
    let mut spec = ContainerSpec {
        binds: vec![Bind {
            host: name.clone(),
            container: "/var/lib/registry".into(),
            options: vec![],
        }],
        name,
        labels: [(labels::REGISTRY.to_owned(), server.host.clone())].into(),
        env: vec![("REGISTRY_STORAGE_DELETE_ENABLED".into(), "true".into())],
        network: Some(network.to_owned()),
        ..ContainerSpec::default()
    };
    let extras = setup.extras;
    let mut trusted = String::new();
    match &server.role {
        &Role::Local { port } => spec.ports.push(Port {
            container: PORT,
            protocol: "tcp".into(),
            host_ip: Ipv4Addr::LOCALHOST.into(),
            host_port: Some(port),
        }),
        Role::Cache { upstream } => {
            spec.labels.insert(labels::UPSTREAM.into(), upstream.clone());
            spec.env.push(("REGISTRY_PROXY_REMOTEURL".into(), upstream.clone()));
            spec.env.extend(setup.host.proxy_env());
            let own = extras.registry(&server.host).and_then(|own| own.ca.as_ref());
            trusted =
                extras.trusted_cas.iter().chain(own).map(|ca| format!("{}\n", ca.text())).collect();
        }
    }
    let digest = Sha256::digest(json!([spec.env, trusted]).to_string());
    spec.labels.insert(labels::SETTINGS.into(), hex::encode(&digest[..8]));
    (spec, Files::new().file("/etc/ssl/certs/kindrs.pem", 0o644, trusted))
}

/// Brings a running cluster's ConfigMap in line with its spec.
pub async fn advertise(api: &Api, extras: &Extras) -> Result<()> {
    if let Some(old) = api.get::<ConfigMap>(HOSTING.0, HOSTING.1).await? {
        api.delete_unchanged(&old).await?;
    }
    api.create_missing(hosting(extras).as_slice()).await
}
