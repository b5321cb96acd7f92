//! The keys and values that a member's files hold: those of its database, and the later ones in its log.
//!
//! Only a running etcd could read them otherwise, and that would call the peers that the files name.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::{Bound, Range};
use std::path::Path;

use super::bolt::{Pair, Reader, Writer};
use super::checkpoint::{Checkpoint, Member};
use super::wal::Tail;
use crate::base::error::{Result, WrapErr, bail, ensure, eyre};
use crate::base::protobuf::{Message, encode, encode_number};
use crate::kube::StaticPod;

// Buckets.
const KEYS: &[u8] = b"key";
const META: &[u8] = b"meta";
const LEASES: &[u8] = b"lease";
// Keys of the bucket `meta`.
const APPLIED: &[u8] = b"consistent_index";
const TERM: &[u8] = b"term";
const COMPACTED: [&[u8]; 2] = [b"finishedCompactRev", b"scheduledCompactRev"];
/// A key of the bucket `key` is a revision of this length. A deletion's key has a mark after it.
const REVISION_BYTES: usize = 17;

/// The directories in which a member keeps its files.
pub struct Directories {
    pub data: String,
    pub log: String,
}

impl Directories {
    /// Reads the directories from etcd's manifest. Without one, returns kubeadm's defaults.
    pub fn of(pod: Option<&StaticPod>) -> Self {
        let flag = |name| Some(pod?.flag(name)?.trim_end_matches('/').to_owned());
        let data = flag("data-dir").unwrap_or_else(|| "/var/lib/etcd".to_owned());
        Self { log: flag("wal-dir").unwrap_or_else(|| format!("{data}/member/wal")), data }
    }

    pub fn snapshots(&self) -> String {
        format!("{}/member/snap", self.data)
    }

    pub fn database(&self) -> String {
        format!("{}/db", self.snapshots())
    }
}

pub struct Database {
    file: Reader,
    /// The latest record of each key.
    records: BTreeMap<String, Record>,
    /// All buckets but that of the keys. They are small.
    buckets: BTreeMap<Vec<u8>, BTreeMap<Vec<u8>, Vec<u8>>>,
    revision: u64,
    /// The term and index of the last entry in the member's log.
    position: (u64, u64),
}

struct Record {
    value: Stored,
    created: u64,
    modified: u64,
    version: u64,
    lease: u64,
}

enum Stored {
    /// The place of a `mvccpb.KeyValue`. Values stay on disk until they are asked for.
    InFile(Range<u64>),
    Logged(Vec<u8>),
}

fn message(bytes: &[u8]) -> Result<Message<'_>> {
    Message::parse(bytes).ok_or_else(|| eyre!("a record is malformed"))
}

/// Returns the number that begins a revision, an index or a term.
fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).fold(0, |value, byte| value << 8 | u64::from(*byte))
}

fn revision_key(revision: u64) -> Vec<u8> {
    [&revision.to_be_bytes()[..], b"_", &[0; 8]].concat()
}

impl Database {
    /// Reads a database that has no log.
    pub fn open(file: File) -> Result<Self> {
        Self::index(file).wrap_err("cannot read etcd's database")
    }

    /// Reads a tar archive of a member's database and then its log, whose files are in order.
    /// Returns `None` if it has no database, or one from which its log does not go on.
    pub fn from_archive(tar: File) -> Result<Option<Self>> {
        let mut found: Option<Self> = None;
        let mut tail = Tail::default();
        for entry in tar::Archive::new(BufReader::new(tar)).entries_with_seek()? {
            let mut entry = entry?;
            let path = entry.path()?.into_owned();
            if path.ends_with("snap/db") && entry.size() > 0 {
                found = Some(Self::open(spooled(&mut entry)?)?);
            } else if let Some(database) = found.as_ref().filter(|_| is_log(&path)) {
                tail.read(entry, database.position.1).wrap_err("cannot read etcd's log")?;
            }
        }
        let Some(mut database) = found else { return Ok(None) };
        let goes_on = database.replay(tail).wrap_err("cannot read etcd's log")?;
        Ok(goes_on.then_some(database))
    }

