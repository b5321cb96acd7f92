//! Writing small setups, and running them with the cache.

use serde_json::{Value, json};

use super::{BUSYBOX, Cluster, OWN_HEADER};

pub fn map(name: &str, data: Value) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
        .to_string()
}

pub fn write_setup(home: &Cluster, steps: &str) {
    home.write("cluster.yaml", format!("{OWN_HEADER}setup: [{steps}]"));
}

/// Makes a busybox whose variable `VERSION` tells it from others.
pub fn build(home: &Cluster, name: &str, version: &str) {
    let container = home.docker("create").arg(BUSYBOX).ok();
    home.docker("commit --change")
        .arg(format!("ENV VERSION={version}"))
        .arg(&container)
        .arg(name)
        .ok();
    home.docker("rm").arg(container).ok();
}

/// Runs a script in a cluster from `cluster.yaml`. Returns what it printed, and what kindrs said.
pub fn run_cached(home: &Cluster, variables: &str, flags: &str, script: &str) -> (String, String) {
    let run = home.run("env").words(variables).words("kindrs run --config cluster.yaml --cache");
    let output = run.words(flags).words("-- sh -ec").arg(script).exits(0);
    (output.stdout.trim().into(), output.stderr)
}
