//! A release of the program under test, served from loopback in the layout of a GitHub repository.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::{fs, thread};

use super::{Cluster, ROOT};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

impl Cluster {
    /// Returns the repository's URL, which serves the directory `site`.
    pub fn publish_release(&self) -> String {
        let (listener, site) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.path("site"));
        let repo = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let Some((method, rest)) = head.first().and_then(|line| line.split_once(" /"))
                else {
                    continue;
                };
                let (status, body) = match fs::read(site.join(rest.split(' ').next().unwrap())) {
                    Ok(body) => ("200 OK", body),
                    Err(_) => ("404 Not Found", Vec::new()),
                };
                let length = body.len();
                _ = write!(
                    stream,
                    "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n"
                );
                if method != "HEAD" {
                    _ = stream.write_all(&body);
                }
            }
        });
        let (release, files) =
            (format!("{ROOT}/hack/release"), format!("releases/download/v{VERSION}"));
        let platform = if cfg!(target_arch = "aarch64") { "linux-arm64" } else { "linux-amd64" };
        self.run(&release).words(&format!("archive bin/kindrs {platform} site/{files}")).ok();
        self.run(&release)
            .words(&format!("installer {repo}/{files} site/releases/latest/download"))
            .ok();
        repo
    }
}
