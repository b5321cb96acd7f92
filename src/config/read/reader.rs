//! Typed access to a config's fields. A fault is noted and reading goes on, so all are found.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::base::yaml::tree::{Content, Entry, Fault, Node};
use crate::config::spec::format::{BLOCK_CONTROLS, OWN_API_VERSION, control_character};
use crate::config::spec::{HostPort, suggest};

/// A kind of map in the file, and the fields that it may hold.
pub struct Section {
    pub place: &'static str,
    pub fields: &'static [&'static str],
    /// The fields that kind's format lacks.
    pub extras: &'static [&'static str],
}

/// A value that is set, and the name to call it by.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub name: &'a str,
    pub node: &'a Node,
}

impl Field<'_> {
    pub fn line(&self) -> usize {
        self.node.line
    }
}

/// The fields of one section.
#[derive(Default)]
pub struct Fields<'a> {
    entries: &'a [Entry],
    /// Fields that an unknown one was probably meant to be.
    misspelt: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    /// Returns a field. Null counts as absent.
    pub fn get(&self, name: &str) -> Option<Field<'a>> {
        let entry =
            self.entries.iter().find(|entry| entry.key == name && !entry.value.is_null())?;
        Some(Field { name: &entry.key, node: &entry.value })
    }
}

/// Collects faults. A getter returns nothing for an absent field, or after noting a field's fault.
#[derive(Default)]
pub struct Reader {
    pub faults: Vec<Fault>,
    pub warnings: Vec<Fault>,
    /// The line of `apiVersion`, if the file is in kind's format.
    pub kind_format: Option<usize>,
    /// The total size of the files and other contents read so far.
    pub content_bytes: usize,
    /// The sections in which a misplaced field may belong.
    sections: &'static [Section],
}

impl Reader {
    pub fn new(sections: &'static [Section]) -> Self {
        Self { sections, ..Self::default() }
    }

    pub fn fault(&mut self, line: usize, message: impl Into<String>) {
        self.faults.push(Fault::new(line, message));
    }

    pub fn warn(&mut self, line: usize, message: impl Into<String>) {
        self.warnings.push(Fault::new(line, message));
    }

