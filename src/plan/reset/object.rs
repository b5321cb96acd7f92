//! A built-in object as etcd has it. The field numbers are those of `generated.proto` in k8s.io/api.

use crate::base::protobuf::{self, encode, replace};
use crate::render::stored::{OBJECT, PROTOBUF};

// The parts of most objects.
pub(super) const METADATA: u64 = 1;
pub(super) const SPEC: u64 = 2;
pub(super) const STATUS: u64 = 3;

// The fields of the metadata.
pub(super) const UID: u64 = 5;
pub(super) const GENERATION: u64 = 7;
pub(super) const ANNOTATIONS: u64 = 12;
pub(super) const MANAGED_FIELDS: u64 = 17;

#[derive(Clone, Copy)]
pub struct Object<'a> {
    envelope: &'a [u8],
    body: &'a [u8],
}

/// The object that controls another.
pub(super) struct Owner<'a> {
    pub kind: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
}

impl<'a> Object<'a> {
    /// Returns `None` for an object that is in JSON, or encrypted.
    pub fn parse(value: &'a [u8]) -> Option<Self> {
        let envelope = value.strip_prefix(PROTOBUF)?;
        Some(Self { envelope, body: protobuf::first(envelope, &[OBJECT]) })
    }

    pub fn api_version(&self) -> &'a str {
        protobuf::text(self.envelope, &[1, 1])
    }

    pub fn generate_name(&self) -> &'a str {
        self.text(&[METADATA, 2])
    }

    pub(super) fn part(&self, number: u64) -> &'a [u8] {
        protobuf::first(self.body, &[number])
    }

    pub(super) fn all(&self, path: &[u64]) -> Vec<&'a [u8]> {
        protobuf::find(self.body, path)
    }

    pub(super) fn text(&self, path: &[u64]) -> &'a str {
        protobuf::text(self.body, path)
    }

    pub(super) fn texts(&self, path: &[u64]) -> impl Iterator<Item = &'a str> + use<'a> {
        self.all(path).into_iter().filter_map(|bytes| str::from_utf8(bytes).ok())
    }

    pub(super) fn uid(&self) -> &'a str {
        self.text(&[METADATA, UID])
    }

    pub(super) fn is_being_deleted(&self) -> bool {
        !self.all(&[METADATA, 9]).is_empty()
    }

    pub(super) fn label(&self, key: &str) -> Option<&'a str> {
        self.value_in(11, key)
    }

    pub(super) fn annotation(&self, key: &str) -> Option<&'a str> {
        self.value_in(ANNOTATIONS, key)
    }

    fn value_in(&self, map: u64, key: &str) -> Option<&'a str> {
        let entry = self.all(&[METADATA, map]).into_iter().find(|entry| name_of(entry) == key)?;
        Some(protobuf::text(entry, &[2]))
    }

    pub(super) fn controller(&self) -> Option<Owner<'a>> {
        let mut owners = self.all(&[METADATA, 13]).into_iter();
        let owner = owners.find(|owner| protobuf::integer(owner, 6) == 1)?;
        let text = |number| protobuf::text(owner, &[number]);
        Some(Owner { kind: text(1), name: text(3), uid: text(4) })
    }

    /// Returns the value that this object has with these parts.
    pub(super) fn with(&self, metadata: &[u8], spec: &[u8], status: &[u8]) -> Vec<u8> {
        let mut body = self.body.to_vec();
        for (number, part) in [(METADATA, metadata), (SPEC, spec), (STATUS, status)] {
            if !part.is_empty() || !self.all(&[number]).is_empty() {
                body = replace(&body, number, &encode(number, part));
            }
        }
        [PROTOBUF, &replace(self.envelope, OBJECT, &encode(OBJECT, &body))].concat()
    }
}

/// Returns the key of a map's entry or of a taint, the type of a condition, or the name of a manager.
pub(super) fn name_of(entry: &[u8]) -> &str {
    protobuf::text(entry, &[1])
}

/// Returns `saved`, with `live`'s entries in the place of those of this field that are `is_live`.
pub(super) fn mix(
    saved: &[u8],
    live: &[u8],
    number: u64,
    is_live: impl Fn(&str) -> bool,
) -> Vec<u8> {
    let from_saved = protobuf::select(saved, number, |entry| !is_live(name_of(entry)));
    let from_live = protobuf::select(live, number, |entry| is_live(name_of(entry)));
    replace(saved, number, &[from_saved, from_live].concat())
}
