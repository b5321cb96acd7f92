//! A cluster that belongs to one test, and the scratch home in which its commands run.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tempfile::TempDir;

use super::{BUSYBOX, Cmd, PATIENCE, no_cache, setting};

const HEADER: &str = "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n";

fn with_header(config: &str) -> String {
    let has_one = config.contains("kind.x-k8s.io/") || config.contains("apiVersion: kindrs/");
    format!("{}{config}", if has_one { "" } else { HEADER })
}

pub struct Squatters<'a>(&'a Cluster, Vec<String>);

impl Drop for Squatters<'_> {
    fn drop(&mut self) {
        self.0.docker("rm --force").words(&self.1.join(" ")).output();
    }
}

/// Dropping it deletes the cluster, and fails the test if any check has failed.
pub struct Cluster {
    pub name: String,
    home: TempDir,
    failed: RefCell<Vec<String>>,
}

impl Cluster {
    /// Takes charge of the name `e2e-<name>`, and creates nothing yet.
    pub fn reserve(name: &str) -> Self {
        let routes = Cmd::new("ip").words("route show default").ok();
        assert!(routes.is_empty(), "clusters must have no route out; run the tests with hack/test");
        let home = tempfile::tempdir().unwrap();
        let cluster = Self { name: format!("e2e-{name}"), home, failed: RefCell::default() };
        // `hack/matrix` names an installed copy here.
        let binary = env::var("E2E_KINDRS").unwrap_or(env!("CARGO_BIN_EXE_kindrs").into());
        for dir in ["bin", "tmp"] {
            fs::create_dir(cluster.path(dir)).unwrap();
        }
        for link in ["bin/kindrs", "bin/kind"] {
            std::os::unix::fs::symlink(&binary, cluster.path(link)).unwrap();
        }
        // A run that was killed leaves its cluster behind.
        cluster.remove_containers().unwrap();
        cluster
    }

    /// `config` may leave out its `kind` and `apiVersion`.
    #[track_caller]
    pub fn create(name: &str, config: &str) -> Self {
        let cluster = Self::reserve(name);
        cluster.creation("kindrs", config).ok();
        cluster
    }

    /// The command by which `program` would create this cluster.
    pub fn creation(&self, program: &str, config: &str) -> Cmd {
        let create = self.run(program).words("create cluster --config - --name").arg(&self.name);
        create.stdin(with_header(config))
    }

    /// The command that makes this cluster match `config`.
    pub fn application(&self, config: &str) -> Cmd {
        self.kindrs("apply --config -").stdin(with_header(config))
    }

