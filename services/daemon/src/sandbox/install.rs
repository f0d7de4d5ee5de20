//! Works out which files a program needs in order to run, and shows no more than those.
//!
//! It runs for every attempt, because CLIs update themselves into new folders.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::view::View;

/// With one of these as the program, the first argument is the real one.
const INTERPRETERS: [&str; 9] = ["sh", "bash", "dash", "zsh", "node", "bun", "python", "ruby", "perl"];
const LONGEST_FIRST_LINE: u64 = 512;

pub struct Install<'a> {
    view: &'a mut View,
    search_path: &'a OsStr,
    seen: HashSet<PathBuf>,
}

impl<'a> Install<'a> {
    pub fn show(view: &'a mut View, search_path: &'a OsStr, program: &Path, args: &[String]) {
        let mut install = Self { view, search_path, seen: HashSet::new() };
        install.program(program);
        if INTERPRETERS.contains(&unversioned_name(program))
            && let Some(script) = args.first().map(Path::new).filter(|it| it.is_absolute() && it.is_file())
        {
            install.program(script);
        }
    }

    fn program(&mut self, path: &Path) {
        if !self.seen.insert(path.to_owned()) {
            return;
        }
        let Some(real) = self.view.show(path) else { return };
        // A virtual environment's `python` is a link out of it, and its scripts are linked into `PATH`.
        for prefix in [path, &real].into_iter().filter_map(|it| it.parent()?.parent()) {
            if prefix.join("pyvenv.cfg").is_file() {
                for part in ["pyvenv.cfg", "bin", "lib", "lib64"] {
                    self.view.show(&prefix.join(part));
                }
                self.program(&prefix.join("bin/python"));
            } else if unversioned_name(&real) == "python" && has_standard_library(prefix) {
                self.view.show(&prefix.join("lib"));
            }
        }
        if let Some(package) = real.ancestors().find(|dir| is_package(dir)) {
            self.package(package);
        }
        if let Some(interpreter) = self.interpreter(&real) {
            self.program(&interpreter);
        }
    }

    /// An npm package with its dependencies. The rest of `node_modules` may be the owner's project.
    fn package(&mut self, dir: &Path) {
        // A link that leaves `node_modules` leads to somebody's checkout.
        let Some(real) = self.view.follow(dir).filter(|real| is_package(real)) else { return };
        if !self.seen.insert(real.clone()) {
            return;
        }
        self.view.show(&real);
        let manifest = fs::read(real.join("package.json")).unwrap_or_default();
        let manifest: Value = serde_json::from_slice(&manifest).unwrap_or_default();
        let lists = ["dependencies", "optionalDependencies", "peerDependencies"];
        for name in lists.iter().filter_map(|list| manifest[list].as_object()).flat_map(|list| list.keys()) {
            let mut places = real.ancestors().map(|dir| dir.join("node_modules").join(name));
            if let Some(dependency) = places.find(|place| place.is_dir()) {
                self.package(&dependency);
            }
        }
    }

    /// What a script's `#!` line names.
    fn interpreter(&self, script: &Path) -> Option<PathBuf> {
        let mut start = Vec::new();
        File::open(script).ok()?.take(LONGEST_FIRST_LINE).read_to_end(&mut start).ok()?;
        let start = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
        let mut words = start.lines().next()?.split_whitespace();
        let first = Path::new(words.next()?);
        if !first.ends_with("env") {
            return first.is_absolute().then(|| first.to_owned());
        }
        let name = words.find(|word| !word.starts_with('-') && !word.contains('='))?;
        // A version manager's shim needs the owner's home. Without it, the next on `PATH` is used.
        let mut found = which::which_in_all(name, Some(self.search_path), "/").ok()?;
        found.find(|path| path.is_absolute() && !path.parent().is_some_and(|dir| dir.ends_with("shims")))
    }
}

