//! The hub, against scripted platforms and daemons that speak raw JSON.

mod actions;
mod attachments;
mod bad_frames;
mod bad_requests;
mod courier;
mod crash;
mod credentials;
mod cycle;
mod days_later;
mod deletion;
mod dispatch;
mod duplicates;
mod echo;
mod endings;
mod full_disk;
mod ledger;
mod mentions;
mod offline;
mod openapi;
mod owner;
mod pairing;
mod parking;
mod policy;
mod privacy;
pub mod questions;
mod serve;
mod sessions;
