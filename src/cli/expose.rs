//! `expose`.

use std::ffi::OsString;
use std::num::NonZeroU16;
use std::path::PathBuf;

use super::args::Name;
use super::program::Program;
use super::session::Session;
use super::test_command::exit_with;
use crate::base::error::{Result, WrapErr, unless_interrupted};
use crate::base::os::Signal;
use crate::ops::expose::{Exposed, Wish};

#[derive(clap::Args)]
pub struct Args {
    /// The Service, and its port's number or name if it has several. A missing one is made, and removed afterwards
    #[arg(value_name = "SERVICE[:PORT]", value_parser = service)]
    service: (String, Option<String>),
    /// The port on this machine's loopback address
    #[arg(long, value_name = "PORT")]
    to: NonZeroU16,
    /// The Service's namespace [default: default]
    #[arg(long, value_parser = label)]
    namespace: Option<String>,
    /// Write tls.crt, tls.key and ca.crt here, and make the webhooks that name the Service trust them
    #[arg(long, value_name = "DIR")]
    cert_dir: Option<PathBuf>,
    #[command(flatten)]
    name: Name,
    /// A program to run meanwhile. It gets KUBECONFIG, and its exit code is passed on
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn label(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let is_valid = (1..64).contains(&text.len()) && text.chars().all(is_allowed);
    is_valid
        .then(|| text.to_owned())
        .ok_or("expected a name of lower-case letters, digits and dashes")
}

fn service(text: &str) -> Result<(String, Option<String>), &'static str> {
    let text = ["svc/", "service/", "services/"]
        .iter()
        .find_map(|kind| text.strip_prefix(kind))
        .unwrap_or(text);
    match text.split_once(':') {
        Some((name, port)) => Ok((label(name)?, Some(label(port)?))),
        None => Ok((label(text)?, None)),
    }
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let Args { service: (service, port), to, namespace, cert_dir, name, command } = &args;
    let subject = session.likely_subject(name, &[]).await?;
    let wish = Wish {
        service,
        port: port.as_deref(),
        namespace: namespace.as_deref(),
        to: to.get(),
        cert_dir: cert_dir.as_deref(),
    };
    let open = Box::pin(Exposed::open(subject.request(None).env(), &wish));
    let exposed = unless_interrupted(&subject.executor.interrupt, open).await;
    let mut exposed = exposed.wrap_err_with(|| format!("cannot expose {service}"))?;

    let Exposed { namespace, port, is_new, webhooks, .. } = &exposed;
    if let Some(dir) = cert_dir {
        let trusting = match &webhooks[..] {
            [] => "No webhook names this port yet; those that come will trust it".into(),
            names => format!("The webhooks of {} trust it", names.join(", ")),
        };
        session.events.notice(format!("The certificate is in {}. {trusting}.", dir.display()));
    }
    let new = if *is_new { "new " } else { "" };
    let until = if command.is_empty() { ", until you press Ctrl-C" } else { "" };
    session.events.notice(format!(
        "Port {port} of the {new}Service {namespace}/{service} leads to localhost:{to}{until}."
    ));

    let mut program = match (!command.is_empty())
        .then(|| Program::start(command, &exposed.cluster))
        .transpose()
    {
        Ok(program) => program,
        Err(code) => return exit_with(Ok(code), exposed.close().await),
    };
    let ended = async {
        match &mut program {
            Some(program) => program.wait().await,
            None => std::future::pending().await,
        }
    };
    let (signal, lost) = tokio::select! {
        code = ended => return exit_with(code, exposed.close().await),
        signal = session.interrupts.received() => (signal, None),
        lost = exposed.lost() => (Signal::Terminate, Some(lost)),
    };
    let code = match program {
        Some(program) => program.end(signal).await,
        None => Ok(0),
    };
    match lost {
        Some(lost) => Err(lost).wrap_err(format!("{service} leads here no longer")),
        None => exit_with(code, exposed.close().await),
    }
}
