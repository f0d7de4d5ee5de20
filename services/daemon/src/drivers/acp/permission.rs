//! An ACP agent's request for permission, as all that it would do.

use std::path::PathBuf;

use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{
    Content, ContentBlock, Diff, PermissionOptionKind, RequestPermissionOutcome, RequestPermissionRequest,
    RequestPermissionResponse, SelectedPermissionOutcome, ToolCallContent, ToolCallUpdateFields, ToolKind,
};
use serde_json::Value;

use super::Preset;
use super::updates::Call;
use crate::approvals::Request;
use crate::drivers::wire::Wire;

/// Any other part of a shell tool's input could change what the command does.
const PLAIN_INPUT: [&str; 5] = ["command", "cwd", "workdir", "description", "timeout"];
/// For these, OpenCode's question about an outside directory is followed by one about the call itself.
const ASKED_AGAIN: [&str; 4] = ["bash", "edit", "write", "apply_patch"];

pub fn answer(
    wire: &mut Wire<'_>,
    call: Call,
    request: RequestPermissionRequest,
    responder: Responder<RequestPermissionResponse>,
) {
    let RequestPermissionRequest { tool_call, options, .. } = request;
    let respond = move |verdict: Result<(), String>| {
        // Never "always": the agent would remember it, in the owner's own settings.
        let kind = verdict.map_or(PermissionOptionKind::RejectOnce, |()| PermissionOptionKind::AllowOnce);
        let outcome = options
            .into_iter()
            .find(|option| option.kind == kind)
            .map_or(RequestPermissionOutcome::Cancelled, |option| {
                RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(option.option_id))
            });
        // It fails only once the agent is gone.
        let _ = responder.respond(RequestPermissionResponse::new(outcome));
    };
    let (preset, fields) = (wire.transcript.turn.config().preset, tool_call.fields);
    if preset == Some(Preset::Opencode)
        && fields.kind == Some(ToolKind::Other)
        && ASKED_AGAIN.contains(&&*call.tool)
    {
        return respond(Ok(()));
    }
    let request = match fields.kind {
        Some(ToolKind::Execute) => command(preset, call, &fields),
        Some(ToolKind::Edit | ToolKind::Delete | ToolKind::Move) => edit(preset, &fields),
        _ => None,
    };
    wire.decide(request.unwrap_or_else(|| Request::Other(describe(&fields))), respond);
}

/// Takes off what our plugin puts before each of OpenCode's commands.
pub fn without_marker(command: &str) -> &str {
    command.strip_prefix("true\n").unwrap_or(command)
}

fn command(preset: Option<Preset>, call: Call, fields: &ToolCallUpdateFields) -> Option<Request> {
    if preset == Some(Preset::Gemini) {
        // The title is the command, and a note says where it runs: `[in src] (what it is for)`.
        let note = notes(fields).next().filter(|note| note.matches(']').count() == 1)?;
        let place = note.strip_prefix("[in ").or(note.strip_prefix("[current working directory "))?;
        let dir = place.split(']').next().map(PathBuf::from);
        return Some(Request::Command { line: fields.title.clone()?, dir });
    }
    let input = fields.raw_input.as_ref()?.as_object()?;
    let line = without_marker(input.get("command")?.as_str()?).to_owned();
    let dir = match preset {
        // Our plugin's way to tell it.
        Some(Preset::Hermes) => {
            input.get("description")?.as_str().filter(|it| it.starts_with('/')).map(PathBuf::from)
        }
        _ => call.dir,
    };
    input.keys().all(|key| PLAIN_INPUT.contains(&&**key)).then_some(Request::Command { line, dir })
}

fn edit(preset: Option<Preset>, fields: &ToolCallUpdateFields) -> Option<Request> {
    let located = fields.locations.iter().flatten().map(|location| location.path.clone());
    let mut paths: Vec<_> = located.chain(diffs(fields).map(|diff| diff.path.clone())).collect();
    paths.dedup();
    // Some agents expand `~`. And a file that the agent may yet load as its settings is a program.
    let live = preset.filter(|it| !it.reads_own_files_once()).map_or(&[][..], Preset::own_files);
    let is_plain = |path: &PathBuf| {
        !path.to_string_lossy().starts_with('~')
            && !path.iter().any(|part| live.iter().any(|name| part.eq_ignore_ascii_case(name)))
    };
    let always_asks = !paths.iter().all(is_plain);
    (!paths.is_empty()).then(|| Request::Edit {
        paths,
        change: change(fields),
        quotes_them: true,
        always_asks,
    })
}

fn describe(fields: &ToolCallUpdateFields) -> String {
    let paths = fields.locations.iter().flatten().map(|location| location.path.display().to_string());
    let parts = fields.title.iter().cloned().chain(paths).chain(notes(fields).map(str::to_owned));
    parts.chain([change(fields)]).collect::<Vec<_>>().join("\n")
}

fn change(fields: &ToolCallUpdateFields) -> String {
    match fields.raw_input.as_ref().filter(|input| **input != Value::Null) {
        Some(input) => input["diff"].as_str().map_or_else(|| format!("{input:#}"), str::to_owned),
        None => diffs(fields).map(changed_lines).collect(),
    }
}

/// From the first line that differs to the last, since the agent sends both files whole.
fn changed_lines(diff: &Diff) -> String {
    let old: Vec<_> = diff.old_text.as_deref().unwrap_or_default().split_inclusive('\n').collect();
    let new: Vec<_> = diff.new_text.split_inclusive('\n').collect();
    let head = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let tail =
        old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(|(old, new)| old == new).count();
    let marked = |mark: char, lines: &[&str]| -> String {
        lines[head..lines.len() - tail]
            .iter()
            .map(|line| format!("{mark}{}\n", line.trim_end_matches('\n')))
            .collect()
    };
    format!("@@ line {}\n{}{}", head + 1, marked('-', &old), marked('+', &new))
}

fn diffs(fields: &ToolCallUpdateFields) -> impl Iterator<Item = &Diff> {
    fields
        .content
        .iter()
        .flatten()
        .filter_map(|it| if let ToolCallContent::Diff(diff) = it { Some(diff) } else { None })
}

fn notes(fields: &ToolCallUpdateFields) -> impl Iterator<Item = &str> {
    fields.content.iter().flatten().filter_map(|it| match it {
        ToolCallContent::Content(Content { content: ContentBlock::Text(note), .. }) => Some(&*note.text),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_shown_without_the_lines_around_it() {
        let shown = |old: &str, new: &str| changed_lines(&Diff::new("f", new).old_text(old.to_owned()));
        assert_eq!(shown("a\nb\nc\n", "a\nx\ny\nc\n"), "@@ line 2\n-b\n+x\n+y\n");
        assert_eq!(shown("a\n", "a\na\n"), "@@ line 2\n+a\n");
        assert_eq!(shown("", "new"), "@@ line 1\n+new\n");
    }
}
