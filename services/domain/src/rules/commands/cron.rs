//! `/cron`: the agent's schedules and reminders in this thread.

use agenthub_protocol::name::fold;
use agenthub_protocol::problem::Problem;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Done, code};
use crate::cron::Cron;
use crate::record::{Firing, Schedule, Waker};
use crate::rules::Pass;
use crate::rules::wake::Sender;

const USAGE: &str = "Write `/cron`, `/cron remove NAME`, or `/cron add 0 9 * * MON-FRI Europe/Berlin TEXT`. Without a time zone, times are UTC.";
const AREAS: [&str; 11] = [
    "africa",
    "america",
    "antarctica",
    "arctic",
    "asia",
    "atlantic",
    "australia",
    "etc",
    "europe",
    "indian",
    "pacific",
];
const QUOTES: [char; 4] = ['"', '`', '“', '”'];

impl Pass<'_> {
    pub(super) fn cron_command(&mut self, sender: &Sender, arguments: &str) -> Result<Done, Problem> {
        let schedules = self.schedules_in(&sender.place, sender.key.access);
        let (verb, rest) = first_word(arguments);
        let words = match fold(verb).as_str() {
            "" | "list" if schedules.is_empty() => {
                format!("{} has nothing scheduled here. {USAGE}", sender.agent.name)
            }
            "" | "list" => schedules.iter().map(line).collect::<Vec<_>>().join("\n"),
            "remove" | "delete" => {
                match schedules.iter().find(|it| it.name.as_str() == fold(rest.trim_matches(QUOTES))) {
                    Some(Schedule { firing: Firing::Repeated { .. }, .. }) if !sender.may_approve() => {
                        return Ok(Done::refused("not_approver", "Only an approver can remove a schedule."));
                    }
                    Some(schedule) => {
                        self.delete_schedule(&schedule.name, "command");
                        format!("`{}` is removed.", schedule.name)
                    }
                    None => "There is no such schedule here. `/cron` lists them.".to_owned(),
                }
            }
            "add" => return self.add_cron(sender, rest),
            _ => USAGE.to_owned(),
        };
        Ok(words.into())
    }

    fn add_cron(&mut self, sender: &Sender, arguments: &str) -> Result<Done, Problem> {
        let author = &sender.incoming.event.input.message.author;
        // It would spend the owner's tokens for ever.
        if !sender.may_approve() {
            return Ok(Done::refused("not_approver", "Only an approver can add a schedule."));
        }
        let (cron, text) = read(arguments);
        let schedule = Schedule {
            due_at: cron.next_after(self.now)?,
            name: self.name_in_thread("cron", &sender.place)?,
            place: sender.place.clone(),
            channel: sender.incoming.event.channel.clone(),
            agent_id: sender.agent.id,
            scope: sender.key.scope.clone(),
            access: sender.key.access,
            wakers: vec![Waker { author: author.clone(), demoted: false }],
            text: text.to_owned(),
            firing: Firing::Repeated { cron, last_run: None },
        };
        let words = format!("Added:\n\n{}", line(&schedule));
        self.save_schedule(schedule).map(|()| words.into())
    }
}

/// A reminder's text is the agent's note to itself, and is not shown.
fn line(schedule: &Schedule) -> String {
    let (name, next) = (&schedule.name, Timestamp::from(schedule.due_at).strftime("%Y-%m-%d %H:%M UTC"));
    match &schedule.firing {
        Firing::Once { .. } => format!("- `{name}`: once, at {next}"),
        Firing::Repeated { cron, .. } => {
            let when = code(&format!("{} {}", cron.expression, cron.time_zone));
            format!("- `{name}`: {when}, next at {next}: {}", code(&schedule.text))
        }
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

/// Five fields, quoted or not, then perhaps a time zone, then the text.
fn read(arguments: &str) -> (Cron, &str) {
    let (mut fields, mut rest) = (Vec::new(), arguments);
    for _ in 0..5 {
        let (field, after) = first_word(rest);
        // Some editors escape every asterisk.
        fields.push(field.trim_matches(QUOTES).replace('\\', ""));
        rest = after;
    }
    let (word, after) = first_word(rest);
    // A misspelt zone must be refused, and not become the first word of the text.
    let is_of_area = word.split_once('/').is_some_and(|(area, _)| AREAS.contains(&fold(area).as_str()));
    // `Japan` is a zone too, but more likely the text's first word.
    let is_abbreviation = !word.contains(char::is_lowercase) && TimeZone::get(word).is_ok();
    let is_zone = is_of_area || is_abbreviation || word.eq_ignore_ascii_case("utc");
    let (time_zone, text) = if is_zone { (word, after) } else { ("UTC", rest) };
    (Cron { expression: fields.join(" "), time_zone: time_zone.to_owned() }, text)
}
