//! The fields that hold patches for kubeadm and containerd.

use super::reader::{Field, Fields, Reader, Section};
use crate::base::yaml::tree::{Content, Documents, Fault, Style};
use crate::config::spec::patch::{merge_documents, operations, toml_document};
use crate::config::spec::{ContainerdPatches, JsonPatch, KubeadmPatches};

pub const JSON_PATCH: Section = Section {
    place: "in an item of `kubeadmConfigPatchesJSON6902`",
    fields: &["kind", "group", "version", "patch"],
    extras: &[],
};

pub fn read_kubeadm(reader: &mut Reader, fields: &Fields) -> KubeadmPatches {
    let merge = read_list(reader, fields.get("kubeadmConfigPatches"), merge_documents);
    let items = reader.list(fields.get("kubeadmConfigPatchesJSON6902"));
    let json = items.into_iter().filter_map(|item| read_json_patch(reader, item)).collect();
    KubeadmPatches { merge, json }
}

pub fn read_containerd(reader: &mut Reader, fields: &Fields) -> ContainerdPatches {
    ContainerdPatches {
        merge: read_list(reader, fields.get("containerdConfigPatches"), toml_document),
        json: read_list(reader, fields.get("containerdConfigPatchesJSON6902"), operations),
    }
}

fn read_json_patch(reader: &mut Reader, item: Field) -> Option<JsonPatch> {
    let fields = reader.section(item, &JSON_PATCH)?;
    let [group, version, kind] =
        ["group", "version", "kind"].map(|name| reader.text(fields.get(name)).unwrap_or_default());
    let field = reader.require(&fields, "patch", item.line())?;
    Some(JsonPatch { group, version, kind, patch: read_text(reader, field, operations)? })
}

type Syntax<T> = fn(&str) -> Result<T, Fault>;

fn read_list<T>(reader: &mut Reader, field: Option<Field>, syntax: Syntax<T>) -> Vec<String> {
    reader.list(field).into_iter().filter_map(|item| read_text(reader, item, syntax)).collect()
}

fn read_text<T>(reader: &mut Reader, field: Field, syntax: Syntax<T>) -> Option<String> {
    let text = reader.block(field)?;
    // Only a `|` block keeps its lines, and it starts at the first one that is not blank.
    let blank = text.chars().take_while(|c| *c == '\n').count();
    let last = text.lines().count();
    let file_line = |fault: &Fault| match field.node.content {
        Content::Scalar(_, Style::Literal) => {
            field.line() + fault.line.min(last).saturating_sub(blank + 1)
        }
        _ => field.line(),
    };
    if let Err(fault) = syntax(&text) {
        reader.fault(file_line(&fault), format!("in this patch: {}", fault.message));
    } else if field.name != "containerdConfigPatches" {
        let mut documents = Documents::new(&text);
        while let Ok(Some(_)) = documents.read() {}
        for fault in documents.duplicates {
            reader.warn(file_line(&fault), format!("{}; only the last counts", fault.message));
        }
    }
    Some(text)
}
