use super::*;
use crate::base::error::message;

/// Returns a `kubeadmConfigPatches` field on one line.
fn merges(patches: &[&str]) -> String {
    let patches: Vec<_> = patches.iter().map(|fields| format!("{{{fields}}}")).collect();
    format!("kubeadmConfigPatches: {}", json!(patches))
}

/// Returns a `kubeadmConfigPatchesJSON6902` field for ClusterConfiguration, with a copy for each
/// version.
fn operations(versions: &[&str], operations: &str) -> String {
    let patches = versions.iter().map(|version| {
        let group = if version.is_empty() { "" } else { "kubeadm.k8s.io" };
        let patch = format!("[{operations}]");
        json!({ "group": group, "version": version, "kind": "ClusterConfiguration", "patch": patch })
    });
    format!("kubeadmConfigPatchesJSON6902: {}", patches.collect::<Value>())
}

fn cluster(body: &str, minor: u64) -> Value {
    document(&rendered(body, 0, minor).config, Kind::Cluster)
}

#[test]
fn arguments_in_any_shape_win_on_any_version() {
    let shapes = [
        "{kube-api-qps: 1.10, kube-api-burst: null}",
        "[{name: kube-api-qps, value: 1.10}, {name: kube-api-burst}]",
    ];
    for api in ["", "kubeadm.k8s.io/v1beta2", "kubeadm.k8s.io/v1beta3", "kubeadm.k8s.io/v1beta4"] {
        for (args, minor) in shapes.iter().flat_map(|args| [(args, 29), (args, 37)]) {
            let body = merges(&[&format!(
                "kind: ClusterConfiguration, apiVersion: '{api}', metadata: {{name: config}}, \
                 controllerManager: {{extraArgs: {args}}}"
            )]);
            let args = &cluster(&body, minor)["controllerManager"]["extraArgs"];
            assert_eq!(args.is_array(), minor == 37);
            assert_eq!(flag(args, "kube-api-qps"), ["1.10"]);
            assert!(flag(args, "kube-api-burst").is_empty());
            assert_eq!(flag(args, "enable-hostpath-provisioner"), ["true"]);
            assert!(warnings(&spec(&body), &facts(minor).version).unwrap().is_empty());
        }
    }
}

#[test]
fn operations_in_any_shape_win_on_any_version() {
    for operation in [
        "{op: add, path: /controllerManager/extraArgs/kube-api-qps, value: 1000}",
        "{op: add, path: /controllerManager/extraArgs/-, value: {name: kube-api-qps, value: 1000}}",
        "{op: replace, path: /controllerManager/extraArgs/1/value, value: '1000'}",
        "{op: replace, path: /controllerManager, value: {extraArgs: {kube-api-qps: 1000}}}",
    ] {
        for (version, minor) in [("", 29), ("v1beta3", 34), ("v1beta4", 29), ("v1beta4", 34)] {
            let cluster = cluster(&operations(&[version], operation), minor);
            let found = flag(&cluster["controllerManager"]["extraArgs"], "kube-api-qps");
            assert_eq!(found, ["1000"], "{operation} as {version} on {minor}");
            assert!(cluster["metadata"].is_null());
        }
    }
}

#[test]
fn copies_of_an_operation_for_several_versions_apply_once() {
    let body = operations(&["v1beta3", "v1beta4"], "{op: remove, path: /clusterName}");
    assert!(cluster(&body, 34)["clusterName"].is_null());
}

#[test]
fn a_flag_repeats_where_kubeadm_allows_it() {
    let args = "[{name: a, value: x}, {name: a, value: z}]";
    let body = merges(&[&format!("kind: ClusterConfiguration, apiServer: {{extraArgs: {args}}}")]);
    assert_eq!(flag(&cluster(&body, 31)["apiServer"]["extraArgs"], "a"), ["x", "z"]);
    assert_eq!(flag(&cluster(&body, 30)["apiServer"]["extraArgs"], "a"), ["z"]);
    assert!(warnings(&spec(&body), &facts(30).version).unwrap()[0].starts_with("repeating"));
}

