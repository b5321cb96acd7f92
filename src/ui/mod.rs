//! Progress, warnings and errors, all on stderr.

mod progress;
mod screen;

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex};

use indicatif::{MultiProgress, ProgressDrawTarget};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use self::progress::Progress;
use self::screen::{Screen, style};
use crate::base::error::{self, Report};
use crate::base::{secrets, verbose};
use crate::pipeline::{Event, Events};

#[derive(Clone)]
pub struct Ui(Arc<Mutex<State>>);

struct State {
    screen: Screen,
    progress: Progress,
    warned: HashSet<String>,
}

impl Ui {
    pub fn new(quiet: bool, verbosity: u8) -> Self {
        let capable = is_capable(&std::io::stderr());
        console::set_colors_enabled_stderr(capable);
        console::set_colors_enabled(capable);
        let live = (capable && !quiet)
            .then(|| MultiProgress::with_draw_target(ProgressDrawTarget::stderr()));
        let screen = Screen { quiet, verbosity, live };
        show_details(screen.clone());
        Self(Arc::new(Mutex::new(State {
            screen,
            progress: Progress::default(),
            warned: HashSet::new(),
        })))
    }

    pub fn events(&self) -> Events {
        let ui = self.clone();
        Events::new(move |event| ui.show(event))
    }

    fn show(&self, event: Event) {
        let Ok(mut state) = self.0.lock() else { return };
        let State { screen, progress, warned } = &mut *state;
        match event {
            Event::Notice(text) => screen.line(text),
            // Nodes that share an image raise the same warnings.
            Event::Warning(text) if warned.insert(text.clone()) => {
                screen
                    .line(format_args!("{} {text}", style().yellow().bold().apply_to("WARNING:")));
            }
            Event::Warning(_) => {}
            Event::Planned(steps) => *progress = Progress::new(screen, steps),
            Event::Started { task, node } => progress.started(screen, task, node),
            Event::Status { task, text } => progress.status(screen, task, text),
            Event::Ended { task, node, outcome, took } => {
                progress.ended(screen, task, node, outcome, took)
            }
            Event::Finished => std::mem::take(progress).finish(screen),
        }
    }
}

/// Returns whether a stream takes colours and redrawn lines.
pub fn is_capable(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && std::env::var_os("NO_COLOR").is_none()
        && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

/// Prints the `tracing` events that the verbosity asks for, as plain lines.
fn show_details(screen: Screen) {
    let shown = verbose::BY_LEVEL.into_iter().take(screen.verbosity.into());
    let targets = Targets::new().with_targets(shown.map(|target| (target, LevelFilter::DEBUG)));
    let lines =
        tracing_subscriber::fmt::layer().without_time().with_level(false).with_target(false);
    let lines = lines.with_writer(move || screen.clone());
    // This fails only if the process has a subscriber already, which then gets the events.
    drop(tracing_subscriber::registry().with(lines).with(targets).try_init());
}

/// Shows why the command failed, then what to try.
pub fn print_error(report: &Report) {
    let mut text =
        format!("{} {}\n", style().red().bold().apply_to("ERROR:"), error::message(report));
    for hint in error::hints(report) {
        text += &format!("{} {hint}\n", style().cyan().bold().apply_to("Hint:"));
    }
    drop(std::io::stderr().write_all(secrets::hide(&text).as_bytes()));
}
