//! End-to-end tests of the real binary. They are one test program, so that it is linked once.
//! `tests/run` supplies the binary and the services; `docs/testing.md` explains the harness.

#![allow(clippy::unwrap_used, reason = "a panic is how a test and its harness fail")]

mod cli;
mod cluster;
mod conformance;
mod daemon;
mod harness;
mod hub;
mod provider;
mod telemetry;
mod threads;
mod transfer;
mod triggers;
