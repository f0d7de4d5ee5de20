//! The templates, and the functions that they call. Everything is escaped unless a function here says otherwise.

use std::sync::{Arc, LazyLock, OnceLock};

use agenthub_domain::explain;
use agenthub_protocol::ledger::Decision;
use jiff::Timestamp;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, HtmlEscape, UndefinedBehavior, Value};
use regex::{Captures, Regex};
use serde::Serialize;
use serde_json::json;

use crate::assets;
use crate::language::{Catalogue, Language};

/// `{name}`, or code in backticks.
static MARKUP: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{([\w.]+)\}|`([^`]+)`").expect("a valid pattern"));

#[derive(rust_embed::Embed)]
#[folder = "templates"]
struct Sources;

/// One set for each language, made when it is first asked for.
#[derive(Default)]
pub(crate) struct Templates([OnceLock<Environment<'static>>; 2]);

impl Templates {
    pub(crate) fn render(
        &self,
        language: Language,
        name: &str,
        context: &impl Serialize,
    ) -> Result<String, Error> {
        self.0[language as usize]
            .get_or_init(|| environment(language))
            .get_template(name)?
            .render(Serde(context))
    }
}

fn environment(language: Language) -> Environment<'static> {
    let mut it = Environment::new();
    // A test is to fail on a misspelt name, where a user is better off with a blank.
    it.set_undefined_behavior(if cfg!(debug_assertions) {
        UndefinedBehavior::SemiStrict
    } else {
        UndefinedBehavior::Chainable
    });
    it.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().unwrap_or_default());
    it.set_loader(|name| Ok(Sources::get(name).map(|file| String::from_utf8_lossy(&file.data).into_owned())));
    it.add_function("asset", assets::url);
    it.add_filter("shell", |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned());
    it.add_filter("quoted", |text: &str| agenthub_protocol::json::encode(&text));
    it.add_filter("number", number);
    it.add_filter("bytes", bytes);
    it.add_filter("duration", duration);
    it.add_function("between", |from: Serde<Timestamp>, to: Serde<Timestamp>| {
        to.duration_since(*from).as_millis() as i64
    });

    let catalogue = Arc::new(language.catalogue());
    let (for_words, for_steps) = (catalogue.clone(), catalogue.clone());
    it.add_function("t", move |text: &str, values: Kwargs| {
        translated(catalogue.text.get(text).map_or(text, String::as_str), |name| {
            values.get::<Value>(name).ok()
        })
    });
    it.add_filter("word", move |word: &str| {
        for_words.words.get(word).cloned().unwrap_or_else(|| word.replace(['_', '.'], " "))
    });
    it.add_filter("step", move |entry: Serde<Decision>| step(&for_steps, &entry));
    it
}

/// One pass over the escaped text, so nothing that is filled in is read as markup.
fn translated(text: &str, value_of: impl Fn(&str) -> Option<Value>) -> Value {
    let fill = |found: &Captures| match (found.get(1).and_then(|name| value_of(name.as_str())), found.get(2))
    {
        (Some(value), _) if value.is_safe() => value.to_string(),
        (Some(value), _) => HtmlEscape(&value.to_string()).to_string(),
        (None, Some(code)) => format!("<code>{}</code>", code.as_str()),
        (None, None) => found[0].to_owned(),
    };
    Value::from_safe_string(MARKUP.replace_all(&HtmlEscape(text).to_string(), fill).into_owned())
}

/// A ledger entry in words.
fn step(catalogue: &Catalogue, entry: &Decision) -> Value {
    let change = explain::change_to_the_set_up(entry);
    let Some(sentence) = catalogue.steps.get(&entry.kind).or(change.and(catalogue.steps.get("*"))) else {
        return explain::sentence(entry).into();
    };
    let mut fields = json!(entry);
    if let Some((noun, name, verb)) = change {
        (fields["noun"], fields["name"], fields["verb"]) = (json!(noun), json!(name), json!(verb));
    }
    let because = |reason| {
        catalogue
            .reasons
            .get(reason)
            .map_or_else(|| format!("：{reason}"), |it| format!("：{it}（{reason}）"))
    };
    fields["because"] = entry.reason.as_ref().map(because).unwrap_or_default().into();
    fields["who"] = json!(
        entry
            .author
            .as_ref()
            .map(|it| it.name.as_ref().map_or(it.id.to_string(), |name| format!("{name} [{}]", it.id)))
    );
    translated(sentence, |name| {
        let is_word = ["access", "action", "author.role", "noun", "verb"].contains(&name);
        Some(match fields.pointer(&format!("/{}", name.replace('.', "/"))) {
            Some(serde_json::Value::String(text)) => {
                catalogue.words.get(text).filter(|_| is_word).unwrap_or(text).as_str().into()
            }
            other => {
                other.filter(|it| !it.is_null()).map_or_else(|| "—".to_owned(), ToString::to_string).into()
            }
        })
    })
}

fn number(value: u64) -> String {
    if value < 1000 { value.to_string() } else { format!("{},{:03}", number(value / 1000), value % 1000) }
}

fn bytes(value: f64) -> String {
    scaled(value, &[("B", 1024.0), ("KiB", 1024.0), ("MiB", 1024.0), ("GiB", f64::MAX)])
}

fn duration(millis: f64) -> String {
    scaled(millis, &[("ms", 1000.0), ("s", 60.0), ("min", 60.0), ("h", f64::MAX)])
}

/// In the first unit that it does not outgrow. Each unit comes with how many of it make the next.
fn scaled(mut value: f64, units: &[(&str, f64)]) -> String {
    for (unit, next) in units {
        if value < *next {
            let shown = if value < 10.0 { (value * 10.0).round() / 10.0 } else { value.round() };
            return format!("{shown}\u{a0}{unit}");
        }
        value /= next;
    }
    String::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_template_compiles() {
        let environment = environment(Language::English);
        assert!(Sources::iter().count() > 20);
        Sources::iter().for_each(|name| _ = environment.get_template(&name).unwrap());
    }

    #[test]
    fn what_is_filled_into_a_sentence_stays_text() {
        let html =
            translated("<a> `x<y` {name} {other}", |name| (name == "name").then(|| "<b>`{name}`".into()));
        assert_eq!(html.to_string(), "&lt;a&gt; <code>x&lt;y</code> &lt;b&gt;`{name}` {other}");
    }

    #[test]
    fn figures_are_shown_in_a_unit_that_fits() {
        let shown = [number(1_002_030), bytes(1536.0), duration(999.0), duration(90_000.0)].join("|");
        assert_eq!(shown.replace('\u{a0}', " "), "1,002,030|1.5 KiB|999 ms|1.5 min");
    }
}
