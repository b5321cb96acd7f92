//! A cluster that sleeps, with a pod behind each way in.

use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Cluster, Cmd, Pod, assert_contains, eventually, same, service};

/// The flags that `Sleepy::new` needs.
pub const FLAGS: &str = "--load-balancer --publish 18110:30110";

pub struct Sleepy<'a> {
    pub cluster: &'a Cluster,
    /// A port of a node's container, a port that was added later, and a LoadBalancer address.
    pub urls: Vec<String>,
}

pub fn job(name: &str, script: &str) -> Value {
    let pod = Pod::named(name).spec(json!({"restartPolicy": "Never"}));
    let pod = pod.container(json!({"command": ["sh", "-c", script]})).build();
    let spec = json!({"template": {"spec": pod["spec"]}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
}

impl<'a> Sleepy<'a> {
    pub fn new(cluster: &'a Cluster, node: &str) -> Self {
        cluster.store_data(node);
        let ports = json!([{"port": 80, "targetPort": 8080, "nodePort": 30110}]);
        let web = service("web", json!({"type": "LoadBalancer", "ports": ports}));
        cluster.start(&[web, Pod::named("web").on(&cluster.node(node)).build()]);
        cluster.kindrs("create port 18111:svc/web").ok();
        let address = eventually("an address", || {
            let found = cluster.get("service web", ".status.loadBalancer.ingress[0].ip");
            same(found.is_empty(), false).map(|()| found)
        });
        let hosts = match address.contains(':') {
            true => ["[::1]:18110".into(), "127.0.0.1:18111".into(), format!("[{address}]")],
            false => ["127.0.0.1:18110".into(), "127.0.0.1:18111".into(), address],
        };
        let urls = Vec::from(hosts.map(|host| format!("http://{host}/")));
        urls.iter().for_each(|url| cluster.assert_shows(url, "web"));
        Self { cluster, urls }
    }

    pub fn state(&self) -> String {
        let all = self.cluster.kindrs("get clusters --output json").json();
        let own = all.as_array().unwrap().iter().find(|one| one["name"] == *self.cluster.name);
        own.map_or("deleted", |own| own["state"].as_str().unwrap()).to_owned()
    }

    #[track_caller]
    pub fn await_state(&self, state: &str) {
        eventually(state, || same(self.state(), state));
    }

    #[track_caller]
    pub fn sleep(&self, flags: &str) {
        self.cluster.kindrs("sleep cluster").words(flags).ok();
        assert_eq!(self.state(), if flags.is_empty() { "asleep" } else { "deep-sleep" });
    }

    /// Makes one request, and does not repeat it.
    pub fn curl(&self, url: &str) -> Cmd {
        self.cluster.run("curl").words("--silent --show-error --fail --max-time 120").arg(url)
    }

    /// Returns one request to the API. kubectl would hide a failure by repeating it.
    pub fn api_request(&self) -> impl Fn() -> Cmd {
        let url = format!("{}/version", self.server());
        move || self.curl(&url).arg("--insecure")
    }

    fn server(&self) -> String {
        let config = self.cluster.kubectl("config view --minify --output json").json();
        config["clusters"][0]["cluster"]["server"].as_str().unwrap().to_owned()
    }

    /// Returns what would show a restart, an eviction, a Node that was not Ready, or a new leader.
    pub fn history(&self) -> Vec<String> {
        let ready = ".status.conditions[?(@.type=='Ready')].lastTransitionTime";
        let columns = |words: &str, columns: &str| {
            let get = self.cluster.kubectl("get --no-headers").words(words);
            get.arg(format!("--output=custom-columns=:.metadata.name,{columns}")).ok()
        };
        let restarts = ":.metadata.uid,:.status.containerStatuses[*].restartCount";
        vec![
            columns("pods --all-namespaces", &format!("{restarts},:{ready}")),
            columns("nodes", &format!(":.spec.taints[*].key,:.status.nodeInfo.osImage,:{ready}")),
            columns(
                "leases --namespace kube-system --selector !k8s.io/component",
                ":.spec.holderIdentity",
            ),
            columns("events --all-namespaces --field-selector reason=NodeNotReady", ":.count"),
        ]
    }

    /// Returns the history once every pod is ready.
    pub fn settled_history(&self) -> Vec<String> {
        let wait = "wait --all-namespaces --all pods --for condition=Ready --timeout 100s";
        eventually("the pods", || self.cluster.kubectl(wait).attempt());
        self.history()
    }

    pub fn check_every_way_in(&self) {
        let cluster = self.cluster;
        cluster.check("listing and status leave it asleep, and a node's processes stand still", || {
            self.sleep("");
            let ticks = || {
                let pid = cluster.inspect("control-plane", "{{.State.Pid}}");
                let sum = format!("cat /proc/{pid}/root/proc/[0-9]*/stat | awk '{{t += $14 + $15}} END {{print t}}'");
                cluster.run("sh").arg("-c").arg(sum).ok().parse::<i64>().unwrap()
            };
            let before = ticks();
            let status = cluster.kindrs("status --output json").json();
            assert_eq!([&status["healthy"], &status["nodes"][0]["state"]], [&json!(true), &json!("asleep")]);
            assert_contains(&cluster.kindrs("get clusters --wide").ok(), " asleep ");
            for words in ["get nodes -o json", "get ports", "get config", "export kubeconfig", "env", "doctor", "prune --dry-run"] {
                cluster.kindrs(words).ok();
            }
            assert_contains(&cluster.kindrs("sleep cluster").exits(0).stderr, "already");
            thread::sleep(Duration::from_secs(2));
            assert!(before > 0 && ticks() - before <= 2, "{before} ticks, and then {}", ticks());
            assert_eq!(self.state(), "asleep");
        });
        cluster.check("each way in wakes it, and that connection is answered", || {
            for url in &self.urls {
                self.sleep("");
                assert_eq!(self.curl(url).ok(), "web", "{url}");
            }
            let load = format!("load docker-image {}", crate::support::BUSYBOX);
            for command in [
                self.api_request()(),
                cluster.on_node("control-plane", "kubectl get nodes"),
                cluster.kindrs(&load),
                cluster.kindrs("exec -- crictl ps"),
            ] {
                self.sleep("");
                command.ok();
                self.await_state("running");
            }
        });
    }

    /// Lets it fall asleep `count` times, while requests come at all moments.
    pub fn race_requests(&self, count: usize) -> usize {
        let api = self.api_request();
        let mut requests = 0;
        for round in 0..count {
            let way = round % (self.urls.len() + 1);
            let request = self.urls.get(way).map_or_else(&api, |url| self.curl(url));
            let mut sleep = self.cluster.kindrs("sleep cluster").background();
            thread::sleep(Duration::from_millis(rand::random::<u64>() % 500));
            request.words("--max-time 20").ok();
            assert_eq!(sleep.wait(), Some(0), "{}", sleep.stderr());
            // A request that came early has left it asleep.
            api().ok();
            requests += 2;
        }
        requests
    }

    /// Counts from the host, as a command in the container would wake it.
    fn inotify_instances(&self, container: &str) -> usize {
        let pids = self.cluster.docker("top").arg(container).words("-o pid").ok();
        let files = pids
            .lines()
            .skip(1)
            .flat_map(|pid| std::fs::read_dir(format!("/proc/{}/fd", pid.trim())));
        let targets = files.flatten().flatten().flat_map(|file| std::fs::read_link(file.path()));
        targets.filter(|target| target.as_os_str() == "anon_inode:inotify").count()
    }

    pub fn check_deep_sleep(&self, urls: &[String]) {
        let cluster = self.cluster;
        cluster.check("deep sleep frees the memory, and first requests wait for the start", || {
            let api = self.api_request();
            self.sleep("--deep");
            let status = cluster.kindrs("status --output json").json();
            for node in status["nodes"].as_array().unwrap() {
                assert!(node["memoryBytes"].as_u64().unwrap() < 40 << 20, "{node}");
                assert_eq!(self.inotify_instances(node["name"].as_str().unwrap()), 0, "{node}");
            }
            thread::scope(|threads| {
                for request in urls.iter().map(|url| self.curl(url)) {
                    threads.spawn(|| assert_eq!(request.ok(), "web"));
                }
                assert_contains(&api().ok(), "gitVersion");
            });
            self.await_state("running");
            assert!(self.inotify_instances(&cluster.node("control-plane")) > 3);
            assert_eq!(cluster.on_node("control-plane", "systemctl --failed --no-legend").ok(), "");
            cluster.assert_data_kept();
            cluster.kindrs("status --wait").ok();
        });
    }

    /// Needs a sole control plane.
    pub fn check_slow_wake(&self) {
        let cluster = self.cluster;
        cluster.check(
            "kubectl outlasts a slow wake, and every client keeps its own rights",
            || {
                let directory = "/run/systemd/system/containerd.service.d";
                let setting = r"[Service]\nExecStartPre=sleep 9\n";
                let slow =
                    format!("mkdir -p {directory}; printf '{setting}' >{directory}/slow.conf");
                cluster.on_node("control-plane", &format!("{slow}; systemctl daemon-reload")).ok();
                let other = "kubeadm kubeconfig user --client-name other";
                cluster.write("other", cluster.on_node("control-plane", other).ok());
                let server = self.server();
                let token = cluster.kubectl("create token default").ok();
                let alone = |file: &str| {
                    let kubectl = cluster.run("kubectl").env("KUBECONFIG", cluster.path(file));
                    kubectl.words("--insecure-skip-tls-verify --server").arg(&server)
                };
                let read = "get --raw /api/v1/namespaces/default/secrets";
                let refused = [
                    (alone("other").words(read), "User \"other\""),
                    (alone("none").arg("--token").arg(token).words(read), "serviceaccount:default"),
                ];
                let anonymous = self.curl(&format!("{server}/api")).arg("--insecure");
                self.sleep("--deep");
                thread::scope(|threads| {
                    for (request, user) in refused {
                        threads.spawn(move || assert_contains(&request.exits(1).stderr, user));
                    }
                    threads.spawn(|| assert_contains(&anonymous.output().to_string(), "403"));
                    assert_contains(&cluster.kubectl(read).ok(), "SecretList");
                });
                let undo = format!("rm {directory}/slow.conf; systemctl daemon-reload");
                cluster.kindrs("status --wait").ok();
                cluster.on_node("control-plane", &undo).ok();
            },
        );
    }
}
