//! A watched copy of one kind of object, cut down to the fields that its reader needs.

use std::collections::BTreeMap;
use std::fmt::Debug;

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::backoff::Backoff;
use crate::base::error::eyre;

pub trait Watched: Resource + Clone + Debug + DeserializeOwned + Send + 'static {}
impl<K: Resource + Clone + Debug + DeserializeOwned + Send + 'static> Watched for K {}

type Objects<T> = BTreeMap<(Option<String>, String), T>;

/// The watch ends when the last clone is dropped.
#[derive(Clone)]
pub struct Mirror<T> {
    /// The watched objects, or `None` until the first list is complete.
    objects: watch::Receiver<Option<Objects<T>>>,
}

impl<T: Clone + PartialEq + Send + Sync + 'static> Mirror<T> {
    /// Keeps what `view` makes of each object. A change outside the view wakes nobody.
    pub fn watch<K: Watched>(api: Api<K>, view: fn(K) -> Option<T>) -> Self {
        Self::select(api, watcher::Config::default(), view)
    }

    /// Like `watch`, for only the objects with this name.
    pub fn named<K: Watched>(api: Api<K>, name: &str, view: fn(K) -> Option<T>) -> Self {
        Self::select(api, watcher::Config::default().fields(&format!("metadata.name={name}")), view)
    }

    fn select<K: Watched>(api: Api<K>, config: watcher::Config, view: fn(K) -> Option<T>) -> Self {
        let (sender, objects) = watch::channel(None);
        tokio::spawn(async move {
            tokio::select! {
                () = follow(api, config, view, &sender) => {}
                () = sender.closed() => {}
            }
        });
        Self { objects }
    }

    /// Returns the objects in order of namespace and name. Waits for the first list.
    pub async fn current(&mut self) -> Vec<T> {
        loop {
            if let Some(objects) = &*self.objects.borrow_and_update() {
                return objects.values().cloned().collect();
            }
            self.changed().await;
        }
    }

    /// Waits until there is something that `current` has not returned yet.
    pub async fn changed(&mut self) {
        if self.objects.changed().await.is_err() {
            // The watch has panicked. A restarted pod is better than one acting on stale objects.
            std::process::exit(1);
        }
    }
}

async fn follow<K: Watched, T: PartialEq>(
    api: Api<K>,
    config: watcher::Config,
    view: fn(K) -> Option<T>,
    sender: &watch::Sender<Option<Objects<T>>>,
) {
    let key = |object: &K| (object.namespace(), object.name_any());
    let path = api.resource_url().to_owned();
    let mut events = watcher::watcher(api, config).boxed();
    let mut backoff = Backoff::default();
    let mut listed = Objects::new();
    while let Some(event) = events.next().await {
        let (key, new) = match event {
            Err(error) => {
                backoff.fail(eyre!("cannot watch {path}: {error}")).await;
                continue;
            }
            Ok(Event::Init) => {
                listed.clear();
                continue;
            }
            Ok(Event::InitApply(object)) => {
                let key = key(&object);
                listed.extend(view(object).map(|new| (key, new)));
                continue;
            }
            Ok(Event::InitDone) => {
                sender.send_replace(Some(std::mem::take(&mut listed)));
                continue;
            }
            Ok(Event::Apply(object)) => (key(&object), view(object)),
            Ok(Event::Delete(object)) => (key(&object), None),
        };
        backoff.reset();
        sender.send_if_modified(|objects| {
            let Some(objects) = objects else { return false };
            let changed = objects.get(&key) != new.as_ref();
            match new {
                Some(new) => objects.insert(key, new),
                None => objects.remove(&key),
            };
            changed
        });
    }
}