    /// Takes the lowest free addresses, which a stopped cluster has just given up.
    pub fn squat(&self, network: &str) -> Squatters<'_> {
        let run = |_| {
            self.docker("run --detach --stop-timeout 0 --network").arg(network).arg(BUSYBOX).ok()
        };
        Squatters(self, self.containers().iter().map(run).collect())
    }

    /// The IDs of the cluster's containers, which change when one is replaced.
    pub fn container_ids(&self) -> String {
        self.docker("inspect --format {{.Id}}").words(&self.containers().join(" ")).ok()
    }

    /// Lists everything that a command could leave behind, on the engine and here.
    pub fn traces(&self) -> Vec<String> {
        self.await_cache_helpers();
        let mut traces = vec![self.docker("ps --all --format {{.Names}}").ok()];
        traces.extend(self.volumes());
        traces.push(
            self.run("find").words(". -path ./tmp/* -o -name *.lock -o -name .kindrs-*").ok(),
        );
        let entries = self.read("kubeconfig");
        traces.extend(entries.lines().filter(|line| line.contains("kind-")).map(String::from));
        super::sorted_lines(&traces.join("\n"))
            .into_iter()
            .filter(|trace| !trace.is_empty())
            .map(String::from)
            .collect()
    }

    /// Gives the cache's containers, which outlast their command, time to end and to remove themselves.
    fn await_cache_helpers(&self) {
        for (list, limit) in [("ps", PATIENCE), ("ps --all", Duration::from_secs(5))] {
            let helpers = || self.docker(list).words("--quiet --filter name=kindrs-cache-").ok();
            let end = Instant::now() + limit;
            while !helpers().is_empty() && Instant::now() < end {
                thread::sleep(Duration::from_millis(200));
            }
        }
    }

    /// Lists the engine's volumes, except those of the cache, which are meant to stay.
    pub fn volumes(&self) -> Vec<String> {
        let all = self.docker("volume ls --quiet").ok();
        all.lines().filter(|name| !name.starts_with("kindrs-cache-")).map(String::from).collect()
    }

    pub fn is_on_podman(&self) -> bool {
        self.docker("version").ok().contains("Podman")
    }

    /// Runs one check. If it panics the test goes on, and fails at its end.
    pub fn check(&self, name: &str, body: impl FnOnce()) {
        let start = Instant::now();
        let passed = catch_unwind(AssertUnwindSafe(body)).is_ok();
        println!("{} {name} ({:.0?})", if passed { "ok    " } else { "FAILED" }, start.elapsed());
        if !passed {
            self.failed.borrow_mut().push(name.to_owned());
        }
    }

    /// A path in the scratch home, which is also every command's working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// A command that sees none of the user's settings, and finds kindrs as `kindrs` and `kind`.
    pub fn run(&self, program: impl AsRef<OsStr>) -> Cmd {
        Cmd::new(program)
            .with(|command| _ = command.env_clear().current_dir(&self.home))
            .env("PATH", format!("{}:{}", self.path("bin").display(), setting("PATH")))
            .env("HOME", self.home.path())
            .env("TMPDIR", self.path("tmp"))
            .env("KUBECONFIG", self.path("kubeconfig"))
            .env("DOCKER_HOST", setting("DOCKER_HOST"))
            .env("KINDRS_TIMEOUT_SCALE", env::var("KINDRS_TIMEOUT_SCALE").unwrap_or_default())
            .env("KINDRS_NO_CACHE", no_cache())
    }

    /// kindrs, aimed at this cluster through `KIND_CLUSTER_NAME`.
    pub fn kindrs(&self, words: &str) -> Cmd {
        self.run("kindrs").env("KIND_CLUSTER_NAME", &self.name).words(words)
    }

    pub fn docker(&self, words: &str) -> Cmd {
        self.run("docker").words(words)
    }

    /// What the host gets from this URL, with any certificate.
    pub fn fetch(&self, url: &str) -> Result<String, String> {
        self.run("curl")
            .words("--silent --show-error --fail --insecure --max-time 5")
            .arg(url)
            .attempt()
    }

    #[track_caller]
    pub fn assert_shows(&self, url: &str, text: &str) {
        super::eventually(url, || super::same(self.fetch(url)?, text));
    }

    /// The full name of a node such as `worker2`.
    pub fn node(&self, node: &str) -> String {
        format!("{}-{node}", self.name)
    }

    pub fn on_node(&self, node: &str, script: &str) -> Cmd {
        self.docker("exec").arg(self.node(node)).words("bash -ec").arg(script)
    }

    /// A field of a node's container, as a Go template.
    pub fn inspect(&self, node: &str, template: &str) -> String {
        self.docker("inspect --format").arg(template).arg(self.node(node)).ok()
    }

    pub fn node_address(&self, node: &str) -> String {
        self.inspect(node, "{{.NetworkSettings.Networks.kind.IPAddress}}")
    }

    /// An address at which nodes and pods reach a server in the test's own process.
    pub fn host_address(&self) -> String {
        // The engine's first bridge. Podman has one only while a container runs.
        let links = self.run("ip").words("-json -4 address show type bridge").json();
        let mut links = links.as_array().unwrap().iter();
        links.find_map(|link| link["addr_info"][0]["local"].as_str()).unwrap().to_owned()
    }

    /// The names of the cluster's containers, running or not, in order.
    pub fn containers(&self) -> Vec<String> {
        super::sorted_lines(&self.list_containers().ok()).into_iter().map(String::from).collect()
    }

    fn list_containers(&self) -> Cmd {
        let label = format!("label=io.x-k8s.kind.cluster={}", self.name);
        self.docker("ps --all --format {{.Names}} --filter").arg(label)
    }

    /// Does without kindrs, so that a broken `delete` spoils no other test.
    fn remove_containers(&self) -> Result<(), String> {
        let helpers = format!("label=io.kindrs.helper={}", self.name);
        let helpers = self.docker("ps --all --quiet --filter").arg(helpers).attempt()?;
        // A lock may be removing itself.
        self.docker("rm --force --volumes").words(&helpers).output();
        let shared = self
            .docker("volume ls --quiet --filter")
            .arg(format!("label=io.kindrs.shared={}", self.name));
        for (list, remove) in
            [(self.list_containers(), "rm --force --volumes"), (shared, "volume rm")]
        {
            let names = list.attempt()?;
            if !names.is_empty() {
                self.docker(remove).words(&names).attempt()?;
            }
        }
        Ok(())
    }

    fn print_diagnostics(&self) {
        let show = |command: Cmd| println!("--- {}", command.output());
        for node in self.list_containers().attempt().unwrap_or_default().lines() {
            show(self.docker("logs --tail 5").arg(node));
            show(self.docker("exec").arg(node).words("journalctl --no-pager --lines 15"));
        }
        let watcher = format!("label=io.kindrs.watcher={}", self.name);
        for id in self
            .docker("ps --all --quiet --filter")
            .arg(watcher)
            .attempt()
            .unwrap_or_default()
            .lines()
        {
            show(self.docker("logs --tail 40").arg(id));
        }
        if !self.read("kubeconfig").contains(&self.name) {
            return;
        }
        for words in [
            "get nodes,pods,pvc --all-namespaces --output wide",
            "get events --all-namespaces --field-selector type=Warning",
            "logs --namespace kube-system --selector app=kindnet --prefix",
            "logs --namespace local-path-storage deployment/local-path-provisioner --tail 20",
        ] {
            show(self.kubectl("--request-timeout 5s").words(words));
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let failed = self.failed.take();
        if thread::panicking() || !failed.is_empty() {
            self.print_diagnostics();
        }
        let removed = self.remove_containers();
        if !thread::panicking() {
            assert!(failed.is_empty(), "failed checks:\n- {}", failed.join("\n- "));
            removed.unwrap();
        }
    }
}
