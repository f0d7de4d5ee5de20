//! Reminders and cron schedules.

use std::time::Duration;

use serde_json::{Value, json};

use super::assert_says;
use crate::harness::{
    Backend, Cluster, Stage, admin, assert_has, bob, comment, comment_by, on_every_backend, text, with,
};

on_every_backend!(
    a_reminder_resumes_its_session_with_no_more_access,
    a_schedule_fires_in_its_time_zone_and_does_not_pile_up,
    schedules_are_listed_and_changed_in_their_thread,
);

fn reminder(in_secs: u32) -> Value {
    json!({"type": "reminder", "in_secs": in_secs, "text": "Is the build green?"})
}

fn daily() -> Value {
    json!({"platform": "tracker", "thread": "t", "agent": "claude", "cron": "0 9 * * *", "time_zone": "Asia/Kolkata", "text": "Sum up."})
}

async fn a_reminder_resumes_its_session_with_no_more_access(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    stage.link = stage.laptop.connect_with(json!({"abilities": {"claude": {"max_access": "read"}}})).await;
    let run = stage.start_run("t").await;
    stage.say(bob(), "t", "@claude /new").await;
    stage.hub.act(&run, reminder(0)).await.invalid("in_secs");
    stage.hub.act(&run, reminder(1)).await.expect(202);
    let later = stage.hub.act(&run, reminder(3600)).await.expect(202)["schedule"].clone();
    // The daemon has since stopped lowering runs.
    stage.link = stage.laptop.connect_holding(&[&run]).await;
    assert!(stage.link.finish(&run, json!({"resume": "h"})).await);

    let expected = json!({
        "cause": {"kind": "reminder"},
        "access": "read",
        "session": {"id": run["session"]["id"], "resume": "h"},
        "messages": [{"text": "Is the build green?"}],
    });
    assert_has(&stage.link.next_run().await, expected);
    assert_has(&stage.hub.owner().list("/v1/schedules").await.into(), json!([{"name": later, "cron": null}]));
    assert_says(&stage.command(&comment("t", "@claude /stop")).await, "reminders here are cancelled");
    assert!(stage.hub.owner().list("/v1/schedules").await.is_empty());
}

#[tokio::test]
async fn each_fires_once_among_several_hubs() {
    let cluster = Cluster::builder().count("hub", 3).start().await;
    let mut stage = Stage::on(cluster.instance("alice").await).await;
    let run = stage.start_run("t").await;
    for _ in 0..10 {
        stage.hub.act(&run, reminder(1)).await.expect(202);
    }
    stage.link.complete(&run, "Later.").await;
    for _ in 0..10 {
        let reminded = stage.link.next_run().await;
        stage.link.complete(&reminded, "Green.").await;
    }
    assert_eq!(stage.hub.ledger(json!({"kind": "schedule.fired"})).await.len(), 10);
    assert_eq!(stage.hub.owner().list("/v1/runs").await.len(), 11);
}

async fn a_schedule_fires_in_its_time_zone_and_does_not_pile_up(backend: Backend) {
    let mut stage = Stage::new(backend).await;
    // The platform would refuse callbacks from the future.
    stage.tracker.change(json!({"actions": []})).await;
    stage.disconnect().await;
    let put = async |spec| stage.hub.owner().put("/v1/schedules/daily", spec).await;
    for (field, value) in [("cron", "9:00"), ("time_zone", "Kolkata"), ("platform", "blog"), ("text", " ")] {
        put(with(daily(), json!({field: value}))).await.invalid(field);
    }
    let created = put(daily()).await.expect(201);
    assert!(text(&created["next_at"]).ends_with("T03:30:00Z"), "{created}");
    assert!(
        stage.hub.stored().await.values().all(|place| !String::from_utf8_lossy(place).contains("Sum up."))
    );

    stage.hub.restart_later(Duration::from_hours(3 * 24)).await;
    stage.hub.ledger_entry(json!({"kind": "schedule.fired", "schedule": "daily"})).await;
    stage.hub.restart_later(Duration::from_hours(5 * 24)).await;
    stage.hub.ledger_entry(json!({"kind": "schedule.skipped", "reason": "last_run_still_waits"})).await;
    let mut link = stage.laptop.connect().await;
    let run = link.next_run().await;
    assert_has(
        &run,
        json!({"cause": {"kind": "schedule"}, "thread": "t", "access": "write", "messages": [{"text": "Sum up."}]}),
    );
    link.complete(&run, "Quiet.").await;
    link.assert_no_offer().await;

    stage.tracker.change(json!({"actions": [], "roles": {"owner": "read"}})).await;
    stage.hub.restart_later(Duration::from_hours(7 * 24)).await;
    stage.hub.ledger_entry(json!({"kind": "schedule.deleted", "reason": "not_allowed"})).await;
}

async fn schedules_are_listed_and_changed_in_their_thread(backend: Backend) {
    let stage = Stage::new(backend).await;
    stage.tracker.change(json!({"roles": {"guest": "read"}})).await;
    let add = "@claude /cron add 0 0 29 2 * Europe/Berlin Check the *leap* day.";
    assert_says(&stage.command(&comment("t", add)).await, "Only an approver");
    let misspelt = add.replace("Berlin", "Berln");
    assert_says(&stage.command(&comment_by(admin(), "t", &misspelt)).await, "time_zone");
    assert_says(
        &stage.command(&comment_by(admin(), "t", add)).await,
        "-02-28 23:00 UTC: `Check the *leap* day.`",
    );

    let name = stage.hub.owner().list("/v1/schedules").await[0]["name"].clone();
    assert_says(&stage.command(&comment("t", "@claude /cron")).await, text(&name));
    let remove = format!("@claude /cron remove {}", text(&name));
    for event in [comment("other", &remove), comment_by(json!({"id": "g", "role": "guest"}), "t", &remove)] {
        assert_says(&stage.command(&event).await, "no such schedule");
    }
    assert_says(&stage.command(&comment("t", &remove)).await, "Only an approver");
    assert_says(&stage.command(&comment_by(admin(), "t", &remove)).await, "is removed");
    for (words, read_as) in [
        ("cet Go", "UTC`"),
        ("CET Go", "CET`"),
        ("asia/tokyo Go", "asia/tokyo`"),
        ("CI/CD check", "`CI/CD check`"),
    ] {
        let add = comment_by(admin(), "t", &format!("@claude /cron add 0 0 29 2 * {words}"));
        assert_says(&stage.command(&add).await, read_as);
    }

    stage
        .hub
        .owner()
        .put("/v1/schedules/leap", with(daily(), json!({"cron": "0 0 29 2 *"})))
        .await
        .expect(201);
    stage.hub.owner().delete("/v1/platforms/tracker").await.expect(204);
    stage.hub.owner().get("/v1/schedules/leap").await.problem(404, "not_found");
}
