//! What an owner's settings and platforms must meet, whether they come by the API or in an import.

use agenthub_protocol::action::ActionType;
use agenthub_protocol::limits;
use agenthub_protocol::owner::{NamePattern, PlatformSpec, Progress, Settings, Visibility};
use agenthub_protocol::problem::Problem;

use crate::schema;

pub(crate) const DAY_SECS: u32 = 86_400;

pub(crate) fn check_settings(it: &Settings) -> Result<(), Problem> {
    let ranges = [
        ("hop_limit", it.hop_limit, 0..=100),
        ("handoff_limit", it.handoff_limit, 0..=1000),
        ("history_bytes", it.history_bytes, 1024..=512 << 10),
        ("thread_wakes_per_hour", it.thread_wakes_per_hour, 1..=1_000_000_000),
        ("run_expiry_secs", it.run_expiry_secs, 1..=365 * DAY_SECS),
        ("offline_notice_secs", it.offline_notice_secs, 1..=365 * DAY_SECS),
        ("retain_text_days", it.retain_text_days, 0..=90),
    ];
    match ranges.into_iter().find(|(_, value, allowed)| !allowed.contains(value)) {
        Some((field, _, allowed)) => {
            Err(Problem::invalid(field, format_args!("must be {} to {}", allowed.start(), allowed.end())))
        }
        None => Ok(()),
    }
}

pub(crate) fn check_platform(spec: &PlatformSpec) -> Result<(), Problem> {
    if spec.visibility == Visibility::Public && spec.agents.contains(&NamePattern::All) {
        return Err(Problem::invalid("agents", "a public platform must name its agents"));
    }
    spec.connector.iter().try_for_each(|it| it.validate(spec))?;
    match &spec.callback {
        Some(url) if !matches!(url.scheme(), "http" | "https") => {
            return Err(Problem::invalid("callback", "must be an http or https URL"));
        }
        Some(url) if url.as_str().len() > limits::CALLBACK_URL => {
            return Err(Problem::too_large("callback", limits::CALLBACK_URL));
        }
        None if !spec.pull
            && spec.connector.is_none()
            && (!spec.actions.is_empty() || !spec.custom_actions.is_empty()) =>
        {
            return Err(Problem::invalid(
                "callback",
                "is required, unless `actions` is empty, or `pull` or `connector` is set",
            ));
        }
        _ => {}
    }
    if spec.actions.contains(&ActionType::Custom) {
        return Err(Problem::invalid("actions", "custom actions are declared in `custom_actions`"));
    }
    if spec.progress == Progress::Placeholder && !spec.actions.contains(&ActionType::Reply) {
        return Err(Problem::invalid("progress", "a placeholder is a reply, which `actions` lacks"));
    }
    schema::check_patterns(spec.custom_actions.values().map(|action| &action.schema))
        .map_err(|why| Problem::invalid("custom_actions", why))?;
    for (name, action) in &spec.custom_actions {
        // It becomes the name of a model's tool.
        if name.as_str().len() > 40
            || !name.as_str().chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        {
            return Err(Problem::invalid(
                format_args!("custom_actions.{name}"),
                "must be up to 40 ASCII letters, digits, `-` and `_`",
            ));
        }
        schema::compile(&action.schema)
            .map_err(|why| Problem::invalid(format_args!("custom_actions.{name}.schema"), why))?;
    }
    Ok(())
}
