//! The sandbox on Linux: new namespaces, with the supervisor as their process 1.
//!
//! Nothing inside can signal process 1, and the kernel ends the rest when it exits.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use rustix::process::{getgid, getuid};

use super::cell::Cell;
use super::view::Entry;
use crate::process::tree::Launch;
use crate::process::{own_binary, supervisor};

const FLAGS: &str = "--unshare-all --unshare-user --disable-userns --cap-drop ALL --hostname sandbox \
                     --new-session --die-with-parent --as-pid-1 --proc /proc --dev /dev";
/// Both are memory.
const SCRATCH: [(&str, u64); 2] = [("/tmp", 512 << 20), ("/dev/shm", 64 << 20)];

pub fn launch(cell: &Cell, program: &Path, dir: &Path) -> io::Result<Launch> {
    let bwrap = which::which("bwrap").map_err(|_| io::Error::other("`bwrap` is not on PATH"))?;
    let mut command = cell.environment.command(bwrap);
    command.args(FLAGS.split(' '));
    for (path, size) in SCRATCH {
        command.args(["--size", &size.to_string(), "--tmpfs", path]);
    }
    let mut to_seal = vec![Path::new("/"), Path::new("/dev")];
    for (path, entry) in cell.view.entries() {
        match entry {
            Entry::ReadOnly => command.arg("--ro-bind").arg(path),
            Entry::Writable => command.arg("--bind").arg(path),
            Entry::Link(target) => command.arg("--symlink").arg(target),
            Entry::Hidden if path.is_dir() => {
                to_seal.push(path);
                command.arg("--tmpfs")
            }
            Entry::Hidden => command.args(["--ro-bind", "/dev/null"]),
        }
        .arg(path);
    }
    // The machine's own would name its users and its network.
    let (user, group) = (getuid().as_raw(), getgid().as_raw());
    for (name, content) in [
        ("passwd", format!("agent:x:{user}:{group}::/tmp:/bin/sh\n")),
        ("group", format!("agent:x:{group}:\n")),
        ("hosts", "127.0.0.1 localhost sandbox\n".to_owned()),
    ] {
        let file = cell.dir.join(name);
        if !fs::read(&file).is_ok_and(|written| written == content.as_bytes()) {
            fs::write(&file, content)?;
        }
        command.arg("--ro-bind").arg(file).arg(Path::new("/etc").join(name));
    }
    for path in to_seal {
        command.arg("--remount-ro").arg(path);
    }
    // A binary that an upgrade removed cannot be mounted, but can be run from an open file.
    command.stdout(File::open(own_binary::path())?).current_dir("/");
    command.arg("--chdir").arg(dir).args(["--", "/proc/self/fd/1", supervisor::INSIDE]);
    command.arg(cell.port.to_string()).arg(program);
    Ok(Launch::new(command))
}
