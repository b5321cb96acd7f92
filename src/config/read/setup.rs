//! The fields `setup` and `setupCache`.

use std::path::Path;

use super::mounts;
use super::reader::{Field, Fields, Reader, Section};
use crate::base::yaml::tree::Content;
use crate::config::spec::names;
use crate::config::spec::setup::{
    Action, Chart, ChartSource, Condition, HostPath, ImageSource, ManifestSource, NamedObject,
    Program, Run, Setup, SetupStep, Values, Wait,
};

const ACTIONS: [&str; 5] = ["images", "manifests", "chart", "wait", "run"];
const ARCHIVE_ENDINGS: [&str; 3] = [".tar", ".tar.gz", ".tgz"];

pub const STEP: Section = Section {
    place: "in a step of `setup`",
    fields: &[],
    extras: &["images", "manifests", "chart", "wait", "run", "timeout"],
};
pub const CHART: Section = Section {
    place: "under `chart`",
    fields: &[],
    extras: &["name", "source", "repository", "version", "namespace", "values"],
};
pub const WAIT: Section =
    Section { place: "under `wait`", fields: &[], extras: &["resource", "for", "namespace"] };
pub const RUN: Section =
    Section { place: "under `run`", fields: &[], extras: &["command", "inputs", "env"] };

/// Reads the setup from the top-level `fields`. Paths are relative to `directory`.
pub fn read(reader: &mut Reader, fields: &Fields, directory: &Path) -> Setup {
    let items = reader.list(fields.get("setup"));
    let is_cached = reader.boolean(fields.get("setupCache")).unwrap_or_default();
    let mut steps = Steps { reader, directory };
    let steps = items.into_iter().zip(1..).filter_map(|(item, number)| steps.step(item, number));
    Setup { steps: steps.collect(), directory: directory.into(), is_cached, file: None }
}

struct Steps<'a> {
    reader: &'a mut Reader,
    directory: &'a Path,
}

