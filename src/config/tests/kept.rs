//! What a cluster keeps of its flags and its setup.

use super::*;
use crate::base::error::message;

fn loaded(directory: &str, body: &str, overrides: &Overrides) -> Loaded {
    let header = format!("kind: Cluster\napiVersion: {OWN_API_VERSION}\n");
    let text = if body.starts_with("kind:") { body.to_owned() } else { header + body };
    parse_in(Path::new(directory), text.as_bytes(), "c.yaml", overrides).unwrap()
}

fn every_flag() -> Overrides {
    Overrides {
        registry: true,
        load_balancer: true,
        ingress: Some("8080,8443".parse().unwrap()),
        metrics: true,
        devices: vec![Device::gpu("all").unwrap()],
        nodes: NodeFlags {
            control_planes: Some(2),
            workers: Some(2),
            ports: vec!["81:30081".parse().unwrap(), "82:30082".parse().unwrap()],
            mounts: vec!["/a:/a".parse().unwrap()],
        },
        ..Overrides::default()
    }
}

/// Returns the spec that `apply` wants for the cluster `current`.
fn applied(current: &ClusterSpec, body: &str, overrides: &Overrides) -> ClusterSpec {
    let mut config = loaded("/", body, overrides);
    config.adopt(Some(current)).unwrap();
    config.spec
}

#[test]
fn what_flags_turned_on_stays_until_a_flag_or_a_field_turns_it_off() {
    let none = &Overrides::default();
    let current = loaded("/", "", &every_flag()).spec;
    assert_eq!(applied(&current, "", none), current);
    assert_eq!(applied(&current, "", &every_flag()), current);
    let printed = applied(&current, &to_yaml(&current, &Default::default()).unwrap(), none);
    assert_eq!(diff::diff(&current, &printed, false).unwrap(), Default::default());
    assert_eq!(applied(&printed, "", none), current);

    let plain = loaded("/", "", none).spec;
    let fields =
        "{registry: false, ingress: false, metrics: false, networking: {loadBalancer: false},
        nodes: [{extraPortMappings: [], extraMounts: [], devices: []}]}";
    let fields = format!("kind: Cluster\napiVersion: {OWN_API_VERSION}\n<<: {fields}");
    assert_eq!(
        diff::diff(&plain, &applied(&current, &fields, none), false).unwrap(),
        Default::default()
    );
    let mut flags = Overrides::default();
    (flags.nodes.control_planes, flags.nodes.workers) = (Some(1), Some(0));
    flags.off.extend([Flag::Registry, Flag::LoadBalancer, Flag::Ingress, Flag::Metrics]);
    flags.off.extend([Flag::Publish, Flag::Mount, Flag::Gpus]);
    assert_eq!(applied(&current, "metrics: true", &flags), plain);
}

#[test]
fn what_a_field_turned_on_goes_with_the_field_unless_its_origin_is_unknown() {
    let none = &Overrides::default();
    let mut current = loaded("/", "metrics: true", none).spec;
    assert!(!applied(&current, "", none).extras.metrics);
    current.provenance = None;
    assert!(applied(&current, "", none).extras.metrics);
    assert!(!applied(&applied(&current, "metrics: true", none), "", none).extras.metrics);
}

#[test]
fn a_published_port_gives_way_to_its_successor_and_stays_in_a_clone() {
    let none = &Overrides::default();
    let current = loaded("/", "", &every_flag()).spec;
    let moved = "nodes: [{extraPortMappings: [{hostPort: 91, containerPort: 30081}]}]";
    let ports = applied(&current, moved, none).nodes.remove(0).ports;
    let ports: Vec<_> = ports.iter().map(|port| port.host_port).collect();
    assert_eq!(ports, [HostPort::Fixed(91), HostPort::Fixed(82)]);
    let clone = current.for_clone("kind").unwrap();
    assert_eq!(applied(&clone, "", none).nodes, clone.nodes);
}

#[test]
fn a_printed_setup_has_the_same_steps_from_any_directory_and_no_secret() {
    let body = r"
setupCache: true
setup:
- manifests: secrets.yaml
- chart: {name: a, source: ./chart, version: 1.10, values: [v.yaml, {n: 010, x: ~, y: '1'}]}
- run: {command: [./seed, null, 010, '', 1.0, 2, no, 'a: b'], inputs: []}
  timeout: 5m
- chart: {name: b, source: ./chart, values: {auth: {rootPassword: hunter2}}}
- manifests: https://example.com/a.yaml?sig=hunter2";
    let first = loaded("/project", body, &Overrides::default());
    let printed = to_yaml(&first.spec, &Default::default()).unwrap();
    assert!(printed.contains("secrets.yaml") && !printed.contains("hunter2"), "{printed}");
    let for_apply = Overrides { may_use_stored: true, ..Overrides::default() };
    let mut second = loaded("/elsewhere", &printed, &for_apply);
    second.adopt(Some(&first.spec)).unwrap();
    assert_eq!(format!("{:?}", second.setup), format!("{:?}", first.setup));
    assert_eq!(second.spec, first.spec);

    assert!(loaded("/", &printed, &for_apply).adopt(None).is_err());
    let refusal = parse(printed.as_bytes(), "c.yaml", &Overrides::default()).unwrap_err();
    assert!(message(&refusal).contains("`stored`"));
}

#[test]
fn a_file_clashes_with_its_own_path_and_with_those_above_and_below() {
    let clashes = |one: &str, other: &str| {
        let files = format!("files: [{{path: {one}, content: a}}, {{path: {other}, content: a}}]");
        let text = format!("kind: Cluster\napiVersion: {OWN_API_VERSION}\n{files}");
        parse(text.as_bytes(), "c.yaml", &Overrides::default()).is_err()
    };
    assert!(clashes("/a/b", "/a/b") && clashes("/a", "/a/b/c") && clashes("/a/b/c", "/a"));
    assert!(!clashes("/a/b", "/a/b.c") && !clashes("/a/b-c/d", "/a/b"));
}
