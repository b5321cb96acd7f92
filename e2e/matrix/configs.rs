//! A corpus of kind configs, against the dry run and against real kubeadm binaries. Needs no engine.
//!
//! `KINDRS_CONFIG_CORPUS` names a directory. Each `SOURCES.tsv` in it or one level below lists
//! configs in the columns `file`, `expected` (accept or reject), `control_planes` and `workers`.
//! `KINDRS_KUBEADM` lists kubeadm binaries, separated as in `PATH`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use color_eyre::eyre::{OptionExt, Result, WrapErr, ensure};
use serde::Deserialize;

const CONFIG: &str = "/kind/kubeadm.conf";
const BOOTSTRAP: &str = "/kind/kindrs/bootstrap.conf";

#[test]
#[ignore = "needs KINDRS_CONFIG_CORPUS"]
fn each_config_gets_its_verdict_and_node_counts() -> Result<()> {
    check_all(&corpus()?, |case| {
        let output = dry_run(&case.file, &[])?;
        let Some(expected) = case.nodes else {
            let stderr = String::from_utf8_lossy(&output.stderr);
            ensure!(output.status.code() == Some(1), "ended with {}", output.status);
            ensure!(stderr.contains(&format!("{}:", case.file.display())), "no line in: {stderr}");
            return Ok(());
        };
        let plan: Plan = serde_json::from_str(&succeeded(output)?)?;
        let count = |role| plan.nodes.iter().filter(|node| node.role == role).count();
        let found = (count("control-plane"), count("worker"));
        ensure!(found == expected, "{found:?} control planes and workers, not {expected:?}");
        Ok(())
    })
}

#[test]
#[ignore = "needs KINDRS_CONFIG_CORPUS, KINDRS_KUBEADM and `unshare`"]
fn kubeadm_accepts_what_is_rendered() -> Result<()> {
    let binaries = env::var_os("KINDRS_KUBEADM").ok_or_eyre("set KINDRS_KUBEADM")?;
    let mut cases = corpus()?;
    cases.retain(|case| case.nodes.is_some());
    for kubeadm in env::split_paths(&binaries) {
        let version = succeeded(Command::new(&kubeadm).args(["version", "-o", "short"]).output()?)?;
        let image = format!("kindrs/node:{}", version.trim());
        let mut seen = HashSet::new();
        check_all(&cases, |case| {
            let output = succeeded(dry_run(&case.file, &["--image", &image])?)?;
            let plan: Plan = serde_json::from_str(&output)?;
            for node in &plan.nodes {
                let files = [plan.file(node, CONFIG)?, plan.file(node, BOOTSTRAP)?];
                // Many configs differ only in what kubeadm never sees.
                if seen.insert(files.map(str::to_owned)) {
                    run_offline_phases(&kubeadm, node, files).wrap_err(node.name.clone())?;
                }
            }
            Ok(())
        })
        .wrap_err(image.clone())?;
    }
    Ok(())
}

