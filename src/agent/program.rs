//! Running the programs of the agent's image.

use std::process::Stdio;

use ipnet::IpNet;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::base::error::{Result, WrapErr, ensure, eyre};

/// Runs a program with this input, and returns its output.
pub async fn run(name: &str, args: &[&str], input: &str) -> Result<String> {
    let mut program = Command::new(name)
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .wrap_err_with(|| format!("cannot run {name}"))?;
    let mut stdin = program.stdin.take().ok_or_else(|| eyre!("{name} has no standard input"))?;
    let write = async move { stdin.write_all(input.as_bytes()).await };
    let (written, output) = tokio::join!(write, program.wait_with_output());
    let output = output?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{name} failed: {}", complaint.trim());
    written?;
    Ok(String::from_utf8(output.stdout)?)
}

/// Returns the node's addresses on the nodes' network.
pub async fn own_addresses() -> Result<Vec<IpNet>> {
    let listing = run("ip", &["-brief", "address", "show", "dev", "eth0"], "").await?;
    Ok(listing.split_whitespace().filter_map(|word| word.parse().ok()).collect())
}
