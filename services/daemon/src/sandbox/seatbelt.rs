//! The sandbox on macOS: a Seatbelt profile that denies whatever it does not name.
//!
//! The supervisor stays outside. Paths reach the profile as parameters, so none can be read as a rule.

use std::ffi::OsString;
use std::path::Path;

use super::cell::Cell;
use super::view::{Entry, View};
use crate::process::tree::Launch;

/// The only service is the user database: no keychain, clipboard, DNS or Launch Services. The list of
/// `sysctl` names leaves out `kern.procargs2`, which gives other processes' environments.
const BASE: &str = r#"(version 1)
(deny default)
(allow process-fork process-exec)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read
  (sysctl-name-prefix "hw." "machdep.cpu." "kern.os")
  (sysctl-name "kern.argmax" "kern.boottime" "kern.hostname" "kern.maxfilesperproc" "kern.maxproc"
    "kern.ngroups" "kern.secure_kernel" "kern.usrstack64" "kern.version" "sysctl.proc_cputype" "vm.loadavg"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow ipc-posix-sem)
(allow file-read-metadata (literal "/dev" "/dev/stdin" "/dev/stdout" "/dev/stderr"))
(allow file-read* (literal "/" "/dev/random" "/dev/urandom"))
(allow file-read* (subpath "/System/Volumes/Preboot/Cryptexes") (subpath "/private/var/db/dyld"))
(allow file-read* file-write-data (literal "/dev/null" "/dev/zero") (subpath "/dev/fd"))
"#;

pub fn launch(cell: &Cell, program: &Path, dir: &Path) -> Launch {
    let mut launch = Launch::unconfined(&cell.environment, Path::new("/usr/bin/sandbox-exec"), dir);
    launch.command.args(arguments(&cell.view, cell.port)).arg("--").arg(program);
    launch
}

fn arguments(view: &View, port: u16) -> Vec<OsString> {
    let mut profile = format!("{BASE}(allow network-outbound (remote tcp \"localhost:{port}\"))\n");
    let mut arguments = Vec::new();
    // The last rule that matches decides, and deeper entries come later.
    for (number, (path, entry)) in view.entries().enumerate() {
        let name = format!("(param \"P{number}\")");
        profile += &match entry {
            Entry::ReadOnly => {
                format!(
                    "(allow file-read* file-map-executable (subpath {name}))\n(deny file-write* file-link (subpath {name}))\n"
                )
            }
            Entry::Writable => {
                format!("(allow file-read* file-map-executable file-write* file-link (subpath {name}))\n")
            }
            Entry::Hidden => {
                format!("(deny file-read* file-map-executable file-write* file-link (subpath {name}))\n")
            }
            Entry::Link(_) => format!("(allow file-read* (literal {name}))\n"),
        };
        if *entry != Entry::Hidden {
            profile += &format!("(allow file-read-metadata (path-ancestors {name}))\n");
        }
        if *entry == Entry::Writable {
            // Or the folder itself could be replaced by a link, which the daemon would follow.
            profile += &format!("(deny file-write-unlink (literal {name}))\n");
        }
        let mut parameter = OsString::from(format!("P{number}="));
        parameter.push(path);
        arguments.extend(["-D".into(), parameter]);
    }
    arguments.extend(["-p".into(), profile.into()]);
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deeper_rules_come_later_and_paths_stay_out_of_the_profile() {
        let odd = "/usr/home/\")) (allow default) ;";
        let mut view = View::default();
        view.set(&Path::new(odd).join(".git"), Entry::ReadOnly);
        view.set(Path::new(odd), Entry::Writable);
        view.set(Path::new("/usr/home"), Entry::Hidden);
        view.set(Path::new("/usr"), Entry::ReadOnly);
        let arguments = arguments(&view, 4711);
        assert_eq!(arguments[5].to_str().unwrap(), format!("P2={odd}"));

        let profile = arguments.last().unwrap().to_str().unwrap();
        assert!(profile.starts_with("(version 1)\n(deny default)\n") && !profile.contains("allow default"));
        assert_eq!(profile.matches('(').count(), profile.matches(')').count());
        assert_eq!(profile.matches("network").count(), 1);
        let places = [
            r#"(allow network-outbound (remote tcp "localhost:4711"))"#,
            r#"(allow file-read* file-map-executable (subpath (param "P0")))"#,
            r#"(deny file-read* file-map-executable file-write* file-link (subpath (param "P1")))"#,
            r#"(allow file-read* file-map-executable file-write* file-link (subpath (param "P2")))"#,
            r#"(deny file-write* file-link (subpath (param "P3")))"#,
        ];
        assert!(places.map(|rule| profile.find(rule).expect(rule)).is_sorted());
    }
}
