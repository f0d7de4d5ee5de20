//! What the fault test did and found, as JSON and as text.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use serde::Serialize;

use super::check::{Bill, Findings, Violation};
use super::history::{Entry, Step, Time};

const EXAMPLES: usize = 3;

#[derive(Default, Serialize)]
pub struct Report {
    pub seed: u64,
    pub faults: Vec<Inflicted>,
    traffic: Traffic,
    pub violations: BTreeMap<Violation, Evidence>,
}

#[derive(Serialize)]
pub struct Inflicted {
    pub fault: String,
    pub chosen: String,
    pub began: Time,
    pub ended: Time,
    /// When every instance had done a whole new cycle, or the test gave up.
    pub recovered: Time,
    /// The longest that any instance went without a callback until then.
    pub longest_silence: Time,
}

/// The repeats show that the faults hit something.
#[derive(Default, Serialize)]
struct Traffic {
    events: i64,
    runs: i64,
    deliveries: i64,
    duplicate_events: u64,
    repeated_offers: u64,
    repeated_callbacks: u64,
    disconnections: u64,
}

#[derive(Default, Serialize)]
pub struct Evidence {
    count: usize,
    examples: Vec<String>,
}

impl Report {
    pub fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    pub fn add_findings(&mut self, place: &str, findings: Findings) {
        for (violation, example) in findings {
            let evidence = self.violations.entry(violation).or_default();
            evidence.count += 1;
            evidence.examples.extend((evidence.count <= EXAMPLES).then(|| format!("{place}: {example}")));
        }
    }

    pub fn add_traffic(&mut self, entries: &[Entry]) {
        let (traffic, owed) = (&mut self.traffic, Bill::owed(entries));
        traffic.events += owed.events;
        traffic.runs += owed.runs;
        traffic.deliveries += owed.deliveries;
        let (mut offered, mut called) = (HashSet::new(), HashSet::new());
        for entry in entries {
            match &entry.step {
                Step::Accepted { duplicate: true, .. } => traffic.duplicate_events += 1,
                Step::Offered(offer) if !offered.insert(&offer.attempt) => traffic.repeated_offers += 1,
                Step::Called { id, .. } if !called.insert(id) => traffic.repeated_callbacks += 1,
                Step::Disconnected { .. } => traffic.disconnections += 1,
                _ => {}
            }
        }
    }
}

impl fmt::Display for Inflicted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fault, chosen, began, ended, recovered, longest_silence } = self;
        let (lasted, recovery) = (ended - began, recovered - ended);
        write!(
            f,
            "{began:6.1} s  {fault} ({chosen}) for {lasted:.1} s, then {recovery:.1} s to recover; longest silence {longest_silence:.1} s"
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, faults, traffic, violations } = self;
        let Traffic {
            events,
            runs,
            deliveries,
            duplicate_events,
            repeated_offers,
            repeated_callbacks,
            disconnections,
        } = traffic;
        writeln!(
            f,
            "Seed {seed}: {} faults, {events} events, {runs} runs, {deliveries} callbacks.",
            faults.len()
        )?;
        writeln!(
            f,
            "{duplicate_events} events, {repeated_offers} offers and {repeated_callbacks} callbacks were repeated. \
             Daemons were disconnected {disconnections} times."
        )?;
        for (violation, Evidence { count, examples }) in violations {
            writeln!(f, "\n{count} {violation}, such as\n  {}", examples.join("\n  "))?;
        }
        f.write_str(if violations.is_empty() { "Every promise held." } else { "\nFAILED." })
    }
}
