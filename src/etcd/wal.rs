//! A member's write-ahead log. A write is there before etcd acknowledges it, and in the database later.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};

use super::bolt::little_endian;
use crate::base::error::{Result, eyre};
use crate::base::protobuf::{self, Message, encode, encode_number};

// The kinds of record.
pub(super) const METADATA: u64 = 1;
const ENTRY: u64 = 2;
pub(super) const STATE: u64 = 3;
pub(super) const CHECKSUM: u64 = 4;
pub(super) const SNAPSHOT: u64 = 5;

/// The kind of entry that holds a request, and no change of members.
const NORMAL: u64 = 0;
/// The largest record that is read, far more than etcd takes in one request.
const MAX_RECORD: u64 = 1 << 28;

/// The entries that a database lacks.
#[derive(Default)]
pub(super) struct Tail {
    /// Each entry's term and request, by index. The request is empty if it does not affect keys.
    pub entries: BTreeMap<u64, (u64, Vec<u8>)>,
    /// The term of the log's last entry, whether or not the database has that.
    pub term: u64,
}

impl Tail {
    /// Adds the entries after `applied` from one file. The files have to come in order.
    pub fn read(&mut self, mut file: impl Read, applied: u64) -> Result<()> {
        let mut previous_sum = 0;
        while let Some(bytes) = next_record(&mut file)? {
            let Some(record) = Message::parse(&bytes) else { break };
            let sum = std::mem::replace(&mut previous_sum, record.integer(2));
            if record.integer(1) != ENTRY {
                continue;
            }
            let Some(entry) = Message::parse(record.bytes(3)) else { break };
            let [kind, term, index] = [1, 2, 3].map(|number| entry.integer(number));
            // A record that was half written is the last, and nobody was told that it is there.
            if index > applied && u64::from(crc32c(sum as u32, record.bytes(3))) != previous_sum {
                break;
            }
            // A new leader's entries replace those that an earlier one never got agreed.
            self.entries.split_off(&index);
            self.term = self.term.max(term);
            if index > applied {
                let request = if kind == NORMAL { entry.bytes(4) } else { &[] };
                self.entries.insert(index, (term, request.into()));
            }
        }
        Ok(())
    }
}

/// Returns the record that names the member and its cluster, from the start of any of its files.
pub(super) fn metadata(mut file: impl Read) -> Result<Vec<u8>> {
    while let Some(record) = next_record(&mut file)? {
        if protobuf::integer(&record, 1) == METADATA {
            return Ok(protobuf::first(&record, &[3]).into());
        }
    }
    Err(eyre!("etcd's log does not name its member"))
}

/// Returns a file with records of these kinds and contents.
pub(super) fn file(records: impl IntoIterator<Item = (u64, Vec<u8>)>) -> Vec<u8> {
    let mut file = Vec::new();
    let mut sum = 0;
    for (kind, content) in records {
        sum = crc32c(sum, &content);
        let record =
            [encode_number(1, kind), encode_number(2, sum.into()), encode(3, &content)].concat();
        let padding = record.len().next_multiple_of(8) - record.len();
        let mark = if padding == 0 { 0 } else { 0x80 | padding as u64 };
        file.extend((record.len() as u64 | mark << 56).to_le_bytes());
        file.extend([record, vec![0; padding]].concat());
    }
    file
}

/// Returns `None` at the end of the file, and at the zeros that fill the rest of it.
fn next_record(file: &mut impl Read) -> Result<Option<Vec<u8>>> {
    let mut take = |count: u64| {
        let mut bytes = vec![0; usize::try_from(count)?];
        match file.read_exact(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Result::<_>::Ok(None),
            read => Ok(read.map(|()| Some(bytes))?),
        }
    };
    let Some(frame) = take(8)? else { return Ok(None) };
    let length = little_endian(&frame[..7]);
    if length == 0 || length > MAX_RECORD {
        return Ok(None);
    }
    let record = take(length)?;
    // Records are padded to eight bytes.
    take(u64::from(frame[7] & 7))?;
    Ok(record)
}

/// Continues the checksum from the `sum` of all earlier records.
pub(super) fn crc32c(sum: u32, bytes: &[u8]) -> u32 {
    let shift = |sum: u32, _| (sum >> 1) ^ ((sum & 1) * 0x82F6_3B78);
    !bytes.iter().fold(!sum, |sum, byte| (0..8).fold(sum ^ u32::from(*byte), shift))
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// Returns a file with these terms, indexes and requests.
    pub fn log(entries: &[(u64, u64, Vec<u8>)]) -> Vec<u8> {
        let entry = |(term, index, request): &(u64, u64, Vec<u8>)| {
            (
                ENTRY,
                [encode_number(2, *term), encode_number(3, *index), encode(4, request)].concat(),
            )
        };
        file(entries.iter().map(entry))
    }

    #[test]
    fn replaced_entries_and_a_torn_end_are_left_out() {
        assert_eq!(crc32c(0, b"123456789"), 0xE306_9283);
        let entries = [(1, 1, "a"), (1, 2, "b"), (1, 3, "c"), (1, 4, "d"), (2, 3, "e")];
        let mut entries = Vec::from(entries.map(|(term, index, text)| (term, index, text.into())));
        entries.push((2, 4, vec![1; 99]));
        let mut file = log(&entries);
        let end = file.len();
        file[end - 20..].fill(0);
        let mut tail = Tail::default();
        tail.read(file.as_slice(), 1).unwrap();
        assert_eq!(tail.entries, [(2, (1, b"b".to_vec())), (3, (2, b"e".to_vec()))].into());
    }
}
