//! Secrets stay secret, and a failed write spoils no kubeconfig.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Cluster, assert_contains};

pub const SECRETS: &str = r#"
kind: Cluster
apiVersion: kindrs/v1alpha1
registries: [{host: a.test, username: me, password: hunter2-a}]
containerdConfigPatches:
  - |
    [plugins."io.containerd.grpc.v1.cri".registry.configs."b.test".auth]
    username = "me"
    password = "hunter2-b"
"#;

/// Needs a cluster that was made from `SECRETS`, by a command that printed `progress`.
pub fn check_secrets(cluster: &Cluster, progress: &str) {
    cluster.check("keys are private, and the API listens on loopback", || {
        let mode = cluster.path("kubeconfig").metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
        let find = "grep -rlE 'PRIVATE KEY|client-key-data|hunter2' /etc/kubernetes /kind /var/lib/kubelet/pki \
                    /etc/containerd | xargs stat --format '%a %n'";
        let modes = cluster.on_node("control-plane", find).ok();
        assert!(modes.lines().all(|line| line.starts_with("600 ")), "{modes}");
        let port = cluster.docker("port").arg(cluster.node("control-plane")).ok();
        assert_contains(&port, "-> 127.0.0.1:");
    });
    cluster.check("no secret is in the output or the logs", || {
        let find =
            r"grep -ohE '\b[a-z0-9]{6}\.[a-z0-9]{16}\b' /kind/kubeadm.conf /kind/kindrs/*.conf";
        let token = cluster.on_node("control-plane", find).ok().lines().next().unwrap().to_owned();
        // As a careless component would.
        let log = format!(
            "echo joining with {token} | systemd-cat; cp /etc/kubernetes/pki/ca.key /var/log/"
        );
        cluster.on_node("control-plane", &log).ok();
        cluster.kindrs("export logs out").ok();
        cluster.write("out/create", progress);
        for (index, words) in
            ["get config", "status -o json", "get nodes -o json"].iter().enumerate()
        {
            cluster.write(
                &format!("out/{index}"),
                cluster.kindrs(words).words("-v 9").output().to_string(),
            );
        }
        let grep =
            |text: &str| cluster.run("grep").words("-rlF").arg(text).arg("out").output().stdout;
        assert_contains(&grep("joining with"), "journal.log");
        assert_contains(&grep("bootstrapTokens"), "out/create");
        let key = cluster.on_node("control-plane", "sed -n 2p /etc/kubernetes/pki/ca.key").ok();
        for secret in [&token, &key, "hunter2"] {
            assert_eq!(grep(secret), "", "{secret}");
        }
        let printed = cluster.kindrs("get config").ok();
        assert_contains(&cluster.application(&printed).exits(0).stderr, "Nothing to do");
    });
}

pub fn check_kubeconfig(cluster: &Cluster) {
    cluster.check("a full disk leaves the kubeconfig as it was", || {
        let original = format!("# {}\nkind: Config\n", "x".repeat(3000));
        cluster.write("original", &original);
        cluster.write("disk/keep", "");
        // With a second name, the file has to be written in place.
        for link in ["", "ln disk/config disk/link"] {
            let script = format!(
                "mount -t tmpfs -o size=4k tmpfs disk; cp original disk/config; {link}
                 kindrs export kubeconfig --kubeconfig disk/config --name {} || cat disk/config",
                cluster.name
            );
            let output = cluster.run("unshare").words("--mount sh -ec").arg(script).exits(0);
            assert_contains(&output.stderr, "No space left");
            assert_eq!(output.stdout, original);
        }
    });
    cluster.check("a kubeconfig that cannot be parsed is left as it was", || {
        cluster.write("broken", "clusters: [");
        cluster.kindrs("export kubeconfig --kubeconfig broken").exits(1);
        assert_eq!(cluster.read("broken"), "clusters: [");
    });
}
