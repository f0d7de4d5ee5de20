//! Ledger entries in words.

use std::fmt::Display;

use agenthub_protocol::ledger::Decision;
use agenthub_protocol::name::Name;
use agenthub_protocol::rule::RuleActionType;

use crate::replay::ONLY_COMMANDS;

fn shown(value: Option<impl Display>) -> String {
    value.map_or_else(|| "?".to_owned(), |value| value.to_string())
}

/// What an action does, such as `post to chat/ops`.
fn deed(entry: &Decision) -> String {
    let (platform, thread) = (shown(entry.platform.as_ref()), shown(entry.thread.as_ref()));
    match entry.action {
        Some(RuleActionType::Archive) => "archive".to_owned(),
        // One that could not be filled in has no place of its own.
        action if entry.key.is_none() => shown(action),
        Some(RuleActionType::Run) => {
            format!(
                "run {} with {} access in {platform}/{thread}",
                shown(entry.agent.as_ref()),
                shown(entry.access)
            )
        }
        Some(RuleActionType::Webhook) => format!("call the webhook of {platform}"),
        _ => format!("post to {platform}/{thread}"),
    }
}

/// A decision on an event's arrival, without what differs from one time to the next. Replays compare these.
pub fn outline(entry: &Decision) -> Option<String> {
    let (agent, rule, reason) =
        (shown(entry.agent.as_ref()), shown(entry.rule.as_ref()), shown(entry.reason.as_ref()));
    let is_a_commands =
        ["not_approver", "no_question", "too_many_commands", "already_decided"].contains(&&*reason);
    Some(match entry.kind.as_str() {
        "wake.queued" | "wake.merged" => format!("wake {agent} with {} access", shown(entry.access)),
        "wake.refused" if !is_a_commands => format!("refuse to wake {agent}: {reason}"),
        "event.ignored" if ["no_mention", ONLY_COMMANDS].contains(&&*reason) => format!("nothing: {reason}"),
        "trigger.refused" => format!("nothing: {reason}"),
        "trigger.unmatched" => "nothing: no rule matches".to_owned(),
        "rule.failed" => format!("{rule}: fails: {reason}"),
        "rule.limited" => format!("{rule}: over its hourly limit"),
        "router.started" => format!("{rule}: ask {agent} for a route"),
        "router.skipped" => format!("{rule}: the router has yet to answer"),
        "router.undecided" => format!("{rule}: no route: {reason}"),
        "action.done" => format!("{rule}: {}", deed(entry)),
        "action.waiting" => format!("{rule}: ask for approval to {}", deed(entry)),
        "action.skipped" => format!("{rule}: already done: {}", deed(entry)),
        "action.refused" => format!("{rule}: cannot {}: {reason}", deed(entry)),
        _ => return None,
    })
}

