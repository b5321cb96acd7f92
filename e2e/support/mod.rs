//! The harness. Its helpers panic on failure, with the command and its output.

pub mod action;
pub mod app;
mod cluster;
mod command;
mod data;
pub mod database;
pub mod disguise;
pub mod host_server;
mod kubernetes;
pub mod pages;
mod project;
mod registry;
mod relay;
mod release;
pub mod setups;
mod swarm;
mod workload;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use self::cluster::{Cluster, Squatters};
pub use self::command::{Background, Cmd};
pub use self::project::{ENCRYPTED, OWN_HEADER, thing};
pub use self::registry::Registry;
pub use self::relay::{Gate, dropping_requests, relay_to_engine};
pub use self::release::VERSION;
pub use self::swarm::Swarm;
pub use self::workload::{BUSYBOX, Pod, claim, deployment, policy, service};

/// The checkout.
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn setting_or(name: &str, default: &'static str) -> &'static str {
    std::env::var(name).map_or(default, |value| value.leak())
}

/// The image that kindrs uses when none is named. `hack/on-image` makes that another one.
pub fn node_image() -> &'static str {
    setting_or("E2E_IMAGE", "kindrs/node:v1.34.3")
}

/// Returns the Kubernetes version of `node_image`.
pub fn version() -> &'static str {
    setting_or("E2E_KUBERNETES", "v1.34.3")
}

/// Returns an image that is one minor version behind `node_image`, for upgrades.
pub fn old_image() -> &'static str {
    setting_or("E2E_OLD_IMAGE", "kindrs/node:v1.33.4")
}

/// What kindrs gets as `KINDRS_NO_CACHE`. Empty leaves the cache on.
pub fn no_cache() -> &'static str {
    setting_or("KINDRS_NO_CACHE", "")
}

const PATIENCE: Duration = Duration::from_secs(120);

/// Tries until `attempt` succeeds, and shows its last error if it never does.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let end = Instant::now() + PATIENCE;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) => assert!(Instant::now() < end, "gave up waiting for {what}: {error}"),
        }
        std::thread::sleep(Duration::from_millis(300));
    }
}

/// `assert_eq!` for use in `eventually`.
pub fn same<T: PartialEq<U> + Debug, U: Debug>(found: T, wanted: U) -> Result<(), String> {
    if found == wanted { Ok(()) } else { Err(format!("found {found:?}, wanted {wanted:?}")) }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Returns random numbers that `E2E_SEED` decides.
pub fn seeded() -> rand::rngs::StdRng {
    let seed = std::env::var("E2E_SEED").map_or(1, |seed| seed.parse().unwrap());
    rand::SeedableRng::seed_from_u64(seed)
}

pub fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// A setting that `hack/engine` or `hack/matrix` provides.
pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this test through hack/"))
}
