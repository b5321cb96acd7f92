//! From what was observed to findings.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;

use indicatif::HumanBytes;

use super::finding::{Finding, Verdict};
use super::host::{Host, fixed_ports, proxy_module};
use crate::base::count::count;
use crate::config::{ClusterSpec, KubeProxyMode, Role};
use crate::engine::{Facts, Occupant, Port};
use crate::state::labels;
use crate::state::watcher::Sleep;

const MIB: u64 = 1 << 20;
/// What the kernel and the engine are taken to use, where the free memory cannot be seen.
const SYSTEM_MEMORY: u64 = 400 * MIB;

pub(super) struct Observed<'a> {
    pub spec: &'a ClusterSpec,
    pub facts: &'a Facts,
    pub occupants: &'a [Occupant],
    pub host: &'a Host,
}

pub(super) fn all(seen: &Observed<'_>) -> Vec<Finding> {
    let single = [engine, cgroups, inotify, files, memory, disk, subnets, kernel];
    single
        .iter()
        .map(|check| check(seen))
        .chain(ports(seen))
        .chain(mounts(seen.host.absent_sources.as_ref()))
        .chain(devices(seen.spec, seen.facts))
        .collect()
}

fn unseen(check: &'static str) -> Finding {
    Finding::new(check, Verdict::Skipped, "this cannot be seen from here")
}

fn engine(Observed { facts, .. }: &Observed<'_>) -> Finding {
    let (name, least, text) =
        if facts.podman { ("Podman", 4, "4") } else { ("Docker", 20, "20.10") };
    let rootless = if facts.rootless { ", rootless" } else { "" };
    let found = format!("{name} {} on {}{rootless}", facts.version, facts.arch);
    if facts.major_version().is_some_and(|major| major < least) {
        return Finding::new("engine", Verdict::Error, format!("{found} is too old"))
            .fix(format!("upgrade to {name} {text} or later"));
    }
    Finding::new("engine", Verdict::Ok, found)
}

fn cgroups(Observed { facts, .. }: &Observed<'_>) -> Finding {
    let finding = |status, text| Finding::new("cgroups", status, text);
    match (facts.rootless, facts.cgroup_v2, facts.can_limit) {
        (_, true, None) | (false, false, None) => unseen("cgroups"),
        (true, false, _) => finding(Verdict::Error, "a rootless engine needs cgroup v2")
            .fix("boot with systemd.unified_cgroup_hierarchy=1"),
        (true, true, Some(false)) => finding(
            Verdict::Error,
            "a rootless engine needs the cpu, memory and pids controllers delegated to it",
        )
        .fix("set Delegate=yes for user@.service, then restart the engine"),
        (false, _, Some(false)) => {
            finding(Verdict::Warning, "the engine cannot limit CPU, memory or processes")
                .fix("enable those cgroup controllers, as with cgroup_enable=memory at boot")
        }
        (_, true, Some(true)) => {
            finding(Verdict::Ok, "v2, with the cpu, memory and pids controllers")
        }
        (_, false, Some(true)) => {
            finding(Verdict::Ok, "v1, with the cpu, memory and pids controllers")
        }
    }
}

/// Counts the new nodes and the running ones, which share the kernel's limits. One in deep sleep takes little.
fn nodes_in_all(seen: &Observed<'_>) -> u64 {
    let sleeps = |cluster: &String| {
        let watcher = Sleep::Deep.container_name(cluster);
        seen.occupants.iter().any(|other| other.running && other.name == watcher)
    };
    let is_node = |other: &&Occupant| {
        other.running && other.labels.get(labels::CLUSTER).is_some_and(|cluster| !sleeps(cluster))
    };
    (seen.spec.nodes.len() + seen.occupants.iter().filter(is_node).count()) as u64
}

fn inotify(seen: &Observed<'_>) -> Finding {
    let Some((instances, watches)) = seen.host.inotify_instances.zip(seen.host.inotify_watches)
    else {
        return unseen("inotify");
    };
    let nodes = nodes_in_all(seen);
    let found =
        format!("{instances} inotify instances and {watches} watches for {}", count(nodes, "node"));
    let want_instances = 16 * nodes;
    let want_watches = 2048 * nodes;
    if instances >= want_instances && watches >= want_watches {
        return Finding::new("inotify", Verdict::Ok, found);
    }
    Finding::new("inotify", Verdict::Warning, format!("{found} may be too few")).fix(format!(
        "run `sysctl fs.inotify.max_user_instances={} fs.inotify.max_user_watches={}`",
        instances.max(want_instances).max(512),
        watches.max(want_watches).max(524_288)
    ))
}

