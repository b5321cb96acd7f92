//! Embeds `images/` in the program, and hashes everything that decides what a built image holds.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use sha2::{Digest, Sha256};

const EMBEDDED: &str = "images";
/// Names a static kindrs for Linux, which the program then carries for its nodes.
const BUNDLED_AGENT: &str = "KINDRS_BUNDLED_AGENT";
const INPUTS: [&str; 3] = [EMBEDDED, "src/agent", "src/image/build"];
/// It never runs from an image.
const WATCHER: &str = "src/agent/watcher";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut hash = Sha256::new_with_prefix(env::var("CARGO_PKG_VERSION")?);
    let mut table = String::from("&[\n");
    for input in INPUTS {
        println!("cargo::rerun-if-changed={input}");
        for path in files(Path::new(input))?.into_iter().filter(|path| !path.starts_with(WATCHER)) {
            let name = path.to_string_lossy().replace('\\', "/");
            let bytes = fs::read(&path)?;
            hash.update(format!("\0{name}\0{}\0", bytes.len()));
            hash.update(bytes);
            if input == EMBEDDED {
                let short = &name[EMBEDDED.len() + 1..];
                let source = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {name:?})");
                writeln!(table, "({short:?}, include_bytes!({source})),")?;
            }
        }
    }
    // The main thread holds the futures of a whole command, and Windows gives it only 1 MiB.
    if env::var("CARGO_CFG_TARGET_ENV")? == "msvc" {
        println!("cargo::rustc-link-arg-bins=/STACK:{}", 16 << 20);
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("images.rs"), table + "]")?;
    println!("cargo::rerun-if-env-changed={BUNDLED_AGENT}");
    let agent = env::var_os(BUNDLED_AGENT).filter(|path| !path.is_empty());
    fs::write(out.join("agent"), agent.map(fs::read).transpose()?.unwrap_or_default())?;
    println!("cargo::rustc-env=KINDRS_IMAGE_INPUTS={}", hex::encode(hash.finalize()));
    Ok(())
}

/// The files below a directory, in an order that is the same everywhere.
fn files(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if path.is_dir() { found.extend(files(&path)?) } else { found.push(path) }
    }
    found.sort();
    Ok(found)
}
