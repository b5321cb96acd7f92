//! What a node shares with its host stays as it was.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Cluster, Cmd};

/// Values that a node would replace, in case another tool's cluster has done so already.
const UNWANTED: [(&str, &str); 8] = [
    ("vm/overcommit_memory", "0"),
    ("kernel/panic", "0"),
    ("kernel/panic_on_oops", "0"),
    ("kernel/keys/root_maxkeys", "1000001"),
    ("kernel/keys/root_maxbytes", "25000001"),
    ("fs/nr_open", "1048576"),
    ("fs/file-max", "100000000"),
    ("fs/protected_fifos", "0"),
];
/// Counters that can also be written.
const MOVING: [&str; 3] = ["ns_last_pid", "stat_refresh", "perf_event_max_sample_rate"];
const BINFMT: &str = "/proc/sys/fs/binfmt_misc";
const FORMAT: &str = "kindrs-test";

/// The host's settings at one moment. Dropping this undoes the test's own changes.
pub struct HostSettings {
    original: Vec<(String, String)>,
    before: BTreeMap<String, String>,
    has_mounted: bool,
}

impl HostSettings {
    pub fn note() -> Self {
        let swap = |(name, value): (&str, &str)| {
            let path = format!("/proc/sys/{name}");
            let original = fs::read_to_string(&path).unwrap();
            fs::write(&path, value).unwrap();
            (path, original)
        };
        let original = UNWANTED.map(swap).into();
        let mount = Cmd::new("mount").words("--types binfmt_misc binfmt_misc").arg(BINFMT);
        let has_mounted =
            !fs::exists(format!("{BINFMT}/register")).unwrap() && mount.attempt().is_ok();
        // A kernel may lack binfmt_misc.
        fs::write(format!("{BINFMT}/register"), format!(":{FORMAT}:E::{FORMAT}::/bin/true:")).ok();
        Self { original, before: read(), has_mounted }
    }

    #[track_caller]
    pub fn assert_unchanged(&self) {
        let now = read();
        let changed = self.before.iter().filter(|(path, value)| now.get(*path) != Some(value));
        let changed: Vec<_> = changed.map(|(path, value)| (path, value, now.get(path))).collect();
        assert!(changed.is_empty(), "{changed:#?}");
        assert_eq!(now.len(), self.before.len());
    }
}

impl Drop for HostSettings {
    fn drop(&mut self) {
        for (path, value) in &self.original {
            fs::write(path, value).ok();
        }
        fs::write(format!("{BINFMT}/{FORMAT}"), "-1").ok();
        if self.has_mounted {
            Cmd::new("umount").arg(BINFMT).output();
        }
    }
}

/// Reads every setting that can be written, but for the network's, of which each node has its own.
fn read() -> BTreeMap<String, String> {
    let files = walkdir::WalkDir::new("/proc/sys").into_iter();
    let files = files.filter_entry(|entry| entry.path() != "/proc/sys/net").flatten();
    let setting = |entry: walkdir::DirEntry| {
        let is_setting = entry.metadata().ok()?.permissions().mode() & 0o600 == 0o600
            && !MOVING.iter().any(|name| entry.file_name() == *name);
        let value = fs::read_to_string(is_setting.then_some(entry.path())?).ok()?;
        Some((entry.path().display().to_string(), value))
    };
    files.filter_map(setting).collect()
}

/// The nft of official kube-proxy images crashes on a set that the node's newer one has made.
pub fn check_old_nft(cluster: &Cluster) {
    cluster.check("the nft of official kube-proxy images can read the node's rules", || {
        let root = crate::support::setting("E2E_OLD_NFT");
        let pid = cluster.inspect("control-plane", "{{.State.Pid}}");
        let libraries = format!("{root}/usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        let nft = cluster
            .run("nsenter")
            .env("LD_LIBRARY_PATH", libraries)
            .words("--net --target")
            .arg(pid);
        nft.arg(format!("{root}/usr/sbin/nft")).words("--json list sets").ok();
    });
}
