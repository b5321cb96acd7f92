//! A user's program that runs against one cluster.

use std::ffi::OsString;
use std::io::ErrorKind;

use tokio::process::{Child, Command};

use crate::base::deadline;
use crate::base::error::{Result, WrapErr, eyre};
use crate::base::os::{self, Offspring, Signal};
use crate::ops::owned::Owned;
use crate::ui;

pub struct Program {
    child: Child,
    offspring: Offspring,
}

impl Program {
    /// Says why if it cannot start, and then returns the code that a shell would give.
    pub fn start(words: &[OsString], cluster: &Owned) -> Result<Self, u8> {
        let mut command = Command::new(&words[0]);
        cluster.aim(command.args(&words[1..]));
        let offspring = Offspring::of(&mut command);
        let child = command.kill_on_drop(true).spawn().map_err(|error| {
            ui::print_error(&eyre!("cannot run {}: {error}", words[0].display()));
            if error.kind() == ErrorKind::NotFound { 127 } else { 126 }
        })?;
        Ok(Self { child, offspring })
    }

    pub async fn wait(&mut self) -> Result<u8> {
        self.child.wait().await.map(os::exit_code).wrap_err("cannot wait for the command")
    }

    /// Leaves time to clean up before a CI runner loses patience.
    pub async fn end(mut self, signal: Signal) -> Result<u8> {
        os::pass_on(signal, &self.child)?;
        if tokio::time::timeout(deadline::secs(4), self.child.wait()).await.is_err() {
            self.child.start_kill()?;
        }
        let code = self.wait().await;
        self.offspring.kill();
        code
    }
}
