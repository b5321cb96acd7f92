//! How long each job took, and which chain of jobs set the total.

use std::fmt;
use std::time::Duration;

#[derive(Clone, Debug)]
pub(super) struct Span {
    pub task: &'static str,
    pub node: Option<String>,
    pub start: Duration,
    pub end: Duration,
    pub needs: Vec<usize>,
}

/// The record of a run in which every job succeeded.
#[derive(Debug)]
pub struct Timings {
    spans: Vec<Span>,
}

impl Timings {
    pub(super) fn new(spans: Vec<Span>) -> Self {
        Self { spans }
    }

    /// Adds a run that began when this one had ended.
    pub fn followed_by(mut self, later: Self) -> Self {
        let count = self.spans.len();
        let last = (0..count).max_by_key(|&index| self.spans[index].end);
        let end = last.map_or(Duration::ZERO, |last| self.spans[last].end);
        self.spans.extend(later.spans.into_iter().map(|span| {
            let needs = span.needs.iter().map(|need| need + count).chain(last).collect();
            Span { start: span.start + end, end: span.end + end, needs, ..span }
        }));
        self
    }

    /// From the job that ended last, back through the dependency that each one waited for longest.
    fn critical_path(&self) -> Vec<&Span> {
        let last = self.spans.iter().max_by_key(|span| span.end);
        let mut path: Vec<_> = std::iter::successors(last, |span| {
            span.needs.iter().map(|&need| &self.spans[need]).max_by_key(|need| need.end)
        })
        .collect();
        path.reverse();
        path
    }
}

impl fmt::Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |f: &mut fmt::Formatter<'_>, span: &Span| {
            let start = span.start.as_secs_f64();
            let took = (span.end - span.start).as_secs_f64();
            let node = span.node.as_deref().unwrap_or("-");
            writeln!(f, "{start:7.2}s {took:7.2}s  {:<18} {node}", span.task)
        };
        let mut by_start: Vec<_> = self.spans.iter().collect();
        by_start.sort_by_key(|span| span.start);
        writeln!(f, "{:>8} {:>8}  {:<18} NODE", "START", "TOOK", "TASK")?;
        by_start.into_iter().try_for_each(|span| row(f, span))?;
        writeln!(f, "\nCritical path:")?;
        self.critical_path().into_iter().try_for_each(|span| row(f, span))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_critical_path_follows_the_latest_dependency() {
        let span = |task, start, end, needs: &[usize]| Span {
            task,
            node: None,
            start: Duration::from_secs(start),
            end: Duration::from_secs(end),
            needs: needs.to_vec(),
        };
        let timings = Timings::new(vec![
            span("slow", 0, 5, &[]),
            span("quick", 0, 1, &[]),
            span("aside", 1, 6, &[1]),
            span("last", 5, 7, &[0, 1]),
        ]);
        let path: Vec<_> = timings.critical_path().iter().map(|span| span.task).collect();
        assert_eq!(path, ["slow", "last"]);
    }
}
