//! What a user has put into a cluster outlasts the commands that change it.

use serde_json::json;

use crate::support::{
    BUSYBOX, Cluster, OWN_HEADER, Pod, assert_contains, claim, eventually, node_image, old_image,
    same,
};

const NOTE: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: note}}";

#[test]
fn flags_files_and_volumes_stay_until_they_are_given_up() {
    let cluster = Cluster::reserve("kept");
    cluster.write("project/note.yaml", NOTE);
    let setup = format!("setup: [images: [{BUSYBOX}], manifests: note.yaml]");
    cluster.write("project/cluster.yaml", format!("{OWN_HEADER}{setup}"));
    let with_config = |words: &str| cluster.kindrs(words).words("--config project/cluster.yaml");
    with_config("create cluster --workers 1 --load-balancer -p 18410:30410 --mount new/data:/data")
        .arg("--image")
        .arg(node_image())
        .ok();

    cluster.check("apply keeps what the flags turned on", || {
        let said = with_config("apply --prune").exits(0).stderr;
        for part in ["Nothing to do", "--workers=0", "--load-balancer=false", "--mount=false"] {
            assert_contains(&said, part);
        }
    });
    cluster.check("the printed config has the setup, and changes nothing", || {
        let printed = cluster.kindrs("get config").ok();
        assert_contains(&printed, "note.yaml");
        let said = cluster.application(&printed).arg("--prune").exits(0).stderr;
        assert_contains(&said, "Nothing to do");
    });
    cluster.check("a flag turns a mount off, and the replaced nodes keep their files", || {
        cluster.on_node("worker", CHANGE_FILES).ok();
        let refusal =
            with_config("apply --workers-only --mount new/data:/opt/mine").exits(1).stderr;
        assert_contains(&refusal, "/opt/mine/tool");
        assert_contains(&with_config("apply --mount=false").ok(), "- extraMounts[/data]");
        assert_files_kept(&cluster, "worker");
        cluster.on_node("worker", "test ! -e /data").ok();
        assert_contains(&with_config("apply").exits(0).stderr, "Nothing to do");
    });
    cluster
        .check("a node goes only without claims, or with --delete-volumes", || volumes(&cluster));
}

/// Adds, edits and removes files outside the directories of Kubernetes.
const CHANGE_FILES: &str = "set -e; mkdir /opt/mine; echo tool >/opt/mine/tool
    chown 12:34 /opt/mine/tool; chmod 750 /opt/mine/tool; ln -s /opt/mine/tool /usr/local/bin/tool
    echo '# mine' >>/etc/profile; rm /usr/bin/yes /etc/issue; ln -s profile /etc/issue";

#[track_caller]
fn assert_files_kept(cluster: &Cluster, node: &str) {
    let script = "set -e; cat /usr/local/bin/tool; stat -c '%u:%g %a' /opt/mine/tool
        tail -n 1 /etc/issue; test ! -e /usr/bin/yes";
    assert_eq!(cluster.on_node(node, script).ok(), "tool\n12:34 750\n# mine");
}

fn volumes(cluster: &Cluster) {
    let (plane, worker) = (cluster.node("control-plane"), cluster.node("worker"));
    let mut pod = Pod::named("db").with_claim("data").spec(json!({"volumes": null})).build();
    let labels = json!({"app": "db"});
    cluster.kubectl("cordon").arg(&plane).ok();
    pod["spec"]["tolerations"].take();
    cluster.apply(&[json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": {"name": "db"},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod["spec"]},
            "volumeClaimTemplates": [claim("data", json!({}))],
        },
    })]);
    eventually("the pod", || cluster.in_pod("db-0", "echo precious >/data/file").attempt());
    cluster.kubectl("uncordon").arg(&plane).ok();
    let volume = cluster.get("pv", ".items[*].metadata.name");

    let ids = cluster.container_ids();
    for words in [
        &format!("delete node {worker}"),
        "delete workers",
        "apply --config project/cluster.yaml --workers 0 --prune --publish=false",
        "apply --config project/cluster.yaml --workers 0 --prune --dry-run",
    ] {
        let refusal = cluster.kindrs(words).exits(1).stderr;
        assert_contains(&refusal, &format!("the claim default/data-db-0 on {worker}"));
        assert_contains(&refusal, "--delete-volumes");
    }
    assert_eq!(cluster.container_ids(), ids);
    assert_eq!(cluster.in_pod("db-0", "cat /data/file").ok(), "precious");

    cluster.kindrs("delete node --delete-volumes").arg(&worker).ok();
    eventually("a new, empty volume", || same(cluster.in_pod("db-0", "ls /data").attempt()?, ""));
    assert!(!cluster.get("pv", ".items[*].metadata.name").contains(&volume));
}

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
        let next = crate::upgrade::disguised(&cluster, node_image(), "3.5.99-0", None);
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
