//! Creating containers, with the settings that each kind of engine needs.

use bollard::models::{self, ContainerCreateBody, HostConfig, PortBinding, PortMap};
use bollard::query_parameters::CreateContainerOptions;

use super::request::{call_within, refused_with};
use super::spec::{Bind, ContainerSpec, Privileges, SOCKET, STORAGE, Storage, VolumeMount};
use super::{ContainerId, Engine, Facts, Image};
use crate::base::deadline;
use crate::base::error::{Hint, Result, WrapErr, eyre};
use crate::base::script::script;

/// Another container has this name.
#[derive(Clone, Debug, thiserror::Error)]
#[error("a container named {0} already exists")]
pub struct NameInUse(pub String);

impl Engine {
    /// Creates a container without starting it. Fails with [`NameInUse`] if the name is taken.
    pub async fn create_container(&self, spec: &ContainerSpec) -> Result<ContainerId> {
        let mut body = body(spec, self)?;
        if spec.privileges == Privileges::Node && !self.privileged_works(&spec.image).await? {
            let image = self.inspect_image(&spec.image).await?;
            let image = image.ok_or_else(|| eyre!("the engine has no image {}", spec.image))?;
            imitate_privileged(&mut body, image);
        }
        self.submit(&spec.name, body).await
    }

    pub(super) async fn submit(
        &self,
        name: &str,
        body: ContainerCreateBody,
    ) -> Result<ContainerId> {
        let options = CreateContainerOptions { name: Some(name.into()), ..Default::default() };
        let request = self.docker.create_container(Some(options), body);
        // The engine fills volumes from the image before it answers.
        match call_within(deadline::secs(600), &format!("create container {name}"), request).await {
            Err(error) if refused_with(&error, &["already in use"]) => {
                Err(NameInUse(name.into()).into())
            }
            other => Ok(ContainerId(other?.id)),
        }
    }

    /// Returns whether privileged containers can start. Before version 25, Docker asks for every
    /// capability, even one that its host lacks.
    async fn privileged_works(&self, image: &str) -> Result<bool> {
        let facts = self.facts();
        if facts.podman || facts.rootless || facts.major_version().is_none_or(|major| major >= 25) {
            return Ok(true);
        }
        let known = self.shared.privileged_works.get_or_try_init(|| self.try_privileged(image));
        known.await.copied().wrap_err("cannot find out whether privileged containers work")
    }

    async fn try_privileged(&self, image: &str) -> Result<bool> {
        let spec = ContainerSpec {
            image: image.into(),
            entrypoint: Some(vec!["true".into()]),
            privileges: Privileges::Node,
            ..ContainerSpec::default()
        };
        let mut body = body(&spec, self)?;
        // The engine removes it whether or not it starts.
        body.host_config.get_or_insert_default().auto_remove = Some(true);
        body.network_disabled = Some(true);
        let name = format!("kindrs-probe-{:08x}", rand::random::<u32>());
        match self.start(&self.submit(&name, body).await?).await {
            Err(error) if refused_with(&error, &["unable to apply caps"]) => Ok(false),
            other => other.map(|()| true),
        }
    }
}