fn files(seen: &Observed<'_>) -> Finding {
    match seen.host.spare_files {
        None => unseen("files"),
        Some(spare) if spare >= 2048 * seen.spec.nodes.len() as u64 => {
            Finding::new("files", Verdict::Ok, "the kernel allows enough open files")
        }
        Some(spare) => {
            let text = format!("the kernel allows only {spare} more open files");
            Finding::new("files", Verdict::Warning, text).fix("run `sysctl fs.file-max=1048576`")
        }
    }
}

fn memory(Observed { spec, facts, host, .. }: &Observed<'_>) -> Finding {
    // Idle nodes, rounded up.
    let of = |role| match role {
        Role::ControlPlane => 500 * MIB,
        Role::Etcd => 150 * MIB,
        Role::Worker => 100 * MIB,
    };
    let idle: u64 = spec.nodes.iter().map(|node| of(node.role)).sum();
    // Components take more as they start, and slow down badly if their programs leave the page cache.
    let need = idle + idle / 4;
    let total = facts.memory_bytes;
    let free = host.available_memory.unwrap_or(total.saturating_sub(SYSTEM_MEMORY));
    let (status, has) = match total {
        0 => return unseen("memory"),
        // Swap and shared pages stretch memory, but not this far.
        _ if total < idle / 2 => (Verdict::Error, total),
        _ if free < need => (Verdict::Warning, free),
        _ => (Verdict::Ok, free),
    };
    let text = format!(
        "the cluster needs about {} of memory, and there is {}",
        HumanBytes(need),
        HumanBytes(has)
    );
    let finding = Finding::new("memory", status, text);
    if status == Verdict::Ok {
        return finding;
    }
    finding.fix("use fewer nodes, stop other clusters, or give the engine more memory")
}

fn disk(Observed { spec, facts, host, .. }: &Observed<'_>) -> Finding {
    let Some(free) = host.free_disk else { return unseen("disk") };
    let text = format!("{} are free in {}", HumanBytes(free), facts.data_root);
    // Each etcd member claims a log file of this size at once. An official image is copied per node.
    let least = spec.with_role(spec.etcd_role()).count() as u64 * 61 * MIB;
    let status = match free {
        _ if free < least => Verdict::Error,
        _ if free < (spec.nodes.len() as u64 + 1) * 1024 * MIB => Verdict::Warning,
        _ => return Finding::new("disk", Verdict::Ok, text),
    };
    Finding::new("disk", status, format!("only {text}"))
        .fix("make room, as with `kindrs prune` and `docker system prune`")
}

fn subnets(Observed { spec, host, .. }: &Observed<'_>) -> Finding {
    let Some(routes) = &host.routes else { return unseen("subnets") };
    let networking = &spec.networking;
    let own =
        [("podSubnet", &networking.pod_subnets), ("serviceSubnet", &networking.service_subnets)];
    // VPNs split the default route into a few very wide ones.
    let specific = || routes.iter().filter(|(route, _)| route.prefix_len() >= 8);
    for (field, subnet) in own.iter().flat_map(|(field, all)| all.iter().map(move |s| (field, s))) {
        if let Some((route, link)) =
            specific().find(|(r, _)| r.contains(subnet) || subnet.contains(r))
        {
            let text = format!("{subnet} overlaps the host's route to {route} on {link}");
            return Finding::new("subnets", Verdict::Warning, text)
                .fix(format!("if pods have to reach that network, change networking.{field}"));
        }
    }
    Finding::new("subnets", Verdict::Ok, "the pod and Service subnets overlap no route of the host")
}

