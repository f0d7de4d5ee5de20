//! Comments, frames and imports that are made up or damaged at random, through the parsers, the rules and the
//! database. `AGENTHUB_TEST_FUZZ` multiplies the rounds.

use agenthub_domain::command::DaemonReport;
use agenthub_domain::record::Socket;
use agenthub_protocol::event::AnyEvent;
use agenthub_protocol::frame::DaemonFrame;
use agenthub_protocol::transfer::{PageQuery, TransferStep};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use serde_json::Value as Json;

use super::*;
use crate::Page;

on_both_databases!(every_comment_is_decided, no_frame_fails_a_commit, a_damaged_page_is_refused_or_harmless);

const WORDS: &str = "@claude|@claude |@claude /|＠claude|@codex|/help|/status|/stop|/retry|/continue|/new|/list|/switch|\
    /rename|/delete|/thread|on|off|/cron|add|remove|* * * * *|0 0 30 2 *|Europe/Paris|/approve|/deny|/history|/search|\
    /model|/dir|1|0|-1|4294967296|a|看|é|\u{301}|\u{202e}|\u{fb01}|😀| | | |\n|\n\n|\r|\t|`|```|> |- |<|>|<code>|</code>|\
    <!--|&#0;|&#64;|[|](|)|\\|\"|'|*|_|.|--|https://a.example/";

fn rounds(usual: u64) -> impl Iterator<Item = StdRng> {
    let times = std::env::var("AGENTHUB_TEST_FUZZ").map_or(1, |it| it.parse().unwrap());
    (0..usual * times).map(StdRng::seed_from_u64)
}

fn babble(rng: &mut StdRng) -> String {
    let words: Vec<_> = WORDS.split('|').collect();
    let gap = *["", " "].choose(rng).unwrap();
    Vec::from_iter((0..rng.random_range(0..12)).map(|_| *words.choose(rng).unwrap())).join(gap)
}

/// Changes one thing, mostly to another of its type, since the rest is refused at once.
fn damage(value: &mut Json, rng: &mut StdRng) {
    let goes_on = rng.random_bool(0.93);
    match value {
        Json::Object(fields) if goes_on => {
            fields.values_mut().choose(rng).into_iter().for_each(|it| damage(it, rng))
        }
        Json::Array(items) if goes_on => {
            items.iter_mut().choose(rng).into_iter().for_each(|it| damage(it, rng))
        }
        Json::Array(items) => items.extend(items.clone()),
        Json::Number(_) if goes_on => {
            let numbers = json!([0, 1, -1, 5000, u32::MAX, i64::MAX, i64::MIN, u64::MAX, 0.5]);
            *value = numbers.as_array().unwrap().choose(rng).unwrap().clone();
        }
        Json::String(text) if goes_on => {
            *text = [babble(rng), format!("{text}\0"), format!("{text}1"), text.repeat(300)]
                .choose(rng)
                .unwrap()
                .clone();
        }
        Json::Bool(it) if goes_on => *it = !*it,
        _ => *value = [json!(null), json!({}), json!([]), json!(1), json!("a")].choose(rng).unwrap().clone(),
    }
}

/// Connects a daemon for `claude`. Gives a way to make commands of its frames.
async fn connect(it: &Fixture) -> impl Fn(&Json) -> Option<Command> + use<> {
    it.change(Change::PutDaemon(
        "laptop".parse().unwrap(),
        from_value(json!({"agents": ["claude"]})).unwrap(),
    ))
    .await;
    let daemon = it.store.tenant(it.id).catalog().await.unwrap().daemons()["laptop"].clone();
    let socket = Socket { daemon: daemon.id, gateway: GATEWAY.into(), number: 1, opened_at: NOW };
    let command = move |frame: &Json| {
        let report = match serde_json::from_str(&frame.to_string()).ok()? {
            DaemonFrame::Hello(hello) => {
                DaemonReport::Hello { token: daemon.tokens.current().clone(), hello }
            }
            DaemonFrame::Activity(activity) => DaemonReport::Activity(activity),
            DaemonFrame::Finish(finish) => DaemonReport::finish(finish),
            DaemonFrame::Unknown => return None,
        };
        Some(Command::Daemon { socket: socket.clone(), report })
    };
    it.commit(command(&hello()).unwrap()).await;
    command
}

