mod patches;
mod properties;

use semver::Version;
use serde_json::{Value, json};

use super::kind::Kind;
use super::values::strings;
use super::*;
use crate::base::yaml;
use crate::config::{self, ClusterSpec, KubeProxyMode, Overrides};

const HA: &str = "nodes: [{}, {}, {role: worker}]\n";

fn spec(body: &str) -> ClusterSpec {
    let text = format!("kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n{body}");
    config::parse(text.as_bytes(), "c.yaml", &Overrides::default()).unwrap().spec
}

fn facts(minor: u64) -> Facts {
    Facts {
        version: Version::new(1, minor, 0),
        addresses: vec!["172.18.0.2".parse().unwrap()],
        etcd_tag: Some(if minor < 36 { "3.5.16-0" } else { "3.6.5-0" }.into()),
        dns_tag: None,
        token: "abcdef.0123456789abcdef".into(),
        ca_hash: "sha256:00".into(),
        rootless: false,
        cgroup_v1: false,
        fixed_oom_score: None,
        extra_sans: vec!["engine.example".into()],
        etcd_members: None,
    }
}

fn rendered(body: &str, node: usize, minor: u64) -> Rendered {
    let spec = spec(body);
    render(&spec, &spec.nodes[node], &facts(minor)).unwrap()
}

fn document(file: &str, kind: Kind) -> Value {
    let mut documents = yaml::documents(file).unwrap().into_iter();
    documents.find(|document| document["kind"] == kind.name()).unwrap_or_default()
}

/// Returns the values of a flag, in either version's shape.
fn flag(args: &Value, name: &str) -> Vec<String> {
    let values: Vec<_> = match args.as_array() {
        Some(list) => list.iter().filter(|arg| arg["name"] == name).map(|a| &a["value"]).collect(),
        None => args.get(name).into_iter().collect(),
    };
    values.into_iter().map(|value| value.as_str().unwrap().to_owned()).collect()
}

fn kubelet_flag(file: &str, name: &str) -> Vec<String> {
    flag(&document(file, Kind::Init)["nodeRegistration"]["kubeletExtraArgs"], name)
}

#[test]
fn a_seed_is_shared_only_where_nothing_can_change_the_built_in_objects() {
    let settings = |body: &str| rendered(body, 0, 34).effective.seed_settings;
    let patch = |text| format!("kubeadmConfigPatches: ['{{kind: ClusterConfiguration, {text}}}']");
    let plain = settings("").unwrap();
    for body in [HA, "name: other", "networking: {podSubnet: 10.1.0.0/16}"] {
        assert_eq!(settings(body).unwrap(), plain, "{body}");
    }
    for body in [
        "featureGates: {A: true}",
        "runtimeConfig: {api/alpha: 'true'}",
        &patch("apiServer: {extraArgs: {enable-admission-plugins: AlwaysPullImages}}"),
        &patch("controllerManager: {extraArgs: {controllers: job}}"),
    ] {
        assert_ne!(settings(body).unwrap(), plain, "{body}");
    }
    for body in [
        &patch("apiServer: {extraArgs: {encryption-provider-config: /e}}"),
        &patch("apiServer: {extraArgs: {etcd-prefix: /p}}"),
        &patch("apiServer: {extraVolumes: [{name: a, hostPath: /a, mountPath: /a}]}"),
        &patch("etcd: {local: {dataDir: /old}}"),
        "kubeadmConfigPatches: ['{kind: InitConfiguration, patches: {directory: /p}}']",
        "nodes: [{extraMounts: [{hostPath: /tmp, containerPath: /var/lib/etcd}]}]",
        "nodes: [{image: one}, {image: other}]",
    ] {
        assert_eq!(settings(body), None, "{body}");
    }
}

