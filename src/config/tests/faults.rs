use super::*;
use crate::base::error::message;

fn fault(body: &str) -> String {
    message(&read(body).unwrap_err())
}

#[test]
fn every_fault_is_shown_with_its_line() {
    let body = r#"networking:
  ipfamily: ipv6
  apiServerPort: 6443
  disableDefaultCNI: "true"
nodes:
- role: controlplane
  extraPortMappings:
  - containerPort: 80
    hostPort: 6443
  protocol: TCP
  kubeadmConfigPatches:
  - |

    kind: InitConfiguration
    a: b: c
    d: e
"#;
    insta::assert_snapshot!(fault(body), @r#"
    6 faults in c.yaml
    c.yaml:4: unknown field `ipfamily` under `networking`; did you mean `ipFamily`?
        4 |   ipfamily: ipv6
    c.yaml:6: `disableDefaultCNI` takes true or false without quotes, not "true"
        6 |   disableDefaultCNI: "true"
    c.yaml:8: `role` cannot be "controlplane"; did you mean `control-plane`?
        8 | - role: controlplane
    c.yaml:10: host port 6443 is already used by `apiServerPort`; change `hostPort` or `listenAddress`
       10 |   - containerPort: 80
    c.yaml:12: unknown field `protocol` in a node; it belongs in an item of `extraPortMappings`, so check the indentation
       12 |   protocol: TCP
    c.yaml:17: in this patch: not valid YAML: mapping values are not allowed in this context
       17 |     a: b: c
    "#);
}

#[test]
fn each_rule_gives_one_fault() {
    let port = "extraPortMappings: [{containerPort: 1, hostPort: 80}]";
    let cases = [
        ("name: a\nname: b", "4: \"name\" is set twice"),
        ("name: My_Cluster", "cannot start a host name"),
        ("name: -a", "cannot start a host name"),
        ("name: a.", "cannot start a host name"),
        ("name: {{ name }}", "placeholder"),
        ("name: \"a\\e\"", "U+001B"),
        ("name: a\n\0nodes: 1", "4: the control character U+0000"),
        ("nodes: {role: worker}", "takes a list"),
        ("nodes: [worker]", "takes fields such as `role: ...`"),
        ("nodes: [role: worker]", "no control plane"),
        ("nodes: [mounts: []]", "did you mean `extraMounts`?"),
        ("nodes: [image: 'a b']", "not an image name"),
        ("nodes: [labels: {a: 'b,c=d'}]", "the label `a` cannot be"),
        ("nodes: [labels: {a=b: c}]", "not a label key"),
        ("nodes: [labels: {node-role.kubernetes.io/worker: ''}]", "the kubelet refuses"),
        ("nodes: [extraMounts: [{hostPath: /a}]]", "`containerPath` is missing"),
        ("nodes: [extraMounts: [{hostPath: /a, containerpath: /a}]]", "did you mean"),
        ("nodes: [extraMounts: [{hostPath: /a, containerPath: a}]]", "absolute path"),
        ("nodes: [extraMounts: [containerPath: /a, containerPath: /a/]]", "already has a mount"),
        ("nodes: [extraMounts: [{containerPath: /a, propagation: none}]]", "mean `None`"),
        ("nodes: [extraPortMappings: [containerPort: '80']]", "without quotes"),
        ("nodes: [extraPortMappings: [{containerPort: 1, hostPort: 65536}]]", "-1 to 65535"),
        (&format!("nodes:\n- {port}\n- {port}"), "used by kind-control-plane on line 4"),
        ("networking: {apiServerAddress: localhost}", "an IP address"),
        ("networking: {podSubnet: 'fd00::/56'}", "one IPv4 CIDR"),
        ("networking: {ipFamily: IPv6, podSubnet: 'fd00::/56'}", "did you mean `ipv6`?"),
        ("networking: {ipFamily: dual, podSubnet: '10.0.0.0/8,11.0.0.0/8'}", "of each family"),
        ("networking: {dnsSearch: [a b]}", "not one domain"),
        ("featureGates: {'A=true,B': true}", "one word"),
        ("kubeadmConfigPatches: [{kind: InitConfiguration}]", "put `|` before it"),
        ("kubeadmConfigPatchesJSON6902: [{kind: K, patch: '[{op: ad}]'}]", "RFC 6902"),
        ("kubeadmConfigPatchesJSON6902: [{name: a, patch: '[]'}]", "unknown field `name`"),
        (
            "containerdConfigPatches:\n- |\n  a = 1\n  b =\n  c = 2",
            "6: in this patch: not valid TOML",
        ),
        (r#"kubeadmConfigPatches: ['a: ["\x7f"]']"#, "in this patch: the control character U+007F"),
        ("nodes:\n- \u{a0}role: worker", "no-break space"),
        ("nodes: &a [*a]", "its own anchor"),
    ];
    for (body, expected) in cases {
        let found = fault(body);
        assert!(found.starts_with("c.yaml:") && found.contains(expected), "{body}\n{found}");
    }
}

#[test]
fn the_longest_name_depends_on_the_nodes() {
    for (nodes, limit) in [("[{}]", 49), ("[{}, {}]", 40)] {
        let body = |length| format!("name: {}\nnodes: {nodes}", "a".repeat(length));
        assert_eq!(spec(&body(limit)).endpoint_host().len(), 63);
        assert!(fault(&body(limit + 1)).contains(&format!("use at most {limit}")));
    }
}

#[test]
fn limits_stop_runaway_files() {
    let mut aliases = "a0: &a0 [x, x]\n".to_owned();
    for level in 1..40 {
        aliases += &format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
    }
    let cases = [
        (aliases, "expand to over 16 MiB"),
        (format!("name: {}{}", "[".repeat(100), "]".repeat(100)), "more than 64 levels"),
        (format!("name: {}", "[".repeat(100_000)), "more than 64 levels"),
        (format!("nodes:\n{}", "- ".repeat(100_000)), "more than 64 levels"),
        ("#".repeat(1 << 20), "over the limit of 1 MiB"),
        (format!("nodes: [{}]", "{},".repeat(251)), "251 nodes are over the limit of 250"),
    ];
    for (body, expected) in cases {
        let found = fault(&body);
        assert!(found.contains(expected) && found.len() < 1000, "{found}");
    }
}

#[test]
fn files_that_are_no_config_say_so() {
    let cases: [(&[u8], &str); 4] = [
        (b"# only a comment\n", "c.yaml is empty"),
        (b"kind: Cluster\n# caf\xe9\n", "c.yaml:2: the text is neither UTF-8 nor UTF-16"),
        (b"kind: Pod\nspec: {}\n", "c.yaml:1: `kind` must be `Cluster`, not \"Pod\""),
        (b"kind: Cluster\n", "c.yaml:1: `apiVersion` is missing"),
    ];
    for (bytes, expected) in cases {
        let found = message(&parse(bytes, "c.yaml", &Overrides::default()).unwrap_err());
        assert!(found.starts_with(expected), "{found}");
    }
}
