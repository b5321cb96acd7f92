//! One line for each heading, or with `-v` for each task: redrawn on a terminal, and printed elsewhere.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::screen::{Screen, style};
use crate::pipeline::{Outcome, Summary};

/// A download reports many times a second, which a log should not repeat.
const PLAIN_STATUS_GAP: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Progress {
    lines: Vec<Line>,
}

#[derive(Default)]
struct Line {
    title: &'static str,
    tasks: Vec<&'static str>,
    jobs: usize,
    began: Option<Instant>,
    bar: Option<ProgressBar>,
    running: Vec<String>,
    done: usize,
    failed: bool,
    closed: bool,
    status_shown: Option<Instant>,
    status: String,
}

impl Progress {
    pub fn new(screen: &Screen, tasks: Vec<Summary>) -> Self {
        let mut lines = Vec::<Line>::new();
        for task in tasks {
            let title = if screen.verbosity > 0 { Some(task.description) } else { task.heading };
            let Some(title) = title else { continue };
            let index = lines.iter().position(|line| line.title == title).unwrap_or(lines.len());
            if index == lines.len() {
                lines.push(Line { title, ..Line::default() });
            }
            lines[index].tasks.push(task.id);
            lines[index].jobs += task.nodes.len().max(1);
        }
        Self { lines }
    }

    fn line(&mut self, task: &str) -> Option<&mut Line> {
        self.lines.iter_mut().find(|line| line.tasks.contains(&task))
    }

    pub fn started(&mut self, screen: &Screen, task: &str, node: Option<String>) {
        let Some(line) = self.line(task) else { return };
        if line.began.is_none() {
            line.open(screen);
        }
        line.running.extend(node);
        line.draw_nodes();
    }

    pub fn status(&mut self, screen: &Screen, task: &str, text: String) {
        let Some(line) = self.line(task) else { return };
        let due =
            line.status_shown.or(line.began).is_some_and(|at| at.elapsed() > PLAIN_STATUS_GAP);
        if let Some(bar) = &line.bar {
            bar.set_message(text);
        } else if (due || screen.verbosity > 0) && text != line.status {
            line.status_shown = Some(Instant::now());
            screen.line(format_args!("   {text}"));
            line.status = text;
        }
    }

    pub fn ended(
        &mut self,
        screen: &Screen,
        task: &str,
        node: Option<String>,
        outcome: Outcome,
        took: Duration,
    ) {
        let Some(line) = self.line(task) else { return };
        if let Some(index) = line.running.iter().position(|name| Some(name) == node.as_ref()) {
            line.running.remove(index);
        }
        line.done += usize::from(outcome == Outcome::Done);
        line.failed |= outcome == Outcome::Failed;
        if let Some(node) = node.filter(|_| screen.verbosity > 0) {
            let outcome = format!("{outcome:?}").to_lowercase();
            screen.line(format_args!(
                "   {task} on {node}: {outcome} after {:.1}s",
                took.as_secs_f64()
            ));
        }
        line.draw_nodes();
        if line.is_complete() {
            line.close(screen);
        }
    }

    /// Closes the steps that a failure or an interrupt left open.
    pub fn finish(mut self, screen: &Screen) {
        for line in self.lines.iter_mut().filter(|line| !line.closed) {
            line.close(screen);
        }
    }
}

impl Line {
    fn is_complete(&self) -> bool {
        self.done == self.jobs
    }

    fn open(&mut self, screen: &Screen) {
        self.began = Some(Instant::now());
        let Some(live) = &screen.live else {
            return screen.line(format_args!(" • {} ...", self.title));
        };
        let look = ProgressStyle::with_template(
            " {spinner:.cyan} {prefix} {elapsed:.dim}  {wide_msg:.dim}",
        );
        let look =
            look.unwrap_or_else(|_| ProgressStyle::default_spinner()).tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ ");
        let bar = live.add(ProgressBar::new_spinner().with_style(look).with_prefix(self.title));
        bar.enable_steady_tick(Duration::from_millis(100));
        self.bar = Some(bar);
    }

    fn draw_nodes(&self) {
        let Some(bar) = &self.bar else { return };
        let names: BTreeSet<_> = self.running.iter().map(|name| without_cluster(name)).collect();
        bar.set_message(Vec::from_iter(names).join(", "));
    }

    fn close(&mut self, screen: &Screen) {
        let Some(began) = self.began else { return };
        self.closed = true;
        if let Some((bar, live)) = self.bar.take().zip(screen.live.as_ref()) {
            bar.finish_and_clear();
            live.remove(&bar);
        }
        // A log has the line already, and the next one says that the step has passed.
        if screen.live.is_none() && screen.verbosity == 0 && !self.failed {
            return;
        }
        let (mark, note) = match (self.failed, self.is_complete()) {
            (true, _) => (style().red().apply_to("✗"), "failed".to_owned()),
            (_, true) => {
                (style().green().apply_to("✓"), format!("{:.1}s", began.elapsed().as_secs_f64()))
            }
            _ => (style().dim().apply_to("-"), "cancelled".to_owned()),
        };
        let note = style().dim().apply_to(format!("({note})"));
        screen.line(format_args!(" {mark} {} {note}", self.title));
    }
}

/// Shortens `kind-worker2` to `worker2`, so that more nodes fit on a line.
fn without_cluster(name: &str) -> &str {
    let role = ["control-plane", "etcd", "worker", "load-balancer"]
        .iter()
        .filter_map(|role| name.rfind(role));
    &name[role.max().unwrap_or(0)..]
}
