//! `build cache`.

use std::path::PathBuf;

use super::args;
use super::session::Session;
use crate::base::error::Result;
use crate::config::Overrides;
use crate::ops::engines::for_engine;
use crate::ops::{cache, throwaway};

#[derive(clap::Args)]
pub struct Args {
    /// The config that later clusters will have, or - for stdin [default: the directory's kindrs.yaml, or one node]
    #[arg(short = 'f', long, value_name = "FILE", value_parser = args::maybe_empty_path())]
    config: Option<PathBuf>,
    /// The image of every node, whatever the config says
    #[arg(long)]
    image: Option<String>,
}

pub async fn run(session: &Session, args: Args) -> Result<()> {
    let image = args.image.filter(|image| !image.is_empty());
    let overrides = Overrides { name: Some(throwaway::fresh_name()), image, ..Default::default() };
    let loaded = session.load_config(&args.config, &overrides)?;
    let engine = session.engine().await?;
    cache::fill(&engine, &session.executor(), for_engine(loaded, &engine).await?.spec).await?;
    session.events.notice("Done. `kindrs doctor` lists what the cache has.");
    Ok(())
}
