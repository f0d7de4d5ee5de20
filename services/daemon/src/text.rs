//! Makes text fit where it is going.

/// Text is read this far past its limit, so that a secret across the cut is whole when it is redacted.
pub const CUT_MARGIN: usize = 8 << 10;
const CUT_MARK: &str = "\n\n[… cut: the rest did not fit]";

/// A program's output as the hub accepts it: no NUL, at most `limit` bytes, and not blank.
pub fn fit(text: &str, limit: usize) -> Option<String> {
    let mut text = text.replace('\0', "\u{fffd}");
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit - CUT_MARK.len()));
        text.push_str(CUT_MARK);
    }
    text.truncate(text.trim_end().len());
    (!text.is_empty()).then_some(text)
}

/// The first `digits` hex digits of the SHA-256.
pub fn short_hash(text: &str, digits: usize) -> String {
    let mut hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()));
    hash.truncate(digits);
    hash
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cleaned_and_blank_text_is_none() {
        assert_eq!(fit("  a\0b\n\n", 100).unwrap(), "  a\u{fffd}b");
        assert_eq!(fit(" \n", 100), None);
    }

    #[test]
    fn long_text_is_cut_between_characters_with_a_mark() {
        assert_eq!(fit(&"x".repeat(100), 100).unwrap().len(), 100);
        for limit in 100..104 {
            let cut = fit(&"语\0".repeat(30), limit).unwrap();
            assert!(cut.len() <= limit && cut.ends_with(CUT_MARK), "{cut}");
        }
    }
}