impl Steps<'_> {
    fn step(&mut self, item: Field, number: usize) -> Option<SetupStep> {
        let faults = self.reader.faults.len();
        let fields = self.reader.section(item, &STEP)?;
        let given: Vec<_> = ACTIONS.iter().filter_map(|name| fields.get(name)).collect();
        let [field] = given[..] else {
            // An unknown field has been reported, and is the likely cause.
            if self.reader.faults.len() == faults {
                let names = ACTIONS.map(|name| format!("`{name}`")).join(", ");
                let text = format!("a step takes exactly one of {names}; start each with `- `");
                self.reader.fault(item.line(), text);
            }
            return None;
        };
        let timeout = fields.get("timeout").and_then(|field| {
            let parsed = crate::base::duration::parse(&self.reader.text(Some(field))?);
            let parsed = parsed.map_err(|complaint| format!("`timeout`: {complaint}"));
            let positive = parsed.and_then(|limit| match limit.is_zero() {
                true => Err("`timeout` cannot be zero".to_owned()),
                false => Ok(limit),
            });
            self.reader.check(field.line(), positive)
        });
        let action = match field.name {
            "images" => Action::Images(self.one_or_more(field, Self::image)),
            "manifests" => Action::Manifests(self.one_or_more(field, Self::manifest)),
            "chart" => Action::Chart(self.chart(field)?),
            "wait" => Action::Wait(self.wait(field)?),
            _ => Action::Run(self.run(field)?),
        };
        Some(SetupStep { number, action, timeout })
    }

    /// Reads a list, or a single item without a list around it.
    fn any_number<T>(&mut self, field: Field, read: fn(&mut Self, Field) -> Option<T>) -> Vec<T> {
        let items = match field.node.content {
            Content::List(_) => self.reader.list(Some(field)),
            _ => vec![field],
        };
        items.into_iter().filter_map(|item| read(self, item)).collect()
    }

    fn one_or_more<T>(&mut self, field: Field, read: fn(&mut Self, Field) -> Option<T>) -> Vec<T> {
        let faults = self.reader.faults.len();
        let items = self.any_number(field, read);
        if items.is_empty() && self.reader.faults.len() == faults {
            self.reader.fault(field.line(), format!("`{}` is empty", field.name));
        }
        items
    }

    fn path(&mut self, field: Field) -> Option<HostPath> {
        let written = self.reader.text(Some(field))?;
        let full = if Path::new(&written).starts_with("~") {
            self.reader.check(field.line(), mounts::absolute(&written))?
        } else {
            self.directory.join(&written)
        };
        Some(HostPath { written, full })
    }

    fn url(&mut self, field: Field, schemes: &[&str]) -> Option<String> {
        let text = self.reader.text(Some(field))?;
        if url::Url::parse(&text).is_ok_and(|url| schemes.contains(&url.scheme())) {
            return Some(text);
        }
        let starts = schemes.iter().map(|scheme| format!("{scheme}://")).collect::<Vec<_>>();
        let text = format!("`{}` takes a URL that begins with {}", field.name, starts.join(" or "));
        self.reader.check(field.line(), Err(text))
    }

    fn image(&mut self, field: Field) -> Option<ImageSource> {
        let text = self.reader.text(Some(field))?;
        if text.starts_with(['.', '/', '~'])
            || ARCHIVE_ENDINGS.iter().any(|end| text.ends_with(end))
        {
            return self.path(field).map(ImageSource::Archive);
        }
        self.reader.check(field.line(), names::check_image(&text))?;
        Some(ImageSource::Engine(text))
    }

    fn manifest(&mut self, field: Field) -> Option<ManifestSource> {
        if is_url(field) {
            self.url(field, &["https", "http"]).map(ManifestSource::Url)
        } else {
            self.path(field).map(ManifestSource::Path)
        }
    }

    /// Reads a name that can stand as one argument, and that no program takes for a flag.
    fn word(&mut self, field: Option<Field>) -> Option<String> {
        let text = self.reader.text(field)?;
        let field = field?;
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
        if text.chars().all(allowed) && text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            return Some(text);
        }
        let text = format!("`{}` takes lower-case letters, digits, `-` and `.`", field.name);
        self.reader.check(field.line(), Err(text))
    }

    fn namespace(&mut self, fields: &Fields) -> String {
        self.word(fields.get("namespace")).unwrap_or_else(|| "default".to_owned())
    }

    fn chart(&mut self, field: Field) -> Option<Chart> {
        let fields = self.reader.section(field, &CHART)?;
        let name = self.reader.require(&fields, "name", field.line());
        let name = self.word(name);
        let namespace = self.namespace(&fields);
        let version = self.reader.text(fields.get("version"));
        let values = fields.get("values").map(|field| self.any_number(field, Self::values));
        let source = self.reader.require(&fields, "source", field.line())?;
        let source = match fields.get("repository") {
            Some(repository) => {
                let url = self.url(repository, &["https", "http"]);
                ChartSource::Repository { chart: self.word(Some(source))?, url: url? }
            }
            None if is_url(source) => {
                ChartSource::Url(self.url(source, &["oci", "https", "http"])?)
            }
            None => ChartSource::Path(self.path(source)?),
        };
        Some(Chart { name: name?, source, version, namespace, values: values.unwrap_or_default() })
    }

    fn values(&mut self, field: Field) -> Option<Values> {
        match field.node.content {
            Content::Map(_) => Some(Values::Inline(field.node.to_json(false, &[]))),
            _ => self.path(field).map(Values::File),
        }
    }

    fn wait(&mut self, field: Field) -> Option<Wait> {
        let fields = self.reader.section(field, &WAIT)?;
        let namespace = self.namespace(&fields);
        let objects = self.reader.require(&fields, "resource", field.line());
        let objects = objects.map(|field| self.one_or_more(field, Self::object));
        let until = self.reader.require(&fields, "for", field.line())?;
        let text = self.reader.text(Some(until))?;
        let until = self.reader.check(until.line(), condition(&text))?;
        Some(Wait { objects: objects?, namespace, until })
    }

    fn object(&mut self, field: Field) -> Option<NamedObject> {
        let text = self.reader.text(Some(field))?;
        let object = match text.split('/').collect::<Vec<_>>()[..] {
            [resource, name] if !resource.is_empty() && !name.is_empty() => {
                Ok(NamedObject { resource: resource.to_lowercase(), name: name.into() })
            }
            _ => Err(format!(
                "`resource` takes a type and a name, such as `job/migrate`, not {text:?}"
            )),
        };
        self.reader.check(field.line(), object)
    }

    fn run(&mut self, field: Field) -> Option<Run> {
        let fields = self.reader.section(field, &RUN)?;
        let inputs = fields.get("inputs").map(|field| self.any_number(field, Self::path));
        let env = fields.get("env").map(|field| self.any_number(field, Self::variable));
        let command = self.reader.require(&fields, "command", field.line())?;
        let Content::List(nodes) = &command.node.content else {
            let text = "`command` takes a list of arguments, which no shell reads; for a shell, write `[sh, -c, ...]`";
            return self.reader.check(command.line(), Err(text.to_owned()));
        };
        // Here, `null` and `~` are arguments like any other.
        let mut words = nodes.iter().map(|node| Field { node, ..command });
        let Some(first) = words.next().filter(|first| first.node.text() != Some("")) else {
            return self.reader.check(command.line(), Err("`command` names no program".to_owned()));
        };
        let args = words.filter_map(|word| self.reader.argument(word)).collect();
        let program = match self.reader.text(Some(first))? {
            name if name.contains(std::path::is_separator) => Program::File(self.path(first)?),
            name => Program::InPath(name),
        };
        Some(Run { program, args, inputs, env: env.unwrap_or_default() })
    }

    fn variable(&mut self, field: Field) -> Option<String> {
        let name = self.reader.text(Some(field))?;
        if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Some(name);
        }
        let text =
            "`env` takes the names of variables, without `$` or a value, as in `env: [REGION]`";
        self.reader.check(field.line(), Err(text.to_owned()))
    }
}

