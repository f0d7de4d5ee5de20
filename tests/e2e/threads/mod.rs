//! Several agents and people in one thread: scopes, commands, handoffs, actions and progress.

mod actions;
mod amendments;
mod commands;
mod handoffs;
mod history;
mod progress;
mod schedules;
mod sessions;
mod watching;

fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "expected {words:?} in {text:?}");
}
