//! Takes secrets out of whatever leaves this machine.
//!
//! It catches a secret that an agent repeats by mistake or is talked into printing. One that was
//! encoded first gets through, which is why `read` runs are given none.

use std::borrow::Cow;
use std::path::Path;
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

const MARK: &[u8] = b"${url}${aws}[redacted]";
/// The named groups stay in the text.
const PATTERNS: [&str; 15] = [
    r"ah[odrp]_[\w-]{20,}",
    r"whsec_[\w+/=]{20,}",
    r"\bsk-[\w-]{20,}",
    r"\b[sr]k_(?:live|test)_\w{16,}",
    r"\b(?:gh[pousr]|github_pat|npm|hf)_\w{30,}",
    r"\b(?:glpat|pypi)-[\w.-]{20,}\w",
    r"\b(?:xox[abeprs]|xapp)-\d[\w-]{10,}",
    r"https://hooks\.slack\.com/services/[\w/]{20,}",
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r#"(?<aws>(?i:secret_?access_?key)["']?\s*[=:]\s*["']?)[\w/+]{40}"#,
    r"\bAIza[\w-]{35}",
    r"\bya29\.[\w.-]{20,}",
    r"\beyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}",
    // With its last line, or as much of it as there is where the output was cut.
    r"-----BEGIN[A-Z ]* PRIVATE KEY[A-Z ]*-----(?s:.*?-----END[A-Z ]*-----|(?:\s*[\w+/=\\]{16,})*)",
    r"(?<url>\b[a-z][a-z0-9+]*://[^\s/:@]*:)[^\s/@$<{][^\s/@]{7,}(?<at>@)",
];
const SECRET_WORDS: [&str; 7] = ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASS", "CREDENTIALS"];
/// Shorter values are settings such as `true`, and redacting those would garble ordinary text.
const SHORTEST_SECRET: usize = 8;
pub const LARGEST_SETTINGS_FILE: u64 = 256 << 10;

#[derive(Default)]
pub struct Redactor {
    secrets: Vec<String>,
    own_patterns: Vec<String>,
    /// Built on first use, which keeps it off the way from a `run` frame to the agent's start.
    regex: OnceLock<Regex>,
}

impl Redactor {
    /// `own_patterns` are the owner's `redact` setting.
    pub fn new(own_patterns: &[String]) -> Result<Self, regex::Error> {
        // Each is checked alone, so that the error shows the owner her own pattern.
        own_patterns.iter().try_for_each(|pattern| Regex::new(pattern).map(drop))?;
        Ok(Self { own_patterns: own_patterns.to_vec(), ..Self::default() })
    }

    pub fn and_secrets(&self, secrets: impl IntoIterator<Item = String>) -> Self {
        let mut secrets: Vec<_> = secrets.into_iter().chain(self.secrets.iter().cloned()).collect();
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
        // The first alternative wins, and one secret may begin another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self { secrets, own_patterns: self.own_patterns.clone(), regex: OnceLock::new() }
    }

    pub fn text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.bytes(text.as_bytes())).into_owned()
    }

    pub fn json(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.text(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.json(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(name, it)| (self.text(&name), self.json(it))).collect()
            }
            other => other,
        }
    }

    pub fn bytes<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.regex().replace_all(bytes, [MARK, b"${at}"].concat())
    }

    pub fn finds_any(&self, bytes: &[u8]) -> bool {
        self.regex().is_match(bytes)
    }

    fn regex(&self) -> &Regex {
        self.regex.get_or_init(|| {
            let secrets = self.secrets.iter().map(|secret| regex::escape(secret));
            let ours = PATTERNS.iter().map(|pattern| format!("(?-u:{pattern})"));
            let own = self.own_patterns.iter().map(|pattern| format!("(?:{pattern})"));
            let all = ours.chain(secrets).chain(own).collect::<Vec<_>>().join("|");
            RegexBuilder::new(&all).size_limit(usize::MAX).build().expect("each part is a valid pattern")
        })
    }
}

