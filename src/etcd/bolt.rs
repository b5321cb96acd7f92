//! The file of a bbolt B+tree whose buckets hold no buckets, as etcd's do not.

use std::fs::File;
use std::io::{BufWriter, Seek, SeekFrom, Write};
use std::ops::Range;

use crate::base::error::{Result, bail, ensure, eyre};
use crate::base::os;

const MAGIC: u64 = 0xED0C_DAED;
const VERSION: u64 = 2;
/// The size of the header of a page, of each of its elements, and of a bucket.
const HEADER: u64 = 16;
// The kinds of page.
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
const META: u64 = 4;
const FREE_LIST: u64 = 16;
/// Two meta pages and the free list come first.
const FIRST_TREE_PAGE: u64 = 3;
const MAX_DEPTH: usize = 32;

/// Keys in order, each with the place of its value in the file.
pub(super) type Places = Vec<(Vec<u8>, Range<u64>)>;

pub(super) struct Reader {
    file: File,
    length: u64,
    pub page_size: u64,
}

pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, byte| value << 8 | u64::from(*byte))
}

/// Encodes numbers in little-endian order, each with its width in bytes.
fn packed(numbers: &[(u64, usize)]) -> Vec<u8> {
    numbers.iter().flat_map(|(value, width)| value.to_le_bytes().into_iter().take(*width)).collect()
}

