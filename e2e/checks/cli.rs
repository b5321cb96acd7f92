//! The output and exit codes that scripts rely on, from commands on a running cluster.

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

pub fn check_schema(cluster: &Cluster) {
    cluster.check("get schema accepts what get config prints, and refuses a typo", || {
        let mut schemas = boon::Schemas::new();
        let mut compiler = boon::Compiler::new();
        compiler.add_resource("file:///cluster.json", cluster.kindrs("get schema").json()).unwrap();
        let schema = compiler.compile("file:///cluster.json", &mut schemas).unwrap();
        let mut config: serde_json::Value =
            serde_saphyr::from_str(&cluster.kindrs("get config").ok()).unwrap();
        schemas.validate(&config, schema).unwrap_or_else(|error| panic!("{error:#}"));
        config["nodes"][0]["replica"] = 2.into();
        assert!(schemas.validate(&config, schema).is_err());
    });
}
