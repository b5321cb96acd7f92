//! Lines on stderr, above the progress bars if there are any.

use std::io::Write;

use console::Style;
use indicatif::MultiProgress;

use crate::base::secrets;

#[derive(Clone)]
pub struct Screen {
    pub quiet: bool,
    pub verbosity: u8,
    /// The progress bars, on a terminal that can redraw lines.
    pub live: Option<MultiProgress>,
}

impl Screen {
    pub fn line(&self, text: impl std::fmt::Display) {
        // With stderr closed there is nobody left to tell.
        let write = || drop(writeln!(std::io::stderr(), "{}", secrets::hide(&text.to_string())));
        match &self.live {
            _ if self.quiet => {}
            Some(live) => live.suspend(write),
            None => write(),
        }
    }
}

pub fn style() -> Style {
    Style::new().for_stderr()
}

/// Serves as the writer for `tracing`, which writes each event at once.
impl Write for Screen {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.line(String::from_utf8_lossy(bytes).trim_end());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
