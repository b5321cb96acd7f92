//! Services of type LoadBalancer, and ports that are published on a running cluster.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Cluster, Pod, assert_contains, eventually, node_image, same, service};

const CONFIG: &str = "networking: {ipFamily: dual}\nnodes: [{}, {role: worker}]";

/// From the host.
fn fetch(host: &str, port: u16, path: &str) -> Result<String, String> {
    let fetch = || {
        let (address, limit) =
            ((host.parse::<std::net::IpAddr>().unwrap(), port).into(), Duration::from_secs(5));
        let mut stream = TcpStream::connect_timeout(&address, limit)?;
        stream.set_read_timeout(Some(limit))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).map(|_| answer)
    };
    let answer = fetch().map_err(|error| error.to_string())?;
    Ok(answer.rsplit("\r\n\r\n").next().unwrap().trim().to_owned())
}

fn balanced(name: &str, mut spec: Value) -> Value {
    (spec["type"], spec["selector"]) = (json!("LoadBalancer"), json!({"app": "web"}));
    service(name, spec)
}

fn addresses(cluster: &Cluster, name: &str) -> Vec<String> {
    let found = cluster.get(&format!("service {name}"), ".status.loadBalancer.ingress[*].ip");
    found.split_whitespace().map(String::from).collect()
}

fn await_addresses(cluster: &Cluster, name: &str) -> Vec<String> {
    eventually("an address", || {
        Some(addresses(cluster, name)).filter(|all| !all.is_empty()).ok_or("none".into())
    })
}

fn assert_answers(host: &str, port: u16) {
    eventually(host, || same(fetch(host, port, "/")?, "web"));
}

fn holds(cluster: &Cluster, node: &str, address: &str) -> bool {
    cluster.on_node(node, "ip address show eth0").ok().contains(&format!(" {address}/"))
}

#[test]
fn services_get_addresses_and_ports_open() {
    let cluster = Cluster::reserve("services");
    let before = cluster.traces();
    let image = node_image();
    cluster.creation("kindrs", CONFIG).words("--load-balancer --image").arg(image).ok();
    cluster.load_busybox();
    cluster.start(&[
        balanced("foreign", json!({"loadBalancerClass": "example.com/other"})),
        balanced("outside", json!({"loadBalancerIP": "192.0.2.7"})),
        balanced("web", json!({"ipFamilyPolicy": "RequireDualStack"})),
        Pod::named("web").on(&cluster.node("worker")).build(),
    ]);
    let web = await_addresses(&cluster, "web");
    load_balancers(&cluster, &web);
    ports(&cluster);
    cluster.check("another node takes over the address of one that goes", || {
        assert!(holds(&cluster, "worker", &web[0]));
        cluster.kindrs("delete node").arg(cluster.node("worker")).ok();
        web.iter().for_each(|address| assert_answers(address, 80));
    });
    cluster.check("addresses and ports outlive a restart, and ports rest meanwhile", || {
        cluster.kindrs("stop cluster").ok();
        drop(TcpListener::bind("127.0.0.1:18100").unwrap());
        assert_contains(&cluster.kindrs("create port 18101:30100").exits(1).stderr, "not running");
        cluster.kindrs("start cluster").ok();
        assert_eq!(addresses(&cluster, "web"), web);
        assert_answers(&web[0], 80);
        assert_answers("127.0.0.1", 18100);
    });
    turning_off(&cluster);
    cluster.check("delete takes the ports too", || {
        cluster.kindrs("delete cluster").ok();
        assert_eq!(cluster.traces(), before);
    });
}

