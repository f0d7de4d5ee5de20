//! Describes what a request may hold, and cuts a request down to that.
//!
//! What a shape does not name never reaches the provider. An unknown kind of tool or content is
//! refused. An unknown field is left out, since CLIs add harmless ones with every release.

use serde_json::{Map, Value};

pub type Fields = &'static [(&'static str, &'static Shape)];

/// Each but `Refused` also takes null, and a list of what it takes.
pub enum Shape {
    /// Named so that asking for it fails, and is not passed over in silence.
    Refused,
    /// A string that passes a test.
    Text(fn(&str) -> bool),
    TextOr(&'static Shape),
    /// The names, between spaces, of fields that may hold anything; then the fields that have a shape.
    Object(&'static str, Fields),
    /// The same, where the name of a field is itself a kind of tool or content.
    Closed(&'static str, Fields),
    /// An object whose `type`, which is empty where it has none, is among the names before a shape.
    Typed(Fields),
}

/// Content that is in the request itself.
pub static DATA_URL: Shape = Shape::Text(|url| url.starts_with("data:"));
pub static MODEL: Shape = Shape::Text(is_plain_model);

/// Some models search the web without being given a tool.
pub fn is_plain_model(name: &str) -> bool {
    !["search", ":online"].iter().any(|word| name.to_ascii_lowercase().contains(word))
}

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|listed| listed == name)
}

fn find(fields: Fields, name: &str) -> Option<&'static Shape> {
    fields.iter().find(|(names, _)| is_among(names, name)).map(|(_, shape)| *shape)
}

impl Shape {
    /// An error is the way to what was refused, such as `.tools.web_search`.
    pub fn enforce(&self, value: &mut Value) -> Result<(), String> {
        match (self, value) {
            (_, Value::Null) | (Self::Refused, Value::Bool(false)) | (Self::TextOr(_), Value::String(_)) => {
                Ok(())
            }
            (_, Value::Array(items)) => items.iter_mut().try_for_each(|item| self.enforce(item)),
            (Self::Text(passes), Value::String(text)) if passes(text) => Ok(()),
            (Self::TextOr(shape), value) => shape.enforce(value),
            (Self::Object(free, shaped) | Self::Closed(free, shaped), Value::Object(object)) => {
                self.enforce_fields(free, shaped, object)
            }
            (Self::Typed(kinds), value @ Value::Object(_)) => {
                let kind = value.get("type").map_or(Some(""), Value::as_str).unwrap_or("type").to_owned();
                let shape = find(kinds, &kind).unwrap_or(&Self::Refused);
                shape.enforce(value).map_err(|way| format!(".{kind}{way}"))
            }
            _ => Err(String::new()),
        }
    }

    fn enforce_fields(
        &self,
        free: &str,
        shaped: Fields,
        object: &mut Map<String, Value>,
    ) -> Result<(), String> {
        if matches!(self, Self::Object(..)) {
            object.retain(|name, _| is_among(free, name) || find(shaped, name).is_some());
        }
        object.iter_mut().filter(|(name, _)| !is_among(free, name)).try_for_each(|(name, value)| {
            find(shaped, name).unwrap_or(&Self::Refused).enforce(value).map_err(|way| format!(".{name}{way}"))
        })
    }
}