fn hello() -> Json {
    let abilities = json!({"claude": {"max_access": "write", "commands": ["history", "model"], "agent_commands": ["ssh"]}});
    json!({"type": "hello", "protocol": 1, "agents": ["claude"], "slots": 64, "running": [], "abilities": abilities})
}

fn finish(run: &RunId) -> Json {
    json!({
        "type": "finish", "run": run, "attempt": 1, "outcome": "completed", "text": "Done.", "resume": "r",
        "evidence": {"branch": "b", "files": 2, "links": ["https://a.example/"]}, "usage": {"input_tokens": 7},
    })
}

async fn every_comment_is_decided(location: Location) {
    let it = Fixture::new(&location, "a").await;
    let (_frames, keys, mut writer) =
        (connect(&it).await, it.store.keys(it.id).await.unwrap(), it.store.writer());
    for (number, mut rng) in rounds(150).enumerate() {
        let text = format!("{}{}", ["", "@claude ", "@claude /"].choose(&mut rng).unwrap(), babble(&mut rng));
        let author = json!({"id": 1, "role": "owner"});
        let event =
            json!({"type": "comment", "thread": number / 10, "id": number, "author": author, "text": text});
        let Ok(AnyEvent::InThread(event)) = AnyEvent::parse(event.to_string().as_bytes()) else {
            panic!("{text:?}")
        };
        let id = event.id.clone().unwrap();
        let event = Notification::new(event, it.key_id.clone(), id.clone(), &keys);
        it.commit_by(&mut writer, Command::Event(Box::new(event))).await;
        assert!(!it.ledger(Search { comment: Some(id), ..Search::default() }).await.is_empty(), "{text:?}");
    }
}

async fn no_frame_fails_a_commit(location: Location) {
    let it = Fixture::new(&location, "a").await;
    let (command_of, mut writer) = (connect(&it).await, it.store.writer());
    for (number, mut rng) in rounds(60).enumerate() {
        let run = it.mention(&number.to_string()).await;
        let failure = json!({"code": "rate_limit", "message": "Later.", "retry_after_secs": 5});
        let frames = [
            json!({"type": "activity", "run": run, "attempt": 1, "kind": "thought", "text": "Hm."}),
            json!({"type": "finish", "run": run, "attempt": 1, "outcome": "failed", "error": failure}),
            finish(&run),
            hello(),
        ];
        let mut frame = frames.choose(&mut rng).unwrap().clone();
        damage(&mut frame, &mut rng);
        for command in [&frame, &finish(&run), &hello()].into_iter().filter_map(&command_of) {
            it.commit_by(&mut writer, command).await;
        }
        it.store.tenant(it.id).run(&run).await.expect("what was stored can be read");
    }
    let tenant = it.store.tenant(it.id);
    assert_eq!(tenant.verify(Head::default(), None, i64::MAX).await.unwrap().faults, []);
}

async fn a_damaged_page_is_refused_or_harmless(location: Location) {
    let source = Fixture::new(&location, "source").await;
    let command_of = connect(&source).await;
    let runs = [source.mention("t").await, source.mention("t").await, source.mention("u").await];
    source.commit(command_of(&finish(&runs[2])).unwrap()).await;
    source.change(Change::Transfer(TransferStep::Copy {})).await;
    let tenant = source.store.tenant(source.id);
    let query =
        PageQuery { copy: tenant.transfer().await.unwrap().copy.unwrap().id, cursor: None, finish: false };
    let whole: Json = serde_json::from_str(&tenant.read_page(&query, NOW).await.unwrap()).unwrap();

    let (mut taken, mut refused) = (0, 0);
    for (number, mut rng) in rounds(100).enumerate() {
        let mut page = whole.clone();
        let part = if rng.random_bool(0.9) { &mut page["rows"] } else { &mut page };
        damage(part, &mut rng);
        let id = source.store.create_instance(&format!("copy-{number}"), owner()).await.unwrap();
        let outcome = match Page::parse(id, page.to_string().as_bytes(), NOW) {
            Ok(parsed) => source.store.tenant(id).write_page(parsed, NOW).await,
            Err(problem) => Err(problem.into()),
        };
        match outcome {
            Ok(()) => taken += 1,
            Err(Error::Refused(_)) => refused += 1,
            Err(error) => panic!("round {number}: {error}"),
        }
        source.store.tenant(id).runs(&RunQuery::default(), 10).await.expect("what was stored can be read");
    }
    assert!(taken > 0 && refused > 0, "{taken} taken, {refused} refused");
}