#[test]
fn bootstrap_values_stay_out_of_the_uploaded_config() {
    for minor in [29, 34] {
        let Rendered { config, bootstrap, .. } = rendered(HA, 1, minor);
        assert!(!config.contains("initial-") && !config.contains("ECDSA"), "{config}");
        let first = rendered(HA, 0, minor).config;
        assert_eq!(document(&config, Kind::Cluster), document(&first, Kind::Cluster));

        let cluster = document(&bootstrap, Kind::Cluster);
        let etcd = &cluster["etcd"]["local"]["extraArgs"];
        assert_eq!(flag(etcd, "initial-advertise-peer-urls"), ["https://kind-control-plane2:2380"]);
        let members = "kind-control-plane=https://kind-control-plane:2380,\
                       kind-control-plane2=https://kind-control-plane2:2380";
        assert_eq!(flag(etcd, "initial-cluster"), [members]);
        assert_eq!(cluster["featureGates"]["PublicKeysECDSA"] == true, minor == 29);
        assert_eq!(cluster["encryptionAlgorithm"] == "ECDSA-P256", minor == 34);
    }
}

#[test]
fn one_node_is_ready_to_grow_a_load_balancer() {
    let Rendered { config, effective, .. } = rendered("", 0, 34);
    let names = json!(["localhost", "127.0.0.1", "kind-external-load-balancer", "engine.example"]);
    assert_eq!(document(&config, Kind::Cluster)["apiServer"]["certSANs"], names);
    assert_eq!(effective.endpoint, "kind-control-plane:6443");
    assert_eq!(effective.dns_service.to_string(), "10.96.0.10");
    assert!(effective.skip_phases.is_empty());
}

#[test]
fn only_control_planes_among_other_nodes_are_tainted() {
    let taints =
        |body, node| kubelet_flag(&rendered(body, node, 34).bootstrap, "register-with-taints");
    assert_eq!(taints(HA, 1), ["node-role.kubernetes.io/control-plane:NoSchedule"]);
    for (body, node) in [(HA, 2), ("", 0)] {
        assert!(taints(body, node).is_empty());
        let init = document(&rendered(body, node, 34).config, Kind::Init);
        assert_eq!(init["nodeRegistration"]["taints"], json!([]), "kubeadm taints if it is absent");
    }
}

#[test]
fn each_version_gets_its_own_format() {
    let spec = spec("");
    for (minor, api) in [(24, "v1beta3"), (30, "v1beta3"), (31, "v1beta4"), (35, "v1beta4")] {
        let facts = Facts { cgroup_v1: true, ..facts(minor) };
        let file = render(&spec, &spec.nodes[0], &facts).unwrap().config;
        assert_eq!(document(&file, Kind::Join)["apiVersion"], format!("kubeadm.k8s.io/{api}"));
        assert_eq!(document(&file, Kind::Kubelet)["failCgroupV1"] == false, minor >= 35);
        assert_eq!(warnings(&spec, &facts.version).unwrap().len(), usize::from(minor < 29));
    }
    assert!(render(&spec, &spec.nodes[0], &facts(23)).is_err());
}

#[test]
fn only_a_node_that_cannot_lower_its_oom_score_keeps_it() {
    let spec = spec("");
    for fixed_oom_score in [None, Some(0), Some(200)] {
        let facts = Facts { fixed_oom_score, ..facts(34) };
        let file = render(&spec, &spec.nodes[0], &facts).unwrap().config;
        for kind in [Kind::Kubelet, Kind::Proxy] {
            assert_eq!(document(&file, kind)["oomScoreAdj"], serde_json::json!(fixed_oom_score));
        }
    }
}

#[test]
fn ipv6_and_rootless_hosts_change_the_defaults() {
    let spec = spec("networking: {ipFamily: ipv6}\nfeatureGates: {'A\"#': false}");
    let facts = Facts { rootless: true, addresses: vec!["fc00::2".parse().unwrap()], ..facts(34) };
    let Rendered { config, effective, .. } = render(&spec, &spec.nodes[0], &facts).unwrap();
    let scheduler = &document(&config, Kind::Cluster)["scheduler"]["extraArgs"];
    assert_eq!(flag(scheduler, "bind-address"), ["::1"]);
    assert_eq!(flag(scheduler, "feature-gates"), ["A\"#=false,KubeletInUserNamespace=true"]);
    assert_eq!(document(&config, Kind::Kubelet)["address"], "::");
    assert_eq!(document(&config, Kind::Proxy)["conntrack"]["tcpCloseWaitTimeout"], "0s");
    assert_eq!(effective.dns_service.to_string(), "fd00:10:96::a");
}

