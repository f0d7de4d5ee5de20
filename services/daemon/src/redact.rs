//! Takes secrets out of whatever leaves this machine.
//!
//! It catches a secret that an agent repeats by mistake or is talked into printing. One that was
//! encoded first gets through, which is why `read` runs are given none.

use std::borrow::Cow;
use std::path::Path;
use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

/// The named groups stay in the text.
const MARK: &[u8] = b"${gap}${aws}${url}[redacted]${at}";
/// Keys that must begin a word, which in JSON they also do after an escaped line break.
const KEYS: [&str; 9] = [
    r"sk-[\w-]{20,}",
    r"[sr]k_(?:live|test)_\w{16,}",
    r"(?:gh[pousr]|github_pat|npm|hf)_\w{30,}",
    r"(?:glpat|pypi)-[\w.-]{20,}\w",
    r"(?:xox[abeprs]|xapp)-\d[\w-]{10,}",
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"AIza[\w-]{35}",
    r"ya29\.[\w.-]{20,}",
    r"eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}",
];
const PATTERNS: [&str; 6] = [
    r"ah[odrpwsc]_[\w-]{20,}",
    r"whsec_[\w+/=]{20,}",
    r"https://hooks\.slack\.com/services/[\w/]{20,}",
    r#"(?<aws>(?i:secret_?access_?key)\\?["']?\s*[=:]\s*\\?["']?)[\w/+]{40}"#,
    // With its last line, or as much of it as there is where the output was cut.
    r"-----BEGIN[A-Z ]* PRIVATE KEY[A-Z ]*-----(?s:.*?-----END[A-Z ]*-----|(?:\s*[\w+/=\\]{16,})*)",
    r"(?<url>\b[a-z][a-z0-9+]*://[^\s/:@]*:)[^\s/@$<{][^\s/@]{7,}(?<at>@)",
];
const SECRET_WORDS: [&str; 6] = ["KEY", "TOKEN", "PASSWORD", "PASSWD", "PASS", "CREDENTIALS"];
/// A name that ends in one of these is about a secret, as `TOKEN_URL` is.
const ABOUT_WORDS: [&str; 8] = ["ID", "URL", "URI", "PATH", "FILE", "DIR", "NAME", "TYPE"];
/// Development settings use these as passwords, and ordinary work is full of them.
const COMMON_WORDS: [&str; 8] =
    ["password", "postgres", "postgresql", "changeme", "development", "localhost", "rabbitmq", "keycloak"];
/// Shorter values are settings such as `true`, and redacting those would garble ordinary text.
const SHORTEST_SECRET: usize = 8;
pub const LARGEST_SETTINGS_FILE: u64 = 256 << 10;

#[derive(Clone, Default)]
pub struct Redactor {
    secrets: Vec<String>,
    own_patterns: Vec<Regex>,
    /// Built on first use, which keeps it off the way from a `run` frame to the agent's start.
    regex: OnceLock<Regex>,
}

impl Redactor {
    /// `own_patterns` are the owner's `redact` setting.
    pub fn new(own_patterns: &[String]) -> Result<Self, regex::Error> {
        let own_patterns =
            own_patterns.iter().map(|pattern| Regex::new(pattern)).collect::<Result<Vec<_>, _>>()?;
        if let Some(pattern) = own_patterns.iter().find(|pattern| pattern.is_match(b"")) {
            return Err(regex::Error::Syntax(format!("`{pattern}` matches everywhere")));
        }
        Ok(Self { own_patterns, ..Self::default() })
    }

    pub fn and_secrets(&self, secrets: impl IntoIterator<Item = String>) -> Self {
        let mut secrets: Vec<_> = secrets.into_iter().chain(self.secrets.iter().cloned()).collect();
        secrets.retain(|secret| {
            secret.len() >= SHORTEST_SECRET && !COMMON_WORDS.contains(&&*secret.to_lowercase())
        });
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
        let mut bytes = self.regex().replace_all(bytes, MARK);
        for pattern in &self.own_patterns {
            if let Cow::Owned(redacted) = pattern.replace_all(&bytes, b"[redacted]") {
                bytes = redacted.into();
            }
        }
        bytes
    }

