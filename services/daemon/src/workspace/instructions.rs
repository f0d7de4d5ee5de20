//! The project's instructions for agents. Their CLIs run with flags that keep them from loading these.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::text;

const NAMES: [&str; 3] = ["CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md"];
const LONGEST: usize = 64 << 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Instructions {
    /// From the top of the checkout or export.
    pub path: PathBuf,
    pub text: String,
}

/// Those of each directory from `root` down to `root/prefix`. A link is followed if `may_read` its target.
pub fn find(root: &Path, prefix: &Path, may_read: impl Fn(&Path) -> bool) -> Vec<Instructions> {
    let read = |path: PathBuf| {
        let target = root.join(&path).canonicalize().ok().filter(|it| it.is_file() && may_read(it))?;
        let mut bytes = Vec::new();
        File::open(target).ok()?.take(LONGEST as u64 + 8).read_to_end(&mut bytes).ok()?;
        let text = text::fit(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'), LONGEST)?;
        Some(Instructions { path, text })
    };
    let dirs: Vec<_> = prefix.ancestors().collect();
    let mut found = Vec::<Instructions>::new();
    for file in dirs.iter().rev().flat_map(|dir| NAMES.map(|name| dir.join(name))).filter_map(read) {
        // One name is often a link to the other.
        if found.iter().all(|earlier| earlier.text != file.text) {
            found.push(file);
        }
    }
    found
}