fn load_balancers(cluster: &Cluster, web: &[String]) {
    cluster.check("the host and pods reach an address of each family", || {
        assert_eq!(
            web.iter().map(|address| address.contains(':')).collect::<Vec<_>>(),
            [false, true]
        );
        web.iter().for_each(|address| assert_answers(address, 80));
        cluster.assert_reaches("web", &web[0], "web");
    });
    cluster.check("another class is left alone, and a foreign address is refused", || {
        assert_eq!(
            [addresses(cluster, "foreign"), addresses(cluster, "outside")].concat(),
            [""; 0]
        );
        assert_contains(&cluster.kubectl("describe service outside").ok(), "NoAddress");
    });
    cluster.check("a wish is granted, and a deleted Service frees its address", || {
        let wish = cluster.on_node("worker", "sed -n 9p /kind/kindrs/service-addresses").ok();
        cluster.apply(&[balanced("wish", json!({"loadBalancerIP": wish}))]);
        assert_eq!(await_addresses(cluster, "wish"), [wish.as_str()]);
        assert_answers(&wish, 80);
        cluster.kubectl("delete service wish").ok();
        eventually("the address to go", || same(holds(cluster, "control-plane", &wish), false));
    });
    cluster.check("fifty Services made at once get an address each", || {
        let one = |number| {
            let mut service = balanced(&format!("many{number}"), json!({}));
            service["metadata"]["labels"] = json!({"many": "yes"});
            service
        };
        let services: Vec<_> = (0..50).map(one).collect();
        cluster.apply(&services);
        let all = eventually("all addresses", || {
            let found = cluster
                .get("services --selector many", ".items[*].status.loadBalancer.ingress[*].ip");
            let all: BTreeSet<_> = found.split_whitespace().map(String::from).collect();
            same(all.len(), services.len()).map(|()| all)
        });
        all.iter().for_each(|address| assert_answers(address, 80));
        cluster.kubectl("delete --raw /api/v1/namespaces/default/services?labelSelector=many").ok();
    });
    cluster.check(
        "with the policy Local, the address moves to the pod, which sees the caller",
        || {
            let policy = |name: &str| {
                let patch = json!({"spec": {"externalTrafficPolicy": name}}).to_string();
                cluster.kubectl("patch service web --patch").arg(patch).ok();
            };
            assert!(holds(cluster, "control-plane", &web[0]));
            policy("Local");
            let gateway = cluster.inspect("worker", "{{.NetworkSettings.Networks.kind.Gateway}}");
            eventually("the caller", || {
                same(fetch(&web[0], 80, "/cgi-bin/peer")?.contains(&gateway), true)
            });
            assert!(holds(cluster, "worker", &web[0]));
            policy("Cluster");
        },
    );
}

fn ports(cluster: &Cluster) {
    let port = json!([{"port": 80, "targetPort": 8080, "nodePort": 30100}]);
    let spec = json!({"type": "NodePort", "selector": {"app": "web"}, "externalTrafficPolicy": "Local", "ports": port});
    cluster.apply(&[service("direct", spec)]);
    cluster.check("a port leads to whichever node serves it", || {
        cluster.kindrs("create port 18100:30100").ok();
        assert_answers("127.0.0.1", 18100);
        (0..4).for_each(|_| assert_eq!(fetch("127.0.0.1", 18100, "/").unwrap(), "web"));
        assert_eq!(cluster.kindrs("get ports").ok(), "127.0.0.1:18100:30100");
        assert_eq!(cluster.kindrs("get nodes").ok().lines().count(), 2);
    });
    cluster.check("clashes are refused, and leave nothing", || {
        let (before, _taken) = (cluster.traces(), TcpListener::bind("127.0.0.1:18101").unwrap());
        cluster.kindrs("create port 18100:30100").ok();
        for (mapping, words) in
            [("18100:30101", "already"), ("18101:30100", "in use"), ("53:53/udp", "TCP")]
        {
            assert_contains(&cluster.kindrs("create port").arg(mapping).exits(1).stderr, words);
        }
        assert_eq!(cluster.traces(), before);
    });
    cluster.check("a port for other machines comes with a warning, and can be deleted", || {
        assert_contains(
            &cluster.kindrs("create port 0.0.0.0:18102:30100").exits(0).stderr,
            "WARNING",
        );
        assert_answers(&cluster.host_address(), 18102);
        cluster.kindrs("delete port 18102").ok();
        assert!(fetch(&cluster.host_address(), 18102, "/").is_err());
    });
    cluster.check("a port follows the pod to a new node", || {
        cluster.kindrs("create node").ok();
        cluster.kubectl("delete pod web").ok();
        cluster.start(&[Pod::named("web").on(&cluster.node("worker2")).build()]);
        assert_answers("127.0.0.1", 18100);
    });
}

fn turning_off(cluster: &Cluster) {
    let nodes = cluster.node_names();
    let holders =
        |address: &str| nodes.split(' ').filter(|node| holds(cluster, node, address)).count();
    let turn_off_after = |script: &str| {
        let address = &await_addresses(cluster, "web")[0];
        // An answer proves no holder: the host may still know where the address was.
        eventually("a holder", || same(holders(address), 1));
        assert_answers(address, 80);
        nodes.split(' ').for_each(|node| drop(cluster.on_node(node, script).ok()));
        cluster.application(CONFIG).arg("--load-balancer=false").ok();
        for node in nodes.split(' ') {
            let unit = || cluster.on_node(node, "systemctl is-active kindrs-announce").output();
            eventually("the unit to end", || same(unit().stdout.trim(), "inactive"));
        }
        assert_eq!((addresses(cluster, "web").len(), holders(address)), (0, 0));
    };
    cluster.check("apply turns addresses off", || turn_off_after("true"));
    cluster.check("and on, and off again after their announcer has died", || {
        cluster.application(CONFIG).arg("--load-balancer").ok();
        turn_off_after(
            "systemctl kill --signal KILL kindrs-announce || true; systemctl stop kindrs-announce",
        );
    });
}
