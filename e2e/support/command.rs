//! Running a program to its end, within a time limit.

use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

#[must_use]
pub struct Cmd {
    command: Command,
    stdin: Vec<u8>,
    limit: Duration,
}

impl Cmd {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self { command: Command::new(program), stdin: Vec::new(), limit: Duration::from_secs(420) }
    }

    /// Adds each word as an argument.
    pub fn words(mut self, words: &str) -> Self {
        self.command.args(words.split_whitespace());
        self
    }

    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin = input.into();
        self
    }

    pub fn within_minutes(mut self, minutes: u64) -> Self {
        self.limit = Duration::from_secs(60 * minutes);
        self
    }

    pub(super) fn with(mut self, change: impl FnOnce(&mut Command)) -> Self {
        change(&mut self.command);
        self
    }

    #[track_caller]
    pub fn output(self) -> Output {
        let words = [self.command.get_program()].into_iter().chain(self.command.get_args());
        let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        let mut command = assert_cmd::Command::from_std(self.command);
        let output = command.write_stdin(self.stdin).timeout(self.limit).output();
        let output = output.unwrap_or_else(|error| panic!("cannot run `{line}`: {error}"));
        Output {
            line,
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// The trimmed standard output, or the whole story of a failure.
    pub fn attempt(self) -> Result<String, String> {
        let output = self.output();
        if output.code == Some(0) {
            Ok(output.stdout.trim().into())
        } else {
            Err(output.to_string())
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        let output = self.output();
        assert!(output.code == Some(code), "expected exit code {code} from {output}");
        output
    }

    /// The trimmed standard output of a command that must succeed.
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0).stdout.trim().into()
    }

    #[track_caller]
    pub fn json(self) -> Value {
        let output = self.exits(0);
        serde_json::from_str(&output.stdout).unwrap_or_else(|error| panic!("{error} in {output}"))
    }

    /// Runs the command until the returned value is dropped.
    pub fn background(mut self) -> Background {
        let [mut input, errors] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        input.write_all(&self.stdin).and_then(|()| input.rewind()).unwrap();
        self.command.stdin(input).stdout(Stdio::null()).stderr(errors.try_clone().unwrap());
        Background(self.command.spawn().unwrap(), errors)
    }
}

pub struct Output {
    line: String,
    /// `None` after a signal, as when the time limit ran out.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Needs `-v 1`. A line that begins with "no speed-up" says the opposite.
    pub fn used_speedup(&self, name: &str) -> bool {
        let wanted = format!("speed-up {name} on ");
        self.stderr.lines().any(|line| line.trim_start().starts_with(&wanted))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let code = self.code.map_or("killed".into(), |code| format!("exit code {code}"));
        write!(f, "`{}` ({code})\n{}{}", self.line, self.stdout, self.stderr)
    }
}

pub struct Background(Child, File);

impl Background {
    /// Sends a signal such as `INT`, and waits for the end.
    pub fn end_with(&mut self, signal: &str) -> Option<i32> {
        self.signal(signal);
        self.wait()
    }

    pub fn signal(&mut self, signal: &str) {
        if !self.has_ended() {
            Cmd::new("kill").words("-s").arg(signal).arg(self.0.id().to_string()).ok();
        }
    }

    /// Kills a program that leads a process group, as under `setsid`, and all that it has started.
    pub fn kill_group(&mut self) {
        Cmd::new("kill").words("-s KILL --").arg(format!("-{}", self.0.id())).ok();
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    pub fn wait(&mut self) -> Option<i32> {
        let end = Instant::now() + Duration::from_secs(420);
        while !self.has_ended() {
            assert!(Instant::now() < end, "the program does not end:\n{}", self.stderr());
            std::thread::sleep(Duration::from_millis(20));
        }
        self.0.wait().unwrap().code()
    }

    /// What it has written so far.
    pub fn stderr(&self) -> String {
        let mut bytes = vec![0; self.1.metadata().unwrap().len() as usize];
        self.1.read_exact_at(&mut bytes, 0).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    #[track_caller]
    pub fn await_stderr(&self, part: &str) {
        super::eventually(part, || {
            let text = self.stderr();
            if text.contains(part) { Ok(()) } else { Err(text) }
        });
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
