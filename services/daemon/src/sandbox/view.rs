//! What a sandbox sees of the machine's files. Everything keeps its path, and the deepest entry decides.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

const LINUX: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/run/current-system/sw",
    "/home/linuxbrew/.linuxbrew",
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/os-release",
    "/etc/ssl/certs",
];
const MACOS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    // Not `/System`: the whole data volume is also under `/System/Volumes`.
    "/System/Library",
    "/System/Cryptexes",
    "/Library/Apple",
    "/Library/Developer/CommandLineTools",
    "/Library/Frameworks",
    "/Applications/Xcode.app",
    "/opt/homebrew",
    "/nix/store",
    "/etc/localtime",
    "/etc/ssl/cert.pem",
    "/etc/ssl/openssl.cnf",
    "/var/db/timezone",
    "/var/db/xcode_select_link",
    "/var/select",
];
/// Package managers keep settings, databases and sources beside their programs.
const PREFIXES: [&str; 4] = ["/usr", "/usr/local", "/opt/homebrew", "/home/linuxbrew/.linuxbrew"];
const NOT_PROGRAMS: [&str; 3] = ["etc", "var", "src"];
/// The kernel gives up after as many.
const MOST_LINKS: usize = 40;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Entry {
    ReadOnly,
    Writable,
    Hidden,
    Link(PathBuf),
}

/// No key has a symbolic link among its parents.
#[derive(Debug, Clone, Default)]
pub struct View(BTreeMap<PathBuf, Entry>);

impl View {
    /// The system's programs and libraries, less whichever `private` paths lie among them.
    pub fn of_system(private: &[PathBuf]) -> Self {
        let mut view = Self::default();
        let beside_programs =
            PREFIXES.iter().flat_map(|it| NOT_PROGRAMS.map(|name| Path::new(it).join(name)));
        for path in beside_programs.chain(private.iter().cloned()).filter_map(|it| it.canonicalize().ok()) {
            view.0.insert(path, Entry::Hidden);
        }
        for path in if cfg!(target_os = "macos") { MACOS } else { LINUX } {
            view.show(Path::new(path));
        }
        view
    }

    /// Makes a path readable, along with the links that lead to it, and returns where it really is.
    /// A hidden path stays hidden, but one of its parts can be shown.
    pub fn show(&mut self, path: &Path) -> Option<PathBuf> {
        let real = self.follow(path)?;
        self.0.entry(real.clone()).or_insert(Entry::ReadOnly);
        Some(real)
    }

    /// For a run's own folders, whose paths hold no link.
    pub fn set(&mut self, path: &Path, entry: Entry) {
        self.0.insert(path.to_owned(), entry);
    }

    /// Resolves a path that exists, and shows only the links on the way.
    pub fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let (mut real, mut rest, mut links) = (PathBuf::new(), path.to_owned(), Vec::new());
        while links.len() <= MOST_LINKS {
            let mut parts = rest.components();
            match parts.next() {
                None => {
                    self.0.extend(links);
                    return Some(real);
                }
                Some(Component::ParentDir) => drop(real.pop()),
                Some(Component::CurDir) => {}
                Some(part) => real.push(part),
            }
            rest = parts.as_path().to_owned();
            if real.symlink_metadata().ok()?.is_symlink() {
                let target = real.read_link().ok()?;
                rest = target.join(rest);
                links.push((real.clone(), Entry::Link(target)));
                real.pop();
            }
        }
        None
    }

    /// The entries that change something, each after those above it.
    pub fn entries(&self) -> impl Iterator<Item = (&Path, &Entry)> {
        let changes = |(path, entry): &(&Path, &Entry)| {
            let above = path.ancestors().skip(1).find_map(|parent| self.0.get(parent));
            match (above.unwrap_or(&Entry::Hidden), entry) {
                (above, Entry::Link(_)) => *above == Entry::Hidden,
                (above, entry) => above != *entry,
            }
        };
        self.0.iter().map(|(path, entry)| (path.as_path(), entry)).filter(changes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_folder_stays_hidden_inside_a_shown_one() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        crate::testing::sh(
            &root,
            "mkdir -p usr/home/cli usr/lib other; ln -s usr/home home; ln -s loop loop",
        );
        let mut view = View::of_system(&[root.join("home"), root.join("other")]);
        for path in ["usr", "usr/lib", "usr/home", "home/../home/cli", "missing", "loop"] {
            view.show(&root.join(path));
        }
        let entries =
            view.entries().filter_map(|(path, it)| Some((path.strip_prefix(&root).ok()?.to_str()?, it)));
        assert_eq!(
            entries.collect::<Vec<_>>(),
            [
                ("home", &Entry::Link("usr/home".into())),
                ("usr", &Entry::ReadOnly),
                ("usr/home", &Entry::Hidden),
                ("usr/home/cli", &Entry::ReadOnly),
            ]
        );
    }
}
