//! Names that the owner chooses, and keys that a platform chooses.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, de};
use unicode_normalization::UnicodeNormalization;
use utoipa::openapi::schema::{ObjectBuilder, SchemaType, Type};
use utoipa::openapi::{RefOr, Schema};

use crate::limits;
use crate::text_type::text_type;

text_type!(
    /// The name of an agent, platform or daemon: up to 64 letters and digits of any script, with
    /// `-`, `_` or `.` between them. Letter case and width are folded.
    Name
);

#[derive(Debug, thiserror::Error)]
#[error("a name is 1 to {} letters or digits, with only `-`, `_` or `.` between them", limits::NAME_CHARS)]
pub struct InvalidName;

/// The form in which names and roles are compared: `Ｃｌａｕｄｅ` becomes `claude`.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        text.to_ascii_lowercase()
    } else {
        text.nfkc().flat_map(char::to_lowercase).collect()
    }
}

/// A letter, a digit, or a mark that belongs to the letter before it.
pub fn is_letter_or_digit(c: char) -> bool {
    c.is_alphanumeric() || unicode_normalization::char::is_combining_mark(c)
}

impl FromStr for Name {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        let name = fold(text);
        let is_word = |word: &str| !word.is_empty() && word.chars().all(is_letter_or_digit);
        if name.chars().count() <= limits::NAME_CHARS && name.split(['-', '_', '.']).all(is_word) {
            Ok(Self(name.into()))
        } else {
            Err(InvalidName)
        }
    }
}

/// A platform's own thread key or id. The integer `7` and the string `"7"` are the same key.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Key(Arc<str>);

#[derive(Debug, thiserror::Error)]
#[error("must be 1 to {} bytes long, without NUL", limits::KEY)]
pub struct InvalidKey;

impl Key {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Key {
    type Err = InvalidKey;

    fn from_str(text: &str) -> Result<Self, InvalidKey> {
        if (1..=limits::KEY).contains(&text.len()) && !text.contains('\0') {
            Ok(Self(text.into()))
        } else {
            Err(InvalidKey)
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct StringOrInteger;

        impl de::Visitor<'_> for StringOrInteger {
            type Value = Key;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or an integer")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Key, E> {
                text.parse().map_err(E::custom)
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Key, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_i64<E: de::Error>(self, number: i64) -> Result<Key, E> {
                self.visit_str(&number.to_string())
            }
        }

        deserializer.deserialize_any(StringOrInteger)
    }
}

impl utoipa::PartialSchema for Key {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new()
            .schema_type(SchemaType::from_iter([Type::String, Type::Integer]))
            .description(Some(
                "A platform's own key or id, of 1 to 512 bytes. The hub always sends a string.",
            ))
            .into()
    }
}

impl utoipa::ToSchema for Key {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fold_case_and_width() {
        for (given, stored) in [("Claude", "claude"), ("ＧＰＴ-5.5", "gpt-5.5"), ("小助手", "小助手")]
        {
            assert_eq!(given.parse::<Name>().unwrap().as_str(), stored);
        }
    }

    #[test]
    fn names_cannot_escape_a_path_or_a_ref() {
        for bad in ["", "..", "a..b", "a/b", "-a", "a.", "a b", "@a", "*", "a\0", &"a".repeat(65)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn an_integer_key_equals_its_string() {
        let key = |json: &str| serde_json::from_str::<Key>(json).ok();
        assert_eq!(key("7").unwrap(), key("\"7\"").unwrap());
        for bad in ["7.5", "true", "\"\"", &format!("\"{}\"", "é".repeat(257))] {
            assert_eq!(key(bad), None, "{bad}");
        }
    }
}
