use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

/// Text that YAML reads as something else unless it is quoted.
const LOOKALIKES: &str = "y|No|on|null|true|007|0x1f|0o7|1e3|1\\.10|1_000|2001-01-01";

fn word(pattern: &str) -> impl Strategy<Value = String> + use<> {
    proptest::string::string_regex(&format!("{LOOKALIKES}|{pattern}")).unwrap()
}

/// Returns a valid patch with the blanks, indentation and comments that test a block scalar.
fn patch(statement: &'static str) -> impl Strategy<Value = String> {
    ("\n{0,2}( {0,3}#\\PC{0,90}\r?\n){0,2}", "[ \t]{0,2}\n{0,3}")
        .prop_map(move |(before, after)| format!("{before}{statement}{after}"))
}

prop_compose! {
    fn node(role: &'static str)(
        image in word("[a-z]{1,5}:[0-9]{1,2}"),
        labels in btree_map(word("(a\\.io/)?[A-Z]{1,4}"), word("[0-9]{0,3}"), 0..3),
        path in "/[^\\pC:]{1,100}",
        flags in any::<[bool; 2]>(),
        propagation in "None|HostToContainer|Bidirectional",
        ports in vec((1..=u16::MAX, -1..=0, any::<std::net::IpAddr>(), "tcp|UDP|SCTP"), 0..3),
        patches in vec(patch("kind: JoinConfiguration"), 0..2),
    ) -> Value {
        let ports = ports.into_iter().map(|(inner, outer, address, protocol)| json!({
            "containerPort": inner, "hostPort": outer, "listenAddress": address, "protocol": protocol,
        }));
        json!({
            "role": role, "image": image, "labels": labels, "kubeadmConfigPatches": patches,
            "extraPortMappings": ports.collect::<Value>(),
            "extraMounts": [{
                "hostPath": path, "containerPath": path, "propagation": propagation,
                "readOnly": flags[0], "selinuxRelabel": flags[1],
            }],
        })
    }
}

prop_compose! {
    fn config()(
        name in "007|1e3|null|y|[a-z][a-z0-9-]{0,20}",
        first in node("control-plane"),
        others in vec(prop_oneof![node("worker"), node("control-plane")], 0..3),
        (family, mode) in ("ipv4|ipv6|dual", "iptables|ipvs|nftables|none"),
        (port, no_cni) in (-1..=65535, any::<bool>()),
        search in proptest::option::of(vec(word("[^\\pC\\s,]{1,8}"), 0..3)),
        gates in btree_map(word("<<|[^\\pC\\s,=]{1,8}"), any::<bool>(), 0..3),
        apis in btree_map(word("[!-+--<>-~]{1,4}"), word("[!-+--<>-~]{0,4}"), 0..3),
        (operations, toml) in (patch("[]"), patch("a = 1")),
    ) -> Value {
        json!({
            "kind": "Cluster", "apiVersion": API_VERSION, "name": name,
            "nodes": ([first].into_iter().chain(others).collect::<Value>()),
            "networking": {
                "ipFamily": family, "kubeProxyMode": mode, "apiServerPort": port,
                "disableDefaultCNI": no_cni, "dnsSearch": search,
            },
            "featureGates": gates, "runtimeConfig": apis,
            "kubeadmConfigPatchesJSON6902": [{ "kind": "K", "patch": operations }],
            "containerdConfigPatches": [toml], "containerdConfigPatchesJSON6902": [operations],
        })
    }
}

proptest! {
    #![proptest_config(crate::base::seeded::config(256))]

    #[test]
    fn a_printed_config_reads_back_the_same(config in config()) {
        let read = |text: &str| parse(text.as_bytes(), "c.yaml", &Overrides::default()).unwrap().spec;
        let spec = read(&config.to_string());
        let printed = to_yaml(&spec, &Default::default()).unwrap();
        prop_assert_eq!(read(&printed), spec, "{}", printed);
    }

    #[test]
    fn damaged_text_gives_a_spec_or_an_error_that_names_the_file(
        body in "(nodes|name|networking|role|<<|[-:|>&*!?#'\"\\[\\]{},~a0é ]|: |- |\n {0,4}){0,40}",
    ) {
        if let Err(error) = super::read(&body) {
            prop_assert!(crate::base::error::message(&error).contains("c.yaml:"));
        }
    }
}
