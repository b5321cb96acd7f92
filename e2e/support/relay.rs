//! A socket in front of the engine, for a test that has to act at an exact point of a command.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;

use super::setting;

/// Shows `watch` what a client sends, before the engine gets it. Returns a value for `DOCKER_HOST`.
pub fn relay_to_engine(socket: &Path, watch: impl Fn(&str) + Send + Sync + 'static) -> String {
    let (listener, watch) = (UnixListener::bind(socket).unwrap(), Arc::new(watch));
    let address = setting("DOCKER_HOST").strip_prefix("unix://").unwrap().to_owned();
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let (engine, watch) = (UnixStream::connect(&address).unwrap(), watch.clone());
            let back = (engine.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || pass_on(&back.0, &back.1, &|_| ()));
            thread::spawn(move || pass_on(&client, &engine, &*watch));
        }
    });
    format!("unix://{}", socket.display())
}

fn pass_on(mut from: &UnixStream, mut to: &UnixStream, watch: &dyn Fn(&str)) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        watch(&String::from_utf8_lossy(&buffer[..length]));
        to.write_all(&buffer[..length])?;
    }
    to.shutdown(Shutdown::Write)
}
