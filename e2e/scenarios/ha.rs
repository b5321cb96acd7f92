//! The cluster of `ha.yaml`: three control planes and three workers.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::checks::{faults, membership};
use crate::support::{Cluster, Cmd, Pod, assert_contains, eventually, node_image, same, service};

const CONTROL_PLANES: [&str; 3] = ["control-plane", "control-plane2", "control-plane3"];

#[test]
fn the_ha_cluster_works_and_outlives_any_control_plane() {
    let outside = Outside::attach();
    let cluster = Cluster::create("ha", include_str!("../../ha.yaml"));

    cluster.check("six nodes are ready when create returns", || {
        assert_eq!(cluster.readiness(), ["True"; 6]);
        cluster.kubectl("get serviceaccount default").ok();
        assert!(cluster.containers().contains(&cluster.node("external-load-balancer")));
    });
    cluster.check("the start leaves no trace", || cluster.assert_start_left_no_trace());
    cluster.check("every control plane looks for idle times", || {
        for node in ["control-plane", "control-plane2", "control-plane3"] {
            let active = || cluster.on_node(node, "systemctl is-active kindrs-idle").attempt();
            eventually("its service", active);
        }
    });
    cluster.check("etcd has three healthy members", || {
        eventually("etcd", || same(cluster.healthy_etcd_members("control-plane")?, 3));
    });

    cluster.load_busybox();
    cluster.start(&[
        Pod::named("client").on(&cluster.node("worker")).build(),
        Pod::named("web").on(&cluster.node("worker2")).build(),
        service("web", json!({})),
    ]);
    cluster.check("a pod reaches a Service by name, on another node", || {
        cluster.assert_reaches("client", "web", "web");
    });
    cluster.check("kubectl logs and exec", || {
        assert_eq!(cluster.kubectl("logs web").ok(), "serving");
        assert_eq!(cluster.kubectl("exec --stdin web -- cat").stdin("typed").ok(), "typed");
    });
    cluster.check("kubectl port-forward", || port_forward(&cluster));
    cluster.check("the pod and service subnets stay on the nodes' network", || {
        subnets_stay_inside(&cluster, &outside);
    });
    faults::check(&cluster);
    cluster.check("kubeadm renews certificates", || renew_certificates(&cluster));
    for node in CONTROL_PLANES {
        cluster.check(&format!("the API works without {node}"), || lose(&cluster, node));
    }
    membership::check(&cluster);
    cluster.check("kubeadm joins another control plane", || join(&cluster));
    cluster.check("delete leaves nothing", || delete(&cluster));
}

fn port_forward(cluster: &Cluster) {
    let _forwarder = cluster.kubectl("port-forward pod/web 18081:8080").background();
    let mut stream =
        eventually("the port", || TcpStream::connect("127.0.0.1:18081").map_err(|e| e.to_string()));
    stream.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    assert!(response.ends_with("\r\n\r\nweb\n"), "{response}");
}

/// A dead end in the engine's network that counts what is routed to it.
struct Outside;

impl Outside {
    /// Stands for any address that a pod may call.
    const ELSEWHERE: &str = "192.0.2.1";

    fn attach() -> Self {
        Self::detach();
        let ip = |words: &str| Cmd::new("ip").words(words).ok();
        ip("link add outside type veth peer name outside-end");
        for link in ["outside", "outside-end"] {
            // Otherwise the link sends packets of its own.
            std::fs::write(format!("/proc/sys/net/ipv6/conf/{link}/disable_ipv6"), "1").unwrap();
            ip(&format!("link set {link} arp off up"));
        }
        for subnet in ["10.244.0.0/16", "10.96.0.0/16", Self::ELSEWHERE] {
            ip(&format!("route add {subnet} dev outside"));
        }
        Self
    }

    fn packets(&self) -> u64 {
        let link = Cmd::new("ip").words("-json -stats link show outside").json();
        link[0]["stats64"]["tx"]["packets"].as_u64().unwrap()
    }

    fn detach() {
        Cmd::new("ip").words("link delete outside").output();
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        Self::detach();
    }
}

/// The count began before the cluster did, so it covers the time before kube-proxy's rules too.
fn subnets_stay_inside(cluster: &Cluster, outside: &Outside) {
    let call = |address| format!("timeout 1 wget -qO- http://{address}/ || true");
    let calls = format!("{}; {}", call("10.96.200.1"), call("10.244.200.1"));
    cluster.in_pod("client", &calls).ok();
    assert_eq!(outside.packets(), 0);
    cluster.in_pod("client", &call(Outside::ELSEWHERE)).ok();
    assert!(outside.packets() > 0, "packets that do leave are not counted");
}

