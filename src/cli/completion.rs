//! `completion`, and the answers that its scripts ask this program for.

use std::time::Duration;

use clap_complete::engine::{ArgValueCandidates, CompletionCandidate};
use clap_complete::env::{CompleteEnv, Shells};

use super::output::print;
use super::persona::Persona;
use crate::base::error::{Result, eyre};
use crate::engine::Engine;
use crate::snapshot::Snapshot;
use crate::state::Cluster;

/// A script sets this to its shell's name when it asks.
const VARIABLE: &str = "KINDRS_COMPLETE";
/// The user's prompt is stuck meanwhile.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// The shell whose syntax to use
    shell: clap_complete::Shell,
}

pub fn run(persona: Persona, args: &Args) -> Result<()> {
    let shells = Shells::builtins();
    let shell = args.shell.to_string();
    let name = persona.name();
    let completer = shells.completer(&shell).ok_or_else(|| eyre!("cannot complete in {shell}"))?;
    let mut script = Vec::new();
    completer.write_registration(VARIABLE, name, name, name, &mut script)?;
    print(String::from_utf8_lossy(&script))?;
    if args.shell == clap_complete::Shell::Zsh {
        // From a file in `fpath`, the script is first read when it is already being asked.
        print(format_args!("[[ $funcstack[1] != _{name} ]] || $_comps[{name}]\n"))?;
    }
    Ok(())
}

/// Ends the process if a script has asked.
pub fn answer_if_asked(command: impl Fn() -> clap::Command) {
    CompleteEnv::with_factory(command).var(VARIABLE).complete();
}

pub fn clusters() -> ArgValueCandidates {
    ArgValueCandidates::new(|| ask(Cluster::names))
}

/// Completes the nodes of every cluster, since a node's name says which cluster is meant.
pub fn nodes() -> ArgValueCandidates {
    ArgValueCandidates::new(|| {
        ask(async |engine| {
            let members = Cluster::all(engine).await?.into_iter().flat_map(|c| c.members);
            Ok(members.map(|member| member.container.name).collect())
        })
    })
}

pub fn snapshots() -> ArgValueCandidates {
    ArgValueCandidates::new(|| {
        ask(async |engine| {
            let readable = Snapshot::all(engine).await?.into_iter().flatten();
            Ok(readable.map(|snapshot| snapshot.manifest.name).collect())
        })
    })
}

/// A completion has nowhere to show an error, so a failure gives no names.
fn ask(list: impl AsyncFnOnce(&Engine) -> Result<Vec<String>>) -> Vec<CompletionCandidate> {
    let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() else {
        return Vec::new();
    };
    let names = runtime.block_on(async {
        let names = async { list(&Engine::connect().await?).await };
        tokio::time::timeout(PATIENCE, names).await.ok()?.ok()
    });
    runtime.shutdown_background();
    names.into_iter().flatten().map(CompletionCandidate::new).collect()
}
