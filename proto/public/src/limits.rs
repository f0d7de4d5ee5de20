//! The protocol's size limits, in bytes unless the name says otherwise.

pub const BODY: usize = 1 << 20;
/// The owner's changes. They make up a catalog that every hub reads again after each one.
pub const OWNER_BODY: usize = 32 << 10;
/// All of an instance's rules, and a replay with those it proposes.
pub const RULES_BODY: usize = 256 << 10;
pub const CALLBACK_URL: usize = 4 << 10;
pub const FRAME: usize = 2 << 20;
/// A larger run is fetched with `GET /v1/run`, because a socket's buffer never shrinks.
pub const RUN_FRAME: usize = 8 << 10;
pub const REPLY_TEXT: usize = 256 << 10;
/// Thread keys, ids, roles, status values and idempotency keys.
pub const KEY: usize = 512;
pub const RESUME_HANDLE: usize = 4 << 10;
pub const EVIDENCE: usize = 4 << 10;
pub const ACTIVITY_TEXT: usize = 8 << 10;
pub const QUESTION_TEXT: usize = 8 << 10;
/// The content of one file that an agent sends. As base64, it still fits in a body.
pub const ATTACHMENT: usize = 750 << 10;
/// The text of a schedule or a reminder.
pub const SCHEDULE_TEXT: usize = 8 << 10;
/// The `input` of a custom action, and the `data` of a suggestion, as JSON.
pub const ACTION_INPUT: usize = 32 << 10;
pub const TRIGGER_TITLE: usize = 4 << 10;
/// A trigger's `data`, as JSON.
pub const TRIGGER_DATA: usize = 32 << 10;
pub const LINK: usize = 1 << 10;
pub const NAME_CHARS: usize = 64;
/// The names in each list of commands that a daemon declares for an agent.
pub const DECLARED_COMMANDS: usize = 32;
pub const SLOTS: u32 = 1024;
pub const PAGE_ITEMS: u32 = 1000;
