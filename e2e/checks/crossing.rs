//! Names and certificates that hold on both sides, and images that come from the host.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;

use super::load::build;
use crate::support::host_server::serve_text;
use crate::support::{
    Cluster, OWN_HEADER, Pod, assert_contains, deployment, eventually, same, service,
};

/// Has the pod `web`, with its Service and an Ingress, and the pod `client` on another node.
pub fn create(family: &str, image: &str) -> Cluster {
    let cluster = Cluster::reserve("crossing");
    let config = format!(
        "{OWN_HEADER}networking: {{ipFamily: {family}, loadBalancer: true}}\n\
         ingress: {{httpPort: 18080, httpsPort: 18443}}\nnodes: [{{}}, {{role: worker}}]"
    );
    cluster.creation("kindrs", &config).arg("--image").arg(image).ok();
    cluster.load_busybox();
    let ports = json!([{"name": "http", "port": 80, "targetPort": "http"}, {"name": "other", "port": 81, "targetPort": 8081}]);
    cluster.start(&[
        service("web", json!({})),
        service("both", json!({"selector": {"app": "web"}, "ports": ports})),
        Pod::named("web").on(&cluster.node("control-plane")).build(),
        Pod::named("client").on(&cluster.node("worker")).build(),
    ]);
    cluster.kubectl("create ingress web --rule web.localhost/*=web:80 --rule a.b.localhost/*=web:80 --rule web.example/*=web:80").ok();
    cluster
}

pub fn check(cluster: &Cluster) {
    cluster.check("pods, nodes and the API server know the host by name", || {
        let address = format!("host.docker.internal:{}", serve_text("::", "the host"));
        cluster.assert_reaches("client", &address, "the host");
        assert_eq!(cluster.on_node("worker", &format!("curl -fsS {address}")).ok(), "the host");
        // The server speaks no TLS, so the API server gets as far as its answer or its silence.
        let hook = super::expose::webhook(json!({"url": format!("https://{address}/")}));
        cluster.apply(&[hook]);
        let refusal = eventually("the webhook's turn", || {
            super::expose::admit(cluster).err().ok_or("admitted".into())
        });
        assert!(!refusal.contains("dial tcp"), "{refusal}");
        cluster.kubectl("delete validatingwebhookconfiguration hook").ok();
    });
    cluster.check("one URL works from the host and from pods, with a valid certificate", || {
        let ports = cluster.kindrs("get ports --output json").json();
        let port = |scheme: &str| {
            ports.as_array().unwrap().iter().find(|port| port["ingress"] == scheme).unwrap()["hostPort"].clone()
        };
        let ca = cluster.kindrs("get ca").ok();
        cluster.write("ca.crt", &ca);
        let verified = |host: &str| {
            let url = format!("https://{host}:{}", port("https"));
            cluster.run("curl").words("-fsS --max-time 5 --cacert ca.crt --connect-to ::127.0.0.1:").arg(url).attempt()
        };
        for host in ["web.localhost", "a.b.localhost"] {
            eventually(host, || same(verified(host)?, "web"));
            cluster.assert_reaches("client", &format!("{host}:{}", port("http")), "web");
            let secure = format!("timeout 10 wget -qO- https://{host}:{}", port("https"));
assert_eq!(cluster.in_pod("client", &secure).ok(), "web");
        }
        cluster.assert_reaches("client", "web.localhost", "web");
        assert!(verified("web.example").is_err());
        let limits = cluster.run("openssl").words("x509 -noout -ext nameConstraints -in ca.crt").ok();
        assert_contains(&limits.split_whitespace().collect::<String>(), "criticalPermitted:DNS:localhostExcluded:IP:0.0.0.0");

        cluster.kubectl("create namespace late").ok();
        for namespace in ["default", "late"] {
            let copy = || cluster.kubectl("get configmap kindrs-localhost-ca.crt -o jsonpath={.data.ca\\.crt} -n").arg(namespace);
            eventually("the ConfigMap", || same(copy().attempt()?, &ca[..]));
        }
        cluster.kubectl("delete namespace late --wait=false").ok();
    });
    cluster.check("a loaded image runs under `latest` and `Always`, until it is deleted", || {
        let pod = || {
            Pod::named("latest")
                .container(json!({"image": "kindrs-test/note", "imagePullPolicy": null}))
                .build()
        };
        for text in ["first", "second"] {
            build(cluster, "kindrs-test/note", text);
            let said = cluster.kindrs("load docker-image kindrs-test/note").exits(0).stderr;
            assert!(!said.contains("WARNING"), "{said}");
            cluster.start(&[pod()]);
            assert_eq!(cluster.get("pod latest", ".spec.containers[0].imagePullPolicy"), "Always");
            assert_eq!(cluster.in_pod("latest", "cat /note").ok(), text);
            cluster.kubectl("delete pod latest").ok();
        }
        eventually("its container to go", || {
            cluster.kindrs("delete image kindrs-test/note").attempt()
        });
        cluster.apply(&[pod()]);
        let waiting =
            || cluster.get("pod latest", ".status.containerStatuses[0].state.waiting.message");
        eventually("a pull from the registry", || {
            same(waiting().contains("/v2/kindrs-test/note/manifests"), true)
        });
        cluster.kubectl("delete pod latest").ok();
    });
}

pub fn check_moving_pod(cluster: &Cluster) {
    cluster.check("with the policy Local, an address answers while its pod moves", || {
        let place = |node: &str| {
            let mut mover = deployment("mover", 1);
            let pod = &mut mover["spec"]["template"]["spec"];
            pod["nodeName"] = cluster.node(node).into();
            pod["containers"][0]["readinessProbe"] =
                json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1});
            cluster.apply(&[mover]);
            cluster.kubectl("rollout status deployment mover --timeout 60s").ok();
            let pods = || cluster.get("pods --selector app=mover", ".items[*].spec.nodeName");
            eventually("the old pod to go", || same(pods(), cluster.node(node)));
        };
        cluster.apply(&[service(
            "mover",
            json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"}),
        )]);
        place("worker");
        let url = eventually("an answer", || {
            let address = cluster.get("service mover", ".status.loadBalancer.ingress[0].ip");
            let url = std::net::SocketAddr::new(address.parse().map_err(|_| "no address")?, 80)
                .to_string();
            cluster.fetch(&url).map(|_| url)
        });
        let is_done = AtomicBool::new(false);
        let calls = std::thread::scope(|scope| {
            let caller = scope.spawn(|| {
                let end = Instant::now() + Duration::from_secs(180);
                let call = || {
                    crate::support::Cmd::new("curl")
                        .words("-fsS --connect-timeout 0.9 --max-time 5")
                        .arg(&url)
                        .attempt()
                        .err()
                };
                let calls = std::iter::repeat_with(call)
                    .take_while(|_| !is_done.load(Ordering::SeqCst) && Instant::now() < end);
                calls.collect::<Vec<_>>()
            });
            ["control-plane", "worker"].into_iter().for_each(place);
            is_done.store(true, Ordering::SeqCst);
            caller.join().unwrap()
        });
        // A move resets the one connection that may be open at that moment.
        let failures: Vec<_> = calls.iter().flatten().collect();
        let has_gap = calls.windows(2).any(|pair| pair.iter().all(Option::is_some));
        let has_stalled = failures.iter().any(|failure| failure.contains("timed out"));
        assert!(
            calls.len() > 100 && failures.len() <= 2 && !has_gap && !has_stalled,
            "{failures:?}"
        );
        cluster.kubectl("delete deployment,service mover").ok();
    });
}
