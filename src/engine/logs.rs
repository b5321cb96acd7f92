//! What a container's first process has printed.

use std::time::Duration;

use bollard::query_parameters::LogsOptions;
use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;

use super::Engine;
use super::container::{short, timestamp};
use super::request::{call, call_within, url_safe};
use super::tail::{LINES_SHOWN, last_lines};
use crate::base::deadline;
use crate::base::error::{Hint, Result, eyre, hints, message};

impl Engine {
    /// Returns the whole log, over all starts.
    pub async fn logs(&self, id: &str) -> Result<String> {
        self.read_log(id, "all".into()).await
    }

    async fn read_log(&self, id: &str, tail: String) -> Result<String> {
        let options = LogsOptions { stdout: true, stderr: true, tail, ..Default::default() };
        let frames = self.docker.logs(url_safe(id)?, Some(options));
        let bytes = frames.map_ok(|frame| frame.into_bytes().to_vec()).try_concat();
        let bytes = call(&format!("read the log of container {}", short(id)), bytes).await?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Waits for a line in the log of the current start. Lines come without colour codes.
    pub async fn await_log_line(
        &self,
        id: &str,
        wanted: impl Fn(&str) -> bool + Send + Sync,
        limit: Duration,
    ) -> Result<()> {
        let details = self.details(id).await?;
        let name = details.name.as_deref().unwrap_or(id).trim_start_matches('/');
        let state = details.state.unwrap_or_default();
        // The start time is taken after the first lines may have been written; the last end is not.
        let since = state.finished_at.as_deref().and_then(timestamp);
        let since = since.unwrap_or(Timestamp::UNIX_EPOCH);
        let error = match tokio::time::timeout(limit, self.follow(id, since, &wanted)).await {
            Ok(Ok(true)) => return Ok(()),
            Ok(Ok(false)) => eyre!("{name} stopped while it was starting"),
            Ok(Err(error)) => return Err(error),
            Err(_) => deadline::expired(limit, &format!("{name} to start")),
        };
        let log = self.read_log(id, (2 * LINES_SHOWN).to_string()).await.unwrap_or_default();
        let log = last_lines(&log);
        if log.is_empty() {
            return Err(error);
        }
        let text = format!("{}; its log ends with:\n{log}", message(&error));
        Err(hints(&error).into_iter().fold(eyre!(text), Hint::hint))
    }

    /// Returns whether a wanted line came before the log ended.
    async fn follow(
        &self,
        id: &str,
        since: Timestamp,
        wanted: &(impl Fn(&str) -> bool + Sync),
    ) -> Result<bool> {
        let options = LogsOptions {
            stdout: true,
            stderr: true,
            follow: true,
            timestamps: true,
            since: since.as_second().max(0).try_into().unwrap_or(0),
            ..Default::default()
        };
        let what = format!("follow the log of container {}", short(id));
        let mut frames = self.docker.logs(url_safe(id)?, Some(options)).boxed();
        while let Some(frame) = call_within(Duration::MAX, &what, frames.try_next()).await? {
            // The engine's own filter goes by whole seconds.
            let text = frame.to_string();
            let mut lines = text.lines().filter_map(|line| line.split_once(' '));
            if lines.any(|(time, line)| {
                timestamp(time) > Some(since) && wanted(console::strip_ansi_codes(line).trim_end())
            }) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