/// `python` for `/usr/bin/python3.12`.
fn unversioned_name(program: &Path) -> &str {
    let name = program.file_name().and_then(OsStr::to_str).unwrap_or_default();
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

fn has_standard_library(prefix: &Path) -> bool {
    crate::state::list(&prefix.join("lib")).unwrap_or_default().iter().any(|dir| dir.join("os.py").is_file())
}

/// Whether this is `node_modules/NAME` or `node_modules/@SCOPE/NAME`.
fn is_package(dir: &Path) -> bool {
    let mut names = dir.iter().rev().map(OsStr::to_string_lossy);
    match (names.next(), names.next(), names.next()) {
        (Some(name), Some(parent), _) if parent == "node_modules" => !name.starts_with(['.', '@']),
        (_, Some(scope), Some(parent)) => scope.starts_with('@') && parent == "node_modules",
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::view::Entry;

    /// What is shown under a home that `layout` fills, for a command whose words are paths in it.
    fn shown(layout: &str, command: &[&str]) -> String {
        let home = tempfile::tempdir().unwrap();
        let home = home.path().canonicalize().unwrap();
        let put = r#"put() { mkdir -p "$(dirname "$1")"; echo "${2-}" >"$1"; chmod +x "$1"; }"#;
        crate::testing::sh(&home, &format!("{put}\n{layout}"));
        let search_path = std::env::join_paths(["shims", "nvm/bin"].map(|dir| home.join(dir))).unwrap();
        let args: Vec<_> = command[1..].iter().map(|arg| home.join(arg).display().to_string()).collect();
        let mut view = View::default();
        Install::show(&mut view, &search_path, &home.join(command[0]), &args);
        let describe = |(path, entry): (&Path, &Entry)| {
            let link = if matches!(entry, Entry::Link(_)) { "@" } else { "" };
            Some(format!("{}{link}", path.strip_prefix(&home).ok()?.display()))
        };
        view.entries().filter_map(describe).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_binary_or_a_script_is_shown_without_its_folder() {
        let layout =
            "put versions/2.1; put bin/sh; put shop/review.sh; ln -s ../versions/2.1 bin/cli; put key";
        assert_eq!(shown(layout, &["bin/cli", "key"]), "bin/cli@ versions/2.1");
        assert_eq!(shown(layout, &["bin/sh", "shop/review.sh", "key"]), "bin/sh shop/review.sh");
    }

    #[test]
    fn an_npm_package_brings_its_dependencies_and_its_node() {
        let layout = r#"put shims/node; put nvm/bin/node; put shop/own/index.js; mkdir -p shop/node_modules/.bin
            cd shop/node_modules; put .cache/secret; put unrelated/index.js; ln -s ../own own
            put @a/cli/bin/cli.js '#!/usr/bin/env -S node --no-warnings'; ln -s ../@a/cli/bin/cli.js .bin/cli
            put @a/cli/package.json '{"dependencies":{"dep":"","own":""},"optionalDependencies":{"mac":""}}'
            put dep/package.json '{"dependencies":{"deeper":"","@a/cli":"","../..":""}}'; put deeper/index.js"#;
        assert_eq!(
            shown(layout, &["shop/node_modules/.bin/cli"]).replace("shop/node_modules/", ""),
            "nvm/bin/node .bin/cli@ @a/cli deeper dep own@"
        );
    }

    #[test]
    fn a_virtual_environment_brings_its_python_and_not_the_project_around_it() {
        let layout = r##"put py/bin/python3.12; put py/lib/python3.12/os.py; put py/notes; put shop/.env
            put shop/pyvenv.cfg; put shop/lib/x; put shop/bin/cli "#!$PWD/shop/bin/python"
            ln -s "$PWD/py/bin/python3.12" shop/bin/python; ln -s shop/bin/cli cli"##;
        assert_eq!(
            shown(layout, &["cli"]),
            "cli@ py/bin/python3.12 py/lib shop/bin shop/lib shop/pyvenv.cfg"
        );
    }
}
