//! `get images` and `delete image`.

use super::args::Name;
use super::session::Session;
use super::{completion, table};
use crate::base::error::Result;
use crate::ops::images::{Listed, TargetNodes};

#[derive(clap::Args)]
pub struct Place {
    #[command(flatten)]
    pub name: Name,
    /// Only these nodes [default: all]
    #[arg(long, value_delimiter = ',', value_name = "NODE,...", add = completion::nodes())]
    nodes: Vec<String>,
}

impl Place {
    pub fn nodes(&self) -> Vec<String> {
        self.nodes.iter().filter(|name| !name.is_empty()).cloned().collect()
    }
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    /// Names, as pods or `get images` have them
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<String>,
    #[command(flatten)]
    place: Place,
}

pub async fn delete(session: &Session, DeleteArgs { images, place }: DeleteArgs) -> Result<()> {
    let targets =
        TargetNodes::find(&session.engine().await?, &session.name(&place.name)?, &place.nodes())
            .await?;
    for (name, was_there) in targets.delete(&images).await? {
        session.events.notice(match was_there {
            true => format!("Deleted {name}."),
            false => format!("Nothing to do: no node has {name}."),
        });
    }
    Ok(())
}

pub fn table(images: &[Listed]) -> String {
    let cells = |Listed { name, id, size, loaded, nodes }: &Listed| {
        let id = id.as_deref().and_then(|id| id.get(7..19)).unwrap_or("unknown");
        let loaded = if *loaded { "yes" } else { "no" };
        [name.clone(), id.to_owned(), size.clone(), loaded.to_owned(), nodes.len().to_string()]
    };
    table::render(["NAME", "ID", "SIZE", "LOADED", "NODES"], images.iter().map(cells))
}
