//! The real daemon, between a real hub and real agents.

mod claude;
mod command;
mod crashes;
mod laptop;
mod lifecycle;
pub mod model;
mod relay;
mod sandbox;
mod workspace;
