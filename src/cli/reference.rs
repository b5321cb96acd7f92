//! Keeps docs/reference/cli.md equal to the program's help.

use clap::Command;

use super::command;
use super::help::{text, unbreakable};
use super::persona::Persona;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/cli.md");
const INTRODUCTION: &str = "# Command reference\n\n\
    Generated from the program's help by `KINDRS_WRITE_DOCS=1 cargo test --lib reference`.\n\
    Every command takes the global options. Results go to stdout and everything else to stderr.\n\
    The exit code is 0 or 1, except that `run` and `exec` pass on that of their command.\n";

/// Returns every command's name and help at this width, in the order of the help.
pub fn all(width: usize) -> Vec<(Command, String)> {
    fn walk(command: &Command, width: usize, all: &mut Vec<(Command, String)>) {
        let help = text(&command.clone().term_width(width).render_help(), false);
        let lines: Vec<_> = help.trim_end().lines().map(str::trim_end).collect();
        all.push((command.clone(), lines.join("\n")));
        for sub in command.get_subcommands().filter(|sub| sub.get_name() != "help") {
            walk(sub, width, all);
        }
    }
    let mut root = unbreakable(command(Persona::Kindrs));
    let mut all = Vec::new();
    root.build();
    walk(&root, width, &mut all);
    all
}

#[test]
fn the_reference_is_current() {
    let mut page = INTRODUCTION.to_owned();
    for (command, mut help) in all(100) {
        let name = command.get_bin_name().unwrap();
        if name.contains(' ') {
            if command.has_subcommands() {
                continue;
            }
            help.replace_range(
                help.find("Global options:").unwrap()..help.find("Example").unwrap(),
                "",
            );
        }
        page.push_str(&format!("\n## {name}\n\n```text\n{help}\n```\n"));
    }
    if std::env::var_os("KINDRS_WRITE_DOCS").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    let current = std::fs::read_to_string(PAGE).unwrap() == page;
    assert!(current, "{PAGE} is out of date; its first lines say how to write it again");
}
