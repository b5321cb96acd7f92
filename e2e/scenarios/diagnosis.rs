//! What is wrong with a host or a config comes out early, in words that lead to the fix.

use std::net::TcpListener;

use crate::checks::diagnosis::{BAD_KUBELET, explains};
use crate::support::{Cluster, assert_contains};

#[test]
fn a_kubelet_that_refuses_its_config_is_quoted_and_the_logs_are_saved() {
    explains("bad-kubelet", BAD_KUBELET, "imageGCHighThresholdPercent", "kubelet.log");
}

#[test]
fn doctor_gives_each_fault_a_fix_and_only_certain_ones_stop_a_create() {
    let cluster = Cluster::reserve("doctor");
    let finding = |report: &serde_json::Value, check: &str| {
        let mut findings = report["findings"].as_array().unwrap().iter();
        findings.find(|finding| finding["check"] == check).unwrap().clone()
    };
    cluster.check("this host is sound", || {
        let report = cluster.kindrs("doctor -o json").json();
        assert_eq!(report["ok"], true);
        for check in
            ["engine", "cgroups", "inotify", "memory", "disk", "ports", "subnets", "kernel"]
        {
            assert_eq!(finding(&report, check)["status"], "ok", "{report}");
        }
    });
    cluster.check("the disk's figure leaves out the reserved blocks", || {
        let root = cluster.docker("info --format {{.DockerRootDir}}").ok();
        let writable = cluster.run("df").words("--block-size 1G --output=avail").arg(root).ok();
        let writable: f64 = writable.split_whitespace().last().unwrap().parse().unwrap();
        let disk = finding(&cluster.kindrs("doctor -o json").json(), "disk").to_string();
        let figure = disk.split(" GiB").next().unwrap().rsplit(['"', ' ']).next().unwrap();
        assert!((figure.parse::<f64>().unwrap() - writable).abs() < 2.0, "{writable}: {disk}");
    });
    cluster.check("requests name a version of the API that the engine has", || {
        let (seen, requests) = std::sync::mpsc::channel();
        let engine =
            crate::support::relay_to_engine(&cluster.path("version.sock"), move |request| {
                _ = seen.send(request.to_owned());
            });
        cluster.kindrs("get clusters").env("DOCKER_HOST", engine).ok();
        let listing = requests.try_iter().find(|request| request.contains("/containers/json"));
        assert!(listing.as_ref().unwrap().starts_with("GET /v1."), "{listing:?}");
    });
    cluster.check("an engine that is not there", || {
        let host = format!("unix://{}", cluster.path("absent.sock").display());
        let output = cluster.kindrs("doctor").env("DOCKER_HOST", host).exits(1);
        assert_contains(&output.stdout, "absent.sock");
        assert_contains(&output.stdout, "Fix: start that engine");
    });
    let header = "kind: Cluster\napiVersion: kindrs/v1alpha1\n";
    cluster.check("a subnet that the host routes is only a warning", || {
        let config =
            format!("{header}networking: {{serviceSubnet: {}/24}}", cluster.host_address());
        let report = cluster.kindrs("doctor --config - -o json").stdin(config).json();
        assert_eq!(finding(&report, "subnets")["status"], "warning");
        assert_contains(finding(&report, "subnets")["fix"].as_str().unwrap(), "serviceSubnet");
    });
    cluster.check("a port in use stops a create before it makes anything", || {
        let taken = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = taken.local_addr().unwrap().port();
        let config = format!("{header}networking: {{apiServerPort: {port}}}");
        let words = format!("another program has port {port}/tcp");
        assert_contains(
            &cluster.kindrs("doctor --config -").stdin(&*config).exits(1).stdout,
            &words,
        );
        assert_contains(
            &cluster.creation("kindrs", &config).arg("--retain").exits(1).stderr,
            &words,
        );
        assert_eq!(cluster.containers(), [""; 0]);
    });
}
