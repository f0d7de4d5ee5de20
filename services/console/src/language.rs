//! English stands in the templates, and is the key to its translation in `locales/`.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
pub(crate) enum Language {
    #[default]
    #[serde(rename = "en")]
    #[strum(serialize = "en")]
    English,
    #[serde(rename = "zh-CN")]
    #[strum(serialize = "zh-CN")]
    Chinese,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Catalogue {
    pub text: HashMap<String, String>,
    /// States, roles and other values of the API.
    pub words: HashMap<String, String>,
    /// Ledger entries, by kind. In English the hub's own sentences serve.
    pub steps: HashMap<String, String>,
    pub reasons: HashMap<String, String>,
}

impl Language {
    pub(crate) fn accepted_by(header: &str) -> Option<Self> {
        accept_language::parse(header).iter().find_map(|tag| {
            match tag.split('-').next()?.to_ascii_lowercase().as_str() {
                "en" => Some(Self::English),
                "zh" => Some(Self::Chinese),
                _ => None,
            }
        })
    }

    pub(crate) fn catalogue(self) -> Catalogue {
        match self {
            Self::English => Catalogue::default(),
            Self::Chinese => {
                toml::from_str(include_str!("../locales/zh-CN.toml")).expect("a test reads this file")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use regex::Regex;

    use super::*;

    fn found(pattern: &str, text: &str) -> BTreeSet<String> {
        Regex::new(pattern).unwrap().captures_iter(text).map(|it| it[1].to_owned()).collect()
    }

    fn sources(folders: &[&str]) -> String {
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
        let files = folders.iter().flat_map(|it| walkdir::WalkDir::new(root.join(it))).map(Result::unwrap);
        files.filter(|it| it.path().is_file()).map(|it| std::fs::read_to_string(it.path()).unwrap()).collect()
    }

    #[test]
    fn every_text_has_a_translation_and_every_translation_a_text() {
        let mut used = found(r#"\bt\("([^"]+)""#, &sources(&["templates"]));
        // The console's own refusals are sentences. The API's begin in lower case, and stay in English.
        used.extend(found(r#""([A-Z][a-z]* [^"\n]+\.)""#, &sources(&["src", "../store/src/console"])));
        let catalogue = Language::Chinese.catalogue();
        let translated = BTreeSet::from_iter(catalogue.text.keys().cloned());
        assert_eq!(Vec::from_iter(used.difference(&translated)), [""; 0], "missing");
        assert_eq!(Vec::from_iter(translated.difference(&used)), [""; 0], "unused");
        for (english, chinese) in &catalogue.text {
            assert_eq!(
                found(r"(\{\w+\}|`[^`]+`)", english),
                found(r"(\{\w+\}|`[^`]+`)", chinese),
                "{english}"
            );
        }
    }

    #[test]
    fn every_sentence_of_the_ledger_has_a_translation() {
        let (explain, catalogue) = (sources(&["../domain/src/explain.rs"]), Language::Chinese.catalogue());
        let (kinds, reasons) =
            (found(r#""(\w+\.\w+)" =>"#, &explain), found(r#"(?m)^ +"(\w+)" => ""#, &explain));
        assert!(kinds.len() > 40 && reasons.len() > 20);
        assert_eq!(Vec::from_iter(kinds.iter().filter(|it| !catalogue.steps.contains_key(*it))), [""; 0]);
        assert_eq!(Vec::from_iter(reasons.iter().filter(|it| !catalogue.reasons.contains_key(*it))), [""; 0]);
    }

    #[test]
    fn the_browsers_first_known_language_is_taken() {
        assert_eq!(Language::accepted_by("de, zh-Hans;q=0.9, en;q=0.5"), Some(Language::Chinese));
        assert_eq!(Language::accepted_by("zh;q=0.2, en-GB"), Some(Language::English));
        assert_eq!(Language::accepted_by("de"), None);
    }
}
