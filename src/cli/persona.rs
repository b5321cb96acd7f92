//! Whether the program was called as `kindrs` or, through a link, as `kind`.

use std::env::consts;
use std::path::Path;

const OWN_VERSION: &str = env!("CARGO_PKG_VERSION");
/// The release whose behaviour we match, and the oldest that Cluster API's scripts accept.
const KIND_VERSION: &str = "0.32.0";

#[derive(Clone, Copy, PartialEq)]
pub enum Persona {
    Kindrs,
    Kind,
}

impl Persona {
    pub fn of_this_process() -> Self {
        let program = std::env::args_os().next().unwrap_or_default();
        if Path::new(&program).file_stem().is_some_and(|name| name == "kind") {
            Self::Kind
        } else {
            Self::Kindrs
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Kindrs => "kindrs",
            Self::Kind => "kind",
        }
    }

    pub fn version(self) -> String {
        match self {
            Self::Kindrs => OWN_VERSION.to_owned(),
            // No one number suits every tool: ctlptl looks it up in a table that may be older.
            Self::Kind => match std::env::var("KINDRS_KIND_VERSION") {
                Ok(version) if !version.is_empty() => version.trim_start_matches('v').to_owned(),
                _ => KIND_VERSION.to_owned(),
            },
        }
    }

    pub fn version_json(self) -> serde_json::Value {
        let (os, arch) = platform();
        serde_json::json!({"version": OWN_VERSION, "kindVersion": Self::Kind.version(), "os": os, "arch": arch})
    }

    /// Returns the output of `version`. As `kind`, it has kind's four fields, with our version in
    /// place of Go's.
    pub fn version_line(self) -> String {
        let (os, arch) = platform();
        match self {
            Self::Kindrs => format!("kindrs v{OWN_VERSION} {os}/{arch}"),
            Self::Kind => format!("kind v{} kindrs{OWN_VERSION} {os}/{arch}", self.version()),
        }
    }
}

/// Returns the operating system and the architecture, by Go's names.
fn platform() -> (&'static str, &'static str) {
    let arch = match consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    (if consts::OS == "macos" { "darwin" } else { consts::OS }, arch)
}