/// `lose` restarts the node later, and so puts the new certificates to use.
fn renew_certificates(cluster: &Cluster) {
    let files = "cd /etc/kubernetes; sha256sum admin.conf pki/apiserver.crt pki/etcd/peer.crt";
    let before = cluster.on_node("control-plane2", files).ok();
    cluster.on_node("control-plane2", "kubeadm certs renew all").ok();
    let after = cluster.on_node("control-plane2", files).ok();
    assert!(before.lines().all(|line| !after.contains(line)), "{before}\n{after}");
    let report = cluster.on_node("control-plane2", "kubeadm certs check-expiration").ok();
    assert!(!report.contains("MISSING"), "{report}");
    cluster.on_node("control-plane2", "kubectl get nodes").ok();
}

fn lose(cluster: &Cluster, node: &str) {
    cluster.docker("kill").arg(cluster.node(node)).ok();
    let mut serial = 0;
    // More rounds than backends, so the load balancer must have stopped using the dead one.
    eventually("three writes and reads in a row", || {
        (0..3).try_for_each(|_| {
            serial += 1;
            let kubectl = |words| cluster.kubectl("--request-timeout 5s").words(words);
            let name = format!("without-{node}-{serial}");
            kubectl("create configmap --from-literal key=value").arg(&name).attempt()?;
            same(kubectl("get configmap -o jsonpath={.data.key}").arg(&name).attempt()?, "value")
        })
    });
    cluster.docker("start").arg(cluster.node(node)).ok();
    // An exec during the boot would disturb it on cgroup v2, so this asks from outside first.
    eventually("etcd to be whole", || same(cluster.healthy_etcd_members(node)?, 3));
    let ready = "kubectl --server https://localhost:6443 --request-timeout 5s get --raw /readyz";
    eventually("its API server", || cluster.on_node(node, ready).attempt());
}

/// Follows the steps that kubeadm documents, on a container that kindrs has never touched.
fn join(cluster: &Cluster) {
    let name = cluster.node("control-plane4");
    let (nodes, members) =
        (cluster.readiness().len(), cluster.healthy_etcd_members("control-plane").unwrap());
    cluster
        .docker("run --detach --tty --privileged --cgroupns private --network kind")
        .words("--tmpfs /tmp --tmpfs /run --volume /var --volume /lib/modules:/lib/modules:ro")
        .words(&format!("--name {name} --hostname {name}"))
        .words(&format!("--label io.x-k8s.kind.cluster={}", cluster.name))
        .words("--label io.x-k8s.kind.role=control-plane")
        .arg(node_image())
        .ok();
    let upload = cluster.on_node("control-plane", "kubeadm init phase upload-certs --upload-certs");
    let key = upload.ok().lines().last().unwrap().to_owned();
    let join = cluster.on_node("control-plane", "kubeadm token create --print-join-command").ok();
    eventually("the container to boot", || {
        same(cluster.docker("logs").arg(&name).attempt()?.contains("Multi-User System"), true)
    });
    // With an official image's setting, no pod starts on a host without CAP_SYS_RESOURCE.
    let restrict = "sed -i /restrict_oom_score_adj/s/false/true/ /etc/containerd/config.toml";
    cluster.on_node("control-plane4", &format!("{restrict}; systemctl restart containerd")).ok();
    let options = format!("--control-plane --certificate-key {key} --skip-phases preflight");
    cluster.on_node("control-plane4", &format!("{join} {options}")).ok();

    eventually("one more ready node", || same(cluster.readiness(), vec!["True"; nodes + 1]));
    eventually("one more member", || {
        same(cluster.healthy_etcd_members("control-plane4")?, members + 1)
    });
}

fn delete(cluster: &Cluster) {
    let mounts = "{{range .Mounts}}{{with .Name}}{{println .}}{{end}}{{end}}";
    let volumes = cluster.docker("inspect --format").arg(mounts);
    let volumes = volumes.words(&cluster.containers().join(" ")).ok();
    let volumes: Vec<_> = volumes.split_whitespace().collect();
    assert!(volumes.len() >= 6, "{volumes:?}");
    cluster.kindrs("fault freeze").arg(cluster.node("worker")).ok();
    cluster.kubectl("config set-context other --namespace kept").ok();

    assert_eq!(cluster.kindrs("delete cluster").exits(0).stdout, "");

    assert_eq!(cluster.containers(), [""; 0]);
    let left = cluster.volumes();
    assert!(left.iter().all(|volume| !volumes.contains(&volume.as_str())), "{left:?}");
    let kubeconfig = cluster.read("kubeconfig");
    assert!(!kubeconfig.contains(&cluster.name), "{kubeconfig}");
    assert_contains(&kubeconfig, "kept");
}
