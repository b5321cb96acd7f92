mod changes;
mod engines;
mod extras;
mod faults;
mod flags;
mod kept;
mod round_trip;
mod steps;

use std::path::Path;

use super::read::cluster;
use super::read::load::{header, parse_in};
use super::setup::Setup;
use super::spec::format::{API_VERSION, OWN_API_VERSION};
use super::*;
use crate::base::error::Result;

fn read(body: &str) -> Result<Loaded> {
    parse((header() + body).as_bytes(), "c.yaml", &Overrides::default())
}

fn spec(body: &str) -> ClusterSpec {
    read(body).unwrap().spec
}

fn node_names(spec: &ClusterSpec) -> Vec<&str> {
    spec.nodes.iter().map(|node| node.name.as_str()).collect()
}

#[test]
fn no_config_means_one_control_plane() {
    let spec = load(None, &Overrides::default()).unwrap().spec;
    insta::assert_snapshot!(to_yaml(&spec, &Default::default()).unwrap(), @r#"
    kind: Cluster
    apiVersion: kind.x-k8s.io/v1alpha4
    name: kind
    networking:
      ipFamily: ipv4
      apiServerAddress: "127.0.0.1"
      apiServerPort: 0
      podSubnet: 10.244.0.0/16
      serviceSubnet: 10.96.0.0/16
      disableDefaultCNI: false
      kubeProxyMode: iptables
    nodes:
    - role: control-plane
    "#);
}

#[test]
fn nodes_are_numbered_by_role_in_the_order_given() {
    let spec = spec("name: a\nnodes: [{role: worker}, {}, {role: worker}, {role: control-plane}]");
    assert_eq!(node_names(&spec), ["a-worker", "a-control-plane", "a-worker2", "a-control-plane2"]);
    assert_eq!(spec.endpoint_host(), "a-external-load-balancer");
}

#[test]
fn overrides_replace_even_unusable_values() {
    let overrides =
        Overrides { name: Some("b".into()), image: Some("i:2".into()), ..Overrides::default() };
    let text = header() + "name: ${NAME}\nnodes: [{image: '${IMAGE}'}, {role: worker}]";
    let spec = parse(text.as_bytes(), "c.yaml", &overrides).unwrap().spec;
    assert_eq!(node_names(&spec), ["b-control-plane", "b-worker"]);
    assert!(spec.nodes.iter().all(|node| node.image.as_deref() == Some("i:2")));
}

#[test]
fn defaults_follow_the_address_family() {
    let v6 = spec("networking: {ipFamily: ipv6}\nnodes: [extraPortMappings: [containerPort: 80]]");
    assert_eq!(v6.networking.api_server_address.to_string(), "::1");
    assert_eq!(v6.networking.pod_subnets, ["fd00:10:244::/56".parse().unwrap()]);
    assert_eq!(v6.nodes[0].ports[0].listen_address.to_string(), "::");
    let dual = spec("networking: {ipFamily: dual}").networking;
    assert_eq!(format!("{:?}", dual.service_subnets), "[10.96.0.0/16, fd00:10:96::/112]");
}

#[test]
fn bare_scalars_stay_as_written_in_text_fields() {
    let spec = spec(
        "name: 007\nruntimeConfig: {api/alpha: False}\nfeatureGates: {A: yes, B: off, C: }\n\
         nodes: [labels: {a: 1.10, b: on, c: 0x1F, d: ~, 5: 1e3}]",
    );
    assert_eq!(spec.name.as_str(), "007");
    assert_eq!(spec.runtime_config["api/alpha"], "False");
    assert_eq!(Vec::from_iter(spec.feature_gates.into_values()), [true, false, false]);
    assert_eq!(Vec::from_iter(spec.nodes[0].labels.values()), ["1e3", "1.10", "on", "0x1F", ""]);
}

#[test]
fn null_and_empty_values_mean_the_default() {
    let nulls = "name: ''\nnetworking:\nfeatureGates: ~\nnodes:\n- \n- role: ''\n  labels: null\n";
    assert_eq!(spec(nulls), spec(""));
    assert_eq!(spec("nodes: []"), spec(""));
    assert_eq!(spec("networking: {dnsSearch: }").networking.dns_search, None);
    assert_eq!(spec("networking: {dnsSearch: []}").networking.dns_search, Some(Vec::new()));
}

#[test]
fn merge_keys_yield_to_own_fields_and_to_earlier_maps() {
    let spec = spec(
        "nodes:\n- &a {image: a, labels: {x: y}}\n- &b {role: worker, image: b}\n\
         - {<<: [*b, *a]}\n- {image: c, <<: *b}",
    );
    let images: Vec<_> = spec.nodes.iter().flat_map(|node| &node.image).collect();
    assert_eq!(images, ["a", "b", "b", "c"]);
    assert_eq!((spec.nodes[2].role, &*spec.nodes[2].labels["x"]), (Role::Worker, "y"));
}

#[test]
fn encodings_and_line_endings_read_alike() {
    let body = "# 集群 🚀\nkubeadmConfigPatches:\n- |\n  kind: InitConfiguration\n  a: b\n";
    let windows = (header() + body).replace('\n', "\r\n");
    let marked = format!("\u{feff}{windows}");
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    let files: [Vec<u8>; 5] = [
        windows.clone().into(),
        marked.clone().into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(&windows, u16::to_le_bytes),
    ];
    for bytes in files {
        assert_eq!(parse(&bytes, "c.yaml", &Overrides::default()).unwrap().spec, spec(body));
    }
}

#[test]
fn later_documents_are_ignored_with_a_warning() {
    for later in ["name: b", "name: 'unclosed"] {
        let loaded = read(&format!("name: a\n---\n{later}\n")).unwrap();
        assert_eq!(loaded.spec.name.as_str(), "a");
        assert_eq!(loaded.warnings.len(), 1);
        assert!(loaded.warnings[0].starts_with("c.yaml:5: only the first"), "{loaded:?}");
    }
    assert!(read("---\n# nothing\n").unwrap().warnings.is_empty());
}

#[test]
fn host_paths_are_relative_to_the_working_directory_or_to_home() {
    let paths = ["./a/../b", "~/c", "~", "./~/d", "~other/e"].iter().enumerate();
    let mounts: String = paths
        .map(|(n, path)| format!("  - {{hostPath: '{path}', containerPath: /{n}}}\n"))
        .collect();
    let Loaded { spec, warnings, .. } = read(&format!("nodes:\n- extraMounts:\n{mounts}")).unwrap();
    let here = std::env::current_dir().unwrap();
    let home = std::env::home_dir().unwrap();
    let paths: Vec<_> = spec.nodes[0].mounts.iter().map(|mount| mount.host_path.clone()).collect();
    assert_eq!(
        paths,
        [here.join("b"), home.join("c"), home, here.join("~/d"), here.join("~other/e")]
    );
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert!(warnings[0].starts_with("c.yaml:9: `~user` and variables"), "{warnings:?}");
}

#[test]
fn ports_may_repeat_on_another_protocol_address_or_family() {
    let spec = spec(
        "nodes:\n- extraPortMappings:\n  - {containerPort: 1, hostPort: 53}\n\
         \x20 - {containerPort: 1, hostPort: 53, protocol: udp, listenAddress: 127.0.0.1}\n\
         \x20 - {containerPort: 1, hostPort: 53, protocol: udp, listenAddress: 127.0.0.2}\n\
         \x20 - {containerPort: 1, hostPort: -1}\n  - {containerPort: 1, hostPort: -1}\n\
         - extraPortMappings: [{containerPort: 0x50, hostPort: 53, listenAddress: '::'}]",
    );
    assert_eq!(spec.nodes[0].ports[4].host_port, HostPort::Ephemeral);
    assert_eq!(spec.nodes[1].ports[0].container_port, 80);
}

#[test]
fn a_missing_file_is_named() {
    let error = load(Some(Path::new("no/such.yaml")), &Overrides::default()).unwrap_err();
    assert!(
        crate::base::error::message(&error).starts_with("cannot read the config no/such.yaml: ")
    );
}