fn is_url(field: Field) -> bool {
    field.node.text().is_some_and(|text| text.contains("://"))
}

/// Parses a condition as `kubectl wait --for` takes it.
fn condition(text: &str) -> Result<Condition, String> {
    let wrong = || {
        format!(
            "`for` cannot be {text:?}; write `condition=NAME`, `jsonpath={{.PATH}}=VALUE`, `create` or `delete`"
        )
    };
    match text.split_once('=') {
        None if text == "create" => Ok(Condition::Exists),
        None if text == "delete" => Ok(Condition::Gone),
        Some(("condition", rest)) => match rest.split_once('=').unwrap_or((rest, "True")) {
            ("", _) | (_, "") => Err(wrong()),
            (name, value) => Ok(Condition::Status { name: name.into(), value: value.into() }),
        },
        Some(("jsonpath", rest)) => {
            // People copy the shell's quotes along.
            let braced = rest.trim_start_matches(['\'', '"']).strip_prefix('{');
            let (path, rest) = braced.and_then(|rest| rest.split_once('}')).ok_or_else(wrong)?;
            let value = match rest.trim_start_matches(['\'', '"']) {
                "" => None,
                rest => Some(rest.strip_prefix('=').ok_or_else(wrong)?.to_owned()),
            };
            let query = format!("${}", path.trim_start_matches('$'));
            match jsonpath_rust::parser::parse_json_path(&query) {
                Ok(_) => Ok(Condition::Field { query, value }),
                Err(_) => Err(format!(
                    "{path:?} is no JSONPath; write a name that holds a dot as `['a.b']`"
                )),
            }
        }
        _ => Err(wrong()),
    }
}
