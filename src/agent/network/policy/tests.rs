use insta::assert_snapshot;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;

fn parse<K: DeserializeOwned>(object: Value) -> K {
    serde_json::from_value(object).unwrap()
}

/// Returns a pod labelled `app`, whose port `http` is 8000 plus the last number of its addresses.
fn pod(namespace: &str, app: &str, node: &str, host: u8) -> Value {
    json!({
        "metadata": { "namespace": namespace, "labels": { "app": app } },
        "spec": {
            "nodeName": node,
            "containers": [{
                "name": "main",
                "ports": [{ "name": "http", "containerPort": 8000 + u16::from(host) }],
            }],
        },
        "status": { "podIPs": [{ "ip": format!("10.0.0.{host}") }, { "ip": format!("fd00::{host}") }] },
    })
}

/// Returns the chains on the node `here` for policies in the namespace `shop`, given by their specs.
fn chains_with(more_pods: &[Value], specs: &[&str]) -> String {
    let pods = [
        pod("shop", "web", "here", 2),
        pod("shop", "db", "here", 3),
        pod("shop", "db", "there", 4),
        pod("ops", "web", "here", 5),
        pod("ops", "probe", "there", 6),
    ];
    let namespace = |name| json!({ "metadata": { "name": name, "labels": { "team": name } } });
    let policy = |spec: &&str| {
        let spec = crate::base::yaml::documents(spec).unwrap().remove(0);
        Policy::view(parse(json!({ "metadata": { "namespace": "shop" }, "spec": spec }))).unwrap()
    };
    let cluster = Cluster {
        namespaces: ["shop", "ops"].map(|n| Namespace::view(parse(namespace(n))).unwrap()).into(),
        pods: pods.iter().chain(more_pods).filter_map(|p| Pod::view(parse(p.clone()))).collect(),
        policies: specs.iter().map(policy).collect(),
    };
    let ranges = ["10.0.0.0/24".parse().unwrap(), "fd00::/64".parse().unwrap()];
    cluster.chains("here", &ranges, "2026-01-01T12:00:00Z".parse().ok())
}

/// Returns the rules of the one chain that these rules for the pod `web` lead to.
fn web_rules(direction: &str, rules: &str) -> String {
    let key = direction.to_lowercase();
    let subject = "podSelector: {matchLabels: {app: web}}";
    let chains =
        chains_with(&[], &[&format!("{subject}\npolicyTypes: [{direction}]\n{key}: {rules}")]);
    let rules = chains.lines().skip(1).take_while(|line| *line != "}");
    rules.map(str::trim).collect::<Vec<_>>().join("\n")
}

const DENY_ALL: &str = "{podSelector: {}, policyTypes: [Ingress, Egress]}";

#[test]
fn a_node_without_isolated_pods_has_no_rules() {
    assert_eq!(chains_with(&[], &[]), "");
    let elsewhere = "{podSelector: {matchLabels: {app: probe}}, policyTypes: [Ingress]}";
    assert_eq!(chains_with(&[], &[elsewhere]), "");
}

