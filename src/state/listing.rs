//! Asking the engines for the containers of clusters.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::labels;
use super::member::Member;
use super::roster::{Away, Roster};
use crate::base::error::{Result, message};
use crate::engine::Engine;

/// The fields are those of `Cluster`.
#[derive(Default)]
pub(super) struct Listing {
    pub members: Vec<Member>,
    pub roster: Option<Roster>,
    pub away: Vec<Away>,
    pub primary: Option<Engine>,
}

/// Lists one cluster, or all that `own` knows of, by name. It fails only if `own` does.
pub(super) async fn list(own: &Engine, name: Option<&str>) -> Result<BTreeMap<String, Listing>> {
    let mut clusters = BTreeMap::<String, Listing>::new();
    for container in own.list_containers(labels::CLUSTER, name).await? {
        let Some(cluster) = container.labels.get(labels::CLUSTER).cloned() else { continue };
        if name.is_none_or(|name| name == cluster) {
            let listing = clusters.entry(cluster).or_default();
            listing.members.push(Member::new(own, None, container));
            listing.primary = Some(own.clone());
        }
    }
    let is_local =
        |one: &Listing| one.members.iter().all(|m| !Roster::is_overlay(&m.container.network));
    if name.is_some_and(|name| clusters.get(name).is_some_and(is_local)) {
        return Ok(clusters);
    }
    let mut rosters = Roster::list(own, name).await?;
    rosters.retain(|roster| {
        name.is_none_or(|name| name == roster.cluster)
            && !clusters.get(&roster.cluster).is_some_and(is_local)
    });
    clusters.extend(join_all(rosters.into_iter().map(|roster| across(own, roster))).await);
    Ok(clusters)
}

async fn across(own: &Engine, roster: Roster) -> (String, Listing) {
    let ask = async |(name, engine): (&str, Result<Engine>)| {
        let answer = async {
            let engine = engine?;
            let mut found = engine.list_containers(labels::CLUSTER, Some(&roster.cluster)).await?;
            // The roster may have outlived its cluster, and another may have the name by now.
            found.retain(|container| container.network == roster.network);
            let member = |container| Member::new(&engine, Some(name.to_owned()), container);
            Result::<_>::Ok((found.into_iter().map(member).collect::<Vec<_>>(), engine))
        };
        answer.await.map_err(|error| Away { engine: name.to_owned(), reason: message(&error) })
    };
    let answers = join_all(roster.connect(own).await.into_iter().map(ask)).await;
    let primary = answers.first().and_then(|answer| Some(answer.as_ref().ok()?.1.clone()));
    let mut listing = Listing { primary, ..Listing::default() };
    for answer in answers {
        match answer {
            Ok((members, _)) => listing.members.extend(members),
            Err(away) => listing.away.push(away),
        }
    }
    (roster.cluster.clone(), Listing { roster: Some(roster), ..listing })
}
