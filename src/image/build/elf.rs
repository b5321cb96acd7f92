//! Telling whether a program can run in an engine's containers.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::base::error::{Result, WrapErr, bail, ensure};

/// Fails unless `path` is a Linux program for `arch`. Errors call it `name`.
pub fn check(path: &Path, name: &str, arch: &str) -> Result<()> {
    let mut header = Vec::new();
    let read = File::open(path).and_then(|file| file.take(20).read_to_end(&mut header));
    read.wrap_err_with(|| format!("cannot read {name}"))?;
    let [0x7f, b'E', b'L', b'F', .., low, high] = header[..] else {
        bail!("{name} is not a Linux program");
    };
    let found = match u16::from_le_bytes([low, high]) {
        62 => "amd64",
        183 => "arm64",
        _ => "another architecture",
    };
    ensure!(found == arch, "{name} is built for {found}, but the engine runs {arch}");
    Ok(())
}
