//! What a run tells whoever displays it.

use std::sync::Arc;
use std::time::Duration;

use super::graph::{Id, Summary};

#[derive(Clone, Debug)]
pub enum Event {
    /// A run begins with these tasks.
    Planned(Vec<Summary>),
    Started {
        task: &'static str,
        node: Option<String>,
    },
    /// What a running task is doing now; replaces its previous status.
    Status {
        task: &'static str,
        text: String,
    },
    Ended {
        task: &'static str,
        node: Option<String>,
        outcome: Outcome,
        took: Duration,
    },
    /// Nothing of the run is left running.
    Finished,
    Notice(String),
    Warning(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Failed,
    Cancelled,
}

/// The sending end for events.
#[derive(Clone)]
pub struct Events(Arc<dyn Fn(Event) + Send + Sync>);

impl Events {
    pub fn new(receive: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self(Arc::new(receive))
    }

    pub fn send(&self, event: Event) {
        (self.0)(event);
    }

    pub fn notice(&self, text: impl Into<String>) {
        self.send(Event::Notice(text.into()));
    }

    pub fn warn(&self, text: impl Into<String>) {
        self.send(Event::Warning(text.into()));
    }

    pub fn status(&self, task: impl Id, text: impl Into<String>) {
        self.send(Event::Status { task: task.info().name, text: text.into() });
    }
}
