//! A user's edits outlast upgrades and new nodes.

use crate::checks::kept_data::{CHANGE_FILES, assert_files_kept};
use crate::support::disguise::disguised;
use crate::support::{Cluster, OWN_HEADER, assert_contains, eventually, node_image, old_image};

fn edit_map(cluster: &Cluster, name: &str, old: &str, new: &str) {
    let map = cluster.kubectl("-n kube-system get configmap -o json").arg(name).ok();
    assert_contains(&map, old);
    cluster.kubectl("replace -f -").stdin(map.replacen(old, new, 1)).ok();
}

#[test]
#[ignore = "takes two node images; part of hack/matrix"]
fn an_upgrade_keeps_edits_or_names_them() {
    let cluster = Cluster::reserve("edits");
    cluster.kindrs("create cluster --image").arg(old_image()).ok();
    let upgrade = || cluster.kindrs("upgrade cluster --image").arg(node_image()).within_minutes(15);
    let on_node = |script: &str| cluster.on_node("control-plane", script).ok();
    on_node(CHANGE_FILES);
    on_node(
        r#"echo 'podPidsLimit: 4321' >>/var/lib/kubelet/config.yaml
        sed -i 's/"$/ --v=1"/' /var/lib/kubelet/kubeadm-flags.env
        printf '[debug]\nlevel = "warn"\n' >>/etc/containerd/config.toml"#,
    );
    edit_map(
        &cluster,
        "kubelet-config",
        r"failSwapOn: false\n",
        r"failSwapOn: false\nmaxPods: 77\n",
    );
    let scheduler = "/etc/kubernetes/manifests/kube-scheduler.yaml";

    cluster.check("edits that cannot be kept are named before anything is touched", || {
        on_node("cp -a /kind/version /var/version; echo >>/kind/version");
        assert_contains(&upgrade().exits(1).stderr, "- /kind/version on");
        on_node("cp -a /var/version /kind/version");
        on_node(&format!(r"sed -i 's/^    - kube-scheduler$/&\n    - --v=2/' {scheduler}"));
        let refusal = upgrade().exits(1).stderr;
        assert_contains(
            &refusal,
            &format!("{scheduler} on {}: --v\n", cluster.node("control-plane")),
        );
        assert_eq!(refusal.matches("/etc/kubernetes/manifests").count(), 1, "{refusal}");
        on_node("test ! -e /usr/local/lib/kubeadm");
    });
    let flag = r#"scheduler:\n  extraArgs:\n  - {name: v, value: '2'}\n"#;
    edit_map(&cluster, "kubeadm-config", r"scheduler: {}\n", flag);
    let assert_kept = || {
        assert_files_kept(&cluster, "control-plane");
        on_node(&format!("grep -x -e '    - --v=2' {scheduler}"));
        on_node("grep 'podPidsLimit: 4321' /var/lib/kubelet/config.yaml");
        on_node("pgrep -f 'kubelet .* --v=1'");
        on_node("containerd config dump | grep 'level = .warn'");
        assert_eq!(cluster.get("nodes", ".items[*].status.capacity.pods"), "77");
        let maps =
            cluster.get("-n kube-system configmap kubeadm-config kubelet-config", ".items[*].data");
        assert_contains(&maps, "maxPods: 77");
        assert_contains(&maps, "name: v");
    };
    cluster.check("the others outlast it", || {
        upgrade().ok();
        assert_kept();
    });
    cluster.check("and the next one", || {
        let next = disguised(&cluster, node_image(), "3.5.99-0", None);
        cluster.kindrs("upgrade cluster --image").arg(next).within_minutes(15).ok();
        assert_kept();
    });
}

#[test]
#[ignore = "takes two node images; part of hack/matrix"]
fn a_cluster_that_grows_keeps_edits_and_gets_none_from_kindrs() {
    let cluster = Cluster::reserve("grown");
    let config = format!("{OWN_HEADER}nodes: [{{}}, {{role: etcd}}]\n");
    cluster.creation("kindrs", &config).arg("--image").arg(old_image()).ok();
    let manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml";
    let on_node = |script: &str| cluster.on_node("control-plane", script).ok();
    edit_map(
        &cluster,
        "kubeadm-config",
        "certificateValidityPeriod: 8760h",
        "certificateValidityPeriod: 99h",
    );
    on_node("echo 'podPidsLimit: 4321' >>/var/lib/kubelet/config.yaml");
    on_node(&format!(r"sed -i 's/^    - kube-apiserver$/&\n    - --event-ttl=7h/' {manifest}"));
    eventually("the edited API server", || {
        cluster.on_node("control-plane", "pgrep -f '^kube-apiserver --event-ttl'").attempt()?;
        cluster.kindrs("status").attempt()
    });

    cluster.kindrs("create node --role etcd").ok();
    cluster.kindrs("create node --role control-plane").ok();
    let map = cluster.get("-n kube-system configmap kubeadm-config", ".data");
    for part in ["certificateValidityPeriod: 99h", &cluster.node("etcd2")] {
        assert_contains(&map, part);
    }
    on_node("grep 'podPidsLimit: 4321' /var/lib/kubelet/config.yaml");
    let refusal = cluster.kindrs("upgrade cluster --image").arg(node_image()).exits(1).stderr;
    let named: Vec<_> =
        refusal.lines().filter(|line| line.contains("/etc/")).map(str::trim).collect();
    assert_eq!(named, [format!("- {manifest} on {}: --event-ttl", cluster.node("control-plane"))]);
}
