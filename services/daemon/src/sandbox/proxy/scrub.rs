//! Takes the API key out of an answer as it streams. Some gateways quote it in their errors.

use axum::body::Bytes;
use futures_util::{Stream, StreamExt, stream};
use memchr::memmem;

const MARK: &[u8] = b"[redacted]";

pub fn without<E>(
    key: Vec<u8>,
    chunks: impl Stream<Item = Result<Bytes, E>>,
) -> impl Stream<Item = Result<Vec<u8>, E>> {
    let mut held = Vec::new();
    chunks.map(Some).chain(stream::iter([None])).map(move |chunk| {
        let Some(chunk) = chunk else { return Ok(std::mem::take(&mut held)) };
        held.extend_from_slice(&chunk?);
        let (mut clean, mut rest) = (Vec::new(), &held[..]);
        while let Some(at) = memmem::find(rest, &key) {
            clean.extend([&rest[..at], MARK].concat());
            rest = &rest[at + key.len()..];
        }
        // Only what may be the start of the key waits for the next chunk, so no event is delayed.
        let unsure = (0..key.len()).rfind(|length| rest.ends_with(&key[..*length])).unwrap_or_default();
        clean.extend(&rest[..rest.len() - unsure]);
        held.drain(..held.len() - unsure);
        Ok(clean)
    })
}

#[cfg(test)]
mod tests {
    use futures_util::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn the_key_is_found_however_the_answer_is_cut() {
        let answer = b"sk-sk-key, sk-keysk-key and sk-ke";
        for size in 1..answer.len() {
            let chunks = stream::iter(answer.chunks(size).map(|chunk| Ok::<_, ()>(Bytes::from(chunk))));
            let clean = without(b"sk-key".into(), chunks).try_concat().await.unwrap();
            assert_eq!(clean, b"sk-[redacted], [redacted][redacted] and sk-ke");
        }
    }
}
