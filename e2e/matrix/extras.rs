//! The fields that only `kindrs/v1alpha1` has, at creation and through `apply`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::json;

use crate::support::{
    BUSYBOX, Cluster, OWN_HEADER, Pod, Registry, assert_contains, eventually, same,
};

const TRICKY: &[u8] = b"a\\b 'c' \"d\" $HOME $(e) {{ f }}\r\n\0\xff\xfe";
const SECRETS: [&str; 2] = [Registry::PASSWORD, "cloud-secret"];

fn config(private: &Registry, trusted: &Registry) -> String {
    let private = &private.host;
    let trusted = &trusted.host;
    let password = Registry::PASSWORD;
    format!(
        r#"{OWN_HEADER}
networking: {{apiProxy: per-node}}
nodes:
  - {{role: control-plane, schedulable: true}}
  - {{role: control-plane}}
  - role: worker
    resources: {{cpu: 1500m, memory: 700Mi}}
    taints: [{{key: batch, value: only, effect: NoSchedule}}]
files:
  - {{path: "/etc/odd name/$x", content: {{path: tricky}}, mode: 0750}}
  - {{path: /opt/workers, content: inline, nodeSelector: {{roles: [worker]}}}}
registries:
  - {{host: "{private}", username: ci, password: {password}, ca: {{path: 5443.pem}}}}
  - {{host: "{trusted}", username: ci, password: {password}}}
  - {{host: mirrored.invalid, mirrors: ["{private}"]}}
trustedCAs: [{{path: 5444.pem}}]
"#
    )
}

#[test]
#[ignore = "run by hack/matrix"]
fn every_extra_has_its_effect() {
    let cluster = Cluster::reserve("extras");
    let private = Registry::start(&cluster, 5443);
    let trusted = Registry::start(&cluster, 5444);
    private.push(&cluster, BUSYBOX, "app");
    cluster.write("tricky", TRICKY);
    let config = config(&private, &trusted);
    let output = cluster.creation("kindrs", &config).arg("-v9").exits(0);

    cluster.check("files arrive unchanged where they are meant to", || {
        assert_has_tricky_file(&cluster, "control-plane2");
        assert_eq!(cluster.on_node("worker", "cat /opt/workers").ok(), "inline");
        cluster.on_node("control-plane", "test ! -e /opt/workers").ok();
    });
    cluster.check("only the schedulable control plane has no taint", || {
        let taints =
            |node| cluster.get(&format!("node {}", cluster.node(node)), ".spec.taints[*].key");
        assert_eq!(
            ["control-plane", "control-plane2", "worker"].map(taints),
            ["", "node-role.kubernetes.io/control-plane", "batch"]
        );
    });
    cluster.check(
        "pods pull with a password and a CA, through a mirror, and by a trusted CA",
        || {
            for (number, host) in
                [&private.host, "mirrored.invalid", &trusted.host].iter().enumerate()
            {
                cluster.start(&[pulling(&cluster, &format!("pull{number}"), host)]);
            }
            cluster.on_node("worker", &format!("curl -sS https://{}/v2/", trusted.host)).ok();
        },
    );
    cluster
        .check("limits are enforced, and the scheduler sees them", || limits(&cluster, &private));
    cluster.check("nodes stay in touch without the load balancer", || {
        without_balancer(&cluster, "late")
    });
    cluster.check("restart workers restarts the proxy", || {
        let proxy = || cluster.on_node("worker", "pgrep -ox haproxy").ok();
        let before = proxy();
        cluster.kindrs("restart workers").ok();
        assert_ne!(proxy(), before);
    });
    cluster.check("a node added later gets the same, from the cluster", || {
        std::fs::rename(cluster.path("tricky"), cluster.path("away")).unwrap();
        let added = cluster.kindrs("create node").attempt();
        std::fs::rename(cluster.path("away"), cluster.path("tricky")).unwrap();
        added.unwrap();
        assert_has_tricky_file(&cluster, "worker2");
        assert_eq!(allocatable(&cluster, "worker2"), "1500m 700Mi");
        assert_contains(
            &cluster.application(&cluster.kindrs("get config").ok()).exits(0).stderr,
            "Nothing to do",
        );
    });

    let changed = format!(
        "{OWN_HEADER}nodes: [{{replicas: 2}}, {{role: worker, resources: {{memory: 900Mi}}}}, {{role: worker, replicas: 2}}]\n\
         files: [{{path: /opt/workers, content: changed}}]\ncloudProvider: {{config: cloud-secret}}\n"
    );
    cluster.check("no secret shows", || assert_no_secret(&cluster, &output.to_string()));
    cluster.check("apply converges them all", || {
        let output = cluster.application(&changed).arg("-v9").exits(0);
        assert_eq!(cluster.on_node("control-plane", "cat /opt/workers").ok(), "changed");
        cluster.on_node("worker", "test ! -e '/etc/odd name/$x' -a ! -e /var/lib/kubelet/config.json").ok();
        cluster.on_node("worker", &format!("curl -sS https://{}/v2/", trusted.host)).exits(60);
        eventually("the proxy to end", || cluster.on_node("worker", "! pgrep -x haproxy").attempt());
        assert_eq!(cluster.inspect("worker", "{{.HostConfig.NanoCpus}} {{.HostConfig.Memory}}"), "0 943718400");
        assert!(allocatable(&cluster, "worker").ends_with(" 900Mi"));
        for node in ["control-plane", "worker", "worker3"] {
            let script = "grep -qaz cloud-provider=external /proc/$(pgrep -x kubelet)/cmdline; cat /etc/kubernetes/cloud-config";
            assert_eq!(cluster.on_node(node, script).ok(), "cloud-secret");
        }
        let taints = |node| cluster.get(&format!("node {}", cluster.node(node)), ".spec.taints[*].key");
        let wanted = ["node-role.kubernetes.io/control-plane", "", "node.cloudprovider.kubernetes.io/uninitialized"];
        eventually("the taints", || same(["control-plane", "worker", "worker3"].map(taints), wanted));
        assert_contains(&cluster.application(&changed).exits(0).stderr, "Nothing to do");
        assert_no_secret(&cluster, &output.to_string());
    });
    cluster.check("apply brings the proxy and the registries back", || {
        cluster.application(&config).arg("--prune").ok();
        cluster.start(&[pulling(&cluster, "again", &trusted.host)]);
        without_balancer(&cluster, "later");
    });
}

