//! etcd's keys and values, over gRPC.
//!
//! The field numbers are those of `etcdserverpb/rpc.proto` and `mvccpb/kv.proto` in go.etcd.io/etcd/api.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use http::HeaderMap;
use http_body_util::BodyExt;

use crate::base::deadline;
use crate::base::error::{Result, WrapErr, bail, eyre};
use crate::base::protobuf::{self, Message, encode, encode_number};
use crate::base::wait::{self, Check};
use crate::kube::Session;

/// etcd takes at most 128 operations and 1.5 MiB in one request.
const BATCH_KEYS: usize = 100;
const BATCH_BYTES: usize = 512 << 10;
/// gRPC's status during an election, and for too many requests at once.
const TRANSIENT: [&str; 2] = ["14", "8"];

pub struct Kv(pub(super) Session);

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub key: String,
    /// The revision of its last change.
    pub revision: u64,
    pub value: Vec<u8>,
}

/// A change that is made only if nobody has changed the key since it was read.
#[derive(Clone, Debug, PartialEq)]
pub struct Write {
    pub key: String,
    /// The revision of the key's last change, or zero if it must not exist.
    pub revision: u64,
    /// `None` deletes the key.
    pub value: Option<Vec<u8>>,
}

fn entry(message: &[u8]) -> Option<Entry> {
    let message = Message::parse(message)?;
    let key = String::from_utf8_lossy(message.bytes(1)).into_owned();
    Some(Entry { key, revision: message.integer(3), value: message.bytes(5).into() })
}

/// Returns what an event has deleted, with the last revision at which that existed.
fn before_deletion(event: &[u8]) -> Option<Entry> {
    let Entry { key, revision, .. } = entry(protobuf::first(event, &[2]))?;
    Some(Entry {
        key,
        revision: revision.saturating_sub(1),
        ..entry(protobuf::first(event, &[3]))?
    })
}

/// Returns the first key after all that begin with `prefix`, whose last byte must be ASCII.
fn after(prefix: &str) -> Vec<u8> {
    let mut end = Vec::from(prefix);
    end.last_mut().into_iter().for_each(|last| *last += 1);
    end
}

fn span(from: &[u8], to: &[u8]) -> Vec<u8> {
    [encode(1, from), encode(2, to)].concat()
}

fn get(range: &[u8]) -> Vec<u8> {
    encode(2, &encode(1, range))
}

fn put(key: &str, value: &[u8]) -> Vec<u8> {
    encode(2, &encode(2, &span(key.as_bytes(), value)))
}

fn delete(from: &[u8], to: &[u8]) -> Vec<u8> {
    encode(2, &encode(3, &span(from, to)))
}

fn revision_of(answer: &[u8]) -> u64 {
    protobuf::integer(protobuf::first(answer, &[1]), 3)
}

fn entries_in(answer: &[u8]) -> Vec<Entry> {
    protobuf::find(answer, &[3, 1, 2]).into_iter().filter_map(entry).collect()
}

impl Kv {
    /// Returns the current revision, and all keys with these prefixes. Only `valued` comes with its value.
    pub async fn list(&self, prefixes: &[&str], valued: &str) -> Result<(u64, Vec<Entry>)> {
        let keys = |prefix: &&str| {
            get(&[span(prefix.as_bytes(), &after(prefix)), encode_number(8, 1)].concat())
        };
        let request: Vec<_> =
            prefixes.iter().flat_map(keys).chain(get(&encode(1, valued.as_bytes()))).collect();
        let answer = self.call("Txn", &request).await?;
        Ok((revision_of(&answer), entries_in(&answer)))
    }

    /// Returns those of the keys that existed at this revision.
    pub async fn read(&self, keys: &[String], revision: u64) -> Result<Vec<Entry>> {
        let one =
            |key: &String| get(&[encode(1, key.as_bytes()), encode_number(4, revision)].concat());
        let batch = async |keys: &[String]| {
            let request: Vec<_> = keys.iter().flat_map(one).collect();
            self.call("Txn", &request).await.map(|answer| entries_in(&answer))
        };
        stream::iter(keys.chunks(BATCH_KEYS)).map(batch).buffered(4).try_concat().await
    }

    /// Makes a change in a revision of its own, and returns that. Returns `None` if the key has changed.
    pub async fn write(&self, Write { key, revision, value }: &Write) -> Result<Option<u64>> {
        let unchanged =
            [encode_number(2, 2), encode(3, key.as_bytes()), encode_number(6, *revision)];
        let change =
            value.as_ref().map_or_else(|| delete(key.as_bytes(), &[]), |value| put(key, value));
        let answer = self.call("Txn", &[encode(1, &unchanged.concat()), change].concat()).await?;
        Ok((protobuf::integer(&answer, 2) == 1).then(|| revision_of(&answer)))
    }

