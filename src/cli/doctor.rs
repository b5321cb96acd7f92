//! `doctor`.

use std::path::PathBuf;

use serde_json::json;

use super::args::{self, Kubeconfig, Output};
use super::output::{print, print_json};
use super::session::Session;
use crate::base::error::{Result, ensure};
use crate::config::{self, Overrides};
use crate::ops::doctor::{self, Finding, Verdict};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster to check for, or - for stdin [default: the directory's kindrs.yaml, or one node]
    #[arg(short = 'f', long, value_name = "FILE", value_parser = args::maybe_empty_path())]
    config: Option<PathBuf>,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
    #[command(flatten)]
    output: Output,
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let spec =
        config::load(session.config_path(&args.config)?.as_deref(), &Overrides::default())?.spec;
    let engine = session.engine().await;
    let interrupt =
        if spec.spans_engines() { session.interrupts.defer() } else { Default::default() };
    let findings = doctor::examine(engine, spec, args.kubeconfig.path(), &interrupt).await;
    let ok = findings.iter().all(|finding| finding.status != Verdict::Error);
    if args.output.is_json() {
        print_json(&json!({"ok": ok, "findings": findings}))?;
    } else {
        for finding @ Finding { check, status, fix, .. } in &findings {
            let status = format!("{status:?}").to_lowercase();
            print(format_args!("{status:8}{check:11}{}\n", finding.text()))?;
            fix.iter().try_for_each(|fix| print(format_args!("{:19}Fix: {fix}\n", "")))?;
        }
    }
    ensure!(ok, "a cluster cannot work here until the errors are fixed");
    Ok(())
}