    /// Returns the member whose log is furthest ahead. As in Raft, it has every acknowledged write.
    pub fn furthest(members: impl IntoIterator<Item = Self>) -> Option<Self> {
        members.into_iter().max_by_key(|member| member.position)
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Returns the records of the bucket `members`, which are JSON.
    pub fn members(&self) -> Vec<Vec<u8>> {
        self.buckets.get(&b"members"[..]).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    /// Returns the checkpoint from which members go on with the rewritten database. `voters` are the hosts of
    /// members that have finished joining, whose promotion etcd before 3.5.20 does not note here.
    pub fn checkpoint(&self, voters: &[&str]) -> Result<Checkpoint> {
        let text = |bytes: &Vec<u8>| String::from_utf8_lossy(bytes).into_owned();
        let mut members = self
            .members()
            .iter()
            .map(|record| Member::parse(record))
            .collect::<Result<Vec<_>>>()?;
        for member in &mut members {
            let is_at = |host: &&str| {
                member.peer_urls.iter().any(|url| url.contains(&format!("//{host}:")))
            };
            member.is_learner &= !voters.iter().any(is_at);
        }
        ensure!(!members.is_empty(), "etcd's database lists no member");
        let (term, index) = self.position;
        let removed = self
            .buckets
            .get(&b"members_removed"[..])
            .into_iter()
            .flat_map(BTreeMap::keys)
            .map(text);
        let version =
            self.buckets.get(&b"cluster"[..]).and_then(|bucket| bucket.get(&b"clusterVersion"[..]));
        Ok(Checkpoint {
            term,
            index,
            members,
            removed: removed.collect(),
            version: version.map(text),
        })
    }

    /// Returns all keys in order, with their values.
    pub fn entries(&self) -> impl Iterator<Item = Result<(&str, Vec<u8>)>> {
        self.entries_below("")
    }

    /// Returns the entries whose keys begin with `prefix`.
    pub fn entries_below(&self, prefix: &str) -> impl Iterator<Item = Result<(&str, Vec<u8>)>> {
        let wanted = self.records.iter().filter(move |(key, _)| key.starts_with(prefix));
        wanted.map(|(key, record)| Ok((key.as_str(), self.value(record)?)))
    }

    /// Writes a database in which each key has a new revision above `floor`, and all earlier ones are
    /// compacted away. `change` gives a key's value, or None to leave it out.
    ///
    /// It counts the whole log as applied, and goes with the `checkpoint`.
    pub fn rewrite(
        &self,
        floor: u64,
        change: impl Fn(&str, Vec<u8>) -> Result<Option<Vec<u8>>>,
    ) -> Result<File> {
        let mut writer = Writer::new(tempfile::tempfile()?, self.file.page_size)?;
        let mut records = Vec::from_iter(&self.records);
        records.sort_by_key(|(_, record)| record.modified);
        let renumber = |((key, record), revision): ((&String, &Record), u64)| {
            let Some(value) = change(key, self.value(record)?)? else { return Ok(None) };
            let fields = [
                encode(1, key.as_bytes()),
                encode_number(2, revision),
                encode_number(3, revision),
                encode_number(4, record.version),
                encode(5, &value),
                encode_number(6, record.lease),
            ];
            Result::<Option<Pair>>::Ok(Some((revision_key(revision), fields.concat())))
        };
        let renumbered = records.into_iter().zip(floor + 1..).map(renumber);
        writer.bucket(KEYS, renumbered.filter_map(Result::transpose))?;

        let mut buckets = self.buckets.clone();
        let meta = buckets.entry(META.into()).or_default();
        meta.extend(COMPACTED.map(|key| (key.into(), revision_key(floor))));
        meta.insert(TERM.into(), self.position.0.to_be_bytes().into());
        meta.insert(APPLIED.into(), self.position.1.to_be_bytes().into());
        for (name, pairs) in buckets {
            writer.bucket(&name, pairs.into_iter().map(Ok))?;
        }
        writer.finish()
    }

    fn index(file: File) -> Result<Self> {
        let file = Reader::open(file)?;
        let mut buckets = BTreeMap::from_iter(file.buckets()?);
        let mut records = BTreeMap::new();
        let mut revision = 1;
        for (at, place) in buckets.remove(KEYS).ok_or_else(|| eyre!("it holds no keys"))? {
            revision = big_endian(&at);
            let bytes = file.read(&place)?;
            let fields = message(&bytes)?;
            let key = String::from_utf8(fields.bytes(1).into())?;
            let [created, modified, version, lease] = [2, 3, 4, 6].map(|n| fields.integer(n));
            let record = Record { value: Stored::InFile(place), created, modified, version, lease };
            // etcdutl marks a revision with a record that has no key.
            if at.len() > REVISION_BYTES || key.is_empty() {
                records.remove(&key);
            } else {
                records.insert(key, record);
            }
        }
        let mut small = BTreeMap::new();
        for (name, places) in buckets {
            let pairs = places.into_iter().map(|(key, place)| Ok((key, file.read(&place)?)));
            small.insert(name, pairs.collect::<Result<BTreeMap<_, _>>>()?);
        }
        let meta = |key: &[u8]| small.get(META)?.get(key).map(|value| big_endian(value));
        let revision = COMPACTED.into_iter().filter_map(meta).fold(revision, u64::max);
        let position = (meta(TERM).unwrap_or(0), meta(APPLIED).unwrap_or(0));
        Ok(Self { file, records, buckets: small, revision, position })
    }

    fn value(&self, record: &Record) -> Result<Vec<u8>> {
        match &record.value {
            Stored::InFile(place) => Ok(message(&self.file.read(place)?)?.bytes(5).into()),
            Stored::Logged(value) => Ok(value.clone()),
        }
    }

    /// Does what etcd would do at its next start. Returns false if entries are missing in between.
    fn replay(&mut self, tail: Tail) -> Result<bool> {
        self.position.0 = self.position.0.max(tail.term);
        for (index, (term, request)) in tail.entries {
            if index != self.position.1 + 1 {
                return Ok(false);
            }
            self.position = (term, index);
            // All that one request changes has one revision.
            self.revision += u64::from(self.perform(&message(&request)?)?);
        }
        Ok(true)
    }

    /// Carries out an `InternalRaftRequest`. Like the methods below, it returns whether a key has
    /// changed.
    fn perform(&mut self, request: &Message<'_>) -> Result<bool> {
        // Members announce themselves by requests of etcd's version 2, whose other fields differ.
        if !request.bytes(2).is_empty() {
            return Ok(false);
        }
        for grant in request.all(8) {
            let [seconds, id] = message(grant).map(|grant| [1, 2].map(|n| grant.integer(n)))?;
            let lease = [encode_number(1, id), encode_number(2, seconds)].concat();
            self.buckets.entry(LEASES.into()).or_default().insert(id.to_be_bytes().into(), lease);
        }
        if let Some(revocation) = request.all(9).next() {
            let id = message(revocation)?.integer(1);
            self.buckets.entry(LEASES.into()).or_default().remove(&id.to_be_bytes()[..]);
            let before = self.records.len();
            self.records.retain(|_, record| id == 0 || record.lease != id);
            return Ok(self.records.len() < before);
        }
        self.operate(request, [4, 5, 6])
    }

    /// Applies one operation. `numbers` are its field numbers for a put, a deletion and a
    /// transaction.
    fn operate(&mut self, request: &Message<'_>, numbers: [u64; 3]) -> Result<bool> {
        match numbers.map(|number| request.all(number).next()) {
            [Some(put), ..] => self.put(&message(put)?),
            [_, Some(deletion), _] => self.delete(&message(deletion)?),
            [.., Some(transaction)] => self.transact(&message(transaction)?),
            _ => Ok(false),
        }
    }

    fn put(&mut self, request: &Message<'_>) -> Result<bool> {
        let key = String::from_utf8(request.bytes(1).into())?;
        let modified = self.revision + 1;
        let old = self.records.get(&key);
        let record = Record {
            value: Stored::Logged(request.bytes(2).into()),
            created: old.map_or(modified, |old| old.created),
            modified,
            version: old.map_or(0, |old| old.version) + 1,
            lease: request.integer(3),
        };
        self.records.insert(key, record);
        Ok(true)
    }

    fn delete(&mut self, request: &Message<'_>) -> Result<bool> {
        let start = std::str::from_utf8(request.bytes(1))?;
        let is_covered = |key: &&String| match request.bytes(2) {
            [] => *key == start,
            [0] => true,
            end => key.as_bytes() < end,
        };
        let onwards = self.records.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        let keys: Vec<_> = onwards.map(|(key, _)| key).take_while(is_covered).cloned().collect();
        for key in &keys {
            self.records.remove(key);
        }
        Ok(!keys.is_empty())
    }

    fn transact(&mut self, request: &Message<'_>) -> Result<bool> {
        let mut holds = true;
        for comparison in request.all(1) {
            holds &= self.compare(&message(comparison)?)?;
        }
        let mut has_changed = false;
        for operation in request.all(if holds { 2 } else { 3 }) {
            has_changed |= self.operate(&message(operation)?, [2, 3, 4])?;
        }
        Ok(has_changed)
    }

    fn compare(&self, comparison: &Message<'_>) -> Result<bool> {
        ensure!(comparison.bytes(64).is_empty(), "a transaction compares a range of keys");
        let record = self.records.get(std::str::from_utf8(comparison.bytes(3))?);
        let with =
            |own: fn(&Record) -> u64, field| record.map_or(0, own).cmp(&comparison.integer(field));
        let order = match (comparison.integer(2), record) {
            (0, _) => with(|record| record.version, 4),
            (1, _) => with(|record| record.created, 5),
            (2, _) => with(|record| record.modified, 6),
            (3, Some(record)) => self.value(record)?.as_slice().cmp(comparison.bytes(7)),
            (3, None) => return Ok(false),
            (4, _) => with(|record| record.lease, 8),
            (other, _) => bail!("a transaction compares the unknown target {other}"),
        };
        Ok(match comparison.integer(1) {
            0 => order.is_eq(),
            1 => order.is_gt(),
            2 => order.is_lt(),
            _ => order.is_ne(),
        })
    }
}

fn is_log(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "wal")
}

fn spooled(content: &mut impl Read) -> Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(content, &mut file)?;
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::wal::tests::log;