    pub fn finds_any(&self, bytes: &[u8]) -> bool {
        [self.regex()].into_iter().chain(&self.own_patterns).any(|pattern| pattern.is_match(bytes))
    }

    fn regex(&self) -> &Regex {
        self.regex.get_or_init(|| {
            let in_json = |secret: &String| Value::from(&**secret).to_string().trim_matches('"').to_owned();
            let secrets =
                self.secrets.iter().flat_map(|it| [in_json(it), it.clone()]).map(|it| regex::escape(&it));
            let keys = format!(r"(?<gap>\b|\\[nrt])(?:{})", KEYS.join("|"));
            let ours = PATTERNS.into_iter().chain([&*keys]).map(|pattern| format!("(?-u:{pattern})"));
            let all = ours.chain(secrets).collect::<Vec<_>>().join("|");
            // The error would quote the pattern, with every secret in it.
            let regex = RegexBuilder::new(&all).size_limit(usize::MAX).build().map_err(drop);
            regex.expect("constants and escaped text make a valid pattern")
        })
    }
}

/// The values of those variables whose names say that they are secret, such as `STRIPE_API_KEY`.
pub fn secrets_among(variables: impl IntoIterator<Item = (String, String)>) -> impl Iterator<Item = String> {
    let is_secret = |(name, value): &(String, String)| {
        let name = name.to_ascii_uppercase();
        let words: Vec<_> = name.split(['_', '.', '-']).collect();
        let is_about = words.last().is_some_and(|last| ABOUT_WORDS.contains(last));
        let has_word = words.iter().any(|word| SECRET_WORDS.iter().any(|secret| word.ends_with(secret)));
        let is_named = name.contains("SECRET") || (has_word && !is_about);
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
    // Programs read such files by different rules, so each reading of a value counts.
    let readings = |line: &str| {
        let (name, value) = line.split_once('=')?;
        let (name, value) = (name.split_whitespace().last()?.to_owned(), value.trim());
        let literal = match value.chars().next()? {
            quote @ ('"' | '\'') => value[1..].rsplit_once(quote).map_or(value, |(inside, _)| inside),
            _ => value.split(" #").next()?,
        };
        let by_a_shell = shlex::split(value).filter(|words| words.len() == 1).into_iter().flatten();
        Some(by_a_shell.chain([literal.to_owned()]).map(|value| (name.clone(), value)).collect::<Vec<_>>())
    };
    secrets_among(text.lines().filter_map(readings).flatten()).collect()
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
        assert!(Redactor::new(&["(".to_owned()]).is_err() && Redactor::new(&["x*".to_owned()]).is_err());
        let twins = Redactor::new(&["(?<id>A-1)".to_owned(), "(?<id>B-2)".to_owned()]).unwrap();
        assert_eq!(twins.text("A-1 B-2"), "[redacted] [redacted]");
    }

    #[test]
    fn a_settings_file_is_read_as_people_write_it_and_json_hides_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let secrets = ["Zx9'kLmQ2vT8wR4", r"Ab3\dEf6hIj9kLm2", "correct horse battery staple", "0123456789"];
        let names = ["API_SECRET", "JWT_SECRET", "SMTP_PASSWORD", "STRIPE_KEY_LIVE"];
        let lines: String =
            names.iter().zip(secrets).map(|(name, value)| format!("{name} = {value}\n")).collect();
        std::fs::write(dir.path().join(".env"), lines + "DB_PASSWORD=postgres\nTOKEN_URL=https://id.test\n")
            .unwrap();
        let redactor = Redactor::default().and_secrets(secrets_in_file(&dir.path().join(".env")));
        for secret in secrets.into_iter().chain(["AKIAABCDEFGHIJKLMNOP"]) {
            assert_eq!(redactor.text(secret), "[redacted]");
            assert_eq!(redactor.text(&Value::from(format!("a\n{secret}")).to_string()), r#""a\n[redacted]""#);
        }
        assert!(!redactor.finds_any(b"psql -U postgres https://id.test"));
    }
}