/// One step of a story, for somebody who asks why.
pub fn sentence(entry: &Decision) -> String {
    let (agent, rule, place) = (
        shown(entry.agent.as_ref()),
        shown(entry.rule.as_ref()),
        format!("{}/{}", shown(entry.platform.as_ref()), shown(entry.thread.as_ref())),
    );
    let author = entry.author.as_ref().map_or_else(
        || "nobody".to_owned(),
        |author| {
            let role =
                author.role.as_ref().map_or_else(|| "no role".to_owned(), |role| format!("role {role}"));
            let name = author.name.as_ref().map_or_else(String::new, |name| format!("{name}, "));
            format!("{} ({name}{role}{})", author.id, if author.bot { ", a bot" } else { "" })
        },
    );
    let (reason, access, attempt) = (shown(entry.reason.as_ref()), shown(entry.access), shown(entry.attempt));
    let because = entry.reason.as_deref().map_or_else(String::new, |reason| match meaning(reason) {
        Some(meaning) => format!(": {meaning} ({reason})"),
        None => format!(": {reason}"),
    });
    let deed = deed(entry);
    match entry.kind.as_str() {
        "wake.queued" => format!("{author} woke {agent} in {place}, with {access} access"),
        "wake.merged" => format!("{author} added to a request that still waited for {agent} in {place}"),
        "wake.command" => format!("{author} gave {agent} the command /{reason} in {place}"),
        "wake.refused" => format!("{author} did not wake {agent} in {place}{because}"),
        "event.ignored" => format!("An event from {author} in {place} woke nobody{because}"),
        "event.replayed" => "The owner had the event decided again".to_owned(),
        "comment.reworded" => format!("The comment was edited while its request to {agent} waited"),
        "comment.withdrawn" => format!("The comment was deleted, and taken out of a request to {agent}"),
        "trigger.received" => {
            let actor = entry.author.as_ref().map_or_else(String::new, |_| format!(", by {author}"));
            let hop = entry
                .hop
                .map_or_else(String::new, |hop| format!(". It came of our own action, at hop {hop}"));
            format!("The trigger {} arrived for {place}{actor}{hop}", shown(entry.trigger.as_ref()))
        }
        "trigger.refused" => format!("No rule was followed{because}. The trigger is kept for 7 days"),
        "trigger.unmatched" => "No rule matched".to_owned(),
        "rule.matched" => format!("The rule {rule} matched"),
        "rule.failed" => {
            format!("The rule {rule} failed and was skipped{because}. The trigger is kept for 7 days")
        }
        "rule.limited" => format!(
            "The rule {rule} matched, but has reached its max_per_hour. The trigger is kept for 7 days"
        ),
        "router.started" => format!("{agent} was asked to choose a route for the rule {rule}"),
        "router.skipped" => format!("The router of the rule {rule} had been asked already"),
        "router.chose" => format!("The router chose the route {}", shown(entry.route.as_ref())),
        "router.undecided" => format!("No route was taken{because}"),
        "action.done" => format!("Done: {deed}"),
        "action.skipped" => format!("Skipped, since its idempotency key was used: {deed}"),
        "action.refused" => format!("Could not {deed}{because}"),
        "action.waiting" => format!("Waiting for approval {} to {deed}", shown(entry.approval.as_ref())),
        "action.approved" => format!("{author} approved"),
        "action.denied" => format!("{author} denied it"),
        "action.expired" => format!("Nobody approved in time to {deed}"),
        "action.withdrawn" => {
            format!("{author} approved, but the rule {rule} had changed, so nothing was done")
        }
        "handoff.started" => format!("{author} handed work to {agent}, with {access} access"),
        "handoff.refused" => format!("{author} could not hand work to {agent}{because}"),
        "schedule.fired" => format!("The schedule {} woke {agent}", shown(entry.schedule.as_ref())),
        "run.history" => format!("{agent}'s request for the thread's history ended{because}"),
        "run.started" => {
            format!("{agent} was given attempt {attempt}, on the daemon {}", shown(entry.daemon.as_ref()))
        }
        "run.requeued" => format!("The daemon had lost attempt {attempt}, so the run was queued again"),
        "run.parked" => format!("{agent} will be tried again later{because}"),
        "run.offline" => format!("No daemon for {agent} was connected, so the run went on waiting"),
        "run.action" => format!("{agent} used the action {reason}"),
        "run.completed" => format!("{agent} finished{because}"),
        "run.failed" => format!("{agent} failed{because}"),
        "run.cancelled" => format!("{agent}'s run was cancelled{because}"),
        "run.expired" => format!("{agent}'s run expired{because}"),
        "run.retried" => format!("{agent}'s run was queued again on request"),
        "question.asked" => format!("{agent} waited for an answer to its {reason}"),
        "question.approved" => format!("{author} approved"),
        "question.denied" => format!("{author} denied it"),
        "question.answered" => format!("{agent} got its answer"),
        "question.expired" => format!("Nobody answered {agent}'s {reason} in time"),
        "question.withdrawn" => format!("{agent}'s {reason} ended with its attempt"),
        "delivery.delivered" => {
            let comment =
                entry.comment.as_ref().map_or_else(String::new, |id| format!(", as the comment {id}"));
            let url = entry.url.as_ref().map_or_else(String::new, |url| format!(" ({url})"));
            format!("A callback reached {place} on try {attempt}{comment}{url}")
        }
        "delivery.failed" => format!("Try {attempt} of a callback to {place} failed{because}"),
        "delivery.dead" => {
            format!("Try {attempt} of a callback to {place} failed{because}. It is a dead letter")
        }
        "delivery.resent" => "The owner had the callback sent again".to_owned(),
        "delivery.erased" => format!("The callback was erased without arriving{because}"),
        "daemon.invited" => {
            format!("A pairing code was made for the daemon {}", shown(entry.daemon.as_ref()))
        }
        "owner.rotated" => "The owner token was replaced".to_owned(),
        "settings.changed" => "The settings were changed".to_owned(),
        "rules.saved" => "The rules were saved".to_owned(),
        other => match change_to_the_set_up(entry) {
            Some((noun, name, verb)) => format!("The {noun} {name} was {verb}{because}"),
            None => format!("{other}{because}"),
        },
    }
}

/// Such as `("platform", "chat", "created")`.
pub fn change_to_the_set_up(entry: &Decision) -> Option<(&str, &Name, &str)> {
    let (noun, verb) = entry.kind.split_once('.')?;
    let name = match noun {
        "platform" => &entry.platform,
        "daemon" => &entry.daemon,
        "agent" => &entry.agent,
        "schedule" => &entry.schedule,
        _ => return None,
    };
    Some((noun, name.as_ref()?, verb))
}

fn meaning(reason: &str) -> Option<&'static str> {
    Some(match reason {
        "no_mention" => "it mentions none of the platform's agents outside code, quotes and links",
        "echo" => "it is our own reply coming back",
        "edit" => "an edit never wakes",
        "deletion" => "no waiting request had the deleted comment",
        ONLY_COMMANDS => "commands are not replayed",
        "not_allowed" => "the policy of the platform or the agent gives no access",
        "not_approver" => "only an approver with the request's access can answer",
        "no_question" => "no approval with that code was open there",
        "wake_budget" => "the thread has used up thread_wakes_per_hour",
        "hop_limit" => "agents, bots and rules have set one another off hop_limit times in a row",
        "handoff_limit" => "handoff_limit wakes have followed from one event",
        "too_old" => "it took longer than run_expiry_secs",
        "too_costly" => "its condition went past the cost limit",
        "wrong_type" => "its condition met a value of another type than it expects",
        "too_many_matches" => "eight rules had already matched",
        "no_such_field" => "the trigger lacks a field that is needed",
        "undeclared" => "the platform does not take that kind of callback",
        "outbox_full" => "the thread has 1,000 callbacks that its platform has not taken",
        "plan_limit" => "the plan has no room for it",
        "outside_routes" => "the router's answer is not the name of a route",
        "no_route" => "the router found that none fits",
        "run_failed" => "the router's run did not complete",
        "rule_changed" => "the rule no longer has a router",
        _ => return None,
    })
}
