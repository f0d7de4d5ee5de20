//! Finds the processes that a program started, however they detached themselves.
//!
//! Linux hands every orphan to the supervisor, so none is missed. macOS has nothing of the kind. There
//! a process counts if it is in the program's group, carries a mark in its environment, or descends
//! from one that counts.

use std::collections::HashSet;
use std::io;
use std::process::Command;

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, wait};

const ADOPTS_ORPHANS: bool = cfg!(target_os = "linux");
const MARK: &str = "AGENTHUB_PROCESS_TREE";

pub struct Descendants {
    leader: Pid,
    mark: String,
    /// What the last look found. On macOS, a child stays ours after its parent has died.
    known: HashSet<i32>,
}

struct Process {
    id: i32,
    parent: i32,
    is_marked: bool,
}

impl Descendants {
    /// Takes the command, so that the supervisor keeps no copy of the program's pipes.
    pub fn spawn(mut command: Command) -> io::Result<(Pid, Self)> {
        #[cfg(target_os = "linux")]
        rustix::process::set_child_subreaper(Some(getpid()))?;
        let mark = uuid::Uuid::new_v4().simple().to_string();
        let leader = Pid::from_child(&command.envs((!ADOPTS_ORPHANS).then_some((MARK, &mark))).spawn()?);
        Ok((leader, Self { leader, mark, known: HashSet::new() }))
    }

    pub fn remain(&mut self) -> bool {
        let has_children = loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => {}
                ended => break ended.is_ok(),
            }
        };
        has_children || !ADOPTS_ORPHANS && !self.find().is_empty()
    }

    pub fn signal(&mut self, signal: Signal) {
        self.find();
        // A group is signalled all at once, so even a member that keeps forking cannot slip through.
        if self.known.contains(&self.leader.as_raw_pid()) && signal == Signal::KILL {
            let _ = kill_process_group(self.leader, signal);
        }
        for process in self.known.iter().copied().filter_map(Pid::from_raw) {
            let _ = kill_process(process, signal);
        }
    }

    fn find(&mut self) -> &HashSet<i32> {
        self.known = if ADOPTS_ORPHANS {
            let own = getpid().as_raw_pid();
            family(&from_proc(), |process| process.parent == own)
        } else {
            let listing = Command::new("/bin/ps").args(["-xwwE", "-o", "pid=,ppid=,pgid=,command="]).output();
            let listing = listing.map(|output| output.stdout).unwrap_or_default();
            let processes = from_ps(&String::from_utf8_lossy(&listing), self.leader.as_raw_pid(), &self.mark);
            family(&processes, |process| process.is_marked || self.known.contains(&process.id))
        };
        &self.known
    }
}

/// The roots and all that descends from them.
fn family(processes: &[Process], is_root: impl Fn(&Process) -> bool) -> HashSet<i32> {
    let mut family = HashSet::new();
    loop {
        let before = family.len();
        for process in processes {
            if is_root(process) || family.contains(&process.parent) {
                family.insert(process.id);
            }
        }
        if family.len() == before {
            return family;
        }
    }
}

#[cfg(target_os = "linux")]
fn from_proc() -> Vec<Process> {
    let processes = procfs::process::all_processes().into_iter().flatten();
    let stats = processes.filter_map(|process| process.ok()?.stat().ok());
    stats.map(|stat| Process { id: stat.pid, parent: stat.ppid, is_marked: false }).collect()
}

#[cfg(not(target_os = "linux"))]
fn from_proc() -> Vec<Process> {
    Vec::new()
}

fn from_ps(listing: &str, group: i32, mark: &str) -> Vec<Process> {
    let process = |line: &str| {
        let mut numbers = line.split_whitespace().map_while(|word| word.parse().ok());
        let (id, parent) = (numbers.next()?, numbers.next()?);
        Some(Process { id, parent, is_marked: numbers.next()? == group || line.contains(mark) })
    };
    listing.lines().filter_map(process).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn on_macos_the_group_the_mark_and_parents_tell_whose_a_process_is() {
        let listing = "  7  30   7 cleared-child-of-a-marked-one
                        10   5   5 agenthub __supervise claude HOME=/h
                        20   1  11 orphan-in-the-group
                        30   1  30 daemonized HOME=/h AGENTHUB_PROCESS_TREE=abc123
                        40   1  40 another-runs AGENTHUB_PROCESS_TREE=def456";
        let found = family(&from_ps(listing, 11, "abc123"), |process| process.is_marked);
        assert_eq!(found, [7, 20, 30].into());
    }
}