/// Runs kubeadm in an empty root with no network, where it can touch nothing of this machine.
fn run_offline_phases(kubeadm: &Path, node: &Node, files: [&str; 2]) -> Result<()> {
    let root = tempfile::tempdir()?;
    let inside = |path: &str| root.path().join(path.trim_start_matches('/'));
    let run = |command: &str, config: &str| {
        let mut process = Command::new("unshare");
        process.args(["--map-root-user", "--net"]).arg(kubeadm).arg("--rootfs").arg(root.path());
        let output = process.args(command.split(' ')).args(["--config", config]).output()?;
        // `init` only logs the fields that it does not know.
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        ensure!(!log.contains("unknown field"), "kubeadm {command}: {log}");
        succeeded(output).wrap_err_with(|| format!("kubeadm {command} --config {config}"))
    };
    fs::create_dir_all(inside("/kind/kindrs"))?;
    for (path, content) in [CONFIG, BOOTSTRAP].into_iter().zip(files) {
        fs::write(inside(path), content)?;
        run("config validate", path)?;
    }
    if node.role == "control-plane" {
        for phase in ["certs all", "kubeconfig all", "etcd local", "control-plane all"] {
            run(&format!("init phase {phase}"), BOOTSTRAP)?;
        }
        let etcd = fs::read_to_string(inside("/etc/kubernetes/manifests/etcd.yaml"))?;
        let peer = format!("--initial-advertise-peer-urls=https://{}:2380", node.name);
        ensure!(etcd.contains(&peer), "etcd does not go by name:\n{etcd}");
        // Official images do this at boot after an address change.
        fs::remove_file(inside("/etc/kubernetes/pki/apiserver.crt"))?;
        fs::remove_file(inside("/etc/kubernetes/pki/apiserver.key"))?;
        run("init phase certs apiserver", CONFIG)?;
    }
    run("init phase kubelet-start", BOOTSTRAP)?;
    let flags = fs::read_to_string(inside("/var/lib/kubelet/kubeadm-flags.env"))?;
    ensure!(flags.contains("--provider-id=kind://docker/"), "the kubelet lacks our flags: {flags}");
    Ok(())
}

#[derive(Deserialize)]
struct Plan {
    nodes: Vec<Node>,
    files: Vec<File>,
}

#[derive(Deserialize)]
struct Node {
    name: String,
    role: String,
}

#[derive(Deserialize)]
struct File {
    node: String,
    path: String,
    content: String,
}

impl Plan {
    fn file(&self, node: &Node, path: &str) -> Result<&str> {
        let file = self.files.iter().find(|file| file.node == node.name && file.path == path);
        Ok(&file.ok_or_eyre(format!("{} gets no {path}", node.name))?.content)
    }
}

struct Case {
    file: PathBuf,
    /// Control planes and workers, or `None` if the file must be rejected.
    nodes: Option<(usize, usize)>,
}

fn corpus() -> Result<Vec<Case>> {
    let root = env::var_os("KINDRS_CONFIG_CORPUS").ok_or_eyre("set KINDRS_CONFIG_CORPUS")?;
    let mut directories = vec![PathBuf::from(&root)];
    for entry in fs::read_dir(&root)? {
        directories.push(entry?.path());
    }
    let mut cases = Vec::new();
    for directory in directories.iter().filter(|path| path.join("SOURCES.tsv").is_file()) {
        let table = fs::read_to_string(directory.join("SOURCES.tsv"))?;
        let header = table.lines().next().unwrap_or_default();
        for row in table.lines().skip(1) {
            let cell = |column| {
                let mut cells = header.split('\t').zip(row.split('\t'));
                let found = cells.find_map(|(name, cell)| (name == column).then_some(cell));
                found.ok_or_eyre(format!("no {column} in {row:?}"))
            };
            let nodes = match cell("expected")? {
                "reject" => None,
                _ => Some((cell("control_planes")?.parse()?, cell("workers")?.parse()?)),
            };
            cases.push(Case { file: directory.join(cell("file")?), nodes });
        }
    }
    Ok(cases)
}

/// Checks every case, and fails with all that went wrong.
fn check_all(cases: &[Case], mut check: impl FnMut(&Case) -> Result<()>) -> Result<()> {
    ensure!(!cases.is_empty(), "the corpus lists no configs");
    let failures: Vec<_> = (cases.iter())
        .filter_map(|case| Some(format!("{}: {:#}", case.file.display(), check(case).err()?)))
        .collect();
    ensure!(failures.is_empty(), "{} configs failed:\n{}", failures.len(), failures.join("\n"));
    Ok(())
}

fn dry_run(config: &Path, args: &[&str]) -> Result<Output> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kindrs"));
    command.env_clear().args(["create", "cluster", "--dry-run", "-o", "json", "--config"]);
    Ok(command.arg(config).args(args).output()?)
}

fn succeeded(output: Output) -> Result<String> {
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "ended with {}: {stderr}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
