//! When a CronJob next has to run.

use chrono::NaiveDateTime;
use croner::parser::CronParser;
use jiff::civil::DateTime;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::base::duration;
use crate::base::error::{Result, WrapErr, eyre};
use crate::plan::available::{text, title};

/// A Job that was due this recently may not have been made yet.
const LAG: SignedDuration = SignedDuration::from_secs(10);

pub fn next_run(cron_jobs: &[Value], now: Timestamp) -> Result<Option<Timestamp>> {
    let mut times = Vec::new();
    for job in cron_jobs.iter().filter(|job| job["spec"]["suspend"] != true) {
        let name =
            title("CronJob", job["metadata"]["namespace"].as_str(), text(&job["metadata"]["name"]));
        times.extend(next_of(job, now).wrap_err(format!("cannot tell when the {name} runs"))?);
    }
    Ok(times.into_iter().min())
}

fn next_of(job: &Value, now: Timestamp) -> Result<Option<Timestamp>> {
    let last = job["status"]["lastScheduleTime"].as_str();
    let last: Timestamp = last.unwrap_or(text(&job["metadata"]["creationTimestamp"])).parse()?;
    let after = last.max(now - LAG);
    let mut schedule = text(&job["spec"]["schedule"]).trim();
    let mut zone = job["spec"]["timeZone"].as_str().unwrap_or("UTC");
    if let Some((_, rest)) = schedule.split_once("TZ=") {
        (zone, schedule) = rest.split_once(' ').unwrap_or_default();
    }
    if let Some(period) = schedule.trim().strip_prefix("@every ") {
        let period = duration::parse(period.trim()).map_err(|why| eyre!(why))?.as_secs().max(1);
        let period = i64::try_from(period)?;
        let periods = (after.as_second() - last.as_second()) / period + 1;
        return Ok(Some(Timestamp::from_second(last.as_second() + periods * period)?));
    }
    let parser = CronParser::builder().sloppy_ranges(true).build();
    let cron = parser.parse(&schedule.replace('?', "*"))?;
    let local: NaiveDateTime = format!("{:.0}", after.in_tz(zone)?.datetime()).parse()?;
    // A day that never comes is no fault.
    let Ok(next) = cron.find_next_occurrence(&local, false) else { return Ok(None) };
    Ok(Some(next.to_string().parse::<DateTime>()?.in_tz(zone)?.timestamp()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// It is Saturday, 10:07:03 in UTC.
    fn next(spec: Value, last: &str) -> Result<Option<String>> {
        let job =
            json!({"metadata": {"creationTimestamp": format!("2027-01-02T{last}Z")}, "spec": spec});
        let next = next_run(&[job], "2027-01-02T10:07:03Z".parse().unwrap())?;
        Ok(next.map(|time| time.strftime("%d %H:%M").to_string()))
    }

    #[test]
    fn schedules_are_read_as_kubernetes_does() {
        for (schedule, expected) in [
            ("*/15 * * * *", "02 10:15"),
            ("5/20 * * * ?", "02 10:25"),
            ("@daily", "03 00:00"),
            ("@every 1h30m", "02 10:30"),
            ("0 9 * * mon-fri", "04 09:00"),
            ("0 0 20 * 1", "04 00:00"),
            ("0 0 */10 * 1", "04 00:00"),
            ("CRON_TZ=Asia/Kolkata 0 16 * * *", "02 10:30"),
        ] {
            let next = next(json!({"schedule": schedule}), "09:00:00").unwrap();
            assert_eq!(next.as_deref(), Some(expected), "{schedule}");
        }
        let zoned = json!({"schedule": "0 6 * * *", "timeZone": "America/New_York"});
        assert_eq!(next(zoned, "09:00:00").unwrap().unwrap(), "02 11:00");
        assert_eq!(next(json!({"schedule": "0 0 31 2 *"}), "09:00:00").unwrap(), None);
        assert_eq!(
            next(json!({"schedule": "* * * * *", "suspend": true}), "09:00:00").unwrap(),
            None
        );
        assert!(next(json!({"schedule": "soon"}), "09:00:00").is_err());
    }

    #[test]
    fn a_job_that_is_just_due_counts_until_it_is_made() {
        let next = |last| next(json!({"schedule": "* * * * *"}), last).unwrap().unwrap();
        assert_eq!(next("10:06:00"), "02 10:07");
        assert_eq!(next("10:07:00"), "02 10:08");
    }
}