fn assert_has_tricky_file(cluster: &Cluster, node: &str) {
    let hex: String = TRICKY.iter().map(|byte| format!("{byte:02x}")).collect();
    let script = r#"f='/etc/odd name/$x'; stat -c %a "$f"; od -An -v -tx1 "$f" | tr -d ' \n'"#;
    assert_eq!(cluster.on_node(node, script).ok(), format!("750\n{hex}"));
}

fn pulling(cluster: &Cluster, name: &str, host: &str) -> serde_json::Value {
    let image = json!({ "image": format!("{host}/app"), "imagePullPolicy": "Always" });
    Pod::named(name).on(&cluster.node("worker")).container(image).build()
}

fn allocatable(cluster: &Cluster, node: &str) -> String {
    let amount = |name| {
        cluster.get(&format!("node {}", cluster.node(node)), &format!(".status.allocatable.{name}"))
    };
    format!("{} {}", amount("cpu"), amount("memory"))
}

fn limits(cluster: &Cluster, registry: &Registry) {
    assert_eq!(allocatable(cluster, "worker"), "1500m 700Mi");
    let mut large = pulling(cluster, "large", &registry.host);
    large["spec"]["containers"][0]["resources"] = json!({ "requests": { "memory": "800Mi" } });
    cluster.apply(&[large]);
    eventually("the scheduler's verdict", || {
        same(
            cluster
                .get("pod large", ".status.conditions[0].message")
                .contains("Insufficient memory"),
            true,
        )
    });
    assert_eq!(cluster.get("pod large", ".status.phase"), "Pending");
    cluster.kubectl("delete pod large").ok();
    // The kernel kills what outgrows the node.
    cluster.on_node("worker", "echo 1000 >/proc/self/oom_score_adj; exec dd if=/dev/zero of=/dev/null bs=800M count=1").exits(137);
    assert_eq!(cluster.inspect("worker", "{{.HostConfig.NanoCpus}}"), "1500000000");
}

