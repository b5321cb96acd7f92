//! Running the GitHub Action, with the variables that a runner would give it.

use serde_json::Value;

use super::{Cluster, Cmd};

/// Returns a command that runs the action's entry, with the `state` that an earlier one has left.
pub fn entry(cluster: &Cluster, inputs: &Value, state: &str) -> Cmd {
    let files =
        "RUNNER_TEMP=tmp GITHUB_PATH=path GITHUB_ENV=env GITHUB_OUTPUT=output GITHUB_STATE=state";
    let mut command = cluster.run("env").words(files);
    for (name, value) in inputs.as_object().unwrap() {
        command = command.env(&format!("INPUT_{}", name.to_uppercase()), value.as_str().unwrap());
    }
    for (name, value) in state.lines().filter_map(|line| line.split_once('=')) {
        command = command.env(&format!("STATE_{name}"), value);
    }
    command.arg("node").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/.github/action.mjs"))
}

pub fn action(cluster: &Cluster, inputs: Value) -> Cmd {
    cluster.write("state", "");
    entry(cluster, &inputs, "")
}
