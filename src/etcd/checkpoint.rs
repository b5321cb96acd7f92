//! A Raft snapshot at the end of a member's log, and a new log that begins there.
//!
//! A leader that still has its first entries sends those to a new member, in place of its database. After a
//! database has been rewritten, they no longer lead to it, and the two members would hold different data.
//! `saveWALAndSnap` in etcdutl's `snapshot/v3_snapshot.go` writes the same two files.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::wal;
use crate::base::error::{Result, WrapErr};
use crate::base::protobuf::{encode, encode_number};

pub struct Checkpoint {
    pub(super) term: u64,
    pub(super) index: u64,
    pub(super) members: Vec<Member>,
    /// The IDs of the members that have left, in hex.
    pub(super) removed: Vec<String>,
    pub(super) version: Option<String>,
}

/// A member as the database has it.
#[derive(Deserialize)]
pub(super) struct Member {
    pub id: u64,
    #[serde(default, rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[serde(default)]
    name: String,
    #[serde(default, rename = "clientURLs")]
    client_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    pub is_learner: bool,
}

impl Member {
    pub fn parse(record: &[u8]) -> Result<Self> {
        serde_json::from_slice(record).wrap_err("cannot read a member of etcd")
    }
}

impl Checkpoint {
    /// Returns the name and the content of the snapshot's file.
    pub fn snapshot(&self) -> (String, Vec<u8>) {
        let metadata = [
            encode(1, &self.configuration()),
            encode_number(2, self.index),
            encode_number(3, self.term),
        ];
        let snapshot =
            [encode(1, self.old_store().to_string().as_bytes()), encode(2, &metadata.concat())]
                .concat();
        let file =
            [encode_number(1, wal::crc32c(0, &snapshot).into()), encode(2, &snapshot)].concat();
        (format!("{:016x}-{:016x}.snap", self.term, self.index), file)
    }

    /// Returns the name and the content of the log's file, for the member whose log began with these bytes.
    pub fn log(&self, old: &[u8]) -> Result<(String, Vec<u8>)> {
        let position = [
            encode_number(1, self.index),
            encode_number(2, self.term),
            encode(3, &self.configuration()),
        ];
        let records = [
            (wal::CHECKSUM, Vec::new()),
            (wal::METADATA, wal::metadata(old)?),
            (wal::SNAPSHOT, [encode_number(1, 0), encode_number(2, 0)].concat()),
            (wal::STATE, [encode_number(1, self.term), encode_number(3, self.index)].concat()),
            (wal::SNAPSHOT, position.concat()),
        ];
        Ok((format!("{0:016x}-{0:016x}.wal", 0), wal::file(records)))
    }

    /// Returns Raft's lists of voters and learners.
    fn configuration(&self) -> Vec<u8> {
        self.members
            .iter()
            .flat_map(|member| encode_number(1 + u64::from(member.is_learner), member.id))
            .collect()
    }

    /// etcd 3.5 reads its members from a store in the format of version 2.
    fn old_store(&self) -> Value {
        let mut texts = BTreeMap::new();
        for Member { id, peer_urls, name, client_urls, is_learner } in &self.members {
            let raft = json!({"peerURLs": peer_urls, "isLearner": is_learner});
            texts.insert(format!("/0/members/{id:x}/raftAttributes"), raft.to_string());
            texts.insert(
                format!("/0/members/{id:x}/attributes"),
                json!({"name": name, "clientURLs": client_urls}).to_string(),
            );
        }
        texts.extend(
            self.removed.iter().map(|id| (format!("/0/removed_members/{id}"), String::new())),
        );
        texts.extend(self.version.clone().map(|version| ("/0/version".to_owned(), version)));
        let mut root = json!({"Path": "/", "Children": {"1": {"Path": "/1", "Children": {}}}});
        for (path, text) in texts {
            let mut node = &mut root;
            let mut own = String::new();
            for name in path.split('/').skip(1) {
                own = format!("{own}/{name}");
                node = &mut node["Children"][name];
                node["Path"] = own.as_str().into();
            }
            node["Value"] = text.into();
        }
        json!({"Root": root, "CurrentVersion": 2})
    }
}
