//! Large bodies, which get a limit on silence rather than on total time.

use std::io;

use bollard::errors::Error as ApiError;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};

use super::request::call_within;
use crate::base::deadline;
use crate::base::error::{Result, message};

pub type ByteStream = BoxStream<'static, io::Result<Bytes>>;

/// Returns the next item of an answer. Engines are silent while they copy or unpack a whole image.
pub(super) async fn next<T>(
    what: &str,
    answer: &mut (impl Stream<Item = Result<T, ApiError>> + Unpin),
) -> Result<Option<T>> {
    call_within(deadline::secs(900), what, async { answer.next().await.transpose() }).await
}

/// Waits for the first chunk, so that a refusal is an error here and not in the stream.
pub(super) async fn open(
    what: String,
    answer: impl Stream<Item = Result<Bytes, ApiError>> + Send + 'static,
) -> Result<ByteStream> {
    let mut answer = answer.boxed();
    let first = next(&what, &mut answer).await?;
    let rest = futures::stream::try_unfold((what, answer), |(what, mut answer)| async {
        let chunk = next(&what, &mut answer).await.map_err(|e| io::Error::other(message(&e)))?;
        Ok(chunk.map(|chunk| (chunk, (what, answer))))
    });
    Ok(futures::stream::iter(first.map(Ok)).chain(rest).fuse().boxed())
}
