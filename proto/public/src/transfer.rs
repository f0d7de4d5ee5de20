//! Moving an instance to another hub, and backing it up. `docs/migration.md` has the order of the calls.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;

use crate::credential::Token;
use crate::name::{Key, Name};
use crate::word_enum;

/// Of pages, and so of export files. A hub reads its own and every earlier one.
pub const FORMAT: u32 = 1;
/// A page is filled to about an eighth of this, and then one more row.
pub const PAGE_BYTES: usize = 8 << 20;

/// A page's format, which any version can read, whatever else has changed.
pub fn format_of(page: &[u8]) -> serde_json::Result<u32> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    serde_json::from_slice(page).map(|Version { format }| format)
}

word_enum! {
    pub enum TransferState {
        Live,
        /// For the seconds of a cut-over. It thaws by itself.
        Frozen,
        /// Restored. Its owner can look and make changes, and nothing runs.
        Paused,
        /// Pages are coming in.
        Arriving,
        /// All have, and their counts were right.
        Arrived,
        /// It lives elsewhere now, and this is the copy that it left.
        Moved,
        /// Its rows are being erased.
        Clearing,
        /// It has moved, and its copy is erased.
        Vacant,
    }
}

word_enum! {
    /// How the old hub serves the old URL during the grace period.
    pub enum Passing { Forward, Spool }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct TransferStatus {
    pub state: TransferState,
    /// Differs between any two instances, also after a move.
    pub identity: String,
    /// The same before and after a move or a restore.
    pub lineage: String,
    /// The id of the copy that is being read from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arrival: Option<ArrivalStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved: Option<Moved>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ArrivalStatus {
    pub copy: String,
    /// The `identity` of the instance that it is a copy of.
    pub source: String,
    /// The `next` of the last page.
    pub cursor: String,
    pub rows: i64,
    /// Ledger entries that did not follow from the one before, as they already stood at the source.
    pub ledger_breaks: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Moved {
    pub copy: String,
    /// Of the instance that left.
    pub lineage: String,
    #[schema(value_type = String, format = "uri")]
    pub to: Url,
    /// The end of the grace period.
    #[schema(value_type = String, format = DateTime)]
    pub until: Timestamp,
    pub passing: Passing,
    /// With which the new hub pulls the spool.
    pub token: Token,
}

/// Each can be repeated.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(tag = "step", rename_all = "snake_case", deny_unknown_fields)]
pub enum TransferStep {
    /// At the source: begins a copy, in place of any other. It lapses after an hour.
    Copy {},
    /// Gives the copy another hour, and ends any hold or freeze.
    Renew { copy: String },
    /// No callback is sent for a minute, so that those under way can end.
    Hold { copy: String },
    /// Refuses writes for 20 seconds. 409 while a callback is under way.
    Freeze { copy: String },
    /// For good. 409 unless it is frozen and has not changed since the page that gave this cursor.
    LetGo {
        cursor: String,
        #[schema(value_type = String, format = "uri")]
        to: Url,
        grace_secs: u32,
        passing: Passing,
    },
    /// Ends the copy.
    Stop { copy: String },
    /// At the target: erases some of an arrival, or of the copy that a move left. Repeat it while the state is `clearing`.
    Clear {
        /// Also takes an instance with nothing set up, but with the history of earlier use.
        #[serde(default)]
        discard_history: bool,
    },
    /// Makes what has arrived the instance. Only once the source has let go.
    Activate {
        copy: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        pull: Option<SpoolSource>,
    },
    /// The same for a backup, whose original may be running. It starts paused.
    Restore { copy: String },
    /// Starts a paused instance, or a vacant one afresh.
    Resume {},
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SpoolSource {
    #[schema(value_type = String, format = "uri")]
    pub url: Url,
    pub token: Token,
    #[schema(value_type = String, format = DateTime)]
    pub until: Timestamp,
}

/// What an instance holds.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Contents {
    pub format: u32,
    #[serde(default)]
    pub lineage: String,
    pub platforms: i64,
    pub daemons: i64,
    pub agents: i64,
    pub waiting_runs: i64,
    pub stored_bytes: i64,
    /// By table, the ledger included.
    pub rows: BTreeMap<String, i64>,
    /// By platform, where the hub calls it.
    #[schema(value_type = HashMap<String, String>)]
    pub callbacks: BTreeMap<Name, Url>,
    /// Its earlier URLs, from which it still pulls events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub spools: Vec<Url>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TransferCheck {
    /// Whether this instance could take these.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contents: Option<Contents>,
    pub discard_history: bool,
    /// Whether this hub can reach that instance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<Peer>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Peer {
    #[schema(value_type = String, format = "uri")]
    pub url: Url,
    pub identity: String,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Findings {
    /// Why an import would be refused.
    pub obstacles: Vec<String>,
    /// The platforms whose callback URLs this hub's address guard refuses.
    pub refused_callbacks: Vec<Name>,
    /// Those whose names it cannot look up.
    pub unresolved_callbacks: Vec<Name>,
    /// Those of `spools` that it cannot reach.
    #[schema(value_type = Vec<String>)]
    pub unreachable_spools: Vec<Url>,
    pub reaches_peer: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Identity {
    pub identity: String,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PageQuery {
    pub copy: String,
    /// The `next` of the page before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
    /// Asks for the end, which comes once a page can hold all that is left.
    #[serde(default)]
    pub finish: bool,
}

/// What a client needs to know of a page. It passes the page on byte for byte.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct PageLabel {
    pub format: u32,
    pub copy: String,
    /// Absent on the first page.
    pub after: Option<String>,
    pub next: String,
    /// How many rows it has.
    pub count: i64,
    /// Nothing more was there to be read.
    pub caught_up: bool,
    /// On the first page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contents: Option<Contents>,
    /// On the last.
    #[serde(skip_serializing)]
    #[schema(value_type = Option<Object>)]
    pub end: Option<IgnoredAny>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SpoolQuery {
    /// The events up to this `seq` have been taken, and can be erased.
    pub after: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct SpoolPage {
    pub events: Vec<Spooled>,
    /// No more will come.
    pub is_over: bool,
}

/// An event whose signature the old hub has checked.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Spooled {
    pub seq: i64,
    pub key_id: String,
    pub webhook_id: Key,
    pub body: String,
}
