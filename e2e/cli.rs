//! The output and exit codes that scripts written for kind rely on.

use crate::support::{Cluster, assert_contains, sorted_lines};

/// Needs a control plane and a worker, and deletes the cluster at the end.
pub fn check(cluster: &Cluster) {
    cluster.check("get clusters and get nodes print bare names", || {
        assert!(cluster.kindrs("get clusters").ok().lines().any(|name| name == cluster.name));
        assert_eq!(sorted_lines(&cluster.kindrs("get nodes").ok()), cluster.containers());
        let all = cluster.kindrs("get nodes --all-clusters --name other").ok();
        assert!(all.lines().any(|node| node == cluster.node("worker")), "{all}");
    });
    cluster.check("get prints JSON on request", || {
        let clusters = cluster.kindrs("get clusters -o json").json().to_string();
        assert_contains(&clusters, &format!("\"{}\"", cluster.name));
        let nodes = cluster.kindrs("get nodes -o json").json().to_string();
        assert_contains(&nodes, &format!("\"{}\"", cluster.node("worker")));
    });
    cluster.check("get kubeconfig works from the host, and --internal from a node", || {
        cluster.write("printed", cluster.kindrs("get kubeconfig").ok());
        cluster.kubectl("--kubeconfig printed get nodes").ok();
        let internal = cluster.kindrs("get kubeconfig --internal").ok();
        assert_contains(&internal, &format!("https://{}:6443", cluster.node("control-plane")));
        let kubectl = "cat >/tmp/internal; kubectl --kubeconfig /tmp/internal get nodes";
        let exec = cluster.docker("exec --interactive").arg(cluster.node("worker"));
        exec.words("sh -ec").arg(kubectl).stdin(internal).ok();
    });
    cluster.check("export kubeconfig merges and switches the context", || {
        let kubectl = |words| cluster.kubectl("--kubeconfig merged").words(words).ok();
        kubectl("config set-context other");
        kubectl("config use-context other");
        assert_eq!(cluster.kindrs("export kubeconfig --kubeconfig merged").exits(0).stdout, "");
        let context = format!("kind-{}", cluster.name);
        assert_eq!(sorted_lines(&kubectl("config get-contexts -o name")), [&context, "other"]);
        assert_eq!(kubectl("config current-context"), context);
        kubectl("get nodes");
    });
    cluster.check("export logs has kind's layout", || export_logs(cluster));
    cluster.check("delete clusters", || {
        let output = cluster.kindrs("delete clusters e2e-absent").arg(&cluster.name).exits(0);
        assert_eq!(output.stdout, "");
        assert_eq!(cluster.containers(), [""; 0]);
        assert!(!cluster.read("kubeconfig").contains(&cluster.name));
    });
}

fn export_logs(cluster: &Cluster) {
    assert_eq!(cluster.kindrs("export logs logs").exits(0).stdout, "logs\n");
    let node = cluster.node("control-plane");
    assert_contains(&cluster.read("logs/docker-info.txt"), "Version");
    assert_contains(&cluster.read("logs/kind-version.txt"), "kind");
    for (file, part) in [
        ("inspect.json", "io.x-k8s.kind.cluster"),
        ("serial.log", "Multi-User System"),
        ("journal.log", "systemd"),
        ("kubelet.log", "kubelet"),
        ("containerd.log", "containerd"),
        ("images.log", "kube-apiserver"),
        ("kubernetes-version.txt", crate::support::version()),
    ] {
        assert_contains(&cluster.read(&format!("logs/{node}/{file}")), part);
    }
    // On the node these are links, which would dangle here.
    let containers = cluster.run("sh").arg("-c").arg(format!("cat logs/{node}/containers/etcd-*"));
    assert_contains(&containers.ok(), "etcd");
    assert!(cluster.path(&format!("logs/{}/pods", cluster.node("worker"))).is_dir());
}

#[test]
fn an_absent_cluster_is_an_error_only_where_kind_makes_it_one() {
    let cluster = Cluster::reserve("absent");
    for (words, code) in [
        ("get nodes", 0),
        ("delete cluster", 0),
        ("get kubeconfig", 1),
        ("export kubeconfig", 1),
        ("export logs logs", 1),
    ] {
        let output = cluster.kindrs(words).exits(code);
        assert_eq!(output.stdout, "", "{output}");
        assert_contains(&output.stderr, &cluster.name);
    }
    assert_eq!(cluster.kindrs("get nodes -q").exits(0).stderr, "");
}

#[test]
fn usage_errors_exit_with_one() {
    let cluster = Cluster::reserve("usage");
    for words in ["create", "create cluster --wait 5", "delete clusters", "get nodes --bogus"] {
        cluster.kindrs(words).exits(1);
    }
}

#[test]
fn the_version_depends_on_the_name_called() {
    let cluster = Cluster::reserve("version");
    assert_eq!(cluster.kindrs("version -q").ok(), env!("CARGO_PKG_VERSION"));
    let bare = cluster.run("kind").words("version -q").ok();
    // The least that Cluster API's scripts accept.
    assert!(semver::Version::parse(&bare).unwrap() >= semver::Version::new(0, 32, 0), "{bare}");
    let line = cluster.run("kind").arg("version").ok();
    assert!(line.starts_with(&format!("kind v{bare} ")), "{line}");
}
