//! The stylesheet, the scripts and the icon. Their URLs change with their content, so browsers keep them for good.

use agenthub_web::Path;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};

#[derive(rust_embed::Embed)]
#[folder = "assets"]
struct Assets;

pub(crate) fn url(name: &str) -> Option<String> {
    Some(format!("/console/assets/{name}?{}", hex::encode(&Assets::get(name)?.metadata.sha256_hash()[..6])))
}

pub(crate) async fn serve(Path(name): Path, uri: axum::http::Uri) -> Response {
    let Some(file) = Assets::get(&name) else { return StatusCode::NOT_FOUND.into_response() };
    // During an upgrade, a new page can ask an old replica.
    let is_the_one = url(&name).is_some_and(|url| url.split_once('?').map(|(_, hash)| hash) == uri.query());
    let kind = mime_guess::from_path(&name).first_or_octet_stream();
    let keeping = if is_the_one { "public, max-age=31536000, immutable" } else { "no-store" };
    (
        [(CONTENT_TYPE, kind.as_ref()), (CACHE_CONTROL, keeping), (X_CONTENT_TYPE_OPTIONS, "nosniff")],
        file.data,
    )
        .into_response()
}