#[test]
fn renamed_fields_are_translated_both_ways() {
    let old = merges(&["kind: ClusterConfiguration, featureGates: {PublicKeysECDSA: true}, \
                        apiServer: {timeoutForControlPlane: 9m, certSANs: [a, localhost]}"]);
    let file = rendered(&old, 0, 37).config;
    assert_eq!(document(&file, Kind::Init)["timeouts"]["controlPlaneComponentHealthCheck"], "9m");
    assert!(file.contains("ECDSA-P256") && !file.contains("PublicKeys"), "{file}");
    assert_eq!(strings(&cluster(&old, 37)["apiServer"]["certSANs"]).count(), 5);

    let new = merges(&[
        "kind: InitConfiguration, timeouts: {controlPlaneComponentHealthCheck: 9m}",
        "kind: ClusterConfiguration, dns: {disabled: true}",
    ]);
    assert_eq!(cluster(&new, 29)["apiServer"]["timeoutForControlPlane"], "9m");
    assert_eq!(rendered(&new, 0, 29).effective.skip_phases, ["addon/coredns"]);
}

#[test]
fn the_users_choices_replace_bootstrap_values() {
    for (fields, absent) in [
        ("encryptionAlgorithm: RSA-2048", "ECDSA"),
        ("featureGates: {PublicKeysECDSA: false}", "ECDSA-P256"),
        ("etcd: {local: {extraArgs: {cipher-suites: TLS_RSA_WITH_AES_128_GCM_SHA256}}}", "ECDSA"),
        ("etcd: {local: {extraArgs: {initial-cluster: 'a=https://a:2380'}}}", "advertise-peer"),
        ("etcd: {external: {endpoints: ['https://e:2379']}}", " local:"),
    ] {
        let body = merges(&[&format!("kind: ClusterConfiguration, {fields}")]);
        assert!(rendered("", 0, 34).bootstrap.contains(absent));
        for minor in [29, 34] {
            assert!(!rendered(&body, 0, minor).bootstrap.contains(absent), "{fields} on {minor}");
        }
    }
}

#[test]
fn each_node_is_started_from_the_document_that_kind_would_use() {
    let body = format!(
        "{}\nnodes:\n- {{role: worker, labels: {{a: '1', b: '1'}}, {}}}\n- {{{}}}\n- {{{}}}",
        merges(&[
            "kind: InitConfiguration, nodeRegistration: {kubeletExtraArgs: {v: 1}}",
            "kind: JoinConfiguration, nodeRegistration: {kubeletExtraArgs: {v: 2}}",
        ]),
        merges(&[
            "kind: KubeletConfiguration, maxPods: 7",
            "kind: JoinConfiguration, patches: {directory: /p}, nodeRegistration: {taints: \
             [{key: k, value: v, effect: NoExecute}], kubeletExtraArgs: {node-labels: 'b=2,c=2'}}",
        ]),
        merges(&[
            "kind: KubeletConfiguration, maxPods: 50, podPidsLimit: 99",
            "kind: ClusterConfiguration, networking: {dnsDomain: x.test, serviceSubnet: 10.9.0.0/24}",
            "kind: KubeProxyConfiguration, mode: ipvs",
        ]),
        merges(&["kind: JoinConfiguration, nodeRegistration: {name: other}, \
                  skipPhases: [control-plane-join/mark-control-plane]"]),
    );
    let [worker, first, second] = [0, 1, 2].map(|node| rendered(&body, node, 34));
    for (node, verbosity, max_pods) in [(&worker, "2", 7), (&first, "1", 50), (&second, "2", 50)] {
        assert_eq!(kubelet_flag(&node.bootstrap, "v"), [verbosity]);
        let kubelet = document(&node.bootstrap, Kind::Kubelet);
        assert_eq!((&kubelet["maxPods"], &kubelet["podPidsLimit"]), (&json!(max_pods), &json!(99)));
        assert_eq!(node.effective.dns_domain, "x.test");
        assert_eq!(node.effective.dns_service.to_string(), "10.9.0.10");
        assert_eq!(node.effective.proxy_mode, KubeProxyMode::Ipvs);
    }
    assert_eq!(kubelet_flag(&worker.bootstrap, "register-with-taints"), ["k=v:NoExecute"]);
    assert_eq!(kubelet_flag(&worker.bootstrap, "node-labels"), ["a=1,b=2,c=2"]);
    assert_eq!(document(&worker.bootstrap, Kind::Init)["patches"]["directory"], "/p");
    assert_eq!(second.effective.node_name, "other");
    assert_eq!(second.effective.skip_phases, ["mark-control-plane"]);
    assert!(first.bootstrap.contains(",other=https://kind-control-plane2:2380"));
    let etcd = &document(&second.bootstrap, Kind::Cluster)["etcd"]["local"];
    assert_eq!(etcd["peerCertSANs"], json!(["kind-control-plane2"]));
    assert!(warnings(&spec(&body), &facts(34).version).unwrap().is_empty());
}

