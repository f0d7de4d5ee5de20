//! Closes what Linux's namespaces leave open. It holds for this process and all that it starts.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

/// Threads count too.
const MOST_PROCESSES: u64 = 4096;
const DENIED: [i64; 7] = [
    // The owner's session keyring is inherited, and can hold her Kerberos tickets and disk keys.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // It can make sockets without the call below.
    libc::SYS_io_uring_setup,
    // No agent needs these, and they have often been the way to a kernel bug.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
];
/// x86-64 kernels may take each call under a second number, with this bit set.
const X32: i64 = 0x4000_0000;

pub fn restrict() -> io::Result<()> {
    for (resource, most) in [(Resource::Nproc, MOST_PROCESSES), (Resource::Core, 0)] {
        let most = Some(getrlimit(resource).maximum.unwrap_or(most).min(most));
        setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    filter().and_then(|filter| seccompiler::apply_filter(&filter)).map_err(io::Error::other)
}

fn filter() -> Result<BpfProgram, seccompiler::Error> {
    // Other families, such as a virtual machine's sockets to its host, ignore the network namespace.
    let other_family = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].map(|family| {
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, family.unsigned_abs().into())
    });
    let other_family = SeccompRule::new(other_family.into_iter().collect::<Result<_, _>>()?)?;
    let calls =
        DENIED.map(|call| (call, Vec::new())).into_iter().chain([(libc::SYS_socket, vec![other_family])]);
    let rules = calls.flat_map(|(call, rules)| [(call | X32, rules.clone()), (call, rules)]).collect();
    let refuse = SeccompAction::Errno(libc::EPERM.unsigned_abs());
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?;
    Ok(filter.try_into()?)
}
