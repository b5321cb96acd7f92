use super::*;
use crate::config::{self, Overrides};
use crate::engine::{Facts, Occupant, Port};

struct Case {
    config: &'static str,
    facts: Facts,
    host: Host,
    occupants: Vec<Occupant>,
}

/// Returns the checks that object to a sound host after `change`, with their verdicts.
fn objections(change: impl FnOnce(&mut Case)) -> Vec<(&'static str, Verdict)> {
    let facts = Facts {
        version: "26.1.5".into(),
        kernel: "6.1.0-9".into(),
        can_limit: Some(true),
        memory_bytes: 8 << 30,
        ..Facts::default()
    };
    let mut case = Case { config: "", facts, host: Host::default(), occupants: Vec::new() };
    change(&mut case);
    let text = format!("kind: Cluster\napiVersion: kindrs/v1alpha1\n{}", case.config);
    let spec = &config::parse(text.as_bytes(), "c.yaml", &Overrides::default()).unwrap().spec;
    let seen = Observed { spec, facts: &case.facts, occupants: &case.occupants, host: &case.host };
    let mut findings = checks::all(&seen);
    findings.retain(|finding| matches!(finding.status, Verdict::Warning | Verdict::Error));
    assert!(findings.iter().all(|finding| finding.fix.is_some()), "{findings:?}");
    findings.iter().map(|finding| (finding.check, finding.status)).collect()
}

#[test]
fn what_cannot_be_seen_is_no_objection() {
    assert_eq!(objections(|_| {}), []);
}

#[test]
fn certain_failures_are_errors() {
    let error = |check| [(check, Verdict::Error)];
    assert_eq!(objections(|case| case.facts.version = "19.03.1".into()), error("engine"));
    assert_eq!(objections(|case| case.facts.rootless = true), error("cgroups"));
    assert_eq!(objections(|case| case.facts.memory_bytes = 200 << 20), error("memory"));
    assert_eq!(objections(|case| case.host.free_disk = Some(10 << 20)), error("disk"));
    assert_eq!(objections(|case| case.host.has_proxy_module = Some(false)), error("kernel"));
}

#[test]
fn likely_failures_are_warnings() {
    let warning = |check| [(check, Verdict::Warning)];
    assert_eq!(objections(|case| case.facts.can_limit = Some(false)), warning("cgroups"));
    assert_eq!(objections(|case| case.host.available_memory = Some(100 << 20)), warning("memory"));
    assert_eq!(objections(|case| case.host.free_disk = Some(1 << 30)), warning("disk"));
    assert_eq!(objections(|case| case.host.spare_files = Some(100)), warning("files"));
    let old_kernel = |case: &mut Case| {
        case.config = "networking: {kubeProxyMode: nftables}";
        case.facts.kernel = "5.4.0".into();
    };
    assert_eq!(objections(old_kernel), warning("kernel"));
}

#[test]
fn the_ha_cluster_needs_more_than_two_gib() {
    let with = |total: u64, available: Option<u64>| {
        objections(|case| {
            case.config = "nodes: [{replicas: 3}, {role: worker, replicas: 3}]";
            case.facts.memory_bytes = total;
            case.host.available_memory = available;
        })
    };
    assert_eq!(with(2 << 30, None), [("memory", Verdict::Warning)]);
    assert_eq!(with(2 << 30, Some(2 << 30)), [("memory", Verdict::Warning)]);
    assert_eq!(with(4 << 30, None), []);
}

#[test]
fn a_rootless_engine_is_refused_only_for_controllers_that_it_is_known_to_lack() {
    let with = |can_limit| {
        objections(|case| {
            (case.facts.rootless, case.facts.cgroup_v2, case.facts.can_limit) =
                (true, true, can_limit)
        })
    };
    assert_eq!(with(None), []);
    assert_eq!(with(Some(false)), [("cgroups", Verdict::Error)]);
}

#[test]
fn the_usual_inotify_limit_is_enough_for_a_few_nodes_only() {
    let with = |config| {
        objections(|case| {
            case.config = config;
            case.host.inotify_instances = Some(128);
            case.host.inotify_watches = Some(65536);
        })
    };
    assert_eq!(with("nodes: [{replicas: 3}, {role: worker, replicas: 3}]"), []);
    assert_eq!(with("nodes: [{}, {role: worker, replicas: 10}]"), [("inotify", Verdict::Warning)]);
}

#[test]
fn only_a_specific_route_overlaps() {
    let with = |address: [u8; 4], mask: [u8; 4]| {
        let [address, mask] = [address, mask].map(u32::from_ne_bytes);
        let table = format!("Iface Destination\ntun0 {address:08X} 0 1 0 0 0 {mask:08X} 0 0 0\n");
        objections(|case| case.host.routes = Some(host::routes(&table, "")))
    };
    assert_eq!(with([10, 0, 0, 0], [255, 0, 0, 0]), [("subnets", Verdict::Warning)]);
    assert_eq!(with([10, 96, 4, 0], [255, 255, 255, 0]), [("subnets", Verdict::Warning)]);
    assert_eq!(with([10, 97, 0, 0], [255, 255, 0, 0]), []);
    assert_eq!(with([0, 0, 0, 0], [128, 0, 0, 0]), []);
}

#[test]
fn a_port_is_taken_only_on_its_address_and_protocol() {
    let with = |address: &str, protocol: &str| {
        let host_ip = address.parse().unwrap();
        let protocol = protocol.to_owned();
        let ports = vec![Port { container: 1, protocol, host_ip, host_port: Some(6443) }];
        objections(|case| {
            case.config = "networking: {apiServerPort: 6443}";
            case.occupants.push(Occupant { ports, ..Occupant::default() });
        })
    };
    assert_eq!(with("0.0.0.0", "tcp"), [("ports", Verdict::Error)]);
    assert_eq!(with("127.0.0.2", "tcp"), []);
    assert_eq!(with("127.0.0.1", "udp"), []);
}

#[test]
fn a_device_is_refused_unless_the_engine_may_have_it() {
    let with = |cdi, known: Option<&str>| {
        objections(|case| {
            case.config = "nodes: [{devices: [a/b=c]}]";
            case.facts.cdi = cdi;
            case.facts.devices = known.map(|name| vec![name.to_owned()]);
        })
    };
    assert_eq!([with(false, None), with(true, Some("a/b=d"))], [[("devices", Verdict::Error)]; 2]);
    assert_eq!([with(true, None), with(true, Some("a/b=c"))], [[]; 2]);
}
