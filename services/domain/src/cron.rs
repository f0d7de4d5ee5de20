//! When a schedule fires.

use agenthub_protocol::problem::Problem;
use croner::Weekday;
use croner::parser::{CronParser, Seconds, Year};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::{Deserialize, Serialize};

use crate::time::Millis;

const LONGEST_EXPRESSION: usize = 200;
/// The longest wait for a leap day.
const DAYS_AHEAD: usize = 8 * 366;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Cron {
    pub expression: String,
    pub time_zone: String,
}

impl Cron {
    /// The first firing after `now`. A time that the clocks skip fires as they jump, and one that they
    /// repeat fires once.
    pub fn next_after(&self, now: Millis) -> Result<Millis, Problem> {
        let zone = TimeZone::get(&self.time_zone)
            .map_err(|_| Problem::invalid("time_zone", "must be an IANA name such as Europe/Berlin"))?;
        if self.expression.len() > LONGEST_EXPRESSION {
            return Err(Problem::too_large("cron", LONGEST_EXPRESSION));
        }
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        let cron = parser.parse(&self.expression).map_err(|why| {
            Problem::invalid("cron", format_args!("must be five fields, such as `0 9 * * MON-FRI`: {why}"))
        })?;
        let from = Timestamp::from(Millis(now.0 - now.0 % 1000)).to_zoned_datetime(zone);
        // The search for a date that never comes, such as 30 February, would go on for millennia.
        let is_match = |date: Date| {
            let (month, weekday) = (
                date.month() as u32,
                Weekday::from_days_from_sunday(date.weekday().to_sunday_zero_offset() as u32),
            );
            cron.pattern.month_match(month).unwrap_or(false)
                && cron
                    .pattern
                    .day_match(date.year().into(), month, date.day() as u32, weekday)
                    .unwrap_or(false)
        };
        if !from.date().series(1.day()).take(DAYS_AHEAD).any(is_match) {
            return Err(Problem::invalid("cron", "does not fire in the next eight years"));
        }
        let next =
            cron.find_next_occurrence(&from, false).map_err(|_| Problem::invalid("cron", "never fires"))?;
        Ok(Millis(next.timestamp().as_millisecond()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn firings(expression: &str, time_zone: &str, from: &str) -> Result<Vec<String>, Problem> {
        let cron = Cron { expression: expression.into(), time_zone: time_zone.into() };
        let first = cron.next_after(Millis(from.parse::<Timestamp>().unwrap().as_millisecond()))?;
        Ok([first, cron.next_after(first)?].map(|at| Timestamp::from(at).to_string()).into())
    }

    #[test]
    fn a_daily_time_fires_once_a_day_when_the_clocks_change() {
        let berlin = |from| firings("30 2 * * *", "Europe/Berlin", from).unwrap();
        assert_eq!(berlin("2027-03-27T12:00:00.5Z"), ["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"]);
        assert_eq!(berlin("2027-10-30T12:00:00Z"), ["2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]);
    }

    #[test]
    fn a_mistake_names_its_field() {
        for (expression, zone, field) in [
            ("* * * * * *", "UTC", "cron"),
            ("0 25 * * *", "UTC", "cron"),
            ("0 0 30 2 *", "UTC", "cron"),
            ("0 9 * * *", "Berlin", "time_zone"),
        ] {
            assert_eq!(firings(expression, zone, "2027-01-01T00:00:00Z").unwrap_err().field.unwrap(), field);
        }
    }
}
