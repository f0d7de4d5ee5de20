//! The rules against a database in memory and a clock that the test moves, which reaches what a
//! running hub cannot be made to show in seconds: days passing, and thousands of interleavings.

#![allow(clippy::unwrap_used)]

mod interleavings;
mod limits;
mod over_time;
mod races;
mod simulator;
