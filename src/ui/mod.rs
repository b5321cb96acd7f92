//! Progress, warnings and errors, all on stderr.

mod progress;

use std::collections::HashSet;
use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex};

use console::Style;
use indicatif::{MultiProgress, ProgressDrawTarget};

use self::progress::Progress;
use crate::error::{self, Report};
use crate::pipeline::{Event, Events};
use crate::secrets;

#[derive(Clone)]
pub struct Ui(Arc<Mutex<State>>);

struct State {
    screen: Screen,
    progress: Progress,
    warned: HashSet<String>,
}

struct Screen {
    quiet: bool,
    verbosity: u8,
    /// Present on a terminal that can redraw lines.
    live: Option<MultiProgress>,
}

impl Screen {
    fn line(&self, text: impl std::fmt::Display) {
        // With stderr closed there is nobody left to tell.
        let write = || drop(writeln!(std::io::stderr(), "{}", secrets::hide(&text.to_string())));
        match &self.live {
            _ if self.quiet => {}
            Some(live) => live.suspend(write),
            None => write(),
        }
    }
}

fn style() -> Style {
    Style::new().for_stderr()
}

impl Ui {
    pub fn new(quiet: bool, verbosity: u8) -> Self {
        let capable = std::io::stderr().is_terminal()
            && std::env::var_os("NO_COLOR").is_none()
            && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        console::set_colors_enabled_stderr(capable);
        console::set_colors_enabled(capable);
        let live = (capable && !quiet)
            .then(|| MultiProgress::with_draw_target(ProgressDrawTarget::stderr()));
        let screen = Screen { quiet, verbosity, live };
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
            Event::Detail(level, text) if level <= screen.verbosity => screen.line(text),
            Event::Warning(_) | Event::Detail(..) => {}
            Event::Planned(steps) => *progress = Progress::new(steps),
            Event::Started { task, node } => progress.started(screen, task, node),
            Event::Status { task, text } => progress.status(screen, task, text),
            Event::Ended { task, node, outcome, took } => {
                progress.ended(screen, task, node, outcome, took)
            }
            Event::Finished => std::mem::take(progress).finish(screen),
        }
    }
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
