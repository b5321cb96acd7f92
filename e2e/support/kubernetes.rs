//! Talking to a cluster through kubectl and the kubeconfig that kindrs exported.

use serde_json::{Value, json};

use super::{BUSYBOX, Cluster, Cmd, eventually, same, sorted_lines};

impl Cluster {
    /// Names the context, as kubectl would otherwise fall back on a default server.
    pub fn kubectl(&self, words: &str) -> Cmd {
        self.run("kubectl").arg(format!("--context=kind-{}", self.name)).words(words)
    }

    /// A JSONPath, without its braces, of what `kubectl get <words>` finds.
    #[track_caller]
    pub fn get(&self, words: &str, path: &str) -> String {
        self.kubectl("get").words(words).arg(format!("--output=jsonpath={{{path}}}")).ok()
    }

    #[track_caller]
    pub fn apply(&self, objects: &[Value]) {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
        self.kubectl("apply --validate=false --filename -").stdin(list.to_string()).ok();
    }

    #[track_caller]
    pub fn load_busybox(&self) {
        self.kindrs("load docker-image").arg(BUSYBOX).ok();
    }

    /// Applies the objects together, and waits until the pods among them are ready.
    #[track_caller]
    pub fn start(&self, objects: &[Value]) {
        self.apply(objects);
        let pods: Vec<_> = objects.iter().filter(|object| object["kind"] == "Pod").collect();
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": pods });
        let wait = self.kubectl("wait --for condition=Ready --timeout 120s --filename -");
        wait.stdin(list.to_string()).ok();
    }

    /// `pod` is a name, or `namespace/name`.
    pub fn in_pod(&self, pod: &str, script: &str) -> Cmd {
        let (namespace, pod) = pod.split_once('/').unwrap_or(("default", pod));
        self.kubectl("exec --namespace").arg(namespace).arg(pod).words("-- sh -ec").arg(script)
    }

    /// Waits until `pod` gets an answer from the pod `server` at `address` (`host:port`).
    #[track_caller]
    pub fn assert_reaches(&self, pod: &str, address: &str, server: &str) {
        eventually(&format!("{pod} to reach {address}"), || {
            let fetch = format!("timeout 3 wget -qO- 'http://{address}/'");
            same(self.in_pod(pod, &fetch).attempt()?, server)
        });
    }

    /// Waits until, of all the addresses, `pod` gets an answer from just the `open` ones.
    #[track_caller]
    pub fn assert_open(&self, pod: &str, open: &[&str], closed: &[&str]) {
        let probe = |address| {
            format!("(timeout 2 wget -qO /dev/null 'http://{address}/' && echo '{address}') & ")
        };
        let script = open.iter().chain(closed).map(probe).collect::<String>() + "wait";
        let mut wanted = open.to_vec();
        wanted.sort_unstable();
        eventually(&format!("the addresses open to {pod}"), || {
            same(sorted_lines(&self.in_pod(pod, &script).attempt()?), &wanted[..])
        });
    }

    /// Waits until `pod` gets an answer from any pod of the Deployment and Service of this name.
    #[track_caller]
    pub fn assert_served(&self, pod: &str, name: &str) {
        eventually(&format!("{pod} to reach {name}"), || {
            let answer =
                self.in_pod(pod, &format!("timeout 3 wget -qO- http://{name}/")).attempt()?;
            same(answer.starts_with(name), true)
        });
    }

    /// Every node has its route to the pods of every other, right now.
    #[track_caller]
    pub fn assert_pod_routes(&self) {
        let nodes = self.node_names();
        let ranges = self.get("nodes", ".items[*].spec.podCIDR");
        let route = |(node, range)| format!("{range} via {} ", self.node_address(node));
        let wanted: Vec<_> = nodes.split(' ').zip(ranges.split(' ')).map(route).collect();
        for (own, node) in nodes.split(' ').enumerate() {
            let table = self.on_node(node, "ip route").ok();
            let mut others = wanted.iter().enumerate().filter(|(other, _)| *other != own);
            assert!(others.all(|(_, route)| table.contains(route)), "{node} has:\n{table}");
        }
    }

