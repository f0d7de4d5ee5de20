//! A thread as the page stores it.

use std::sync::OnceLock;

use agenthub_console::markdown;
use agenthub_protocol::callback::{Callback, CallbackBody};
use agenthub_protocol::event::Wake;
use agenthub_protocol::id::RunId;
use agenthub_protocol::name::Key;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const TITLE_CHARS: usize = 80;
const KEY_PREFIX: &str = "thread-";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Number(pub u32);

impl Number {
    /// The thread's key at the hub, and the name of its file.
    pub fn key(self) -> String {
        format!("{KEY_PREFIX}{}", self.0)
    }

    pub fn from_key(key: &str) -> Option<Self> {
        key.strip_prefix(KEY_PREFIX)?.parse().ok().map(Self)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Thread {
    pub entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    pub content: Content,
    #[serde(skip)]
    html: OnceLock<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Comment {
        id: Key,
        text: String,
        notification: Notification,
    },
    /// A reply, a notice or a status.
    Callback(Callback),
}

/// How far telling the hub about a comment has come.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Notification {
    Pending {
        error: Option<String>,
    },
    Accepted {
        wakes: Vec<Wake>,
    },
    /// The hub will never take this comment.
    Rejected {
        error: String,
    },
}

impl Entry {
    pub fn new(content: Content) -> Self {
        Self { at: Timestamp::now(), content, html: OnceLock::new() }
    }

    pub fn id(&self) -> &str {
        match &self.content {
            Content::Comment { id, .. } => id.as_str(),
            Content::Callback(callback) => callback.id.as_str(),
        }
    }

    pub fn text(&self) -> &str {
        match &self.content {
            Content::Comment { text, .. } => text,
            Content::Callback(callback) => match &callback.body {
                CallbackBody::Reply(reply) => &reply.text,
                CallbackBody::Status { value } => value,
                CallbackBody::Activity { text, .. } => text,
                _ => "",
            },
        }
    }

    pub fn html(&self) -> &str {
        self.html.get_or_init(|| markdown::to_safe_html(self.text()))
    }
}

impl Thread {
    pub fn title(&self) -> String {
        let first_line = self.entries.first().and_then(|entry| entry.text().trim().lines().next());
        first_line.unwrap_or_default().chars().take(TITLE_CHARS).collect()
    }

    pub fn callbacks(&self) -> impl DoubleEndedIterator<Item = &Callback> {
        self.entries.iter().filter_map(|entry| match &entry.content {
            Content::Callback(callback) => Some(callback),
            Content::Comment { .. } => None,
        })
    }

    pub fn wakes(&self) -> impl Iterator<Item = &Wake> {
        self.entries.iter().flat_map(|entry| match &entry.content {
            Content::Comment { notification: Notification::Accepted { wakes }, .. } => wakes.as_slice(),
            _ => &[],
        })
    }

    /// Some notices only say that the answer will be late.
    pub fn has_answer_to(&self, run: &RunId) -> bool {
        self.callbacks().filter(|callback| callback.run.as_ref() == Some(run)).any(|callback| {
            matches!(&callback.body, CallbackBody::Reply(reply) if matches!(reply.notice.as_deref(), None | Some("completed" | "evidence" | "failed" | "cancelled" | "expired")))
        })
    }
}
