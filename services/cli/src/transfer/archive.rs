//! An export file: the pages of a copy, one a line, encrypted with age under a passphrase.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use age::secrecy::{ExposeSecret, SecretString};
use age::{DecryptError, Decryptor, Encryptor, scrypt};
use agenthub_protocol::transfer::{
    Contents, FORMAT, PAGE_BYTES, PageLabel, TransferState, TransferStep, format_of,
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use serde_json::json;

use super::{ANOTHER_COPY_WAITS, Progress, Tolerance, clear, summary, warn_of_breaks};
use crate::environment::{PASSPHRASE, variable};
use crate::output::Format;
use crate::owner::Connection;
use crate::{files, signals};

/// That of age's own program: a second or so, and 256 MiB. Left alone, the library goes by this machine's speed.
const WORK_FACTOR: u8 = 18;
/// 1 GiB.
const MOST_WORK_FACTOR: u8 = 20;
/// One for a passphrase takes about 150. The library would read any amount.
const MOST_HEADER_BYTES: usize = 1024;
const SHORTEST_PASSPHRASE: usize = 8;

#[derive(clap::Args)]
pub struct Passphrase {
    /// Read the passphrase from this file's first line [default: AGENTHUB_PASSPHRASE, or else ask]
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

impl Passphrase {
    fn read(&self, is_new: bool) -> Result<SecretString> {
        let passphrase = match (&self.passphrase_file, variable(PASSPHRASE)) {
            (Some(file), _) => files::read(file)?.lines().next().unwrap_or_default().to_owned(),
            (None, Some(passphrase)) => passphrase,
            (None, None) if io::stdin().is_terminal() => {
                let passphrase = rpassword::prompt_password("Passphrase: ")?;
                ensure!(
                    !is_new || passphrase == rpassword::prompt_password("Once more: ")?,
                    "the two differ"
                );
                passphrase
            }
            (None, None) => bail!("give a passphrase, in {PASSPHRASE} or with `--passphrase-file`"),
        };
        let passphrase = SecretString::from(passphrase);
        let is_enough = !is_new || passphrase.expose_secret().chars().count() >= SHORTEST_PASSPHRASE;
        ensure!(
            is_enough,
            "the file holds every secret of the instance, so its passphrase needs {SHORTEST_PASSPHRASE} characters or more"
        );
        Ok(passphrase)
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct ExportArgs {
    /// Such as backup.age. It is replaced only once the new one is whole
    file: PathBuf,
    /// Export the copy that the instance left when it moved away from here
    #[arg(long)]
    left_copy: bool,
    #[command(flatten)]
    passphrase: Passphrase,
}

pub async fn export(
    ExportArgs { file, left_copy, passphrase }: ExportArgs,
    hub: &Connection,
    format: Format,
) -> Result<()> {
    let (source, mut recipient) = (&hub.owner, scrypt::Recipient::new(passphrase.read(true)?));
    let status = source.transfer_status().await?;
    ensure!(status.state != TransferState::Frozen, "the instance is being moved just now");
    if let Some(moved) = status.moved.filter(|_| !left_copy) {
        bail!(
            "the instance has moved to {}, so export it from there. `--left-copy` gives it as it was at the move",
            moved.to
        );
    }
    recipient.set_work_factor(WORK_FACTOR);
    let cannot_write = || format!("cannot write {}", file.display());
    let sealed = files::create_private(&file).with_context(cannot_write)?;
    let mut writer = Encryptor::with_recipients([&recipient as _].into_iter())?
        .wrap_output(sealed)
        .with_context(cannot_write)?;

    let mut pages = source.begin_copy().await?;
    let write_all = async {
        let (mut label, mut page) = pages.next(true).await?;
        let contents = label.contents.take().context("the first page lists nothing")?;
        let progress = Progress::of(&contents);
        loop {
            writer.write_all(&page).with_context(cannot_write)?;
            progress.add(label.count);
            if label.end.is_some() {
                return Ok(contents);
            }
            (label, page) = pages.next(true).await?;
        }
    };
    let written = signals::shutdown_token()?.run_until_cancelled(write_all).await;
    pages.stop().await;
    let contents = written.unwrap_or_else(|| Err(anyhow!("interrupted")))?;
    writer.finish().and_then(|sealed| sealed.commit()).with_context(cannot_write)?;
    format.print(
        &json!({"file": file, "contents": contents}),
        format_args!("Exported {} to {}.", summary(&contents), file.display()),
    )
}

#[derive(clap::Args)]
#[group(skip)]
pub struct ImportArgs {
    /// A file that `agenthub export` wrote
    file: PathBuf,
    #[command(flatten)]
    passphrase: Passphrase,
    #[command(flatten)]
    tolerance: Tolerance,
}

pub async fn import(
    ImportArgs { file, passphrase, tolerance }: ImportArgs,
    hub: &Connection,
    format: Format,
) -> Result<()> {
    let (target, status) = (&hub.owner, hub.owner.transfer_status().await?);
    let unusable = || format!("nothing was changed, because {} cannot be used", file.display());
    let mut archive = Archive::open(&file, passphrase.read(false)?).with_context(unusable)?;
    let (copy, mut contents) = archive.check().with_context(unusable)?;
    // Those events are the original's.
    contents.spools.clear();
    tolerance.accept(&target.check_transfer(&tolerance.check_of(&contents)).await?)?;
    ensure!(
        tolerance.may_replace(&status) || status.arrival.is_some_and(|it| it.copy == copy),
        ANOTHER_COPY_WAITS
    );

    clear(target, tolerance.discard_history).await?;
    let progress = Progress::of(&contents);
    let write_all = async {
        while let Some((label, page)) = archive.next()? {
            target.write_page(page).await?;
            progress.add(label.count);
        }
        warn_of_breaks(&target.transfer_status().await?);
        anyhow::Ok(target.transfer_step(&TransferStep::Restore { copy }).await?)
    };
    let written = signals::shutdown_token()?.run_until_cancelled(write_all).await;
    drop(progress);
    if let Err(error) = written.unwrap_or_else(|| Err(anyhow!("interrupted"))) {
        let is_undone = clear(target, false).await.is_ok();
        return Err(error.context(if is_undone {
            "the import was undone"
        } else {
            "the import has not ended; run it again"
        }));
    }
    let advice = "The instance is paused, so that a copy repeats no callback and no schedule. Stop the original if it \
                  still runs, look at `agenthub deliveries` and `agenthub schedule list`, then run `agenthub resume`.";
    format.print(
        &json!({"paused": true, "contents": contents}),
        format_args!("Imported {}.\n{advice}", summary(&contents)),
    )
}

pub async fn resume((): (), hub: &Connection, format: Format) -> Result<()> {
    let status = hub.owner.transfer_step(&TransferStep::Resume {}).await?;
    format.print(&status, "The instance is live.")
}

struct Archive(BufReader<age::stream::StreamReader<BufReader<File>>>);

impl Archive {
    fn open(path: &Path, passphrase: SecretString) -> Result<Self> {
        let mut identity = scrypt::Identity::new(passphrase);
        identity.set_max_work_factor(MOST_WORK_FACTOR);
        let mut file = BufReader::with_capacity(64 << 10, File::open(path)?);
        let header_ends = file.fill_buf()?.windows(5).take(MOST_HEADER_BYTES).any(|it| it == b"\n--- ");
        ensure!(header_ends, "it is not an export, or it is cut short or altered");
        let opened = Decryptor::new_buffered(file).and_then(|it| it.decrypt([&identity as _].into_iter()));
        match opened {
            Ok(reader) => Ok(Self(BufReader::new(reader))),
            Err(DecryptError::DecryptionFailed) => bail!("the passphrase is wrong, or the file was altered"),
            Err(error) => bail!("it is not an export, or it is cut short or altered ({error})"),
        }
    }

    /// Reads all of it, and goes back to the start. Gives the copy's id and what it holds.
    fn check(&mut self) -> Result<(String, Contents)> {
        let (mut last, _) = self.next()?.context("it is empty")?;
        let contents = last.contents.take().context("it lacks its first page")?;
        while let Some((label, _)) = self.next()? {
            ensure!(label.after.as_ref() == Some(&last.next), "a page is missing");
            last = label;
        }
        ensure!(last.end.is_some(), "it is cut short");
        io::Seek::rewind(&mut self.0)?;
        Ok((last.copy, contents))
    }

    fn next(&mut self) -> Result<Option<(PageLabel, Bytes)>> {
        let mut line = Vec::new();
        if (&mut self.0)
            .take(PAGE_BYTES as u64)
            .read_until(b'\n', &mut line)
            .context("it is cut short or altered")?
            == 0
        {
            return Ok(None);
        }
        let format = format_of(&line).context("it is not an export")?;
        ensure!(
            format <= FORMAT,
            "it has format {format}, from a newer version. This one reads up to {FORMAT}"
        );
        Ok(Some((serde_json::from_slice(&line).context("it is not an export")?, line.into())))
    }
}
