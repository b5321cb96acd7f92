//! What a user would hate to lose, and whether a cluster is whole, judged without kindrs.

use serde_json::json;

use super::{Cluster, Pod, claim, eventually, same, sorted_lines};

impl Cluster {
    /// Leaves a ConfigMap, and a file in a volume on this node.
    pub fn store_data(&self, node: &str) {
        self.load_busybox();
        eventually("a write", || self.kubectl("create configmap kept").attempt());
        eventually("the account", || self.kubectl("get serviceaccount default").attempt());
        let pod = Pod::named("keeper").on(&self.node(node)).with_claim("data").build();
        self.start(&[claim("data", json!({})), pod]);
        self.in_pod("keeper", "echo precious >/data/file").ok();
    }

    #[track_caller]
    pub fn assert_data_kept(&self) {
        eventually("the ConfigMap", || self.kubectl("get configmap kept").attempt());
        eventually("the file", || {
            same(self.in_pod("keeper", "cat /data/file").attempt()?, "precious")
        });
    }

    /// Every container runs and would outlast a reboot, and containers, Nodes and etcd's members agree.
    pub fn is_whole(&self) -> Result<(), String> {
        let mut nodes = self.containers();
        for container in &nodes {
            let format = "{{.State.Status}} {{.HostConfig.RestartPolicy.Name}}";
            let found = self.docker("inspect --format").arg(format).arg(container).attempt()?;
            same((container, &*found), (container, "running unless-stopped"))?;
        }
        nodes.retain(|name| !name.ends_with("load-balancer"));
        let get = |path: &str| {
            let template = format!("jsonpath={{range .items[*]}}{{{path}}}{{'\\n'}}{{end}}");
            self.kubectl("get nodes --request-timeout 10s --output").arg(template).attempt()
        };
        same(sorted_lines(&get(".metadata.name")?), &nodes[..])?;
        same(get(".spec.unschedulable")?, "")?;
        let versions = get(".status.nodeInfo.kubeletVersion")?;
        same(versions.lines().all(|version| versions.starts_with(version)), true)?;
        nodes.retain(|name| name.contains("control-plane"));
        let first = nodes[0].replace(&self.node(""), "");
        same(self.healthy_etcd_members(&first)?, nodes.len())
    }

    #[track_caller]
    pub fn assert_healthy(&self) {
        eventually("a healthy status", || self.kindrs("status").attempt());
        eventually("a whole cluster", || self.is_whole());
    }
}