pub(super) fn body(spec: &ContainerSpec, engine: &Engine) -> Result<ContainerCreateBody> {
    let facts = engine.facts();
    let mut ports = PortMap::new();
    for port in &spec.ports {
        let key = format!("{}/{}", port.container, port.protocol.to_lowercase());
        ports.entry(key).or_default().get_or_insert_default().push(PortBinding {
            host_ip: Some(port.host_ip.to_string()),
            host_port: port.host_port.map(|number| number.to_string()),
        });
    }
    let exposed_ports = Some(ports.keys().cloned().collect());
    let memory = spec.memory_bytes.and_then(|amount| amount.try_into().ok());
    let mut host = HostConfig {
        // The engine's default could take process 1 away from systemd.
        init: Some(false),
        cgroupns_mode: Some(models::HostConfigCgroupnsModeEnum::PRIVATE),
        network_mode: Some(spec.network.clone().unwrap_or_else(|| "none".into())),
        tmpfs: Some(spec.tmpfs.iter().map(|path| (path.clone(), String::new())).collect()),
        sysctls: Some(spec.sysctls.clone().into_iter().collect()),
        port_bindings: Some(ports),
        nano_cpus: spec
            .millicores
            .and_then(|amount| amount.checked_mul(1_000_000)?.try_into().ok()),
        memory,
        // The same amount means no swap, which would soften the limit.
        memory_swap: memory,
        volumes_from: spec.mounts_from.as_ref().map(|id| vec![id.0.clone()]),
        ..HostConfig::default()
    };
    if !spec.devices.is_empty() {
        host.device_requests = Some(vec![models::DeviceRequest {
            driver: Some("cdi".into()),
            device_ids: Some(spec.devices.clone()),
            ..Default::default()
        }]);
    }
    for bind in &spec.binds {
        add_bind(&mut host, bind)?;
    }
    for VolumeMount { name, path, read_only, labels } in spec.volume_mounts.clone() {
        let labels = Some(labels.into_iter().collect());
        host.mounts.get_or_insert_default().push(models::Mount {
            typ: Some(models::MountType::VOLUME),
            source: name,
            target: Some(path),
            read_only: Some(read_only),
            volume_options: Some(models::MountVolumeOptions {
                no_copy: Some(true),
                labels,
                ..Default::default()
            }),
            ..Default::default()
        });
    }
    // In this form, a path that does not exist is refused, and not made.
    for (path, name) in spec.storage.iter().flat_map(|part| part.paths(facts)) {
        host.mounts.get_or_insert_default().push(models::Mount {
            typ: Some(models::MountType::BIND),
            source: Some(path),
            target: Some(format!("{STORAGE}/{name}")),
            read_only: Some(spec.storage == Some(Storage::Images)),
            // Containers' root file systems are mounted below it, and must not be held open.
            bind_options: Some(models::MountBindOptions {
                non_recursive: Some(true),
                ..Default::default()
            }),
            ..Default::default()
        });
    }
    if spec.has_socket {
        host.mounts.get_or_insert_default().push(models::Mount {
            typ: Some(models::MountType::BIND),
            source: Some(engine.shared.socket.clone()),
            target: Some(SOCKET.into()),
            ..Default::default()
        });
        host.security_opt = Some(vec!["label=disable".into()]);
        host.userns_mode = facts.userns.then(|| "host".into());
    }
    host.pid_mode = spec.sees_processes.then(|| "host".into());
    if spec.in_background {
        host.cpu_shares = Some(2);
        host.auto_remove = Some(true);
    }
    match spec.privileges {
        Privileges::None => {}
        Privileges::Files => {
            host.cap_add = Some(["SYS_ADMIN", "MKNOD"].map(String::from).into());
            host.security_opt = Some(vec!["label=disable".into()]);
            host.userns_mode = facts.userns.then(|| "host".into());
        }
        Privileges::Node => make_privileged(&mut host, facts),
    }
    Ok(ContainerCreateBody {
        hostname: spec.hostname.clone(),
        image: Some(spec.image.clone()),
        labels: Some(spec.labels.clone().into_iter().collect()),
        env: Some(spec.env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        entrypoint: spec.entrypoint.clone(),
        cmd: spec.command.clone(),
        tty: Some(spec.tty),
        stop_signal: spec.stop_signal.clone(),
        volumes: Some(spec.volumes.clone()),
        exposed_ports,
        host_config: Some(host),
        ..ContainerCreateBody::default()
    })
}

/// Prefers the `host:container` form, as only that can relabel or create the host's directory.
fn add_bind(config: &mut HostConfig, bind: &Bind) -> Result<()> {
    let Bind { host, container, options } = bind;
    if !host.contains(':') && !container.contains(':') {
        let text = format!("{host}:{container}:{}", options.join(","));
        config.binds.get_or_insert_default().push(text.trim_end_matches(':').to_owned());
        return Ok(());
    }
    let mut mount = models::Mount {
        typ: Some(models::MountType::BIND),
        source: Some(host.clone()),
        target: Some(container.clone()),
        ..Default::default()
    };
    for option in options {
        match (option.as_str(), option.parse()) {
            ("ro", _) => mount.read_only = Some(true),
            (_, Ok(mode)) => mount.bind_options.get_or_insert_default().propagation = Some(mode),
            _ => {
                return Err(eyre!("cannot mount {host} at {container} with the option {option}"))
                    .hint("Docker has that option only for paths without a colon");
            }
        }
    }
    config.mounts.get_or_insert_default().push(mount);
    Ok(())
}

fn make_privileged(host: &mut HostConfig, facts: &Facts) {
    host.privileged = Some(true);
    host.security_opt = Some(vec!["seccomp=unconfined".into(), "apparmor=unconfined".into()]);
    host.userns_mode = facts.userns.then(|| "host".into());
    let binds = host.binds.get_or_insert_default();
    if facts.needs_dev_mapper && !binds.iter().any(|b| b.split(':').nth(1) == Some("/dev/mapper")) {
        binds.push("/dev/mapper:/dev/mapper".into());
    }
    if facts.rootless {
        // For fuse-overlayfs.
        host.devices = Some(vec![models::DeviceMapping {
            path_on_host: Some("/dev/fuse".into()),
            path_in_container: Some("/dev/fuse".into()),
            cgroup_permissions: Some("rwm".into()),
        }]);
    }
}

/// Grants everything but `CAP_SYS_RESOURCE`, which many CI sandboxes lack.
fn imitate_privileged(body: &mut ContainerCreateBody, image: Image) {
    let host = body.host_config.get_or_insert_default();
    host.privileged = Some(false);
    host.cap_add = Some(vec!["ALL".into()]);
    host.cap_drop = Some(vec!["SYS_RESOURCE".into()]);
    host.masked_paths = Some(Vec::new());
    host.readonly_paths = Some(Vec::new());
    host.device_cgroup_rules = Some(vec!["a *:* rwm".into()]);
    host.security_opt.get_or_insert_default().push("label=disable".into());
    // As in Docker, naming an entrypoint discards the image's command.
    let (entrypoint, command) = match body.entrypoint.take() {
        Some(entrypoint) => (entrypoint, body.cmd.take().unwrap_or_default()),
        None => (image.entrypoint, body.cmd.take().unwrap_or(image.cmd)),
    };
    body.entrypoint = Some(script!("imitate-privileged").map(String::from).into());
    body.cmd = Some([entrypoint, command].concat());
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mounted(host: &str, options: &[&str]) -> Result<HostConfig> {
        let options = options.iter().map(ToString::to_string).collect();
        let mut config = HostConfig::default();
        add_bind(&mut config, &Bind { host: host.into(), container: "/in".into(), options })?;
        Ok(config)
    }

    #[test]
    fn a_colon_in_a_path_is_never_read_as_a_separator() {
        assert_eq!(mounted("/a", &["ro", "Z"]).unwrap().binds.unwrap(), ["/a:/in:ro,Z"]);
        let config = mounted("/a:b", &["ro", "rslave"]).unwrap();
        assert_eq!(config.binds, None);
        let expected = serde_json::json!([{
            "Target": "/in", "Source": "/a:b", "Type": "bind", "ReadOnly": true,
            "BindOptions": {"Propagation": "rslave"},
        }]);
        assert_eq!(serde_json::to_value(config.mounts).unwrap(), expected);
        assert!(mounted("/a:b", &["Z"]).is_err());
    }

    #[test]
    fn the_wrapper_runs_what_the_engine_would_have_run() {
        let image =
            Image { entrypoint: vec!["e".into()], cmd: vec!["c".into()], ..Image::default() };
        let wrapped = |entrypoint: Option<&str>, cmd: Option<&str>| {
            let [entrypoint, cmd] = [entrypoint, cmd].map(|word| Some(vec![word?.to_owned()]));
            let mut body = ContainerCreateBody { entrypoint, cmd, ..Default::default() };
            imitate_privileged(&mut body, image.clone());
            body.cmd.unwrap().join(" ")
        };
        assert_eq!(wrapped(None, None), "e c");
        assert_eq!(wrapped(None, Some("x")), "e x");
        assert_eq!(wrapped(Some("y"), None), "y");
    }
}
