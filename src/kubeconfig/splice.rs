//! Changes only the lines that must change, so that comments and layout survive.
//!
//! This understands the usual block layout and nothing more. The caller parses the result, and
//! writes the whole file anew if it does not mean what it should.

use serde::Serialize;
use serde_json::{Value, json};

use super::config::Config;
use crate::base::error::Result;

pub(super) fn rewrite(text: &str, before: &Config, after: &Config) -> Option<String> {
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let lines: Vec<&str> = text.lines().collect();
    let (preamble, sections) = blocks(&lines, |line| line.starts_with(char::is_alphabetic));
    if sections.len() != before.len() {
        return None;
    }
    let mut out = Lines::default();
    out.keep(preamble);
    for (section, (key, old)) in sections.into_iter().zip(before) {
        match (old, after.get(key)) {
            (_, Some(new)) if new == old => out.keep(section),
            (Value::Array(old), Some(Value::Array(new))) if !old.is_empty() && !new.is_empty() => {
                out.list(section, old, new)?;
            }
            (_, new) => out.replace(section, new.map(|new| json!({key: new})), "")?,
        }
    }
    for (key, new) in after.iter().filter(|(key, _)| !before.contains_key(*key)) {
        out.replace(&[], Some(json!({key: new})), "")?;
    }
    Some(out.0.join(newline) + newline)
}

/// Keeps each scalar on one line, since scripts pick certificates out with grep.
pub(super) fn render(value: &impl Serialize) -> Result<String> {
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    Ok(serde_saphyr::to_string_with_options(value, options)?)
}

#[derive(Default)]
struct Lines(Vec<String>);

impl Lines {
    fn keep(&mut self, lines: &[&str]) {
        self.0.extend(lines.iter().map(|&line| line.to_owned()));
    }

    /// Comments at the end of a block are kept: they are about whatever follows.
    fn replace(&mut self, block: &[&str], value: Option<Value>, indent: &str) -> Option<()> {
        if let Some(value) = value {
            self.0.extend(render(&value).ok()?.lines().map(|line| format!("{indent}{line}")));
        }
        self.keep(&block[content_len(block)..]);
        Some(())
    }

    fn list(&mut self, section: &[&str], old: &[Value], new: &[Value]) -> Option<()> {
        let (section, comments) = section.split_at(content_len(section));
        let first = section.iter().find(|line| line.trim_start().starts_with('-'))?;
        let dash = &first[..=first.find('-')?];
        let indent = dash.trim_end_matches('-');
        let (heading, items) = blocks(section, |line| line.starts_with(dash));
        self.keep(heading);
        let mut new = new.iter().peekable();
        for (block, old) in items.into_iter().zip(old) {
            match new.next_if(|new| new["name"] == old["name"]) {
                Some(new) if new == old => self.keep(block),
                new => self.replace(block, new.map(|new| json!([new])), indent)?,
            }
        }
        for item in new {
            self.replace(&[], Some(json!([item])), indent)?;
        }
        self.keep(comments);
        Some(())
    }
}

type Block<'a> = &'a [&'a str];

/// Returns the lines before the first start, and the runs of lines from each start to the next.
fn blocks<'a>(lines: Block<'a>, starts: impl Fn(&str) -> bool) -> (Block<'a>, Vec<Block<'a>>) {
    let first = lines.iter().position(|line| starts(line)).unwrap_or(lines.len());
    let (before, rest) = lines.split_at(first);
    (before, rest.chunk_by(|_, next| !starts(next)).collect())
}

fn content_len(block: &[&str]) -> usize {
    let is_content = |line: &&str| line.trim_start().starts_with(|c| c != '#');
    block.iter().rposition(is_content).map_or(0, |last| last + 1)
}
