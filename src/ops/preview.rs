//! What `create` would do, worked out without making anything.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::base::error::Result;
use crate::base::secrets;
use crate::config::{ClusterSpec, KubernetesVersion, Loaded, Role};
use crate::engine::ContainerSpec;
use crate::pipeline::Summary;
use crate::provision::containers::{self, Draft, Placement};
use crate::render::check::{tagged_version, warnings};
use crate::render::kubeadm::{self, Facts};
use crate::render::paths::{BOOTSTRAP, CONFIG, HAPROXY_CONFIG};
use crate::render::{containerd, haproxy, managed};
use crate::state::HostSettings;
use crate::tasks::create::{Sequence, add_optional_addons};

/// The result of a dry run. Its addresses, tokens and hashes are placeholders.
#[derive(Serialize)]
pub struct Preview {
    name: String,
    nodes: Vec<Node>,
    containers: Vec<Container>,
    steps: Vec<Summary>,
    files: Vec<File>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    setup: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
struct Node {
    name: String,
    role: Role,
    image: String,
}

#[derive(Serialize)]
struct Container {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    engine: Option<String>,
    image: String,
    /// The ports, as `docker run --publish` takes them; a free port is left blank.
    ports: Vec<String>,
    /// The mounts, as `docker run --volume` takes them.
    mounts: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    devices: Vec<String>,
}

#[derive(Serialize)]
struct File {
    node: String,
    path: &'static str,
    content: String,
}

pub fn preview(Loaded { spec, setup, .. }: &Loaded, wait: Option<Duration>) -> Result<Preview> {
    let mut spec = spec.clone();
    spec.place();
    let spec = &spec;
    managed::check(spec)?;
    containerd::check(&spec.containerd_patches)?;
    let host = HostSettings::from_environment(None);
    let at = Placement { host: &host, subnets: &[], run: "" };
    let default = KubernetesVersion::DEFAULT.likely();
    let version = |node| tagged_version(node).unwrap_or(default.clone());
    let mut sequence = Sequence::new(spec);
    sequence.work.replace(sequence.base.lock, async |_, _| Ok(()));
    add_optional_addons(&mut sequence, true);
    let mut preview = Preview {
        name: spec.name.to_string(),
        nodes: Vec::new(),
        containers: Vec::new(),
        steps: sequence.summaries(wait != Some(Duration::ZERO))?,
        files: Vec::new(),
        setup: setup.steps.iter().map(|step| step.action.to_string()).collect(),
        warnings: warnings(spec, spec.nodes.iter().map(version).collect())?,
    };
    for node in &spec.nodes {
        let image = node.image.clone().unwrap_or_else(|| format!("kindrs/node:v{default}"));
        let facts = Facts::placeholder(spec, version(node));
        let rendered = kubeadm::render(spec, node, &facts)?;
        // A patch may hold secrets. The token is a placeholder, which kubeadm has to accept.
        let hide =
            |text: &str| secrets::hide(text).replace(&secrets::hide(&facts.token), &facts.token);
        let file =
            |path, content: String| File { node: node.name.clone(), path, content: hide(&content) };
        preview.files.push(file(CONFIG, rendered.config));
        preview.files.push(file(BOOTSTRAP, rendered.bootstrap));
        preview.containers.push(summary(spec, &containers::node(spec, node, &image, &at)));
        preview.nodes.push(Node { name: node.name.clone(), role: node.role, image });
    }
    if spec.has_load_balancer() {
        preview.containers.push(summary(spec, &containers::load_balancer(spec, "haproxy", &at)));
        let node = spec.load_balancer_name();
        let content = haproxy::balancer(spec, None)?;
        preview.files.push(File { node, path: HAPROXY_CONFIG, content });
    }
    Ok(preview)
}

fn summary(spec: &ClusterSpec, draft: &Draft) -> Container {
    let ContainerSpec { name, image, ports, binds, devices, .. } = draft.with_ports(|_| None);
    let ports = ports.iter().map(|port| {
        let address = if port.host_ip.is_ipv6() {
            format!("[{}]", port.host_ip)
        } else {
            port.host_ip.to_string()
        };
        let host = port.host_port.map(|number| number.to_string()).unwrap_or_default();
        format!("{address}:{host}:{}/{}", port.container, port.protocol)
    });
    let mounts = binds.iter().map(|bind| {
        format!("{}:{}:{}", bind.host, bind.container, bind.options.join(","))
            .trim_end_matches(':')
            .to_owned()
    });
    let engine = spec.engine_of(&name).map(|engine| engine.name.clone());
    Container { name, engine, image, ports: ports.collect(), mounts: mounts.collect(), devices }
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Cluster {:?}\n\nContainers:", self.name)?;
        for container in &self.containers {
            writeln!(f, "  {} ({})", container.name, container.image)?;
            container.engine.iter().try_for_each(|engine| writeln!(f, "    on    {engine}"))?;
            container.ports.iter().try_for_each(|port| writeln!(f, "    port  {port}"))?;
            container.mounts.iter().try_for_each(|mount| writeln!(f, "    mount {mount}"))?;
            container.devices.iter().try_for_each(|device| writeln!(f, "    device {device}"))?;
        }
        writeln!(f, "\nSteps:")?;
        for step in &self.steps {
            writeln!(f, "  {}: {}", step.id, step.description)?;
            if !step.nodes.is_empty() {
                writeln!(f, "    on    {}", step.nodes.join(", "))?;
            }
            if !step.after.is_empty() {
                writeln!(f, "    after {}", step.after.join(", "))?;
            }
        }
        if !self.setup.is_empty() {
            writeln!(f, "\nSetup:")?;
            self.setup
                .iter()
                .zip(1..)
                .try_for_each(|(step, number)| writeln!(f, "  {number}: {step}"))?;
        }
        writeln!(f, "\nFiles (addresses, tokens and hashes are placeholders):")?;
        for File { node, path, content } in &self.files {
            writeln!(f, "\n# {node}:{path}\n{}", content.trim_end())?;
        }
        Ok(())
    }
}