/// The values of those variables whose names say that they are secret, such as `STRIPE_API_KEY`.
pub fn secrets_among(variables: impl IntoIterator<Item = (String, String)>) -> impl Iterator<Item = String> {
    let is_secret = |(name, value): &(String, String)| {
        let last_word = name.rsplit(['_', '.', '-']).next().unwrap_or_default().to_ascii_uppercase();
        let name = name.to_ascii_uppercase();
        let is_named = SECRET_WORDS.iter().any(|word| last_word.ends_with(word)) || name.contains("SECRET");
        is_named && !(value.starts_with('/') && Path::new(value).exists())
    };
    variables.into_iter().filter(is_secret).map(|(_, value)| value.trim().to_owned())
}

/// The secrets of a file such as `.env`.
pub fn secrets_in_file(path: &Path) -> Vec<String> {
    if !path.metadata().is_ok_and(|file| file.is_file() && file.len() <= LARGEST_SETTINGS_FILE) {
        return Vec::new();
    }
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let variable = |line: &str| {
        let (name, value) = line.split_once('=')?;
        Some((name.split_whitespace().last()?.to_owned(), shlex::Shlex::new(value).next()?))
    };
    secrets_among(text.lines().filter_map(variable)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_keys_are_redacted_wherever_they_stand() {
        let filler = "a1B2".repeat(10);
        for prefix in ["ahd_", "ahr_", "whsec_", "sk-ant-api03-", "sk_live_", "ghp_", "github_pat_", "xoxb-1"]
        {
            let text = format!("键{prefix}{filler}, then");
            assert_eq!(Redactor::default().text(&text), "键[redacted], then", "{prefix}");
        }
        let key = format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{filler}\n{filler}");
        for (text, expected) in [
            ("id AKIAABCDEFGHIJKLMNOP.".to_owned(), "id [redacted]."),
            (format!("aws_secret_access_key = {filler}"), "aws_secret_access_key = [redacted]"),
            ("postgres://shop:hunter2hunter2@db/shop".to_owned(), "postgres://shop:[redacted]@db/shop"),
            (format!("{key}\nxy==\n-----END OPENSSH PRIVATE KEY-----\nok"), "[redacted]\nok"),
            (format!("{key}\nand so on"), "[redacted]\nand so on"),
        ] {
            assert_eq!(Redactor::default().text(&text), expected);
        }
    }

    #[test]
    fn ordinary_text_is_left_alone() {
        let text = "task-list-of-very-long-things 9c1d2e4f709c1d2e4f709c1d2e4f709c1d2e4f70 sk-learn \
                    http://localhost:8080/@me postgres://shop:${DB_PASSWORD}@db 退款";
        assert_eq!(Redactor::default().text(text), text);
    }

    #[test]
    fn known_secrets_and_the_owners_patterns_are_redacted() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join(".env");
        std::fs::write(
            &file,
            "export DB_PASSWORD='pa$$ w(ör)d' # live\r\nDB_HOST=db.internal\nUSE_KEY=true\n",
        )
        .unwrap();
        let variables = [
            ("MAPS_APIKEY", "0123456789"),
            ("MAX_TOKENS", "10000000"),
            ("SSH_KEY", dir.path().to_str().unwrap()),
        ];
        let redactor = Redactor::new(&[r"ACME-\d+".to_owned()]).unwrap().and_secrets(
            secrets_among(variables.map(|(name, value)| (name.into(), value.into())))
                .chain(secrets_in_file(&file)),
        );
        let harmless = format!("db.internal true 10000000 {}", dir.path().display());
        assert_eq!(
            redactor.text(&format!("pa$$ w(ör)d 0123456789 ACME-7 {harmless}")),
            format!("[redacted] [redacted] [redacted] {harmless}")
        );
        assert!(Redactor::new(&["(".to_owned()]).is_err());
    }
}
