//! `completion`.

use super::persona::Persona;
use super::session::print;
use crate::error::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The shell whose syntax to use
    shell: clap_complete::Shell,
}

pub fn run(mut command: clap::Command, persona: Persona, args: &Args) -> Result<()> {
    // The generator panics when a write fails, so it gets a buffer.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, persona.name(), &mut script);
    print(String::from_utf8_lossy(&script))
}
