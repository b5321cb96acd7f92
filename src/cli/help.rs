//! The examples that end each command's help, and printing help.

use clap::Command;
use clap::builder::StyledStr;

/// Each example is shown by the command that it calls. A group shows the first one of each of its
/// commands.
const EXAMPLES: &str = "\
create cluster
create cluster --name dev --workers 2 -p 8080:30080 --mount ./data:/data
create cluster -f ha.yaml
create node --role worker --count 2
create port 8080:svc/web
create baseline
create snapshot ready
delete cluster --name dev
delete node kind-worker2
delete workers
delete image app:dev
delete port 8080
delete snapshot ready
delete registry localhost:5001
delete clusters --all
apply -f cluster.yaml --dry-run
apply --sleep-after 5m
run -f ha.yaml -- make test
reset --dry-run
reset --yes
pool create e2e --size 4 -f cluster.yaml
pool run e2e -- make test
pool lease -f cluster.yaml
pool delete e2e
exec
exec kind-worker -- crictl ps
expose web --to 3000
expose webhook-service:443 --namespace system --to 9443 --cert-dir certs -- go run .
upgrade cluster --kubernetes-version 1.34
get clusters --wide
get clusters -o json
get nodes --name dev
get images --wide
get ports
get snapshots --wide
get pools --wide
get registries
get kubeconfig --internal
get ca
get config --name dev
get schema
env
env --name dev --shell fish
status -o json
stop cluster
stop node kind-worker
start cluster
start node kind-worker
restart cluster
restart node kind-worker kind-worker2
restart workers
sleep cluster
sleep cluster --deep
restore snapshot ready
fault partition kind-worker --from kind-worker2
fault loss kind-worker 30
fault freeze kind-worker
fault crash worker
fault heal --wait
renew certs
load docker-image app:dev --restart
load image-archive app.tar
export kubeconfig --name dev
export snapshot ready ready.tar
export logs ./logs
import snapshot ready.tar
build node-image v1.33.4
build ingress-image
build cache -f ha.yaml
doctor -f ha.yaml
prune --dry-run
completion bash
man ~/.local/share/man/man1
version";

/// What the program's own help ends with.
const FIRST_STEPS: [&str; 3] = ["create cluster", "load docker-image app:dev", "delete cluster"];

/// Takes the place of a space while clap wraps lines.
const NO_BREAK: &str = "\u{a0}";

pub fn with_examples(command: Command, program: &str) -> Command {
    fn below(command: Command, program: &str, path: &[&str]) -> Command {
        command.mut_subcommands(|sub| {
            let name = sub.get_name().to_owned();
            let path = [path, &[&name]].concat();
            let examples = match sub.has_subcommands() {
                true => (sub.get_subcommands())
                    .filter_map(|leaf| examples(&[&name, leaf.get_name()]).first().copied())
                    .collect(),
                false => examples(&path),
            };
            below(sub.after_help(section(program, &examples)), program, &path)
        })
    }
    below(command.after_help(section(program, &FIRST_STEPS)), program, &[])
}

fn examples(path: &[&str]) -> Vec<&'static str> {
    let calls = |line: &&str| line.split(' ').take(path.len()).eq(path.iter().copied());
    EXAMPLES.lines().filter(calls).collect()
}

fn section(program: &str, examples: &[&str]) -> String {
    let style = *clap::builder::Styles::default().get_header();
    let heading = if examples.len() == 1 { "Example:" } else { "Examples:" };
    let lines: String = examples.iter().map(|words| format!("\n  {program} {words}")).collect();
    format!("{style}{heading}{style:#}{lines}")
}

/// Keeps examples, and whatever stands in backticks, on one line. [`text`] gives the spaces back.
pub fn unbreakable(mut command: Command) -> Command {
    let quoted = |text: &StyledStr| {
        let text = text.to_string();
        let parts = text.split('`').zip([false, true].into_iter().cycle());
        let glue =
            |(part, inside): (&str, _)| part.replace(' ', if inside { NO_BREAK } else { " " });
        parts.map(glue).collect::<Vec<_>>().join("`")
    };
    if let Some(about) = command.get_about().map(quoted) {
        command = command.about(about);
    }
    if let Some(examples) = command.get_after_help().map(|text| text.ansi().to_string()) {
        command = command.after_help(examples.replace(' ', NO_BREAK));
    }
    let command = command.mut_args(|arg| match arg.get_help().map(quoted) {
        Some(help) => arg.help(help),
        None => arg,
    });
    command.mut_subcommands(unbreakable)
}

pub fn text(rendered: &StyledStr, colour: bool) -> String {
    if colour { rendered.ansi().to_string() } else { rendered.to_string() }.replace(NO_BREAK, " ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::command;
    use crate::cli::persona::Persona;
    use crate::cli::reference::all;

    #[test]
    fn help_starts_with_what_a_command_does_and_ends_with_an_example() {
        for (command, help) in all(200) {
            let name = command.get_bin_name().unwrap();
            assert!(help.starts_with(&text(command.get_about().unwrap(), false)), "{help}");
            assert!(help.lines().last().unwrap().starts_with(&format!("  {name}")), "{help}");
        }
    }

    #[test]
    fn every_example_is_accepted() {
        for example in EXAMPLES.lines().chain(FIRST_STEPS) {
            let words = ["kindrs"].into_iter().chain(example.split(' '));
            command(Persona::Kindrs).try_get_matches_from(words).unwrap();
        }
    }

    #[test]
    fn no_width_breaks_a_command_across_lines() {
        for ((_, narrow), (_, wide)) in all(30).iter().zip(all(200)) {
            assert!(narrow.lines().all(|line| line.matches('`').count() % 2 == 0), "{narrow}");
            assert!(narrow.ends_with(wide.split_once("\nExample").unwrap().1), "{narrow}");
        }
    }

    /// docs/reference/cli.md has the help of the others.
    #[test]
    fn the_help_of_groups() {
        let groups = all(100).into_iter().skip(1).filter(|(command, _)| command.has_subcommands());
        insta::assert_snapshot!(
            groups.map(|(_, help)| help).collect::<Vec<_>>().join("\n\n---\n\n")
        );
    }
}