#[test]
fn a_policy_isolates_the_local_pods_of_its_namespace() {
    assert_snapshot!(chains_with(&[], &[DENY_ALL]), @r"
    chain isolated-0 {
      drop
    }
    chain isolated-1 {
      drop
    }
    chain forward {
      type filter hook forward priority 0
      ct state established,related accept
      ip saddr . ip daddr { 10.0.0.2 . 10.0.0.2, 10.0.0.3 . 10.0.0.3, 10.0.0.5 . 10.0.0.5 } accept
      ip6 saddr . ip6 daddr { fd00::2 . fd00::2, fd00::3 . fd00::3, fd00::5 . fd00::5 } accept
      ip saddr { 10.0.0.2, 10.0.0.3 } jump isolated-0
      ip6 saddr { fd00::2, fd00::3 } jump isolated-0
      ip daddr { 10.0.0.2, 10.0.0.3 } jump isolated-1
      ip6 daddr { fd00::2, fd00::3 } jump isolated-1
    }
    ");
}

#[test]
fn an_address_from_before_the_nodes_start_is_not_believed() {
    let chains = |started: &str, app: &str| {
        let mut vault = pod("shop", "vault", "here", 9);
        vault["status"]["startTime"] = json!("2026-01-01T10:00:00Z");
        vault["status"]["containerStatuses"] =
            json!([{ "name": "main", "state": { "running": { "startedAt": started } } }]);
        let spec =
            format!("{{podSelector: {{matchLabels: {{app: {app}}}}}, policyTypes: [Egress]}}");
        chains_with(&[vault], &[&spec])
    };
    let unknown = "ip saddr 10.0.0.0/24 ip saddr != { 10.0.0.2, 10.0.0.3, 10.0.0.5 } jump";
    let before = chains("2026-01-01T11:59:59Z", "vault");
    assert!(before.contains(unknown) && before.contains("daddr { 10.0.0.9 } drop"), "{before}");
    // Other nodes' rules may allow that address, although this node isolates no pod.
    assert!(chains("2026-01-01T11:59:59Z", "elsewhere").contains("saddr { 10.0.0.9 } drop"));
    let after = chains("2026-01-01T12:00:00Z", "vault");
    assert!(after.contains("saddr { 10.0.0.9 } jump") && !after.contains("} drop"), "{after}");
}

#[test]
fn policies_add_up() {
    let port = |n| format!("{{policyTypes: [Ingress], ingress: [{{ports: [{{port: {n}}}]}}]}}");
    let chains = chains_with(&[], &[&port(80), DENY_ALL, &port(81)]);
    assert!(chains.contains("  tcp dport 80 return\n  tcp dport 81 return\n  drop\n"), "{chains}");
}

#[test]
fn empty_lists_allow_everything_and_empty_selections_nothing() {
    assert_eq!(web_rules("Ingress", "[{from: [], ports: []}]"), "return\ndrop");
    assert_eq!(web_rules("Ingress", "[{from: [{podSelector: {matchLabels: {a: b}}}]}]"), "drop");
    assert_eq!(web_rules("Ingress", "[{ports: [{port: unknown}]}]"), "drop");
    assert_eq!(web_rules("Ingress", "[{ports: [{port: http, protocol: UDP}]}]"), "drop");
    assert_eq!(web_rules("Egress", "[{to: [{ipBlock: {cidr: nonsense}}]}]"), "drop");
}

#[test]
fn peers_are_selected_by_pod_and_namespace() {
    let ipv4_from = |peer: &str| {
        web_rules("Ingress", &format!("[{{from: [{peer}]}}]")).lines().next().unwrap().to_owned()
    };
    assert_eq!(ipv4_from("{podSelector: {}}"), "ip saddr { 10.0.0.2, 10.0.0.3, 10.0.0.4 } return");
    assert_eq!(
        ipv4_from("{namespaceSelector: {matchLabels: {team: ops}}}"),
        "ip saddr { 10.0.0.5, 10.0.0.6 } return"
    );
    let not_db = "matchExpressions: [{key: app, operator: NotIn, values: [db]}]";
    assert_eq!(
        ipv4_from(&format!("{{namespaceSelector: {{}}, podSelector: {{{not_db}}}}}")),
        "ip saddr { 10.0.0.2, 10.0.0.5, 10.0.0.6 } return"
    );
}

#[test]
fn blocks_combine_with_every_port() {
    let rules = "
    - to:
        - ipBlock: {cidr: 10.1.2.3/8, except: [10.1.0.0/16, 10.1.1.0/24]}
        - ipBlock: {cidr: '::/0'}
      ports: [{port: 80, endPort: 90}, {protocol: SCTP}, {protocol: UDP, port: 53}]";
    assert_snapshot!(web_rules("Egress", rules), @r"
    ip daddr 10.0.0.0/8 ip daddr != { 10.1.0.0/16 } sctp dport 0-65535 return
    ip daddr 10.0.0.0/8 ip daddr != { 10.1.0.0/16 } tcp dport 80-90 return
    ip daddr 10.0.0.0/8 ip daddr != { 10.1.0.0/16 } udp dport 53 return
    ip6 daddr ::/0 sctp dport 0-65535 return
    ip6 daddr ::/0 tcp dport 80-90 return
    ip6 daddr ::/0 udp dport 53 return
    drop
    ");
}

#[test]
fn a_named_port_is_that_of_the_destination() {
    assert_eq!(web_rules("Ingress", "[{ports: [{port: http}]}]"), "tcp dport 8002 return\ndrop");
    let rules = "[{to: [{ipBlock: {cidr: 10.0.0.0/30}}], ports: [{port: http}]}]";
    let rules = web_rules("Egress", rules);
    assert!(rules.contains("10.0.0.0/30 ip daddr { 10.0.0.3 } tcp dport 8003 return"), "{rules}");
    assert!(!rules.contains("ip6"), "{rules}");
}

#[test]
fn a_pod_is_isolated_before_its_address_is_known() {
    let mut starting = pod("shop", "new", "here", 7);
    starting["status"] = json!({});
    let chains = chains_with(&[starting.clone()], &[DENY_ALL]);
    for rule in [
        "ip saddr 10.0.0.0/24 ip saddr != { 10.0.0.2, 10.0.0.3, 10.0.0.5 } jump isolated-0",
        "ip6 daddr fd00::/64 ip6 daddr != { fd00::2, fd00::3, fd00::5 } jump isolated-1",
    ] {
        assert!(chains.contains(rule), "{chains}");
    }
    starting["metadata"]["namespace"] = json!("ops");
    assert_eq!(chains_with(&[starting], &[DENY_ALL]), chains_with(&[], &[DENY_ALL]));
}

#[test]
fn pods_without_an_address_of_their_own_are_left_out() {
    let mut ended = pod("shop", "job", "here", 7);
    let mut on_host = pod("shop", "ds", "here", 8);
    ended["status"]["phase"] = json!("Succeeded");
    on_host["spec"]["hostNetwork"] = json!(true);
    assert_eq!(chains_with(&[ended, on_host], &[DENY_ALL]), chains_with(&[], &[DENY_ALL]));
}
