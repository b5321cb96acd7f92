//! Documents that keep each value's line and spelling, with aliases and merge keys resolved.
//!
//! serde stops at the first fault and forgets that `1.10` was not written as `1.1`. Files that
//! people write are therefore read through this tree.

use std::collections::{HashMap, HashSet};

use serde_json::{Number, Value};
use serde_saphyr::granit_parser::{self, ErrorKind, Event, Parser, ScalarStyle, StrInput};

pub const MAX_DEPTH: usize = 64;
/// Bytes of text, with every alias expanded and a fixed charge for each value.
const MAX_EXPANDED: usize = 16 << 20;
const VALUE_CHARGE: usize = 64;

#[derive(Clone, Debug)]
pub struct Node {
    pub line: usize,
    pub content: Content,
}

#[derive(Clone, Debug)]
pub enum Content {
    Scalar(String, Style),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// An unquoted scalar, which may be a number, a boolean or null.
    Plain,
    /// A `|` block, whose lines are the file's lines.
    Literal,
    Quoted,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub line: usize,
    pub value: Node,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    pub line: usize,
    pub message: String,
}

impl Fault {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }

    fn too_deep(line: usize) -> Self {
        Self::new(line, format!("nested more than {MAX_DEPTH} levels deep"))
    }
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(self.plain(), Some("" | "~" | "null" | "Null" | "NULL"))
    }

    /// Returns any scalar, as it was written.
    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar(text, _) => Some(text),
            _ => None,
        }
    }

    fn plain(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar(text, Style::Plain) => Some(text),
            _ => None,
        }
    }

    /// Reads a YAML 1.1 boolean.
    pub fn boolean(&self) -> Option<bool> {
        match self.plain()? {
            "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "y" | "Y" | "on" | "On" | "ON" => {
                Some(true)
            }
            "false" | "False" | "FALSE" | "no" | "No" | "NO" | "n" | "N" | "off" | "Off"
            | "OFF" => Some(false),
            _ => None,
        }
    }

    /// Reads a number as Go reads it: a leading zero means octal, and `80.0` is an integer.
    pub fn number(&self) -> Option<Number> {
        let text = self.plain().filter(|text| !text.starts_with('_'))?.replace('_', "");
        let digits = text.strip_prefix(['-', '+']).unwrap_or(&text);
        let (radix, digits) = match digits.as_bytes() {
            [b'0', b'x' | b'X', ..] => (16, &digits[2..]),
            [b'0', b'o' | b'O', ..] => (8, &digits[2..]),
            [b'0', b'b' | b'B', ..] => (2, &digits[2..]),
            [b'0', ..] => (8, digits),
            _ => (10, digits),
        };
        if !digits.starts_with(['-', '+'])
            && let Ok(whole) = i64::from_str_radix(digits, radix)
        {
            return Some((if text.starts_with('-') { -whole } else { whole }).into());
        }
        let real: f64 = text.parse().ok()?;
        if real.fract() == 0.0 && real.abs() < 1e15 {
            return Some((real as i64).into());
        }
        Number::from_f64(real)
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Content::Map(entries) = &self.content else { return None };
        entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value)
    }

    /// Converts to JSON. Scalars stay text if `as_text` is set, and below any of `text_keys`.
    pub fn to_json(&self, as_text: bool, text_keys: &[&str]) -> Value {
        match &self.content {
            Content::Scalar(..) if self.is_null() => Value::Null,
            Content::Scalar(text, _) => {
                let typed = self.boolean().map(Value::Bool).or(self.number().map(Value::Number));
                typed.filter(|_| !as_text).unwrap_or_else(|| text.as_str().into())
            }
            Content::List(items) => {
                items.iter().map(|item| item.to_json(as_text, text_keys)).collect()
            }
            Content::Map(entries) => (entries.iter())
                .map(|Entry { key, value, .. }| {
                    let as_text = as_text || text_keys.contains(&key.as_str());
                    (key.clone(), value.to_json(as_text, text_keys))
                })
                .collect(),
        }
    }

    /// Returns the node's charge against the size limit, and its height.
    fn extent(&self) -> (usize, usize) {
        let add = |(size, height): (usize, usize), (key, child): (usize, &Node)| {
            let (child_size, child_height) = child.extent();
            (size + key + child_size, height.max(child_height + 1))
        };
        match &self.content {
            Content::Scalar(text, _) => (VALUE_CHARGE + text.len(), 0),
            Content::List(items) => items.iter().map(|item| (0, item)).fold((VALUE_CHARGE, 0), add),
            Content::Map(entries) => {
                entries.iter().map(|e| (e.key.len(), &e.value)).fold((VALUE_CHARGE, 0), add)
            }
        }
    }
}

