//! The queue, the routes and the rate limits, against real servers that each test starts on loopback.

#![allow(clippy::unwrap_used)]

mod queue;
mod rate;
mod routes;
mod security;
mod servers;
