//! `env`.

use std::collections::BTreeMap;

use super::args::{Name, Output};
use super::output::{print, print_json};
use super::session::Session;
use crate::base::error::{Result, eyre};
use crate::config::ClusterName;
use crate::provision::access;
use crate::state::Cluster;
use crate::{kubeconfig, setup};

#[derive(clap::Args)]
#[command(mut_arg("name", |arg| arg.help("The cluster's name [default: the directory's own, $KIND_CLUSTER_NAME, or kind]")))]
pub struct Args {
    #[command(flatten)]
    name: Name,
    /// The shell whose syntax to print; sh also serves bash, zsh and direnv
    #[arg(long, value_enum, default_value_t = Shell::Sh)]
    shell: Shell,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    #[value(alias = "bash", alias = "zsh")]
    Sh,
    Fish,
    Powershell,
}

impl Shell {
    fn line(self, name: &str, value: Option<&str>) -> String {
        match (self, value) {
            (Self::Sh, Some(text)) => format!("export {name}='{}'", text.replace('\'', r"'\''")),
            (Self::Sh, None) => format!("unset {name}"),
            (Self::Fish, Some(text)) => {
                format!("set -gx {name} '{}'", text.replace('\\', r"\\").replace('\'', r"\'"))
            }
            (Self::Fish, None) => format!("set -e {name}"),
            (Self::Powershell, Some(text)) => {
                // PowerShell takes typographic quotes for plain ones.
                let doubled = |c| std::iter::repeat_n(c, if "'‘’‚‛".contains(c) { 2 } else { 1 });
                format!("$env:{name} = '{}'", String::from_iter(text.chars().flat_map(doubled)))
            }
            (Self::Powershell, None) => format!("$env:{name} = $null"),
        }
    }
}

/// Prints the variables before it asks the engine. Otherwise a failure would leave kubectl with the
/// user's other clusters.
pub async fn run(session: &Session, args: Args) -> Result<()> {
    // The variable may be what this command printed in another directory.
    let own = if args.name.typed().is_none() { session.own_name()? } else { None };
    let name = own.map_or_else(|| session.name(&args.name), Ok)?;
    let name = ClusterName::new(&name)?.to_string();
    let file = kubeconfig::own_file(&name)?;
    let mut variables = BTreeMap::new();
    let outer = std::env::var_os("KUBECONFIG").filter(|_| !kubeconfig::is_narrowed());
    let outer = outer.map(|list| (kubeconfig::OUTER.into(), Some(list)));
    for (name, value) in setup::variables_for(&name, &file).into_iter().chain(outer) {
        let value = value.map(|value| value.into_string()).transpose();
        let value = value.map_err(|value| eyre!("{value:?} is not UTF-8"))?;
        // No shell has other names.
        let is_plain = |name: &&str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        variables.extend(name.to_str().filter(is_plain).map(|name| (name.to_owned(), value)));
    }
    if args.output.is_json() {
        print_json(&variables)?;
    } else {
        let line = |(name, value): (&String, &Option<_>)| {
            args.shell.line(name, Option::<String>::as_deref(value)) + "\n"
        };
        print(variables.iter().map(line).collect::<String>())?;
    }
    let engine = session.engine().await?;
    match Cluster::find(&engine, &name).await? {
        Some(cluster) => access::export(&engine, &cluster, false, Some(&file)).await.map(drop),
        None => {
            session.events.notice(format!("`kindrs create cluster` will make cluster {name:?}."));
            kubeconfig::reserve(&file, &name)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(unix)]
    #[test]
    fn a_value_stays_text() {
        let value = "/it's $HOME/`id` \\ \"a\"\nb";
        let script = format!("{}; printf %s \"$A\"", Shell::Sh.line("A", Some(value)));
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(output.stdout, value.as_bytes());
        assert_eq!(Shell::Fish.line("A", Some(r"a'\")), r"set -gx A 'a\'\\'");
        assert_eq!(Shell::Powershell.line("A", Some("a'’$b")), "$env:A = 'a''’’$b'");
    }
}
