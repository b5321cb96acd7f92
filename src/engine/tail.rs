//! The last lines of a program's output.

pub(super) const LINES_SHOWN: usize = 15;

/// Returns the end of a program's output, fit for an error message.
pub fn last_lines(output: &str) -> String {
    let output = console::strip_ansi_codes(output);
    let lines = output.rsplit(['\n', '\r']).map(str::trim_end).filter(|line| !line.is_empty());
    let printable =
        |line: &str| line.chars().filter(|&c| c == '\t' || !c.is_control()).take(1000).collect();
    let mut lines: Vec<String> = lines.take(LINES_SHOWN).map(printable).collect();
    lines.reverse();
    lines.join("\n")
}