    /// Encodes a write as the API server makes it: only if the key was last changed at `expected`.
    fn update(key: &str, expected: u64, value: Option<&str>) -> Vec<u8> {
        let comparison =
            [encode_number(2, 2), encode(3, key.as_bytes()), encode_number(6, expected)].concat();
        let key = encode(1, key.as_bytes());
        let operation = match value {
            Some(value) => encode(2, &[key, encode(2, value.as_bytes())].concat()),
            None => encode(3, &key),
        };
        encode(6, &[encode(1, &comparison), encode(2, &operation)].concat())
    }

    /// Returns an empty database with these requests in its log, from the index `first` on.
    fn replayed(first: u64, requests: Vec<Vec<u8>>) -> Option<Database> {
        let mut writer = Writer::new(tempfile::tempfile().unwrap(), 4096).unwrap();
        writer.bucket(KEYS, std::iter::empty()).unwrap();
        let mut database = Database::open(writer.finish().unwrap()).unwrap();
        let entries: Vec<_> =
            (first..).zip(requests).map(|(at, request)| (1, at, request)).collect();
        let mut tail = Tail::default();
        tail.read(log(&entries).as_slice(), 0).unwrap();
        database.replay(tail).unwrap().then_some(database)
    }

    fn contents(database: &Database) -> Vec<String> {
        let show = |(key, value)| format!("{key}={}", String::from_utf8(value).unwrap());
        database.entries().map(Result::unwrap).map(show).collect()
    }

    #[test]
    fn writes_that_only_the_log_has_count_unless_etcd_refused_them() {
        let requests = vec![
            update("a", 0, Some("first")),
            update("a", 0, Some("refused")),
            update("b", 0, Some("deleted")),
            update("a", 2, Some("second")),
            update("b", 3, None),
        ];
        let database = replayed(1, requests.clone()).unwrap();
        assert_eq!((contents(&database), database.revision()), (vec!["a=second".to_owned()], 5));
        assert!(replayed(2, requests).is_none());
    }

    #[test]
    fn a_rewritten_database_has_only_later_revisions_in_the_same_order() {
        let old = replayed(1, vec![update("b", 0, Some("1")), update("a", 0, Some("2"))]).unwrap();
        let new = Database::open(old.rewrite(900, |_, value| Ok(Some(value))).unwrap()).unwrap();
        assert_eq!(contents(&new), contents(&old));
        assert_eq!(["b", "a"].map(|key| new.records[key].modified), [901, 902]);
        assert_eq!(new.buckets[META][COMPACTED[0]], revision_key(900));
        assert_eq!(new.position, (1, 2));
    }
}