/// Reads one document at a time, so that a fault in a later one does not hide an earlier one.
pub struct Documents<'a> {
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Node>,
    expanded: usize,
    /// Keys that a map held twice. The tree keeps the last value of each.
    pub duplicates: Vec<Fault>,
}

impl<'a> Documents<'a> {
    pub fn new(text: &'a str) -> Self {
        let options = granit_parser::options! {
            strict_indentation: false,
            block_scalar_eof_without_line_feed: true,
        };
        let parser = Parser::new_from_str_with_options(text, options);
        Self { parser, anchors: HashMap::new(), expanded: 0, duplicates: Vec::new() }
    }

    /// Returns the next document that is not empty.
    pub fn read(&mut self) -> Result<Option<Node>, Fault> {
        while self.parser.peek().is_some() {
            if let Some(root) = self.node(0)?.filter(|root| !root.is_null()) {
                return Ok(Some(root));
            }
        }
        Ok(None)
    }

    /// Returns the next value, or `None` at the end of a list, a map or the text.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Fault> {
        while let Some(event) = self.parser.next_event() {
            let (event, span) = event.map_err(|error| match error.kind() {
                // The parser reads ahead, so it can reach its own, higher limit first.
                ErrorKind::RecursionLimitExceeded => Fault::too_deep(error.marker().line()),
                _ => Fault::new(error.marker().line(), format!("not valid YAML: {}", error.info())),
            })?;
            let line = span.start.line();
            self.charge(line, VALUE_CHARGE, depth)?;
            let (anchor, content) = match event {
                Event::Alias { anchor_id, .. } => return self.alias(anchor_id, line, depth),
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    let is_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                    let style = match style {
                        ScalarStyle::Plain { .. } if !is_text => Style::Plain,
                        ScalarStyle::Literal { .. } => Style::Literal,
                        _ => Style::Quoted,
                    };
                    (anchor_id, Content::Scalar(value.into_owned(), style))
                }
                Event::SequenceStart { anchor_id, .. } => {
                    let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                    (anchor_id, Content::List(items.collect::<Result<_, _>>()?))
                }
                Event::MappingStart { anchor_id, .. } => (anchor_id, self.map(depth + 1)?),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ => continue,
            };
            let node = Node { line, content };
            if anchor != 0 {
                self.charge(line, node.extent().0, depth)?;
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn alias(&mut self, anchor: usize, line: usize, depth: usize) -> Result<Option<Node>, Fault> {
        let node = self.anchors.get(&anchor).cloned();
        let node =
            node.ok_or_else(|| Fault::new(line, "an alias cannot be inside its own anchor"))?;
        let (size, height) = node.extent();
        self.charge(line, size, depth + height)?;
        Ok(Some(node))
    }

    fn map(&mut self, depth: usize) -> Result<Content, Fault> {
        let mut entries: Vec<Entry> = Vec::new();
        let mut keys = HashSet::new();
        let mut inherited = Vec::new();
        while let Some(key) = self.node(depth)? {
            let Some(value) = self.node(depth)? else { break };
            let line = key.line;
            if key.plain() == Some("<<") {
                inherited.extend(merged_entries(line, value)?);
                continue;
            }
            let Content::Scalar(key, _) = key.content else {
                let message = "a key must be text; if this is a `{{ placeholder }}`, fill it in";
                return Err(Fault::new(line, message));
            };
            if !keys.insert(key.clone())
                && let Some(index) = entries.iter().position(|entry| entry.key == key)
            {
                entries.remove(index);
                self.duplicates.push(Fault::new(line, format!("{key:?} is set twice")));
            }
            entries.push(Entry { key, line, value });
        }
        entries.extend(inherited.into_iter().filter(|entry| keys.insert(entry.key.clone())));
        Ok(Content::Map(entries))
    }

    fn charge(&mut self, line: usize, size: usize, depth: usize) -> Result<(), Fault> {
        self.expanded += size;
        if self.expanded > MAX_EXPANDED {
            let limit = MAX_EXPANDED >> 20;
            return Err(Fault::new(line, format!("values and aliases expand to over {limit} MiB")));
        }
        if depth > MAX_DEPTH {
            return Err(Fault::too_deep(line));
        }
        Ok(())
    }
}

/// Returns the entries that `<<` brings in, the ones that win first.
fn merged_entries(line: usize, value: Node) -> Result<Vec<Entry>, Fault> {
    let sources = match value.content {
        Content::List(items) => items,
        _ => vec![value],
    };
    let mut merged = Vec::new();
    for source in sources {
        let Content::Map(entries) = source.content else {
            return Err(Fault::new(line, "`<<` takes a map or a list of maps"));
        };
        merged.extend(entries);
    }
    Ok(merged)
}