    /// Keeps a check's result, or notes its complaint.
    pub fn check<T>(&mut self, line: usize, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.fault(line, message)).ok()
    }

    /// Notes a fault if the file is in kind's format, which lacks `what`.
    pub fn needs_own_format(&mut self, line: usize, what: &str) {
        if let Some(header) = self.kind_format {
            let advice = format!("change line {header} to `apiVersion: {OWN_API_VERSION}`");
            self.fault(line, format!("kind's format has no {what}; {advice}"));
        }
    }

    fn mismatch<T>(&mut self, field: Field, expected: &str) -> Option<T> {
        let found = match &field.node.content {
            Content::Scalar(text, _) => format!("{text:?}"),
            Content::List(_) => "a list".to_owned(),
            Content::Map(_) => "a map".to_owned(),
        };
        self.fault(field.line(), format!("`{}` takes {expected}, not {found}", field.name));
        None
    }

    pub fn section<'a>(&mut self, field: Field<'a>, section: &Section) -> Option<Fields<'a>> {
        // A section that kind lacks altogether has been faulted as a whole.
        let open = self.kind_format.is_none() || section.fields.is_empty();
        let known = [section.fields, if open { section.extras } else { &[] }].concat();
        let Content::Map(entries) = &field.node.content else {
            return self.mismatch(field, &format!("fields such as `{}: ...`", known[0]));
        };
        let mut misspelt = Vec::new();
        for entry in entries.iter().filter(|entry| !known.contains(&&*entry.key)) {
            let key = entry.key.as_str();
            if section.extras.contains(&key) {
                self.needs_own_format(entry.line, &format!("`{key}`"));
                continue;
            }
            let has_it = |home: &&Section| {
                home.fields.contains(&key)
                    || self.kind_format.is_none() && home.extras.contains(&key)
            };
            let homes = self.sections.iter().filter(has_it);
            let homes: Vec<_> = homes.map(|home| home.place).collect();
            let advice = if homes.is_empty() {
                misspelt.extend(suggest::closest(key, known.iter().copied()));
                suggest::advice(key, &known)
            } else {
                format!("it belongs {}, so check the indentation", homes.join(" or "))
            };
            self.fault(entry.line, format!("unknown field `{key}` {}; {advice}", section.place));
        }
        Some(Fields { entries, misspelt })
    }

    /// Returns a field, and notes a fault at `line` if it is absent or empty.
    pub fn require<'a>(&mut self, from: &Fields<'a>, name: &str, line: usize) -> Option<Field<'a>> {
        let field = from.get(name).filter(|field| field.node.text() != Some(""));
        if field.is_none() && !from.misspelt.contains(&name) {
            self.fault(line, format!("`{name}` is missing"));
        }
        field
    }

    /// Returns the items that are not null.
    pub fn list<'a>(&mut self, field: Option<Field<'a>>) -> Vec<Field<'a>> {
        let Some(field) = field else { return Vec::new() };
        let Content::List(items) = &field.node.content else {
            return self.mismatch(field, "a list (start each item with `- `)").unwrap_or_default();
        };
        let items = items.iter().filter(|node| !node.is_null());
        items.map(|node| Field { node, ..field }).collect()
    }

    /// Reads a map with free keys. A null value reads as the default.
    pub fn map<T: Default>(
        &mut self,
        field: Option<Field>,
        read: fn(&mut Self, Option<Field>) -> Option<T>,
        check: fn(&str, &T) -> Result<(), String>,
    ) -> BTreeMap<String, T> {
        let Some(field) = field else { return BTreeMap::new() };
        let Content::Map(entries) = &field.node.content else {
            return self.mismatch(field, "a map of `key: value`").unwrap_or_default();
        };
        let mut map = BTreeMap::new();
        for Entry { key, line, value } in entries {
            let field = (!value.is_null()).then_some(Field { name: key, node: value });
            let value = read(self, field).unwrap_or_default();
            self.check(*line, check(key, &value));
            map.insert(key.clone(), value);
        }
        map
    }

    /// Reads one line of text. As in kind, any scalar will do, and empty text counts as absent.
    pub fn text(&mut self, field: Option<Field>) -> Option<String> {
        self.scalar(field?, "text", &[]).filter(|text| !text.is_empty())
    }

    /// Reads text of any number of lines.
    pub fn block(&mut self, field: Field) -> Option<String> {
        self.scalar(field, "each patch as text (put `|` before it)", BLOCK_CONTROLS)
    }

    /// Reads one argument of a command, which may be empty or hold a script.
    pub fn argument(&mut self, field: Field) -> Option<String> {
        self.scalar(field, "each argument as text (put quotes around it)", BLOCK_CONTROLS)
    }

    fn scalar(&mut self, field: Field, expected: &str, allowed: &[char]) -> Option<String> {
        let Some(text) = field.node.text() else { return self.mismatch(field, expected) };
        if let Some(complaint) = control_character(text, allowed) {
            self.fault(field.line(), format!("{complaint} in `{}`", field.name));
            return None;
        }
        Some(text.to_owned())
    }

    pub fn boolean(&mut self, field: Option<Field>) -> Option<bool> {
        let field = field?;
        field.node.boolean().or_else(|| self.mismatch(field, "true or false without quotes"))
    }

    pub fn choice<T: Copy>(&mut self, field: Option<Field>, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(field)?;
        self.choose(field?, &text, choices)
    }

    pub fn choose<T: Copy>(&mut self, field: Field, text: &str, from: &[(&str, T)]) -> Option<T> {
        let found = from.iter().find(|(name, _)| *name == text).map(|(_, value)| *value);
        if found.is_none() {
            let names: Vec<_> = from.iter().map(|(name, _)| *name).collect();
            let advice = suggest::advice(text, &names);
            self.fault(field.line(), format!("`{}` cannot be {text:?}; {advice}", field.name));
        }
        found
    }

    pub fn address(&mut self, field: Option<Field>) -> Option<IpAddr> {
        let text = self.text(field)?;
        text.parse().ok().or_else(|| self.mismatch(field?, "an IP address such as 127.0.0.1"))
    }

    pub fn port(&mut self, field: Option<Field>) -> Option<u16> {
        let field = field?;
        let port = field.node.number().and_then(|number| u16::try_from(number.as_i64()?).ok());
        let port = port.filter(|port| *port != 0);
        port.or_else(|| self.mismatch(field, "a number from 1 to 65535 without quotes"))
    }

    pub fn host_port(&mut self, field: Option<Field>) -> Option<HostPort> {
        let field = field?;
        let port = field.node.number().and_then(|number| match number.as_i64()? {
            -1 => Some(HostPort::Ephemeral),
            0 => Some(HostPort::Free),
            port => port.try_into().ok().map(HostPort::Fixed),
        });
        port.or_else(|| self.mismatch(field, "a number from -1 to 65535 without quotes"))
    }
}
