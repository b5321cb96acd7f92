//! Writing the files of a log bundle, with known secrets hidden.

use std::io::{BufReader, Read};
use std::path::Path;

use futures::future::join_all;

use crate::base::error::{Result, WrapErr, all_ok};
use crate::base::secrets;

/// Goes on past failures, and reports them all.
pub(super) async fn all(jobs: Vec<impl Future<Output = Result<()>>>) -> Result<()> {
    all_ok(join_all(jobs).await)
}

pub(super) async fn create_dir(dir: &Path) -> Result<()> {
    tokio::fs::create_dir_all(dir)
        .await
        .wrap_err_with(|| format!("cannot create {}", dir.display()))
}

pub(super) async fn save(
    dir: &Path,
    file: &str,
    content: impl Future<Output = Result<impl AsRef<[u8]>>>,
) -> Result<()> {
    let path = dir.join(file);
    let save = async { write(content.await?.as_ref(), &path) };
    save.await.wrap_err_with(|| format!("cannot collect {}", path.display()))
}

pub(super) fn write(log: impl Read, path: &Path) -> Result<()> {
    Ok(secrets::copy_hiding(BufReader::new(log), std::fs::File::create(path)?)?)
}
