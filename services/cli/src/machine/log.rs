//! The daemon's log file, which is the same with or without a service, and `agenthub daemon logs`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use agenthub_daemon::Config;
use anyhow::{Context, Result, ensure};

use crate::{files, output};

/// Of the file, and of the one before it.
const LIMIT: u64 = 2 << 20;
const POLL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Keep printing new lines
    #[arg(long, short)]
    follow: bool,
    /// How many of the last lines to print
    #[arg(long, short = 'n', value_name = "N", default_value_t = 100)]
    lines: usize,
}

#[derive(Clone)]
pub struct Log {
    path: PathBuf,
}

impl Log {
    pub fn of(config: &Config) -> Result<Self> {
        let folder = config.state_root()?.join("daemons");
        files::create_private_dir(&folder).context("check `state_dir` in the daemon's config")?;
        Ok(Self { path: folder.join("daemon.log") })
    }

    /// For last words, which do not pass through `tracing`.
    pub fn note(&self, text: &str) {
        let _ = self.append(format!("{:.6} {text}\n", jiff::Timestamp::now()).as_bytes());
    }

    /// launchd keeps no standard error.
    pub fn record_panics(&self) {
        let (log, usual) = (self.clone(), std::panic::take_hook());
        std::panic::set_hook(Box::new(move |panic| {
            log.note(&panic.to_string());
            usual(panic);
        }));
    }

    /// Opens the file for each line, so that it survives being deleted, or shared by two daemons.
    fn append(&self, line: &[u8]) -> io::Result<()> {
        if self.path.metadata().is_ok_and(|file| file.len() + line.len() as u64 > LIMIT) {
            fs::rename(&self.path, self.older())?;
        }
        File::options().append(true).create(true).mode(0o600).open(&self.path)?.write_all(line)
    }

    fn older(&self) -> PathBuf {
        self.path.with_extension("log.1")
    }
}

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.append(line).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub async fn show(args: Args, config: &Config) -> Result<()> {
    let log = Log::of(config)?;
    ensure!(args.follow || log.path.exists(), "there is no log yet, since the daemon has not run");
    let mut reader = Reader { path: log.path.clone(), open: None };
    let text = Reader { path: log.older(), open: None }.new_text()? + &reader.new_text()?;
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    output::print(lines[lines.len().saturating_sub(args.lines)..].concat())?;
    if !args.follow {
        return Ok(());
    }
    loop {
        tokio::time::sleep(POLL).await;
        if !output::print_if_read(reader.new_text()?)? {
            return Ok(());
        }
    }
}

/// Reads on from one file to the next of the same name.
struct Reader {
    path: PathBuf,
    open: Option<(u64, File)>,
}

impl Reader {
    fn new_text(&mut self) -> io::Result<String> {
        // Opened first, so that a file is read to its end after it was replaced.
        let current = match File::open(&self.path) {
            Ok(file) => Some((file.metadata()?.ino(), file)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let mut bytes = Vec::new();
        self.read_on(&mut bytes)?;
        if current.as_ref().map(|(inode, _)| inode) != self.open.as_ref().map(|(inode, _)| inode) {
            self.open = current;
            self.read_on(&mut bytes)?;
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn read_on(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        self.open.as_mut().map(|(_, file)| file.read_to_end(bytes)).transpose().map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_log_stays_bounded_and_a_follower_misses_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let log = Log { path: folder.path().join("daemon.log") };
        let mut reader = Reader { path: log.path.clone(), open: None };
        assert_eq!(reader.new_text().unwrap(), "");
        for letter in 'a'..='z' {
            let line = letter.to_string().repeat(LIMIT as usize / 5) + "\n";
            log.append(line.as_bytes()).unwrap();
            log.append(line.as_bytes()).unwrap();
            assert!(reader.new_text().unwrap() == line.repeat(2), "{letter}");
        }
        let sizes = folder.path().read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len());
        assert_eq!(sizes.map(|size| size <= LIMIT).collect::<Vec<_>>(), [true, true]);
    }
}
