//! Keeps docs/cli.md equal to the program's help.

use super::persona::Persona;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/cli.md");
const INTRODUCTION: &str = "# Command reference\n\n\
    Generated from the program's help by `KINDRS_WRITE_DOCS=1 cargo test --lib reference`.\n\
    Every command takes the global options. Results go to stdout and everything else to stderr.\n\
    The exit code is 0 or 1, except that `run` passes on that of its command.\n";

fn section(command: &mut clap::Command, page: &mut String) {
    let name = command.get_bin_name().unwrap_or_default().to_owned();
    let is_root = !name.contains(' ');
    if is_root || !command.has_subcommands() {
        let help = command.clone().term_width(100).render_help().to_string();
        let help = if is_root { &help } else { help.split("\nGlobal options:").next().unwrap() };
        let lines: Vec<_> = help.trim_end().lines().map(str::trim_end).collect();
        page.push_str(&format!("\n## {name}\n\n```text\n{}\n```\n", lines.join("\n")));
    }
    for sub in
        command.get_subcommands_mut().filter(|sub| !sub.is_hide_set() && sub.get_name() != "help")
    {
        section(sub, page);
    }
}

#[test]
fn the_reference_is_current() {
    let mut command = super::command(Persona::Kindrs);
    command.build();
    let mut page = INTRODUCTION.to_owned();
    section(&mut command, &mut page);
    if std::env::var_os("KINDRS_WRITE_DOCS").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    let current = std::fs::read_to_string(PAGE).unwrap() == page;
    assert!(current, "docs/cli.md is out of date; its first lines say how to write it again");
}