    /// Writes all of these, whatever is there, and many in one revision.
    pub async fn put_all(
        &self,
        entries: impl Iterator<Item = Result<(String, Vec<u8>)>>,
    ) -> Result<()> {
        let mut puts = entries.map(|entry| entry.map(|(key, value)| put(&key, &value))).peekable();
        let mut next_batch = || {
            let mut batch = Vec::new();
            for _ in 0..BATCH_KEYS {
                let size = |next: &Result<Vec<u8>>| next.as_ref().map_or(0, Vec::len);
                let fits = |next: &_| batch.is_empty() || batch.len() + size(next) <= BATCH_BYTES;
                let Some(put) = puts.next_if(fits) else { break };
                batch.extend(put?);
            }
            Ok((!batch.is_empty()).then_some(batch))
        };
        let batches = stream::iter(std::iter::from_fn(|| next_batch().transpose()));
        batches
            .try_for_each_concurrent(4, async |batch| self.call("Txn", &batch).await.map(drop))
            .await
    }

    /// Deletes the keys that begin with `prefix`, except those that begin with `kept`.
    pub async fn delete_except(&self, prefix: &str, kept: &str) -> Result<()> {
        let request =
            [delete(prefix.as_bytes(), kept.as_bytes()), delete(&after(kept), &after(prefix))];
        self.call("Txn", &request.concat()).await.map(drop)
    }

    /// Lets etcd forget what was overwritten before this revision.
    pub async fn compact(&self, revision: u64) -> Result<()> {
        match self.call("Compact", &encode_number(1, revision)).await {
            Err(error) if !error.to_string().contains("has been compacted") => Err(error),
            _ => Ok(()),
        }
    }

    /// Returns the last state of each key that was deleted after `revision`, as far as etcd remembers.
    /// It writes and deletes `marker`, to know when it has seen them all.
    pub async fn deleted_since(&self, mut revision: u64, marker: &str) -> Result<Vec<Entry>> {
        self.call("Txn", &put(marker, &[])).await?;
        self.call("Txn", &delete(marker.as_bytes(), &[])).await?;
        let mut deleted = Vec::new();
        'watch: loop {
            let only_deletions =
                [encode_number(3, revision + 1), encode_number(5, 0), encode_number(6, 1)];
            let request = encode(1, &[span(&[0], &[0]), only_deletions.concat()].concat());
            let mut body = self.0.call("etcdserverpb.Watch/Watch", &request).await?.into_body();
            let mut received = Vec::new();
            while let Some(frame) = body.frame().await {
                received.extend(frame?.into_data().unwrap_or_default());
                while let Some((answer, rest)) = protobuf::unframe(&received) {
                    if let compacted @ 1.. = protobuf::integer(answer, 5) {
                        revision = compacted;
                        continue 'watch;
                    }
                    deleted.extend(
                        protobuf::find(answer, &[11]).into_iter().filter_map(before_deletion),
                    );
                    if deleted.last().is_some_and(|last: &Entry| last.key == marker) {
                        return Ok(deleted);
                    }
                    received = rest.into();
                }
            }
            bail!("etcd has ended the watch");
        }
    }

    /// Outlasts an election. Every request here can be repeated.
    async fn call(&self, method: &str, request: &[u8]) -> Result<Vec<u8>> {
        let method = format!("etcdserverpb.KV/{method}");
        let attempt = async || {
            let (head, body) = self.0.call(&method, request).await?.into_parts();
            let body = body.collect().await.wrap_err("lost the connection to etcd")?;
            let (status, said) = status(body.trailers().unwrap_or(&head.headers));
            match status.as_str() {
                "0" => {}
                other if TRANSIENT.contains(&other) => return Ok(Check::NotYet(said)),
                _ => bail!("{said}"),
            }
            let bytes = body.to_bytes();
            let (answer, _) =
                protobuf::unframe(&bytes).ok_or_else(|| eyre!("etcd's answer is cut short"))?;
            Ok(Check::Done(answer.into()))
        };
        wait::until("etcd", deadline::secs(120), Duration::from_millis(100), attempt).await
    }
}

fn status(headers: &HeaderMap) -> (String, String) {
    let header = |name| {
        headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
    };
    (
        header("grpc-status").unwrap_or_default(),
        header("grpc-message").unwrap_or("etcd has refused".into()),
    )
}
