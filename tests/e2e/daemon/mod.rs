//! The real daemon, between a real hub and real agents.

pub mod agents;
mod command;
mod crashes;
mod drivers;
mod laptop;
mod lifecycle;
pub mod model;
mod relay;
mod sandbox;
mod threads;
mod triggers;
mod workspace;
