//! A layer of the input. If the cache knows it, it is fetched only when something is asked that the cache cannot answer.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use cuship_base::{At, Result, lock};
use cuship_package::format::compression::Compression;
use cuship_package::format::tar::Tar;
use serde::{Deserialize, Serialize};

use crate::documents::{Descriptor, Digest};
use crate::fetch::{self, Fetcher};
use crate::member::Member;

pub(crate) struct StoredLayer {
    pub descriptor: Descriptor,
    pub diff_id: Digest,
    pub knowledge: Knowledge,
    /// For messages.
    name: String,
    tar: OnceLock<Result<Tar>>,
    fetcher: Arc<Fetcher>,
    known_notes: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Knowledge {
    pub members: Vec<Member>,
    pub compression: Compression,
    /// By the index of a member and a topic.
    notes: Mutex<HashMap<String, String>>,
}

fn key(descriptor: &Descriptor, diff_id: &Digest) -> String {
    format!("layer {} {diff_id}", descriptor.digest)
}

impl StoredLayer {
    pub(crate) fn open(
        number: usize,
        descriptor: &Descriptor,
        diff_id: &Digest,
        fetcher: &Arc<Fetcher>,
    ) -> Result<Self> {
        let (name, tar) = (
            format!("layer {number} ({})", descriptor.digest),
            OnceLock::new(),
        );
        let known: Option<Knowledge> = fetcher
            .cache
            .as_ref()
            .and_then(|cache| cache.get(&key(descriptor, diff_id)));
        let known_notes = known
            .as_ref()
            .map_or(usize::MAX, |known| lock(&known.notes).len());
        let knowledge = match known {
            Some(knowledge) => knowledge,
            None => {
                let unpacked = fetch::unpack(descriptor, diff_id, fetcher).within(&name)?;
                let knowledge = Knowledge {
                    members: Member::all_of(&unpacked),
                    compression: unpacked.compression,
                    notes: Mutex::default(),
                };
                tar.get_or_init(|| Ok(unpacked));
                knowledge
            }
        };
        Ok(Self {
            descriptor: descriptor.clone(),
            diff_id: diff_id.clone(),
            knowledge,
            name,
            tar,
            fetcher: fetcher.clone(),
            known_notes,
        })
    }

    pub(crate) fn tar(&self) -> Result<&Tar> {
        let unpack =
            || fetch::unpack(&self.descriptor, &self.diff_id, &self.fetcher).within(&self.name);
        self.tar.get_or_init(unpack).as_ref().map_err(Clone::clone)
    }

    pub(crate) fn recall(&self, index: usize, topic: &str) -> Option<String> {
        self.fetcher.cache.as_ref()?;
        lock(&self.knowledge.notes)
            .get(&format!("{index} {topic}"))
            .cloned()
    }

    pub(crate) fn memorize(&self, index: usize, topic: &str, text: &dyn Fn() -> Option<String>) {
        if let Some(text) = self.fetcher.cache.as_ref().and_then(|_| text()) {
            lock(&self.knowledge.notes).insert(format!("{index} {topic}"), text);
        }
    }
}

impl Drop for StoredLayer {
    fn drop(&mut self) {
        let has_news = lock(&self.knowledge.notes).len() != self.known_notes;
        if let Some(cache) = self.fetcher.cache.as_ref().filter(|_| has_news) {
            cache.put(&key(&self.descriptor, &self.diff_id), &self.knowledge);
        }
    }
}
