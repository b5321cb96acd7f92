//! The local registry and the pull-through caches. Clusters share them, and they outlive clusters.

use std::net::Ipv4Addr;

use futures::FutureExt;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Context, Task, prepare, registries};
use crate::config::{Extras, LocalRegistry};
use crate::engine::{
    Bind, Container, ContainerSpec, Engine, NameInUse, Port, PortInUse, State, Volume,
};
use crate::error::{Hint, Result, WrapErr, ensure, message};
use crate::node::{Files, Node};
use crate::state::labels;
use crate::{deadline, image};

/// Ends their containers' names, so that one item of `NO_PROXY` covers them all.
pub(super) const DOMAIN: &str = ".kindrs";
const PORT: u16 = 5000;
const TASK: &str = "registry";
/// Where Tilt and other tools look for a cluster's registry.
const NOTICE: (&str, &str) = ("kube-public", "local-registry-hosting");

pub(super) struct Server {
    /// As it begins an image's name.
    pub host: String,
    /// The name of its container, and of its volume.
    container: String,
    pub role: Role,
}

pub(super) enum Role {
    Local { port: u16 },
    Cache { upstream: String },
}

impl Server {
    fn local(&LocalRegistry { port, .. }: &LocalRegistry) -> Self {
        let (host, container) = (format!("localhost:{port}"), format!("registry-{port}{DOMAIN}"));
        Self { host, container, role: Role::Local { port } }
    }

    fn cache(url: &str) -> Self {
        let host = url.rsplit('/').next().unwrap_or_default().to_owned();
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        let word: String = host.chars().take(40).map(plain).collect();
        let container =
            format!("cache-{word}-{}{DOMAIN}", hex::encode(&Sha256::digest(&host)[..3]));
        let upstream = url.replace(&host, registries::api_host(&host));
        Self { host, container, role: Role::Cache { upstream } }
    }

    /// On the nodes' network.
    pub fn address(&self) -> String {
        format!("{}:{PORT}", self.container)
    }
}

pub(super) fn servers(extras: &Extras) -> Vec<Server> {
    let Some(local) = &extras.local_registry else { return Vec::new() };
    [Server::local(local)]
        .into_iter()
        .chain(local.cache.iter().map(|url| Server::cache(url)))
        .collect()
}

/// The containers that a config asks for and that do not run.
pub async fn missing(engine: &Engine, extras: &Extras) -> Result<Vec<String>> {
    let mut missing = Vec::new();
    for Server { container, .. } in servers(extras) {
        if engine.find(&container).await?.is_none_or(|found| found.state != State::Running) {
            missing.push(container);
        }
    }
    Ok(missing)
}

/// For a new cluster. Its node image comes first, as that may build what the registry's needs.
pub fn tasks() -> Vec<Task> {
    vec![starting().after(&[prepare::NETWORK, prepare::LOCK])]
}

/// For a cluster that exists.
pub fn start() -> Vec<Task> {
    vec![starting()]
}

fn starting() -> Task {
    Task::once(TASK, "Starting the registry", |cx| start_all(cx).boxed())
        .deadline(deadline::secs(3600))
}

async fn start_all(cx: &Context) -> Result<()> {
    let network = cx.engine.ensure_network(&cx.host.network).await?.name;
    for server in servers(&cx.spec.extras) {
        let started = converge(cx, &server, &network).await;
        match (started.wrap_err_with(|| format!("cannot start {}", server.container)), server.role)
        {
            // A cache needs its upstream in order to start, and nodes do without the cache.
            (Err(error), Role::Cache { .. }) => cx.events.warn(format!(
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

async fn converge(cx: &Context, server: &Server, network: &str) -> Result<()> {
    let (engine, (spec, files)) = (&cx.engine, describe(cx, server, network));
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
        let image =
            image::ensure_registry(engine, &cx.spec.extras, &prepare::progress(cx, TASK)).await?;
        let labels = [(labels::REGISTRY.to_owned(), server.host.clone())].into();
        engine.create_volume(&Volume { name: spec.name.clone(), labels }).await?;
        match engine.create_container(&ContainerSpec { image, ..spec }).await {
            // Another cluster's creation was quicker.
            Err(error) if error.chain().any(|cause| cause.is::<NameInUse>()) => {}
            other => drop(other?),
        }
    }
    let container = engine.inspect(&server.container).await?;
    if container.state != State::Running
        && let Err(error) = launch(engine, &container, &files).await
    {
        engine.remove(&container.id).await?;
        let taken = error.chain().any(|cause| cause.is::<PortInUse>());
        return Err(if taken {
            error.hint("choose another with `registry: {port: ...}`")
        } else {
            error
        });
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

/// All but the image.
fn describe(cx: &Context, server: &Server, network: &str) -> (ContainerSpec, Files) {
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
    let (extras, mut trusted) = (&cx.spec.extras, String::new());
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
            spec.env.extend(cx.host.proxy_env());
            let own = extras.registry(&server.host).and_then(|own| own.ca.as_ref());
            trusted =
                extras.trusted_cas.iter().chain(own).map(|ca| format!("{}\n", ca.text())).collect();
        }
    }
    let digest = Sha256::digest(json!([spec.env, trusted]).to_string());
    spec.labels.insert(labels::SETTINGS.into(), hex::encode(&digest[..8]));
    (spec, Files::new().file("/etc/ssl/certs/kindrs.pem", 0o644, trusted))
}

pub(super) fn notice(extras: &Extras) -> Option<Value> {
    let server = Server::local(extras.local_registry.as_ref()?);
    let text =
        format!("host: \"{}\"\nhostFromClusterNetwork: \"{}\"\n", server.host, server.address());
    Some(json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": NOTICE.0, "name": NOTICE.1},
        "data": {"localRegistryHosting.v1": text},
    }))
}

/// Brings a running cluster's ConfigMap in line with its spec.
pub async fn advertise(cx: &Context) -> Result<()> {
    let api = cx.api()?;
    if let Some(old) = api.get::<ConfigMap>(NOTICE.0, NOTICE.1).await? {
        api.delete_unchanged(&old).await?;
    }
    api.create_missing(notice(&cx.spec.extras).as_slice()).await
}