#[test]
fn no_kube_proxy_means_no_document_and_a_skipped_phase() {
    for node in 0..3 {
        let rendered = rendered(&format!("{HA}networking: {{kubeProxyMode: none}}"), node, 34);
        assert!(document(&rendered.config, Kind::Proxy).is_null());
        assert_eq!(rendered.effective.skip_phases, ["addon/kube-proxy"]);
        assert_eq!(rendered.effective.proxy_mode, KubeProxyMode::None);
    }
}

#[test]
fn the_examples_in_the_config_reference_apply_without_warnings() {
    let image = "version = 2\n[plugins.'io.containerd.grpc.v1.cri']\n";
    let blocks: Vec<_> =
        include_str!("../../../../docs/reference/config.md").split("```yaml\n").skip(1).collect();
    assert!(blocks.len() >= 5);
    let ca = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&ca, crate::pki::Authority::generate("example").unwrap().credential.cert)
        .unwrap();
    for block in blocks {
        let (text, _) = block.split_once("```").unwrap();
        // What the examples take from the reader's machine.
        let text = text
            .replace("./ca.pem", ca.path().to_str().unwrap())
            .replace("REGISTRY_PASSWORD", "PATH");
        let loaded = config::parse(text.as_bytes(), "config.md", &Overrides::default()).unwrap();
        let mut found = loaded.warnings;
        for minor in versions::SUPPORTED {
            found.extend(warnings(&loaded.spec, &Version::new(1, minor, 0)).unwrap());
        }
        let configured =
            crate::render::containerd::configure(image, &loaded.spec.containerd_patches);
        found.extend(configured.unwrap().warnings);
        assert!(found.is_empty(), "{text}\n{found:#?}");
    }
}

#[test]
fn an_etcd_that_cannot_take_kubeadms_flags_is_refused_unless_a_patch_names_another() {
    let renders = |body: &str, minor| {
        let spec = spec(body);
        render(&spec, &spec.nodes[0], &Facts { etcd_tag: Some("3.5.16-0".into()), ..facts(minor) })
            .is_ok()
    };
    assert!(renders("", 35) && !renders("", 36));
    assert!(renders(
        "kubeadmConfigPatches: ['{kind: ClusterConfiguration, etcd: {local: {imageTag: 3.6.5-0}}}']",
        36
    ));
}

#[test]
fn only_a_sole_control_plane_starts_without_elections() {
    let rendered = |body: &str| {
        let spec = spec(body);
        render(&spec, &spec.nodes[0], &Facts::placeholder(&spec, Version::new(1, 30, 0))).unwrap()
    };
    let count = |text: &str| {
        text.matches("leader-elect:").count() + text.matches("election-timeout:").count()
    };
    let sole = rendered("");
    assert_eq!([count(&sole.bootstrap), count(&sole.config)], [3, 0]);
    assert_eq!(count(&rendered("nodes: [{}, {}]").bootstrap), 0);

    let manifest = "    - --leader-elect=false\n    - --v=2\n";
    assert_eq!(sole.effective.sole_flags[0].removed_from(manifest), "    - --v=2\n");
    let patched = rendered(
        "kubeadmConfigPatches: ['{kind: ClusterConfiguration, etcd: {local: {extraArgs: {heartbeat-interval: \"200\"}}}}']",
    );
    assert!(!patched.bootstrap.contains("election-timeout"));
    assert!(patched.effective.sole_flags.iter().all(|flag| flag.component != "etcd"));
}
