//! The ledger.

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use crate::http::{Lines, escaped, parse};
use crate::pattern::{Demand, has};
use crate::platform::{by, person};
use crate::scene::{Scene, random_word};
use crate::stop::{Checked, ensure, failed};

super::requirements! {
    L1 entries "Every decision is an entry, with its reason",
    L2 chain "Entries are numbered without gaps, and chained",
    L3 no_text "The ledger holds no text",
    L4 why "A comment's story can be told",
    L5 verify "The chain can be verified against an earlier head",
    L6 replay "A replay tells what another policy would do, and changes nothing",
}

/// Demands entries that match `patterns` in their order, with any others between them.
fn has_in_order(entries: &[Value], patterns: &[Value]) -> Checked {
    let mut rest = entries.iter();
    patterns.iter().try_for_each(|pattern| {
        let kinds = || Value::from_iter(entries.iter().map(|entry| entry["kind"].clone()));
        let found = rest.find(|entry| has(entry, pattern));
        found.map(drop).ok_or_else(|| failed(format_args!("an entry with {pattern}, in its turn"), kinds()))
    })
}

/// The thread's entries, once they have these.
async fn recorded(scene: &Scene<'_>, patterns: &[Value]) -> Checked<Vec<Value>> {
    let path = format!("/v1/ledger?thread={}", scene.thread);
    let are_there = async || {
        let entries = scene.owner.list(&path, json!({})).await?;
        has_in_order(&entries, patterns).map(|()| entries)
    };
    scene.until(are_there).await
}

fn cycle_of(run: &Value) -> [Value; 4] {
    ["wake.queued", "run.started", "run.completed", "delivery.delivered"]
        .map(|kind| json!({"kind": kind, "run": run["run"]}))
}

async fn entries(scene: &Scene<'_>) -> Checked {
    let mut stage = scene.stage().await?;
    let (plain, refused) = (scene.comment("No mention."), by(person("guest"), scene.mention()));
    stage.platform.notify(&plain).await?;
    stage.platform.notify(&refused).await?;
    let mut expected = vec![
        json!({"kind": "event.ignored", "reason": "no_mention", "comment": plain["id"]}),
        json!({"kind": "wake.refused", "reason": "not_allowed", "author": {"id": refused["author"]["id"]}}),
    ];
    expected.extend(cycle_of(&stage.cycle("Done.").await?));
    let entries = recorded(scene, &expected).await?;
    entries.iter().try_for_each(|entry| entry.must_have(json!({"thread": scene.thread})))
}

async fn chain(scene: &Scene<'_>) -> Checked {
    const NEWEST: usize = 50;
    scene.platform(json!({})).await?.notify(&scene.mention()).await?;
    let mut export = Lines::get(&scene.owner, "/v1/ledger/export?order=desc").await?;
    let mut lines = Vec::new();
    while lines.len() < NEWEST
        && let Some(line) = export.next().await?
    {
        lines.push(line);
    }
    ensure(lines.len() > 1, "several entries", lines.len())?;
    lines.windows(2).try_for_each(|pair| follows(&pair[0], &parse(&pair[1])?))
}

fn follows(line: &str, previous: &Value) -> Checked {
    let seq = previous["seq"].as_u64().ok_or_else(|| failed("a `seq`", previous))?.saturating_add(1);
    let fields =
        line.strip_prefix(&format!(r#"{{"seq":{seq},"#)).and_then(|rest| rest.rsplit_once(r#","hash":"#));
    let (fields, _) = fields.ok_or_else(|| failed(format_args!(r#"{{"seq":{seq},…,"hash":…}}"#), line))?;
    let mut hashed = hex::decode(previous.text("hash")?).map_err(|_| failed("a `hash` in hex", previous))?;
    hashed.extend(seq.to_be_bytes());
    hashed.extend(format!("{{{fields}}}").bytes());
    parse(line)?.must_have(json!({"hash": hex::encode(digest(&SHA256, &hashed))}))
}

async fn no_text(scene: &Scene<'_>) -> Checked {
    let (mut stage, private) = (scene.stage().await?, random_word());
    let run = stage.offer(&scene.tell(&private)).await?;
    stage.link.complete(&run, &private).await?;
    let entries = recorded(scene, &cycle_of(&run)).await?;
    entries.iter().try_for_each(|entry| ensure(!entry.to_string().contains(&private), "no text", entry))
}

async fn why(scene: &Scene<'_>) -> Checked {
    let (mut stage, event) = (scene.stage().await?, scene.mention());
    let run = stage.offer(&event).await?;
    stage.link.complete(&run, "Done.").await?;
    let path = format!("/v1/ledger/why?id={}", event.text("id")?);
    let is_told = async || {
        let told = scene.owner.read(&path).await?;
        told.must_have(json!({"stories": [{"runs": [{"id": run["run"], "state": "completed"}]}]}))?;
        has_in_order(told["stories"][0].list("steps")?, &cycle_of(&run))
    };
    scene.until(is_told).await?;
    scene.owner.read(&format!("/v1/ledger/why?id={}", random_word())).await?.must_have(json!({"stories": []}))
}

async fn verify(scene: &Scene<'_>) -> Checked {
    scene.platform(json!({})).await?.notify(&scene.mention()).await?;
    let verified = scene.owner.read("/v1/ledger/verify").await?;
    verified.must_have(json!({"faults": []}))?;
    let head = verified.text("head")?;
    let (seq, _) = head.split_once(':').ok_or_else(|| failed("a `head` such as SEQ:HASH", head))?;
    let false_head = format!("{seq}:{}", "0".repeat(64));
    for (head, faults) in [(head, json!([])), (&false_head, json!([{"kind": "rewritten"}]))] {
        let again = scene.owner.read(&format!("/v1/ledger/verify?expect={}", escaped(head))).await?;
        again.must_have(json!({"faults": faults}))?;
    }
    Ok(())
}

async fn replay(scene: &Scene<'_>) -> Checked {
    scene.needs("replay")?;
    let (platform, event) = (scene.platform(json!({})).await?, by(person("guest"), scene.mention()));
    platform.refuses(&event, "not_allowed").await?;
    recorded(scene, &[json!({"kind": "wake.refused"})]).await?;
    let mut proposed = platform.spec.clone();
    proposed["roles"] = json!({"guest": "read"});
    for (platforms, changed) in [(json!({&platform.name: proposed}), true), (json!({}), false)] {
        let replayed =
            scene.owner.post("/v1/ledger/replay", json!({"thread": scene.thread, "platforms": platforms}));
        let item = json!({"event": {"comment": event["id"]}, "changed": changed});
        replayed.await?.status(200)?.must_have(json!({"items": [item]}))?;
    }
    scene.owner.read(&format!("/v1/runs?thread={}", scene.thread)).await?.must_have(json!({"items": []}))
}
