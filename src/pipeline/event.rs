//! What a run tells whoever displays it.

use std::sync::Arc;
use std::time::Duration;

use super::graph::Summary;

tokio::task_local! {
    /// The name of the task whose body is running.
    pub(super) static CURRENT_TASK: &'static str;
}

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

    /// Says what the calling task is doing now.
    pub fn status(&self, text: impl Into<String>) {
        self.status_sender()(text.into());
    }

    /// Returns a function that does what `status` does, from any thread. Outside a task it does nothing.
    pub fn status_sender(&self) -> impl Fn(String) + Send + Sync + use<> {
        let events = self.clone();
        let current = CURRENT_TASK.try_with(|task| *task).ok();
        move |text| {
            if let Some(task) = current {
                events.send(Event::Status { task, text });
            }
        }
    }
}
