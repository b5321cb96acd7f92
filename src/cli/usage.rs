//! Mistakes on the command line, among them what people type from k3d, minikube or Docker habit.

use clap::Command;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::help;
use crate::base::error::{Hint, Report, eyre};

/// What others' commands begin with, and ours for them. The first match counts.
const COMMANDS: &[(&[&str], &str)] = &[
    (&["list", "ls", "profile list", "cluster list", "cluster ls", "cluster"], "get clusters"),
    (&["ps", "node list", "node ls", "node", "nodes"], "get nodes"),
    (&["up", "new", "init"], "create cluster"),
    (&["down", "rm", "destroy"], "delete cluster"),
    (&["ssh", "shell", "sh", "node ssh", "node shell"], "exec"),
    (&["image import", "image load", "images import", "import image"], "load docker-image IMAGE"),
    (&["load image", "cache add"], "load docker-image IMAGE"),
    (&["image list", "image ls", "image", "images"], "get images"),
    (&["rmi"], "delete image IMAGE"),
    (&["kubeconfig merge", "kubeconfig write", "update-context"], "export kubeconfig"),
    (&["kubeconfig"], "get kubeconfig"),
    (&["logs"], "export logs"),
    (&["pause"], "stop cluster"),
    (&["unpause", "resume"], "start cluster"),
    (&["registry create", "create registry"], "create cluster --registry"),
    (&["registry list", "registry ls"], "get registries"),
    (&["tunnel", "service", "port-forward"], "create port 8080:svc/NAME"),
    (&["addons enable ingress"], "create cluster --ingress"),
    (&["addons enable metrics-server"], "create cluster --metrics"),
];

/// Others' verbs, and ours.
const VERBS: [(&[&str], &str); 3] =
    [(&["add", "save"], "create"), (&["rm", "remove"], "delete"), (&["list", "ls"], "get")];

/// Others' flags for a new cluster, and ours.
const FLAGS: [(&[&str], &str); 4] = [
    (&["--agents", "--nodes", "-a"], "--workers N"),
    (&["--servers", "--ha", "-s"], "--control-planes N"),
    (&["--port", "--ports"], "--publish HOST:NODE"),
    (&["--volume", "--mount-string"], "--mount HOST:NODE"),
];

/// Converts clap's error to the form of our own. `args` is what followed the program's name.
pub fn error(program: &Command, error: &clap::Error, args: &[String]) -> Report {
    let name = program.get_bin_name().unwrap_or_default();
    let words = words(args);
    let (command, known) = deepest(program, &words);
    let text = help::text(&error.render(), false);
    let text = text.split("\n\nUsage:").next().unwrap_or_default();
    let text = text.split("\n\nFor more information").next().unwrap_or_default();
    let mut parts = text.trim_start_matches("error: ").split("  tip: ").map(str::trim_end);
    let report = eyre!("{}", parts.next().unwrap_or_default());

    let stray = match error.get(ContextKind::InvalidArg) {
        Some(ContextValue::String(arg)) if error.kind() == ErrorKind::UnknownArgument => &**arg,
        _ => "",
    };
    let has = |flag| command.get_arguments().any(|arg| arg.get_long() == Some(flag));
    let ours = match lookup(&FLAGS, stray) {
        _ if error.kind() == ErrorKind::InvalidSubcommand => {
            our_command(program, &words).map(|ours| format!("{name} {ours}"))
        }
        Some(flag) if has("workers") => Some(flag.to_owned()),
        _ if stray.is_empty() || stray.starts_with('-') => None,
        _ if command.get_arguments().any(clap::Arg::is_last_set) => Some(format!("-- {stray}")),
        _ if command.get_name() == "cluster" => Some(format!("--name {stray}")),
        _ => None,
    };
    if let Some(ours) = ours {
        return report.hint(format!("did you mean `{ours}`?"));
    }
    let help = [&[name], &words[..known], &["--help"]].concat().join(" ");
    parts.fold(report, Hint::hint).hint(format!("see `{help}`"))
}

/// Returns the words that may name a command: those before the first flag that is not a global one.
fn words(args: &[String]) -> Vec<&str> {
    let is_global = |arg: &&str| {
        ["-q", "--quiet", "-v"].iter().any(|flag| arg.starts_with(flag))
            || arg.starts_with("--verbosity")
            || arg.parse::<u32>().is_ok()
    };
    let args = args.iter().map(String::as_str).filter(|arg| !is_global(arg));
    args.take_while(|arg| !arg.starts_with('-')).collect()
}

/// Returns the command that the words begin with, and how many of them name it.
fn deepest<'a>(program: &'a Command, words: &[&str]) -> (&'a Command, usize) {
    let mut command = program;
    let mut known = 0;
    while let Some(sub) = words.get(known).and_then(|word| command.find_subcommand(word)) {
        command = sub;
        known += 1;
    }
    (command, known)
}

fn lookup(table: &[(&[&str], &'static str)], theirs: &str) -> Option<&'static str> {
    table.iter().find(|(names, _)| names.contains(&theirs)).map(|(_, ours)| *ours)
}

fn our_command(program: &Command, words: &[&str]) -> Option<String> {
    let listed = |count| Some(lookup(COMMANDS, &words.get(..count)?.join(" "))?.to_owned());
    let call = |verb: &str, noun: &str| {
        let group = program.find_subcommand(lookup(&VERBS, verb).unwrap_or(verb))?;
        let forms = [noun, &format!("{noun}s"), noun.trim_end_matches('s')];
        let command = forms.iter().find_map(|noun| group.find_subcommand(noun))?;
        let rest = match (command.get_name(), &words[2..]) {
            ("cluster", [name]) => vec!["--name", name],
            (_, rest) => rest.to_vec(),
        };
        Some([vec![group.get_name(), command.get_name()], rest].concat().join(" "))
    };
    let either_order = || match words {
        [first, second, ..] => call(second, first).or_else(|| call(first, second)),
        _ => None,
    };
    listed(3).or_else(|| listed(2)).or_else(either_order).or_else(|| listed(1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::command;
    use crate::cli::persona::Persona;

    #[test]
    fn every_command_that_is_suggested_exists() {
        for (_, ours) in COMMANDS {
            let words = ["kindrs"].into_iter().chain(ours.split(' '));
            command(Persona::Kindrs).try_get_matches_from(words).unwrap();
        }
    }
}