    /// The Node objects, without the cluster's name.
    pub fn node_names(&self) -> String {
        self.get("nodes", ".items[*].metadata.name").replace(&self.node(""), "")
    }

    /// The different values, in nanoseconds, among the threads of the kubelet and the control plane.
    pub fn timer_slack(&self, node: &str) -> String {
        let read = "ps -L -o tid= -C kubelet,etcd,kube-apiserver,kube-scheduler,kube-controller |
            while read -r thread; do cat /proc/$thread/timerslack_ns; done | sort -u | xargs";
        self.on_node(node, read).ok().trim().to_owned()
    }

    /// What makes a creation or a start faster has ended with it: no component is held, and only the kubelet and the
    /// control plane have coarse timers.
    #[track_caller]
    pub fn assert_start_left_no_trace(&self) {
        let usual = std::fs::read_to_string("/proc/self/timerslack_ns").unwrap();
        let look = r#"for thread in /proc/[0-9]*/task/*; do
                read -r slack </proc/${thread##*/}/timerslack_ns && read -r name <$thread/comm &&
                    read -r stat <$thread/stat && read -r _ parent _ <<<"${stat##*) }" && read -r parent </proc/$((parent ? parent : 1))/comm || continue
                [[ $parent != kubelet && $parent != runc* ]] || name=child
                echo "$slack $name"
            done 2>/dev/null | sort -u
            find /etc/systemd /etc/kubernetes /kind -name '*coarse*' -o -name pause-kubelet -o -name '.kube-*'"#;
        let own = ["kubelet", "etcd", "kube-apiserver", "kube-controller", "kube-scheduler"];
        for node in self.node_names().split_whitespace() {
            // An idle control plane has coarser timers still.
            self.kubectl("annotate --overwrite namespace default")
                .arg(format!("e2e={}", rand::random::<u32>()))
                .ok();
            eventually("the usual timers", || same(self.timer_slack(node), "4000000"));
            let found = self.on_node(node, look).ok();
            assert!(found.contains("4000000 kubelet"), "on {node}: {found}");
            for (slack, name) in found.lines().map(|line| line.split_once(' ').expect(line)) {
                // These serve any pod. What the kubelet or runc has started may have any name.
                let is_either = ["containerd-shim", "runc", "pause", "child"]
                    .iter()
                    .any(|start| name.starts_with(start));
                let expected = if own.contains(&name) || is_either && slack != usual.trim() {
                    "4000000"
                } else {
                    usual.trim()
                };
                assert_eq!(slack, expected, "{name} on {node}");
            }
        }
    }

    /// The status of every node's Ready condition.
    pub fn readiness(&self) -> Vec<String> {
        let statuses =
            self.get("nodes", r#".items[*].status.conditions[?(@.type=="Ready")].status"#);
        statuses.split_whitespace().map(String::from).collect()
    }

    /// The number of etcd members, once all are healthy, as seen from a control plane.
    pub fn healthy_etcd_members(&self, node: &str) -> Result<usize, String> {
        let pki = "/etc/kubernetes/pki/etcd";
        let health = self
            .kubectl("--request-timeout 10s exec --namespace kube-system")
            .arg(format!("etcd-{}", self.node(node)))
            .words("-- etcdctl endpoint health --cluster")
            .words(&format!("--cacert {pki}/ca.crt --cert {pki}/peer.crt --key {pki}/peer.key"))
            .words("--write-out json")
            .attempt()?;
        let members: Vec<Value> =
            serde_json::from_str(&health).map_err(|error| error.to_string())?;
        if members.iter().all(|member| member["health"] == true) {
            Ok(members.len())
        } else {
            Err(health)
        }
    }
}
