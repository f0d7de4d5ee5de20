//! Reading an answer, and what it, or the lack of one, says about trying again.

use std::error::Error;
use std::time::SystemTime;

use reqwest::Response;
use reqwest::header::{HeaderMap, RETRY_AFTER};

use crate::Refused;

/// `None` if there is more.
pub async fn read_up_to(most_bytes: usize, answer: &mut Response) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(piece) = answer.chunk().await? {
        if body.len() + piece.len() > most_bytes {
            return Ok(None);
        }
        body.extend_from_slice(&piece);
    }
    Ok(Some(body))
}

/// The root cause alone, since the outer messages repeat the URL, which may hold a secret. Also says whether
/// it was the guard.
pub fn unanswered(error: &reqwest::Error) -> (String, bool) {
    let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
    match cause {
        _ if error.is_timeout() => ("timeout".to_owned(), false),
        Some(cause) => (format!("{cause:.200}").escape_debug().to_string(), cause.is::<Refused>()),
        None => ("no answer".to_owned(), false),
    }
}

pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<u64> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until_date =
        || Some(httpdate::parse_http_date(value).ok()?.duration_since(now).ok()?.as_secs_f64().ceil() as u64);
    value.parse().ok().or_else(until_date)
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let read = |value: &str| {
            retry_after(&HeaderMap::from_iter([(RETRY_AFTER, value.parse().unwrap())]), UNIX_EPOCH)
        };
        assert_eq!(read("7"), Some(7));
        assert_eq!(read("Thu, 01 Jan 1970 00:01:00 GMT"), Some(60));
        assert_eq!(read("soon"), None);
    }
}