fn without_balancer(cluster: &Cluster, name: &str) {
    let balancer = cluster.node("external-load-balancer");
    cluster.kindrs("stop node").arg(&balancer).ok();
    let kubectl = |words: &str| {
        cluster
            .on_node("control-plane", &format!("kubectl --server https://127.0.0.1:6443 {words}"))
            .attempt()
    };
    // A kubelet that had lost the API would renew no lease, and be marked NotReady in time.
    let renewals =
        || kubectl("get leases -n kube-node-lease -o jsonpath='{.items[*].spec.renewTime}'");
    let before = renewals().unwrap();
    eventually("every lease to be renewed", || {
        same(renewals()?.split(' ').zip(before.split(' ')).any(|(a, b)| a == b), false)
    });
    let ready = kubectl(
        r#"get nodes -o jsonpath='{.items[*].status.conditions[?(@.type=="Ready")].status}'"#,
    );
    // Only a kube-proxy and a CoreDNS that are in touch can learn of a new Service.
    kubectl(&format!("expose pod pull0 --name {name} --port 80 --target-port 8080")).unwrap();
    eventually("the new Service", || {
        same(kubectl(&format!("exec pull1 -- wget -T2 -qO- {name}"))?, "pull0")
    });
    cluster.kindrs("start node").arg(&balancer).ok();
    assert_eq!(ready.unwrap(), "True True True");
}

fn assert_no_secret(cluster: &Cluster, output: &str) {
    cluster.kindrs("export logs logs").ok();
    let inspected = cluster.docker("inspect").words(&cluster.containers().join(" ")).ok();
    let printed = cluster.kindrs("get config").ok();
    // The last is the login as HTTP sends it.
    for secret in SECRETS.into_iter().chain(["Y2k6aHVudGVyMi1lMmU"]) {
        cluster.run("grep").words("-rF").arg(secret).arg("logs").exits(1);
        assert!(
            [output, &inspected, &printed].iter().all(|text| !text.contains(secret)),
            "{secret}"
        );
    }
}

#[test]
#[ignore = "run by hack/matrix"]
fn a_mirror_never_gets_the_login_of_its_registry() {
    let cluster = Cluster::reserve("mirror");
    let registry = Registry::start(&cluster, 5443);
    registry.push(&cluster, BUSYBOX, "app");
    let listener = TcpListener::bind((cluster.host_address(), 0)).unwrap();
    let mirror = listener.local_addr().unwrap();
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            sender.send(lines.take_while(|line| !line.is_empty()).collect::<String>()).ok();
            let challenge = "WWW-Authenticate: Basic realm=\"mirror\"\r\nContent-Length: 0\r\nConnection: close";
            write!(stream, "HTTP/1.1 401 Unauthorized\r\n{challenge}\r\n\r\n").ok();
        }
    });
    let config = |password: &str| {
        let host = &registry.host;
        let image = crate::support::setting("E2E_OFFICIAL");
        format!(
            "{OWN_HEADER}nodes: [{{image: {image}}}]\nregistries: [{{host: '{host}', username: ci, \
             password: {password}, ca: {{path: 5443.pem}}, mirrors: ['http://{mirror}']}}]"
        )
    };
    cluster.creation("kindrs", &config("outdated")).ok();
    cluster.application(&config(Registry::PASSWORD)).ok();
    let image = json!({"image": format!("{}/app", registry.host), "imagePullPolicy": "Always"});
    cluster.start(&[Pod::named("private").container(image).build()]);
    let seen = requests.try_iter().collect::<String>().to_lowercase();
    assert_contains(&seen, "/v2/app/manifests/");
    assert!(!seen.contains("authorization"), "{seen}");
    cluster.on_node("control-plane", "! journalctl | grep -e hunter2 -e Y2k6aHVudGVyMi1lMmU").ok();
}