fn kernel(Observed { spec, facts, host, .. }: &Observed<'_>) -> Finding {
    let mode = spec.networking.kube_proxy_mode;
    let Some((module, feature)) = proxy_module(mode) else {
        return Finding::new("kernel", Verdict::Ok, "there is no kube-proxy");
    };
    let mut numbers = facts.kernel.split(['.', '-']).map(|part| part.parse::<u32>().ok());
    let release = numbers.next().flatten().zip(numbers.next().flatten());
    let other = "or choose another networking.kubeProxyMode";
    // Vendors carry features back into old kernels, so this is no certain failure.
    if mode == KubeProxyMode::Nftables && release.is_some_and(|release| release < (5, 13)) {
        let text = format!("kube-proxy's nftables mode wants Linux 5.13, not {}", facts.kernel);
        return Finding::new("kernel", Verdict::Warning, text).fix(format!("upgrade it, {other}"));
    }
    match host.has_proxy_module {
        None => unseen("kernel"),
        Some(true) => {
            Finding::new("kernel", Verdict::Ok, format!("it has {feature} for kube-proxy"))
        }
        Some(false) => {
            let text = format!("the engine's kernel has no {feature}, which kube-proxy needs");
            Finding::new("kernel", Verdict::Error, text).fix(format!("install {module}, {other}"))
        }
    }
}

fn ports(Observed { spec, occupants, host, .. }: &Observed<'_>) -> Vec<Finding> {
    let meet = |a: IpAddr, b: IpAddr| {
        a == b || (a.is_ipv4() == b.is_ipv4() && (a.is_unspecified() || b.is_unspecified()))
    };
    let finding = |port: Port| {
        let clashes = |other: &Port| {
            (other.host_port, &other.protocol) == (port.host_port, &port.protocol)
                && meet(other.host_ip, port.host_ip)
        };
        let holder = match occupants.iter().find(|other| other.ports.iter().any(clashes)) {
            Some(other) => format!("the container {}", other.name),
            None if host.bound.contains(&port) => "another program".to_owned(),
            None => return None,
        };
        let text =
            format!("{holder} has port {}/{} of {}", port.host_port?, port.protocol, port.host_ip);
        let fix = "stop it, or choose another hostPort, apiServerPort or port for ingress";
        Some(Finding::new("ports", Verdict::Error, text).fix(fix))
    };
    let mut findings: Vec<_> = fixed_ports(spec).into_iter().filter_map(finding).collect();
    if findings.is_empty() {
        findings.push(Finding::new(
            "ports",
            Verdict::Ok,
            "none of the config's is known to be taken",
        ));
    }
    findings
}

pub(super) fn mounts(absent: Option<&BTreeSet<PathBuf>>) -> Vec<Finding> {
    let finding = |path: &PathBuf| {
        let text = format!(
            "the mount's source {} does not exist here, so it may become an empty directory",
            path.display()
        );
        Finding::new("mounts", Verdict::Warning, text).fix("create it first, or correct `hostPath`")
    };
    match absent {
        None => vec![unseen("mounts")],
        Some(none) if none.is_empty() => {
            vec![Finding::new("mounts", Verdict::Ok, "no source is known to be missing")]
        }
        Some(absent) => absent.iter().map(finding).collect(),
    }
}

/// Checks the config's CDI devices. Returns `None` if it has none.
pub(super) fn devices(spec: &ClusterSpec, facts: &Facts) -> Option<Finding> {
    let mut wanted = spec.nodes.iter().flat_map(|node| &node.devices).map(ToString::to_string);
    let first = wanted.clone().next()?;
    let refusal =
        |text: String, fix: &str| Some(Finding::new("devices", Verdict::Error, text).fix(fix));
    if !facts.cdi {
        let fix = match facts.major_version() {
            _ if facts.podman => "upgrade to Podman 5.4 or later",
            Some(..25) => "upgrade to Docker 28.2 or later",
            _ => r#"add `"features": {"cdi": true}` to Docker's daemon.json, and restart it"#,
        };
        return refusal(format!("the engine cannot pass CDI devices such as {first}"), fix);
    }
    if let Some(known) = &facts.devices
        && let Some(unknown) = wanted.find(|name| !known.contains(name))
    {
        let fix =
            "`docker info` lists those that it knows; `nvidia-ctk cdi generate` describes GPUs";
        return refusal(format!("the engine knows no device {unknown}"), fix);
    }
    Some(Finding::new("devices", Verdict::Ok, "the engine passes CDI devices"))
}
