//! The user's patches: what each one targets, and applying it.

use json_patch::PatchOperation;
use semver::Version;
use serde_json::{Value, json};

use super::kind::{Kind, api_version};
use super::values::append;
use super::versions::V1BETA4;
use super::{args, fields};
use crate::base::error::{Hint, Result, WrapErr};
use crate::config::{KubeadmPatches, NodeSpec, patch, suggest};

#[derive(Clone, Debug)]
pub struct Patch {
    /// The patch's place in the config.
    pub origin: String,
    kind: String,
    /// The version that the patch names, or empty for any.
    api_version: String,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Merge(Value),
    Operations(Vec<PatchOperation>),
}

/// Returns the patches of the cluster or of one node, in the order in which they apply.
pub fn parse(patches: &KubeadmPatches, owner: Option<&NodeSpec>) -> Result<Vec<Patch>> {
    let owner = owner.map(|node| format!(" of {}", node.name)).unwrap_or_default();
    let mut parsed: Vec<Patch> = Vec::new();
    for (index, text) in patches.merge.iter().enumerate() {
        for mut body in patch::merge_documents(text)? {
            let [kind, api_version] =
                ["kind", "apiVersion"].map(|key| body[key].as_str().unwrap_or_default().to_owned());
            remove_header(&mut body);
            let origin = format!("kubeadmConfigPatches[{index}]{owner}");
            parsed.push(Patch { origin, kind, api_version, body: Body::Merge(body) });
        }
    }
    for (index, json) in patches.json.iter().enumerate() {
        let api_version = match json.group.as_str() {
            "" => json.version.clone(),
            group => format!("{group}/{}", json.version),
        };
        let body = Body::Operations(patch::operations(&json.patch)?);
        // kind needs a copy for each kubeadm version, and applies only one of them.
        let is_copy = parsed.iter().any(|other| {
            let same_target = other.kind == json.kind && other.target().is_ok();
            same_target && other.body == body && other.api_version != api_version
        });
        if !is_copy {
            let origin = format!("kubeadmConfigPatchesJSON6902[{index}]{owner}");
            parsed.push(Patch { origin, kind: json.kind.clone(), api_version, body });
        }
    }
    Ok(parsed)
}

/// Applies the patches that target `kind`, and adds to `notes` the fields that have no effect.
pub fn apply<'a>(
    kind: Kind,
    defaults: &Value,
    patches: impl IntoIterator<Item = &'a Patch>,
    version: &Version,
    notes: &mut Vec<String>,
) -> Result<Value> {
    let mut document = defaults.clone();
    let mut noted = Vec::new();
    for patch in patches.into_iter().filter(|patch| patch.targets(kind)) {
        // Unknown fields stay until the end, because a later operation may refer to them.
        let found = (patch.apply(kind, &mut document, version))
            .and_then(|()| fields::prune(kind, &mut document.clone(), version))
            .wrap_err_with(|| format!("cannot apply {} to {}", patch.origin, kind.name()))
            .hint(
                "without that patch, `create cluster --dry-run` shows the documents it changes",
            )?;
        let new = found.iter().filter(|note| !noted.contains(*note));
        notes.extend(new.map(|note| format!("{}: {note}", patch.origin)));
        noted = found;
    }
    args::drop_overridden(defaults, &mut document);
    fields::prune(kind, &mut document, version)?;
    Ok(document)
}

impl Patch {
    /// Returns the document that the patch is for, or why there is none.
    pub fn target(&self) -> Result<Kind, String> {
        let Some(kind) = Kind::ALL.into_iter().find(|kind| kind.name() == self.kind) else {
            let advice = suggest::advice(&self.kind, &Kind::ALL.map(Kind::name));
            return Err(match self.kind.as_str() {
                "" => format!("it has no `kind`; {advice}"),
                kind => format!("no document has the kind {kind:?}; {advice}"),
            });
        };
        if self.api_version.is_empty() || kind.api_versions().contains(&&*self.api_version) {
            return Ok(kind);
        }
        let found = &self.api_version;
        let known = kind.api_versions()[0];
        Err(format!("{} has no version {found:?}; use `{known}`, or name none", self.kind))
    }

    pub fn targets(&self, kind: Kind) -> bool {
        self.target() == Ok(kind)
    }

    /// Returns whether one of `others` makes the same change.
    pub fn is_among(&self, others: &[Patch]) -> bool {
        others.iter().any(|other| other.target() == self.target() && other.body == self.body)
    }

    fn apply(&self, kind: Kind, document: &mut Value, version: &Version) -> Result<()> {
        match &self.body {
            Body::Merge(body) => {
                let mut body = body.clone();
                args::to_maps(&mut body)?;
                merge(document, &body);
            }
            Body::Operations(operations) => {
                // kind's documents have this header while they are patched.
                document["kind"] = kind.name().into();
                document["apiVersion"] = api_version(kind, version).into();
                document["metadata"] = json!({ "name": "config" });
                for operation in operations {
                    self.shape_arguments(document, operation);
                    patch::apply(document, operation)?;
                    args::to_maps(document)?;
                }
                remove_header(document);
            }
        }
        Ok(())
    }

    /// Turns arguments into lists if the operation expects that. Its path tells more surely than
    /// the version that it names.
    fn shape_arguments(&self, document: &mut Value, operation: &PatchOperation) {
        let path = operation.path().as_str();
        let within = args::PLACES.iter().find_map(|at| path.strip_prefix(at)?.strip_prefix('/'));
        let as_list = match within.and_then(|rest| rest.split('/').next()) {
            Some(step) => step == "-" || step.parse::<usize>().is_ok(),
            None => self.api_version == V1BETA4,
        };
        for place in args::PLACES.into_iter().filter(|_| as_list) {
            if let Some(args) = document.pointer_mut(place) {
                args::to_list(args);
            }
        }
    }
}

fn remove_header(document: &mut Value) {
    if let Value::Object(fields) = document {
        fields.retain(|key, _| !["kind", "apiVersion", "metadata"].contains(&key.as_str()));
    }
}

/// Merges by RFC 7386, but appends `certSANs`. Keeps the order of keys, which becomes the order
/// of argument lists.
fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else { return target.clone_from(patch) };
    let mut fields = match target.take() {
        Value::Object(fields) => fields,
        _ => serde_json::Map::new(),
    };
    for (key, change) in changes {
        let field = fields.entry(key).or_insert(Value::Null);
        match change {
            Value::Null => _ = fields.shift_remove(key),
            Value::Array(names) if key == "certSANs" => append(field, names.iter().cloned()),
            _ => merge(field, change),
        }
    }
    *target = fields.into();
}