#[test]
fn what_has_no_effect_is_named_once() {
    let on_worker = |patch| format!("nodes: [{{}}, {{role: worker, {}}}]", merges(&[patch]));
    let shared = |patch| format!("{HA}{}", merges(&[patch]));
    let gates = "kind: ClusterConfiguration, scheduler: {extraArgs: {feature-gates: B=true}}";
    let cases = [
        (shared("kind: ClusterConfigration"), "did you mean `ClusterConfiguration`?"),
        (shared("maxPods: 1"), "kubeadmConfigPatches[0] has no effect: it has no `kind`"),
        (shared("kind: KubeletConfiguration, apiVersion: v1"), "kubelet.config.k8s.io/v1beta1"),
        (shared("kind: KubeletConfiguration, maxpods: 1"), "did you mean `maxPods`?"),
        (shared("kind: InitConfiguration, imageRepository: a"), "belongs in ClusterConfiguration"),
        (
            shared("kind: ClusterConfiguration, scheduler: {extraEnvs: []}"),
            "before Kubernetes 1.31",
        ),
        (on_worker("kind: InitConfiguration"), "of kind-worker has no effect: only the first"),
        (on_worker("kind: ClusterConfiguration"), "move the patch to the top level"),
        (merges(&["kind: JoinConfiguration"]), "use InitConfiguration"),
        (shared(gates) + "\nfeatureGates: {A: true}", "`A` in `featureGates` does not reach"),
        (format!("{HA}networking: {{podSubnet: 10.1.0.0/23}}"), "only 2 of the 3 nodes"),
        ("networking: {podSubnet: 10.96.0.0/12}".to_owned(), "overlaps"),
    ];
    for (body, expected) in cases {
        let found = warnings(&spec(&body), &facts(30).version).unwrap();
        assert!(found.len() == 1 && found[0].contains(expected), "{body}\n{found:#?}");
    }
}

#[test]
fn unknown_fields_are_kept_for_versions_that_may_know_them() {
    let body = merges(&["kind: KubeletConfiguration, novelty: 1"]);
    assert!(!rendered(&body, 0, 34).config.contains("novelty"));
    assert!(rendered(&body, 0, 35).config.contains("novelty"));
}

#[test]
fn patches_that_cannot_apply_fail_once() {
    let doubling: String =
        (0..40).map(|n| format!("{{op: copy, from: '', path: /a{n}}},")).collect();
    let cases = [
        (operations(&[""], "{op: remove, path: /a/b}"), "JSON6902[0] to ClusterConfiguration"),
        (operations(&[""], "{op: replace, path: '', value: 1}"), "must stay a map"),
        (operations(&[""], &doubling), "too large"),
        (merges(&["kind: ClusterConfiguration, etcd: [a]"]), "`etcd` takes a map"),
        (merges(&["kind: ClusterConfiguration, scheduler: {extraArgs: [--v=2]}"]), "a `name`"),
        (merges(&["kind: KubeletConfiguration, maxPods: '9'"]), "takes a number"),
        (merges(&["kind: KubeProxyConfiguration, mode: none"]), "`mode` to \"none\""),
        (merges(&["kind: JoinConfiguration, nodeRegistration: {name: a}"]), "several nodes"),
        ("networking: {podSubnet: 10.1.0.0/25}".to_owned(), "node subnets of /24"),
        ("networking: {serviceSubnet: 10.1.0.0/30}".to_owned(), "too small"),
    ];
    for (body, expected) in cases {
        let found =
            message(&warnings(&spec(&format!("{HA}{body}")), &facts(34).version).unwrap_err());
        assert_eq!(found.matches(expected).count(), 1, "{body}\n{found}");
    }
}
