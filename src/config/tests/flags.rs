//! Flags give the cluster that the matching file gives.

use super::*;
use crate::base::error::message;

fn with_flags(body: &str, nodes: NodeFlags) -> Result<ClusterSpec> {
    let overrides = Overrides { nodes, ..Overrides::default() };
    Ok(parse((header() + body).as_bytes(), "c.yaml", &overrides)?.spec)
}

fn flags(ports: &[&str], mounts: &[&str]) -> NodeFlags {
    NodeFlags {
        ports: ports.iter().map(|text| text.parse().unwrap()).collect(),
        mounts: mounts.iter().map(|text| text.parse().unwrap()).collect(),
        ..NodeFlags::default()
    }
}

#[test]
fn flags_stand_for_a_file() {
    let given = flags(&["8080:30080", "[::]:53:30053/UDP"], &["data:/data:ro", "/a b:/b"]);
    let given = NodeFlags { control_planes: Some(2), workers: Some(1), ..given };
    let file = "
nodes:
- extraPortMappings:
  - {hostPort: 8080, containerPort: 30080, listenAddress: 127.0.0.1}
  - {hostPort: 53, containerPort: 30053, listenAddress: '::', protocol: UDP}
  extraMounts: &mounts
  - {hostPath: ./data, containerPath: /data, readOnly: true}
  - {hostPath: /a b, containerPath: /b}
- {role: control-plane, extraMounts: *mounts}
- {role: worker, extraMounts: *mounts}";
    let bare = |spec| ClusterSpec { provenance: None, ..spec };
    assert_eq!(bare(with_flags("", given).unwrap()), bare(spec(file)));
}

#[test]
fn ports_and_mounts_add_to_a_config() {
    let body = "networking: {ipFamily: ipv6}\nnodes: [{role: worker}, {}]";
    let nodes = with_flags(body, flags(&["80:30080"], &["/a:/a"])).unwrap().nodes;
    assert_eq!((nodes[0].ports.len(), nodes[0].mounts.len()), (0, 1));
    assert_eq!(nodes[1].ports[0].listen_address.to_string(), "::1");
}

#[test]
fn flags_that_clash_are_refused() {
    let refusal = |body, nodes| message(&with_flags(body, nodes).unwrap_err());
    let workers = |count| NodeFlags { workers: Some(count), ..NodeFlags::default() };
    let mapped = "nodes: [{extraPortMappings: [{hostPort: 80, containerPort: 1}]}]";
    let refusals = [
        refusal("nodes: [{}]", workers(1)),
        refusal("", workers(250)),
        refusal("", NodeFlags { control_planes: Some(0), ..workers(1) }),
        refusal("", flags(&["80:1", "80:2"], &[])),
        refusal(mapped, flags(&["80:2"], &[])),
        refusal("", NodeFlags { workers: Some(2), ..flags(&[], &["/a:/x", "/b:/x"]) }),
    ];
    insta::assert_snapshot!(refusals.join("\n"), @r"
    c.yaml:3: the config lists its nodes; drop either `nodes` or --workers and --control-planes
        3 | nodes: [{}]
    251 nodes are over the limit of 250
    --control-planes must be 1 or more
    host port 80 is already used by another --publish; change --publish
    host port 80 is already used by kind-control-plane on line 3; change --publish
    --mount names /x, which has a mount
    ");
}

#[test]
fn malformed_values_are_refused() {
    for text in ["", "80", "0:80", "80:0", "80:65536", "host:80:80", "80:80/icmp", "80:80@server:0"]
    {
        assert!(text.parse::<PublishedPort>().is_err(), "{text}");
    }
    for text in ["", "/a", ":/a", "/a:", "/a:b", "/a:/", "/a:/b:z", "type=bind,src=/a,dst=/b"] {
        assert!(text.parse::<Mount>().is_err(), "{text}");
    }
}