fn checksum(meta: &[u8]) -> u64 {
    let fnv = |sum: u64, byte: &u8| (sum ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    meta.iter().fold(0xcbf2_9ce4_8422_2325, fnv)
}

impl Reader {
    pub fn open(file: File) -> Result<Self> {
        let mut this = Self { length: file.metadata()?.len(), file, page_size: 0 };
        this.page_size = little_endian(&this.read(&(HEADER + 8..HEADER + 12))?);
        Ok(this)
    }

    /// Returns the buckets in the order of their names.
    pub fn buckets(&self) -> Result<Vec<(Vec<u8>, Places)>> {
        let mut headers = Vec::new();
        self.walk(self.root()?, 0, &mut headers)?;
        let open = |(name, Range { start, .. }): (Vec<u8>, Range<u64>)| {
            let top = match little_endian(&self.read(&(start..start + 8))?) {
                // A small bucket has its page inside its own header.
                0 => start + HEADER,
                page => page.saturating_mul(self.page_size),
            };
            let mut places = Vec::new();
            self.walk(top, 0, &mut places).map(|()| (name, places))
        };
        headers.into_iter().map(open).collect()
    }

    /// Returns the root's offset. Each of the first two pages names a root, and the later valid one
    /// counts.
    fn root(&self) -> Result<u64> {
        let mut roots = Vec::new();
        for start in [HEADER, self.page_size + HEADER] {
            let meta = self.read(&(start..start + 64))?;
            let [magic, version, root, transaction, sum] =
                [0..4, 4..8, 16..24, 48..56, 56..64].map(|at| little_endian(&meta[at]));
            if (magic, version) == (MAGIC, VERSION) && checksum(&meta[..56]) == sum {
                roots.push((transaction, root.saturating_mul(self.page_size)));
            }
        }
        Ok(roots.into_iter().max().ok_or_else(|| eyre!("it is not in bbolt's format {VERSION}"))?.1)
    }

    /// Adds each key below the page at `start`.
    fn walk(&self, start: u64, depth: usize, found: &mut Places) -> Result<()> {
        ensure!(depth < MAX_DEPTH, "its pages form a loop");
        let header = self.read(&(start..start.saturating_add(HEADER)))?;
        let [kind, count] = [8..10, 10..12].map(|at| little_endian(&header[at]));
        for at in (1..=count).map(|index| start + index * HEADER) {
            let element = self.read(&(at..at + HEADER))?;
            match kind {
                BRANCH => {
                    let child = little_endian(&element[8..]).saturating_mul(self.page_size);
                    self.walk(child, depth + 1, found)?;
                }
                LEAF => {
                    let [offset, key_length, length] =
                        [4..8, 8..12, 12..16].map(|at| little_endian(&element[at]));
                    let value = at + offset + key_length;
                    found.push((self.read(&(at + offset..value))?, value..value + length));
                }
                _ => bail!("a page is of the unknown kind {kind}"),
            }
        }
        Ok(())
    }

    pub fn read(&self, place: &Range<u64>) -> Result<Vec<u8>> {
        ensure!(place.end <= self.length, "it is cut short");
        let mut bytes = vec![0; usize::try_from(place.end - place.start)?];
        os::read_exact_at(&self.file, &mut bytes, place.start)?;
        Ok(bytes)
    }
}

/// A key and its value.
pub(super) type Pair = (Vec<u8>, Vec<u8>);

/// Writes a new file, from the leaves up.
pub(super) struct Writer {
    file: BufWriter<File>,
    page_size: u64,
    next_page: u64,
    buckets: Vec<Pair>,
}

impl Writer {
    pub fn new(mut file: File, page_size: u64) -> Result<Self> {
        ensure!((512..=1 << 20).contains(&page_size), "a page cannot have {page_size} bytes");
        file.seek(SeekFrom::Start(FIRST_TREE_PAGE * page_size))?;
        let file = BufWriter::new(file);
        Ok(Self { file, page_size, next_page: FIRST_TREE_PAGE, buckets: Vec::new() })
    }

    /// Writes a bucket. The `pairs` must be in the order of their keys.
    pub fn bucket(&mut self, name: &[u8], pairs: impl Iterator<Item = Result<Pair>>) -> Result<()> {
        let root = self.tree(pairs, false)?;
        self.buckets.push((name.into(), packed(&[(root, 8), (0, 8)])));
        Ok(())
    }

    pub fn finish(mut self) -> Result<File> {
        let mut buckets = std::mem::take(&mut self.buckets);
        buckets.sort();
        let root = self.tree(buckets.into_iter().map(Ok), true)?;
        let end = std::mem::take(&mut self.next_page);
        self.file.rewind()?;
        for transaction in 0..2 {
            let format = packed(&[(MAGIC, 4), (VERSION, 4), (self.page_size, 4), (0, 4)]);
            let pages = packed(&[root, 0, FIRST_TREE_PAGE - 1, end, transaction].map(|n| (n, 8)));
            let meta = [format, pages].concat();
            self.page(META, 0, &[&meta, &checksum(&meta).to_le_bytes()[..]].concat())?;
        }
        self.page(FREE_LIST, 0, &[])?;
        let mut file = self.file.into_inner()?;
        file.rewind()?;
        Ok(file)
    }

    /// Writes a tree and returns the page at its top.
    fn tree(&mut self, pairs: impl Iterator<Item = Result<Pair>>, of_buckets: bool) -> Result<u64> {
        let mut level = Vec::new();
        let mut leaf = Vec::new();
        let mut bytes = HEADER;
        for pair in pairs {
            let pair = pair?;
            let size = HEADER + (pair.0.len() + pair.1.len()) as u64;
            if !leaf.is_empty() && bytes + size > self.page_size {
                level.push(self.leaf(std::mem::take(&mut leaf), of_buckets)?);
                bytes = HEADER;
            }
            bytes += size;
            leaf.push(pair);
        }
        level.push(self.leaf(leaf, of_buckets)?);
        while level.len() > 1 {
            // Even shares, as bbolt takes no branch with only one child.
            let branches = level.len().div_ceil(64);
            let bound = |index: usize| index * level.len() / branches;
            let above = (0..branches).map(|n| self.branch(&level[bound(n)..bound(n + 1)]));
            level = above.collect::<Result<_>>()?;
        }
        Ok(level.pop().unwrap_or_default().1)
    }

    /// Writes the page, and returns its first key and its page.
    fn leaf(&mut self, pairs: Vec<Pair>, of_buckets: bool) -> Result<(Vec<u8>, u64)> {
        let mut elements = Vec::new();
        let mut data = Vec::new();
        for (index, (key, value)) in pairs.iter().enumerate() {
            let offset = (pairs.len() - index) * HEADER as usize + data.len();
            let numbers = [usize::from(of_buckets), offset, key.len(), value.len()];
            elements.extend(packed(&numbers.map(|number| (number as u64, 4))));
            data.extend_from_slice(key);
            data.extend_from_slice(value);
        }
        let page = self.page(LEAF, pairs.len(), &[elements, data].concat())?;
        Ok((pairs.into_iter().next().unwrap_or_default().0, page))
    }

    /// Writes the page, and returns its first key and its page.
    fn branch(&mut self, children: &[(Vec<u8>, u64)]) -> Result<(Vec<u8>, u64)> {
        let mut elements = Vec::new();
        let mut keys = Vec::new();
        for (index, (key, page)) in children.iter().enumerate() {
            let offset = (children.len() - index) * HEADER as usize + keys.len();
            elements.extend(packed(&[(offset as u64, 4), (key.len() as u64, 4), (*page, 8)]));
            keys.extend_from_slice(key);
        }
        let page = self.page(BRANCH, children.len(), &[elements, keys].concat())?;
        Ok((children.first().cloned().unwrap_or_default().0, page))
    }

    /// Writes a page and returns its number. A long body runs over into the following pages.
    fn page(&mut self, kind: u64, count: usize, body: &[u8]) -> Result<u64> {
        let number = self.next_page;
        let pages = (HEADER + body.len() as u64).div_ceil(self.page_size);
        let mut bytes = packed(&[(number, 8), (kind, 2), (count as u64, 2), (pages - 1, 4)]);
        bytes.extend_from_slice(body);
        bytes.resize(usize::try_from(pages * self.page_size)?, 0);
        self.file.write_all(&bytes)?;
        self.next_page += pages;
        Ok(number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_of_several_levels_reads_back() {
        let pair = |n: u32| (n.to_be_bytes().to_vec(), vec![n as u8; n as usize * 7 % 9000]);
        let mut writer = Writer::new(tempfile::tempfile().unwrap(), 4096).unwrap();
        writer.bucket(b"full", (0..3000).map(|n| Ok(pair(n)))).unwrap();
        writer.bucket(b"empty", std::iter::empty()).unwrap();
        let reader = Reader::open(writer.finish().unwrap()).unwrap();
        let buckets = reader.buckets().unwrap();
        assert_eq!(buckets[0], (b"empty".to_vec(), Vec::new()));
        let read = buckets[1].1.iter().map(|(key, at)| (key.clone(), reader.read(at).unwrap()));
        assert!(read.eq((0..3000).map(pair)));
    }
}
