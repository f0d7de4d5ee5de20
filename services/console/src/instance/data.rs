//! Taking an instance away: its export, its move and its deletion.

use std::io::{self, Write};
use std::sync::Arc;

use age::{Encryptor, scrypt};
use agenthub_domain::credential::new_code;
use agenthub_protocol::problem::{Code, Problem};
use agenthub_protocol::transfer::{TransferState, TransferStep};
use agenthub_sdk::{BoxError, Pages};
use axum::body::Body;
use axum::routing::{get, post};
use futures_util::stream;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::{AsOwner, Member};
use crate::Routes;
use crate::input::Form;
use crate::page::{Page, download, go_to, not_found, refusal, view};

/// Groups of five random characters: 147 bits. That needs no slow key derivation, which would let any tenant
/// take a second and 256 MiB of the server's.
const PASSPHRASE_GROUPS: usize = 6;
const WORK_FACTOR: u8 = 10;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/data", get(show))
        .route("/data/passphrase", post(new_passphrase))
        .route("/data/export", post(export))
        .route("/data/resume", post(resume))
        .route("/data/delete", post(delete))
}

async fn show(member: Member) -> Page {
    let grace_ms = member.console.provider.as_ref().map(|it| i64::from(it.delete_grace_secs) * 1000);
    let status = member.api.transfer_status().await?;
    view(
        "instance/data.html",
        json!({"grace_ms": grace_ms, "moved_until": status.moved.map(|it| it.until), "is_being_copied": status.copy.is_some()}),
    )
}

async fn new_passphrase(_: AsOwner) -> Page {
    let groups = [(); PASSPHRASE_GROUPS].map(|()| new_code(&mut rand::rng(), 5));
    view("instance/export.html", json!({"passphrase": groups.join("-")}))
}

#[derive(Deserialize)]
struct Export {
    passphrase: String,
}

/// What has been encrypted and not yet sent.
#[derive(Clone, Default)]
struct Sealed(Arc<Mutex<Vec<u8>>>);

impl Write for Sealed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The file that `agenthub export` writes. If a page fails, the download breaks off.
async fn export(AsOwner(owner): AsOwner, Form(Export { passphrase }): Form<Export>) -> Page {
    if passphrase.len() < 5 * PASSPHRASE_GROUPS {
        return Err(Problem::invalid("passphrase", "must be the one that the console made").into());
    } else if !matches!(owner.api.transfer_status().await?.state, TransferState::Live | TransferState::Paused)
    {
        return Err(refusal(
            Code::Conflict,
            "This instance is being moved, or has moved. Export it from its new hub.",
        ));
    }
    let (mut recipient, sealed) = (scrypt::Recipient::new(passphrase.into()), Sealed::default());
    recipient.set_work_factor(WORK_FACTOR);
    let writer = Encryptor::with_recipients([&recipient as _].into_iter())
        .ok()
        .and_then(|it| it.wrap_output(sealed.clone()).ok());
    let start = (owner.api.begin_copy().await?, writer.ok_or_else(Problem::unavailable)?, sealed);
    let pieces = stream::try_unfold(
        Some(start),
        async |state: Option<(Pages, age::stream::StreamWriter<Sealed>, Sealed)>| {
            let Some((mut pages, mut writer, sealed)) = state else { return Ok::<_, BoxError>(None) };
            let (label, page) = pages.next(true).await?;
            writer.write_all(&page)?;
            let rest = if label.end.is_some() {
                writer.finish()?;
                pages.stop().await;
                None
            } else {
                Some((pages, writer, sealed.clone()))
            };
            Ok(Some((std::mem::take(&mut *sealed.0.lock()), rest)))
        },
    );
    let name = format!("{}-{}.age", owner.name, jiff::Timestamp::now().strftime("%F"));
    download(&name, "application/octet-stream", Body::from_stream(pieces))
}

async fn resume(AsOwner(owner): AsOwner) -> Page {
    owner.api.transfer_step(&TransferStep::Resume {}).await?;
    owner.back_to(&["data"], "saved")
}

#[derive(Deserialize)]
struct Confirmation {
    name: String,
}

async fn delete(AsOwner(owner): AsOwner, Form(Confirmation { name }): Form<Confirmation>) -> Page {
    let token = owner.console.provider.as_ref().and_then(|it| it.token.as_ref()).ok_or_else(not_found)?;
    if name != owner.name.as_str() {
        return Err(refusal(Code::InvalidField, "That is not this instance's name.").at("name"));
    }
    owner.console.api.provider(token)?.delete_instance(&owner.name).await?;
    go_to(if owner.person.is_some() { "/console?done=deleted" } else { "/console/sign-in?done=deleted" })
}
