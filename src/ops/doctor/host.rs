//! What this machine can tell about the engine's. Whatever it cannot is `None`.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};

use ipnet::IpNet;

use crate::base::os;
use crate::config::{ClusterSpec, KubeProxyMode, Scheme};
use crate::engine::{Engine, Port};
use crate::provision::containers::{self, Placement};
use crate::state::HostSettings;

#[derive(Default)]
pub(super) struct Host {
    pub inotify_instances: Option<u64>,
    pub inotify_watches: Option<u64>,
    /// How many more files the kernel lets all processes open.
    pub spare_files: Option<u64>,
    pub available_memory: Option<u64>,
    pub has_proxy_module: Option<bool>,
    pub free_disk: Option<u64>,
    /// The host's routes, each with its interface.
    pub routes: Option<Vec<(IpNet, String)>>,
    /// The spec's ports that a program has bound.
    pub bound: Vec<Port>,
    /// The sources of the spec's mounts that do not exist.
    pub absent_sources: Option<BTreeSet<PathBuf>>,
}

impl Host {
    pub fn observe(engine: &Engine, spec: &ClusterSpec) -> Self {
        let facts = engine.facts();
        // Inside a container, or a CI job with the socket mounted, only the kernel is shared.
        let this = os::identity()
            .filter(|this| engine.remote_host().is_none() && this.kernel == facts.kernel);
        let same_kernel = this.is_some();
        let same_machine = this.is_some_and(|this| this.host_name == facts.host_name);
        let mut host = Self { absent_sources: absent_sources(engine, spec), ..Self::default() };
        if same_kernel {
            host.inotify_instances = number("/proc/sys/fs/inotify/max_user_instances", 0);
            host.inotify_watches = number("/proc/sys/fs/inotify/max_user_watches", 0);
            let files = |field| number("/proc/sys/fs/file-nr", field);
            host.spare_files = files(2).zip(files(0)).map(|(most, open)| most.saturating_sub(open));
            host.available_memory = available_memory();
        }
        if same_machine {
            host.has_proxy_module = proxy_module(spec.networking.kube_proxy_mode)
                .and_then(|(module, _)| has_module(module, &facts.kernel));
            host.free_disk = os::free_space(&facts.data_root);
            host.routes = read("/proc/net/route")
                .map(|v4| routes(&v4, &read("/proc/net/ipv6_route").unwrap_or_default()));
            host.bound = fixed_ports(spec).into_iter().filter(is_bound).collect();
        }
        host
    }
}

/// Returns the missing mount sources. Docker Desktop and the like show this machine's files to
/// their own.
pub(super) fn absent_sources(engine: &Engine, spec: &ClusterSpec) -> Option<BTreeSet<PathBuf>> {
    let sources = spec.nodes.iter().flat_map(|node| &node.mounts).map(|mount| &mount.host_path);
    // On Windows, a path without a drive is one of the engine's machine.
    let absent =
        sources.filter(|path| path.is_absolute() && path.try_exists().is_ok_and(|exists| !exists));
    engine.remote_host().is_none().then(|| absent.cloned().collect())
}

fn read(path: &str) -> Option<String> {
    std::fs::read_to_string(path).ok()
}

fn number(path: &str, field: usize) -> Option<u64> {
    read(path)?.split_whitespace().nth(field)?.parse().ok()
}

fn available_memory() -> Option<u64> {
    let text = read("/proc/meminfo")?;
    let rest = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(rest.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

fn has_module(name: &str, kernel: &str) -> Option<bool> {
    if ["/sys/module", "/proc/net"].iter().any(|dir| Path::new(dir).join(name).exists()) {
        return Some(true);
    }
    let list = |file| read(&format!("/lib/modules/{kernel}/modules.{file}"));
    if let Some((built_in, loadable)) = list("builtin").zip(list("dep")) {
        return Some([built_in, loadable].iter().any(|list| list.contains(&format!("/{name}.ko"))));
    }
    let mut config = String::new();
    let file = std::fs::File::open("/proc/config.gz").ok()?;
    flate2::read::GzDecoder::new(file).read_to_string(&mut config).ok()?;
    Some(config.contains(&format!("\nCONFIG_{}=", name.to_uppercase())))
}

/// Reads the kernel's two route tables.
pub(super) fn routes(v4: &str, v6: &str) -> Vec<(IpNet, String)> {
    let v4 = v4.lines().filter_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let hex = |at: usize| u32::from_str_radix(fields.get(at)?, 16).ok();
        let address = Ipv4Addr::from(hex(1)?.to_ne_bytes());
        let length = hex(7)?.count_ones();
        Some((IpNet::new(address.into(), length as u8).ok()?, fields[0].to_owned()))
    });
    let v6 = v6.lines().filter_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let hex = |at: usize| u128::from_str_radix(fields.get(at)?, 16).ok();
        let subnet = IpNet::new(Ipv6Addr::from(hex(0)?).into(), hex(1)?.try_into().ok()?).ok()?;
        Some((subnet, (*fields.last()?).to_owned()))
    });
    v4.chain(v6).collect()
}

fn is_bound(port: &Port) -> bool {
    let address = (port.host_ip, port.host_port.unwrap_or(0));
    let error = match port.protocol.as_str() {
        "tcp" => TcpListener::bind(address).err(),
        "udp" => UdpSocket::bind(address).err(),
        _ => None,
    };
    error.is_some_and(|error| error.kind() == ErrorKind::AddrInUse)
}

/// Returns the kernel module behind a mode, and the name by which people know it.
pub(super) fn proxy_module(mode: KubeProxyMode) -> Option<(&'static str, &'static str)> {
    match mode {
        KubeProxyMode::Iptables => Some(("nf_nat", "NAT")),
        KubeProxyMode::Ipvs => Some(("ip_vs", "IPVS")),
        KubeProxyMode::Nftables => Some(("nf_tables", "nftables")),
        KubeProxyMode::None => None,
    }
}

pub(super) fn fixed_ports(spec: &ClusterSpec) -> Vec<Port> {
    let at = Placement { host: &HostSettings::from_environment(None), subnets: &[], run: "" };
    let nodes = spec.nodes.iter().map(|node| containers::node(spec, node, "", &at));
    let balancer = spec.has_load_balancer().then(|| containers::load_balancer(spec, "", &at));
    let ports = nodes.chain(balancer).flat_map(|draft| draft.with_ports(|_| None).ports);
    let ingress = spec.extras.ingress.iter().flat_map(|ingress| {
        Scheme::ALL.map(|scheme| Port {
            container: scheme.usual_port(),
            protocol: "tcp".into(),
            host_ip: ingress.listen_address,
            host_port: ingress.ports.of(scheme),
        })
    });
    ports.chain(ingress).filter(|port| port.host_port.is_some()).collect()
}
