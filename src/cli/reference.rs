//! Keeps docs/reference/cli.md equal to the program's help.

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/cli.md");
const INTRODUCTION: &str = "# Command reference\n\n\
    Generated from the program's help by `KINDRS_WRITE_DOCS=1 cargo test --lib reference`.\n\
    Every command takes the global options. Results go to stdout and everything else to stderr.\n\
    The exit code is 0 or 1, except that `run` and `exec` pass on that of their command.\n";

#[test]
fn the_reference_is_current() {
    let mut page = INTRODUCTION.to_owned();
    for (command, mut help) in super::help::tests::all(100) {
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
