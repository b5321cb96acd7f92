//! A task: its name, its deadline, its nodes, its dependencies and its body.

use std::time::Duration;

use futures::future::LocalBoxFuture;

use crate::base::deadline;
use crate::base::error::Result;

/// Stands for a task in the graph that it was added to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Handle(pub(super) usize);

/// Lets `after` and `before` take one handle as well as a list.
impl IntoIterator for Handle {
    type Item = Self;
    type IntoIter = std::iter::Once<Self>;

    fn into_iter(self) -> Self::IntoIter {
        std::iter::once(self)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub other: Handle,
    /// Whether only the other task's job on the same node counts.
    pub is_per_node: bool,
}

/// An async function that can be boxed.
pub(super) trait Body<C> {
    fn call<'c>(&'c self, context: &'c C, node: &'c str) -> LocalBoxFuture<'c, Result<()>>;
}

impl<C, F: AsyncFn(&C, &str) -> Result<()>> Body<C> for F {
    fn call<'c>(&'c self, context: &'c C, node: &'c str) -> LocalBoxFuture<'c, Result<()>> {
        Box::pin(self(context, node))
    }
}

/// `C` is what the tasks of one graph share. Their bodies get it when the graph runs, so a graph can be
/// built and shown without an engine.
#[must_use]
pub struct Task<'a, C = ()> {
    /// `--timings` and `--dry-run` show the name.
    pub(super) name: &'static str,
    pub(super) description: &'static str,
    /// The line of progress that stands for the task without `-v`.
    pub(super) heading: Option<&'static str>,
    pub(super) deadline: Duration,
    pub(super) waits: bool,
    /// `None` runs the task once for the whole cluster.
    pub(super) nodes: Option<Vec<String>>,
    pub(super) after: Vec<Edge>,
    pub(super) before: Vec<Edge>,
    pub(super) body: Option<Box<dyn Body<C> + 'a>>,
}

impl<'a, C> Task<'a, C> {
    pub fn new(name: &'static str, description: &'static str) -> Self {
        Self {
            name,
            description,
            heading: Some(description),
            deadline: deadline::secs(180),
            waits: false,
            nodes: None,
            after: Vec::new(),
            before: Vec::new(),
            body: None,
        }
    }

    /// A point in a graph that does no work. Whatever follows it follows all that precedes it.
    pub fn milestone(name: &'static str) -> Self {
        Self { nodes: Some(Vec::new()), ..Self::new(name, name) }
    }

    /// Without `-v`, all tasks with this heading share one line of progress.
    pub fn part_of(self, heading: &'static str) -> Self {
        Self { heading: Some(heading), ..self }
    }

    /// Shows the task's progress only with `-v`.
    pub fn hidden(self) -> Self {
        Self { heading: None, ..self }
    }

    pub fn within(self, secs: u64) -> Self {
        Self { deadline: deadline::secs(secs), ..self }
    }

    /// Removes the deadline, for a body that has its own timeout and a better error.
    pub fn unbounded(self) -> Self {
        Self { deadline: Duration::MAX, ..self }
    }

    /// Marks a task that mostly waits. It takes no place in the pool, where it could starve the work that
    /// it waits for, and it is cancelled when another task fails.
    pub fn waits(self) -> Self {
        Self { waits: true, ..self }
    }

    /// Runs the task once for each of these nodes.
    pub fn on(self, nodes: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names = nodes.into_iter().map(|node| node.as_ref().to_owned());
        Self { nodes: Some(names.collect()), ..self }
    }

    /// Starts the task after these have ended on all their nodes.
    pub fn after(mut self, tasks: impl IntoIterator<Item = Handle>) -> Self {
        self.after.extend(edges(tasks, false));
        self
    }

    /// Starts the task on a node after these have ended on that node.
    pub fn after_own(mut self, tasks: impl IntoIterator<Item = Handle>) -> Self {
        self.after.extend(edges(tasks, true));
        self
    }

    /// Holds these tasks back until this one has ended on all its nodes.
    pub fn before(mut self, tasks: impl IntoIterator<Item = Handle>) -> Self {
        self.before.extend(edges(tasks, false));
        self
    }

    /// Holds these tasks back on a node until this one has ended on that node.
    pub fn before_own(mut self, tasks: impl IntoIterator<Item = Handle>) -> Self {
        self.before.extend(edges(tasks, true));
        self
    }

    /// Sets the body. It gets the node's name, which is empty for a task that runs once.
    pub fn run(self, body: impl AsyncFn(&C, &str) -> Result<()> + 'a) -> Self {
        Self { body: Some(Box::new(body)), ..self }
    }

    /// Leaves out the body wherever `is_due` says no when the task's turn comes.
    pub fn only_if(mut self, is_due: impl Fn(&C, &str) -> bool + 'a) -> Self
    where
        C: 'a,
    {
        let Some(body) = self.body.take() else { return self };
        self.run(async move |context, node| match is_due(context, node) {
            true => body.call(context, node).await,
            false => Ok(()),
        })
    }
}

impl<'a> Task<'a> {
    /// Sets the nodes and the body of a task that needs no context.
    pub fn each(
        self,
        nodes: impl IntoIterator<Item = impl AsRef<str>>,
        body: impl AsyncFn(&str) -> Result<()> + 'a,
    ) -> Self {
        self.on(nodes).run(async move |(), node| body(node).await)
    }

    /// Sets the body of a task that needs no context, and runs once.
    pub fn once(self, body: impl AsyncFn() -> Result<()> + 'a) -> Self {
        self.run(async move |(), _| body().await)
    }
}

fn edges(tasks: impl IntoIterator<Item = Handle>, is_per_node: bool) -> impl Iterator<Item = Edge> {
    tasks.into_iter().map(move |other| Edge { other, is_per_node })
}
