//! A socket in front of the engine, for a test that has to act at an exact point of a command.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;

use super::{PATIENCE, setting};

const METHODS: [&str; 5] = ["GET", "HEAD", "POST", "PUT", "DELETE"];

/// Shows `watch` what a client sends, before the engine gets it. Returns a value for `DOCKER_HOST`.
///
/// Uploads show as spaces of the same length, as the agent in them has every path of the engine's API.
pub fn relay_to_engine(socket: &Path, watch: impl Fn(&str) + Send + Sync + 'static) -> String {
    dropping_requests(socket, move |request| {
        watch(request);
        false
    })
}

/// Like [`relay_to_engine`], and hangs up on each request for which `drops` is true.
pub fn dropping_requests(
    socket: &Path,
    drops: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> String {
    let (listener, drops) = (UnixListener::bind(socket).unwrap(), Arc::new(drops));
    let address = setting("DOCKER_HOST").strip_prefix("unix://").unwrap().to_owned();
    thread::spawn(move || {
        for client in listener.incoming().map(Result::unwrap) {
            let (engine, drops) = (UnixStream::connect(&address).unwrap(), drops.clone());
            let back = (engine.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || pass_on(&back.0, &back.1, &|_| false));
            thread::spawn(move || pass_on(&client, &engine, &*drops));
        }
    });
    format!("unix://{}", socket.display())
}

fn pass_on(
    mut from: &UnixStream,
    mut to: &UnixStream,
    drops: &dyn Fn(&str) -> bool,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    let mut uploading = false;
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let text = String::from_utf8_lossy(&buffer[..length]);
        let method = METHODS.into_iter().find(|method| text.starts_with(&format!("{method} /v1.")));
        uploading = method.map_or(uploading, |method| method == "PUT");
        let shown = if uploading {
            let line = method.and(text.lines().next()).unwrap_or_default();
            (line.to_owned() + &" ".repeat(length.saturating_sub(line.len()))).into()
        } else {
            text
        };
        if drops(&shown) {
            break;
        }
        to.write_all(&buffer[..length])?;
    }
    to.shutdown(Shutdown::Write)
}

/// Holds back the first request that contains a text, until this is dropped.
pub struct Gate {
    /// A value for `DOCKER_HOST`.
    pub engine: String,
    reached: Receiver<()>,
    _open: Sender<()>,
}

impl Gate {
    pub fn before(socket: &Path, text: &'static str) -> Self {
        let ((arrive, reached), (_open, opened)) = (mpsc::channel(), mpsc::channel());
        let opened = Mutex::new(Some(opened));
        let engine = relay_to_engine(socket, move |request| {
            let first = request.contains(text).then(|| opened.lock().unwrap().take());
            if let Some(opened) = first.flatten() {
                _ = arrive.send(());
                _ = opened.recv_timeout(PATIENCE);
            }
        });
        Self { engine, reached, _open }
    }

    #[track_caller]
    pub fn await_request(&self) {
        self.reached.recv_timeout(PATIENCE).unwrap();
    }
}
