//! `man`.

use std::path::PathBuf;

use crate::base::error::{Result, WrapErr};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write them, such as /usr/local/share/man/man1
    directory: PathBuf,
}

pub fn run(command: clap::Command, Args { directory }: &Args) -> Result<()> {
    let command = command.version(env!("CARGO_PKG_VERSION"));
    let written = std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(command, directory));
    written.wrap_err_with(|| format!("cannot write man pages to {}", directory.display()))
}
