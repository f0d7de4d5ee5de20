//! All the threads. Each is one JSON file, and an entry exists only once that file is on disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agenthub_protocol::callback::{Callback, CallbackBody};
use agenthub_protocol::json;
use agenthub_protocol::name::Name;
use anyhow::{Context, Result};
use tokio::sync::{Mutex, watch};

use super::thread::{Content, Entry, Notification, Number, Thread};
use crate::files;

#[derive(Debug, thiserror::Error)]
#[error("there is no such thread")]
pub struct NoSuchThread;

pub struct Board {
    folder: PathBuf,
    pub threads: BTreeMap<Number, Thread>,
    /// What each agent did last in each thread. Progress is not worth a write to disk.
    pub activities: BTreeMap<(Number, Name), Entry>,
    /// Counts the changes.
    pub version: watch::Sender<u64>,
}

pub struct SharedBoard {
    board: Arc<Mutex<Board>>,
    pub changes: watch::Receiver<u64>,
}

impl SharedBoard {
    pub fn open(folder: &Path) -> Result<Self> {
        files::create_private_dir(folder)?;
        let mut threads = BTreeMap::new();
        for file in folder.read_dir()? {
            let path = file?.path();
            let key = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json"));
            let Some(number) = key.and_then(Number::from_key) else { continue };
            let thread = serde_json::from_str(&files::read(&path)?).with_context(|| {
                format!("{} is damaged. Move it away to go on without it", path.display())
            })?;
            threads.insert(number, thread);
        }
        let (version, changes) = watch::channel(0);
        let board = Board { folder: folder.to_owned(), threads, activities: BTreeMap::new(), version };
        Ok(Self { board: Arc::new(Mutex::new(board)), changes })
    }

    /// Runs `work` where it may block. Once begun, it finishes even if the caller goes away.
    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Board) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut board = self.board.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || work(&mut board)).await?
    }
}

impl Board {
    /// Adds the owner's comment to a thread, or starts a new one with it.
    pub fn comment(&mut self, thread: Option<Number>, text: String) -> Result<Number> {
        let number = match thread {
            Some(number) => self.existing(number)?,
            None => Number(self.threads.keys().last().map_or(1, |last| last.0 + 1)),
        };
        // Random, so that the hub takes no comment for a duplicate after a thread's file was deleted.
        let id = format!("c-{:016x}", rand::random::<u64>()).parse()?;
        self.append(
            number,
            Content::Comment { id, text, notification: Notification::Pending { error: None } },
        )?;
        Ok(number)
    }

    pub fn receive(&mut self, callback: Callback) -> Result<()> {
        let number = self.existing(Number::from_key(callback.thread.as_str()).ok_or(NoSuchThread)?)?;
        let slot = (number, callback.agent.clone());
        if self.threads[&number].callbacks().any(|stored| stored.id == callback.id) {
            return Ok(());
        }
        match callback.body {
            CallbackBody::Activity { .. } => {
                self.activities.insert(slot, Entry::new(Content::Callback(callback)));
                self.announce_change();
                Ok(())
            }
            CallbackBody::Reply(_) => {
                self.activities.remove(&slot);
                self.append(number, Content::Callback(callback))
            }
            CallbackBody::Status { .. } => self.append(number, Content::Callback(callback)),
            // The page declares no others.
            _ => Ok(()),
        }
    }

    /// Records what the hub said of the comment at `index`. If the write fails, the next start sends
    /// the comment again, and the hub answers it as a duplicate.
    pub fn record(&mut self, number: Number, index: usize, outcome: Notification) -> Result<()> {
        let entry = self.threads.get_mut(&number).and_then(|thread| thread.entries.get_mut(index));
        if let Some(Entry { content: Content::Comment { notification, .. }, .. }) = entry {
            *notification = outcome;
        }
        self.announce_change();
        self.save(number)
    }

    fn existing(&self, number: Number) -> Result<Number, NoSuchThread> {
        self.threads.contains_key(&number).then_some(number).ok_or(NoSuchThread)
    }

    fn append(&mut self, number: Number, content: Content) -> Result<()> {
        self.threads.entry(number).or_default().entries.push(Entry::new(content));
        let saved = self.save(number);
        if saved.is_err() {
            self.threads.entry(number).or_default().entries.pop();
            self.threads.retain(|_, thread| !thread.entries.is_empty());
        }
        self.announce_change();
        saved
    }

    fn save(&self, number: Number) -> Result<()> {
        let file = self.folder.join(format!("{}.json", number.key()));
        files::write_private(&file, &json::encode(&self.threads[&number]))
    }

    fn announce_change(&self) {
        self.version.send_modify(|version| *version += 1);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reply() -> Callback {
        let reply =
            json!({"type": "reply", "id": "dlv_1", "thread": "thread-1", "agent": "echo", "text": "hi"});
        serde_json::from_value(reply).unwrap()
    }

    async fn texts(board: &SharedBoard) -> Vec<String> {
        let all = |board: &mut Board| {
            Ok(board
                .threads
                .values()
                .flat_map(|thread| &thread.entries)
                .map(|entry| entry.text().into())
                .collect())
        };
        board.with(all).await.unwrap()
    }

    #[tokio::test]
    async fn a_callback_is_stored_once_even_across_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let board = SharedBoard::open(folder.path()).unwrap();
        board.with(|board| board.comment(None, "@echo".into())).await.unwrap();
        board.with(|board| board.receive(reply())).await.unwrap();

        let reopened = SharedBoard::open(folder.path()).unwrap();
        assert_eq!(texts(&reopened).await, ["@echo", "hi"]);
        reopened.with(|board| board.receive(reply())).await.unwrap();
        assert_eq!(texts(&reopened).await, ["@echo", "hi"]);
    }

    #[tokio::test]
    async fn what_could_not_be_written_is_not_kept() {
        let folder = tempfile::tempdir().unwrap();
        let board = SharedBoard::open(folder.path()).unwrap();
        board.with(|board| board.comment(None, "@echo".into())).await.unwrap();
        folder.close().unwrap();

        assert!(board.with(|board| board.receive(reply())).await.is_err());
        assert!(board.with(|board| board.comment(None, "lost".into())).await.is_err());
        assert_eq!(texts(&board).await, ["@echo"]);
    }
}
