//! Every test here runs on SQLite and on Postgres. `tests/run` provides the Postgres server.

use std::sync::Arc;

use agenthub_domain::catalog::{DaemonId, PlatformId};
use agenthub_domain::command::{Answer, Change, Command, Notification, Timer};
use agenthub_domain::credential::TokenHash;
use agenthub_domain::ledger::Head;
use agenthub_domain::record::{
    Delivery, Input, InstanceId, Link, Queue, Receipt, ReceiptKey, Run, Session, Thread, ThreadKey,
};
use agenthub_domain::rows::Front;
use agenthub_domain::rules::{self, World};
use agenthub_domain::time::Millis;
use agenthub_protocol::callback::Callback;
use agenthub_protocol::credential::Token;
use agenthub_protocol::id::RunId;
use agenthub_protocol::ledger::LedgerEntry;
use agenthub_protocol::owner::{Order, RunQuery, RunState};
use agenthub_protocol::problem::Code;
use serde_json::{from_value, json};

use crate::db::Db;
use crate::tables::Stored;
use crate::transaction::load::{FRONT_OF_OUTBOX, FRONT_OF_QUEUE};
use crate::value::{Value, values};
use crate::{Directory, Error, Location, MasterKey, Search, Store, Writer};

const NOW: Millis = Millis(1_800_000_000_000);
const GATEWAY: &str = "gateway";

macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn sqlite() {
                let folder = tempfile::tempdir().unwrap();
                super::$test(crate::Location::Sqlite(folder.path().join("hub.db"))).await;
            }

            #[tokio::test]
            async fn postgres() {
                super::$test(super::new_postgres_database().await).await;
            }
        }
    )*};
}

mod console;
mod fuzz;
mod provider;
mod silence;

on_both_databases!(
    batches_of_every_size_are_written_read_and_deleted,
    a_dropped_transaction_leaves_nothing,
    concurrent_transactions_on_one_instance_lose_no_update,
    instances_do_not_see_each_other,
    the_ledger_is_a_gapless_hash_chain,
    a_catalog_changed_elsewhere_is_reloaded,
    a_writer_keeps_rows_only_until_another_changes_the_instance,
    queues_give_their_oldest_runs,
    timers_come_due,
    only_the_right_master_key_opens_an_instance,
    sealed_text_does_not_open_in_another_row,
    a_database_from_a_later_version_is_refused_unless_that_only_added,
    keyed_statements_use_their_whole_key,
    waiting_lines_use_their_own_index_whatever_the_statistics,
    a_database_is_bound_to_its_first_master_key,
    the_directory_answers_each_of_many_callers_afresh,
    a_gateway_is_given_up_only_if_nobody_vouched_for_it_meanwhile,
);

async fn new_postgres_database() -> Location {
    let server =
        std::env::var("AGENTHUB_TEST_POSTGRES").expect("run the tests with tests/run, which starts Postgres");
    let name = format!("store_{}", rand::random::<u64>());
    let admin = Db::connect(&Location::Postgres(server.clone())).await.unwrap();
    admin.reader().await.unwrap().query(&format!("CREATE DATABASE {name}"), Vec::new()).await.unwrap();
    admin.close().await;
    Location::Postgres(format!("{}/{name}", server.rsplit_once('/').unwrap().0))
}

fn master_key() -> MasterKey {
    "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=".parse().unwrap()
}

fn owner() -> TokenHash {
    TokenHash::of(&Token::new("aho_test"))
}

/// An instance with one platform, which reaches the agent `claude`.
#[derive(Clone)]
struct Fixture {
    store: Store,
    id: InstanceId,
    key_id: String,
}

impl Fixture {
    async fn ledger(&self, search: Search) -> Vec<LedgerEntry> {
        let rows = self.store.tenant(self.id).ledger(&search, 100).await.unwrap();
        rows.iter().map(|row| row.entry().unwrap()).collect()
    }

    async fn new(location: &Location, name: &str) -> Self {
        let store = Store::open(location, &master_key()).await.unwrap();
        let id = store.create_instance(name, owner()).await.unwrap();
        let mut fixture = Self { store, id, key_id: String::new() };
        let spec = json!({"callback": "http://example.test", "visibility": "private", "agents": ["claude"]});
        let created = fixture
            .change(Change::PutPlatform("tracker".parse().unwrap(), Box::new(from_value(spec).unwrap())))
            .await;
        fixture.key_id = serde_json::to_value(created).unwrap()["key"].as_str().unwrap().to_owned();
        fixture
    }

    async fn commit(&self, command: Command) -> Answer {
        self.commit_by(&mut self.store.writer(), command).await
    }

    async fn commit_by(&self, writer: &mut Writer, command: Command) -> Answer {
        let mut transaction = writer.begin(&[self.id]).await.unwrap();
        let gateways = Arc::new([GATEWAY.into()].into());
        let world = World { now: NOW, seed: rand::random(), gateways, ..World::default() };
        while transaction.locked[0].outcome.is_none() {
            transaction.load_missed(NOW).await.unwrap();
            let locked = &mut transaction.locked[0];
            locked.outcome = rules::decide(&locked.instance, &mut locked.rows, &world, &[&command]);
        }
        transaction.write(NOW).await.unwrap();
        writer.commit(transaction).await.unwrap().remove(0).1.unwrap().answers.remove(0).unwrap()
    }

    async fn change(&self, change: Change) -> Answer {
        self.commit(Command::Owner { token: owner(), member: None, change: Box::new(change) }).await
    }

    async fn comment(&self, thread: &str) -> Command {
        let event = json!({"type": "comment", "thread": thread, "author": {"id": 1, "role": "member"}, "text": "@claude"});
        let webhook_id = rand::random::<u64>().to_string().parse().unwrap();
        let keys = self.store.keys(self.id).await.unwrap();
        let event = Notification::new(from_value(event).unwrap(), self.key_id.clone(), webhook_id, &keys);
        Command::Event(Box::new(event))
    }

    async fn mention(&self, thread: &str) -> RunId {
        let Answer::Event { mut accepted, .. } = self.commit(self.comment(thread).await).await else {
            panic!()
        };
        accepted.wakes.remove(0).run.unwrap()
    }

    /// Writes thread rows, or deletes them.
    async fn write_threads(
        &self,
        numbers: std::ops::Range<usize>,
        row: Option<Thread>,
    ) -> crate::Transaction {
        let mut transaction = self.store.begin(&[self.id]).await.unwrap();
        for key in numbers.map(thread_key) {
            match &row {
                Some(row) => transaction.locked[0].rows.threads.put(key, row.clone()),
                None => transaction.locked[0].rows.threads.delete(key),
            }
        }
        transaction.write(NOW).await.unwrap();
        transaction
    }

    /// Which of the first `count` threads have a row.
    async fn stored_threads(&self, count: usize) -> Vec<usize> {
        let mut transaction = self.store.begin(&[self.id]).await.unwrap();
        let found = |it: &crate::Transaction| {
            (0..count)
                .filter(|&number| it.locked[0].rows.threads.get(&thread_key(number)).is_some())
                .collect::<Vec<_>>()
        };
        assert!(found(&transaction).is_empty());
        transaction.load_missed(NOW).await.unwrap();
        found(&transaction)
    }

    async fn execute(&self, sql: &str) {
        let mut transaction = self.store.db.begin().await.unwrap();
        transaction.query(sql, Vec::new()).await.unwrap();
        transaction.commit().await.unwrap();
    }
}

/// Keys that a database might be tempted to read as numbers, or to compare loosely.
fn thread_key(number: usize) -> ThreadKey {
    let n = number / 4;
    let forms = [format!("{n}"), format!("0{n}"), format!("工单 '{n}' É"), format!("工单 '{n}' é")];
    ThreadKey { platform: PlatformId(1), thread: forms[number % 4].parse().unwrap() }
}

async fn batches_of_every_size_are_written_read_and_deleted(location: Location) {
    let it = Fixture::new(&location, "a").await;
    // A short batch after a full one reuses its prepared statement, and must not reuse its values.
    for size in [1, 4, 3, 128, 65, 300] {
        it.write_threads(0..size, Some(Thread::default())).await.commit().await.unwrap();
        assert_eq!(it.stored_threads(310).await, Vec::from_iter(0..size));
        it.write_threads(1..size, None).await.commit().await.unwrap();
        assert_eq!(it.stored_threads(310).await, [0]);
    }
}

async fn a_dropped_transaction_leaves_nothing(location: Location) {
    let it = Fixture::new(&location, "a").await;
    drop(it.write_threads(0..3, Some(Thread::default())).await);
    assert!(it.stored_threads(3).await.is_empty());
}

async fn concurrent_transactions_on_one_instance_lose_no_update(location: Location) {
    let it = Fixture::new(&location, "a").await;
    let other_process = Fixture { store: Store::open(&location, &master_key()).await.unwrap(), ..it.clone() };
    let mut mentions = tokio::task::JoinSet::new();
    for it in [it.clone(), other_process].into_iter().cycle().take(40) {
        mentions.spawn(async move { it.mention("t").await });
    }
    let runs = mentions.join_all().await;
    assert!(runs.iter().all(|run| *run == runs[0]));
    assert_eq!(it.store.tenant(it.id).run(&runs[0]).await.unwrap().unwrap().inputs, 40);
}

async fn instances_do_not_see_each_other(location: Location) {
    let (alice, bob) = (Fixture::new(&location, "alice").await, Fixture::new(&location, "bob").await);
    let (hers, his) = (alice.mention("t").await, bob.mention("t").await);
    let tenant = alice.store.tenant(alice.id);
    assert!(tenant.run(&his).await.unwrap().is_none());
    let listed = tenant.runs(&RunQuery::default(), 10).await.unwrap();
    assert_eq!(listed.into_iter().map(|run| run.id).collect::<Vec<_>>(), [hers]);
    assert!(
        alice
            .ledger(Search { thread: "t".parse().ok(), run: Some(his), ..Search::default() })
            .await
            .is_empty()
    );
    assert!(tenant.catalog().await.unwrap().platform_by_key(&bob.key_id, NOW).is_none());

    alice.write_threads(0..4, Some(Thread::default())).await.commit().await.unwrap();
    bob.write_threads(0..2, None).await.commit().await.unwrap();
    assert_eq!((alice.stored_threads(4).await.len(), bob.stored_threads(4).await.len()), (4, 0));
}

async fn the_ledger_is_a_gapless_hash_chain(location: Location) {
    let it = Fixture::new(&location, "a").await;
    it.mention("t1").await;
    it.mention("t2").await;
    let entries = it.ledger(Search::default()).await;
    let kinds: Vec<_> = entries.iter().map(|entry| entry.decision.kind.as_str()).collect();
    assert_eq!(kinds, ["agent.created", "platform.created", "wake.queued", "wake.queued"]);
    let mut head = Head::default();
    for entry in &entries {
        head.append(&entry.decision);
        assert_eq!((entry.seq, &entry.hash), (head.seq, &hex::encode(&head.hash)));
    }
    assert_eq!(it.store.begin(&[it.id]).await.unwrap().locked[0].instance.ledger, head);
    assert_eq!(
        it.ledger(Search { after: Some(4), order: Order::Desc, ..Search::default() }).await[0],
        entries[2]
    );
}

async fn a_catalog_changed_elsewhere_is_reloaded(location: Location) {
    let it = Fixture::new(&location, "a").await;
    let elsewhere = Store::open(&location, &master_key()).await.unwrap().tenant(it.id);
    assert_eq!(elsewhere.catalog().await.unwrap().platforms().len(), 1);
    it.change(Change::DeletePlatform("tracker".parse().unwrap())).await;
    assert_eq!(elsewhere.catalog().await.unwrap().platforms().len(), 0);
}

async fn a_writer_keeps_rows_only_until_another_changes_the_instance(location: Location) {
    let it = Fixture::new(&location, "a").await;
    let platform = it.store.tenant(it.id).catalog().await.unwrap().platforms()["tracker"].id;
    let (mut writer, key) = (it.store.writer(), ThreadKey { platform, ..thread_key(0) });
    let mut kept_runs = async |also_mention: bool| {
        if also_mention {
            it.commit_by(&mut writer, it.comment(key.thread.as_str()).await).await;
        }
        let transaction = writer.begin(&[it.id]).await.unwrap();
        let kept = transaction.locked[0].rows.threads.get(&key).map(|thread| thread.open.len());
        writer.commit(transaction).await.unwrap();
        kept
    };
    assert_eq!(kept_runs(false).await, None);
    assert_eq!([kept_runs(true).await, kept_runs(false).await], [Some(1); 2]);
    it.change(Change::CancelRun(it.mention(key.thread.as_str()).await)).await;
    assert_eq!(kept_runs(false).await, None);

    assert_eq!(kept_runs(true).await, Some(1));
    it.store.tenant(it.id).tidy_transfer(NOW, NOW, |_| ()).await.unwrap();
    assert_eq!(kept_runs(false).await, None);
}

async fn queues_give_their_oldest_runs(location: Location) {
    let it = Fixture::new(&location, "a").await;
    let mut runs = Vec::new();
    for thread in 0..6 {
        runs.push(it.mention(&thread.to_string()).await);
    }
    runs.sort();
    it.change(Change::CancelRun(runs.remove(0))).await;

    let front = |limit, daemon| Front { line: Queue { agent: "claude".parse().unwrap(), daemon }, limit };
    let fronts = [front(4, None), front(8, None), front(4, Some(DaemonId(7)))];
    let mut transaction = it.store.begin(&[it.id]).await.unwrap();
    let read =
        |it: &crate::Transaction| fronts.each_ref().map(|front| it.locked[0].rows.queued.get(front).cloned());
    read(&transaction);
    transaction.load_missed(NOW).await.unwrap();
    assert_eq!(read(&transaction), [Some(runs[..4].to_vec()), Some(runs), None]);
}

async fn timers_come_due(location: Location) {
    let it = Fixture::new(&location, "a").await;
    let run = it.mention("t").await;
    let due = async |secs| it.store.due_timers(NOW.plus_secs(secs), 10).await.unwrap();
    assert!(due(29).await.is_empty());
    assert!(
        matches!(&due(30).await[..], [(instance, Timer::ReviewRun(id))] if (instance, id) == (&it.id, &run))
    );

    it.change(Change::DeleteAgent("claude".parse().unwrap())).await;
    let (_, nudged) = due(0).await.remove(0);
    it.commit(Command::Timer(nudged)).await;
    assert_eq!(it.store.tenant(it.id).run(&run).await.unwrap().unwrap().state, RunState::Cancelled);
    assert!(
        matches!(&due(0).await[..], [(_, Timer::SendDue(_))]),
        "the notice is due, and the run no longer"
    );
}

async fn only_the_right_master_key_opens_an_instance(location: Location) {
    let id = Fixture::new(&location, "a").await.id;
    let wrong = Store::open(&location, &MasterKey::generate()).await.unwrap();
    assert!(matches!(wrong.keys(id).await, Err(Error::WrongMasterKey)));
    let right = Store::open(&location, &master_key()).await.unwrap();
    assert_eq!(right.instance_named("a").await.unwrap(), Some(id));
    assert!(right.keys(id).await.is_ok());
}

async fn sealed_text_does_not_open_in_another_row(location: Location) {
    let it = Fixture::new(&location, "a").await;
    let (first, second) = (it.mention("t1").await, it.mention("t2").await);
    it.execute(&format!("UPDATE inputs SET doc = (SELECT doc FROM inputs WHERE run = '{first}')")).await;
    for (run, opens) in [(first, true), (second, false)] {
        let key = it.store.tenant(it.id).run(&run).await.unwrap().unwrap().input_keys().next().unwrap();
        let mut transaction = it.store.begin(&[it.id]).await.unwrap();
        transaction.locked[0].rows.inputs.get(&key);
        assert_eq!(transaction.load_missed(NOW).await.is_ok(), opens);
    }
}

async fn a_database_from_a_later_version_is_refused_unless_that_only_added(location: Location) {
    let it = Fixture::new(&location, "a").await;
    let later = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
        SELECT 9999, 'more, which only adds', success, checksum, 0 FROM _sqlx_migrations WHERE version = 1";
    it.execute(later).await;
    Store::open(&location, &master_key()).await.unwrap();
    it.execute("UPDATE _sqlx_migrations SET description = 'renames' WHERE version = 9999").await;
    assert!(matches!(Store::open(&location, &master_key()).await, Err(Error::FromALaterVersion(9999))));
}

async fn a_database_is_bound_to_its_first_master_key(location: Location) {
    for (key, is_accepted) in [(master_key(), true), (MasterKey::generate(), false), (master_key(), true)] {
        assert_eq!(Store::open(&location, &key).await.unwrap().check_master_key().await.is_ok(), is_accepted);
    }
}

async fn the_directory_answers_each_of_many_callers_afresh(location: Location) {
    let (alice, bob) = (Fixture::new(&location, "alice").await, Fixture::new(&location, "bob").await);
    let directory = Directory::new(alice.store.clone());
    let admit = async |name| {
        directory.admit(name, |_| Ok(())).await.map(|(id, ())| id).map_err(|problem| problem.code)
    };
    let found = tokio::join!(admit("bob"), admit("nobody"), admit("alice"), admit("bob"));
    assert_eq!(found, (Ok(bob.id), Err(Code::NotFound), Ok(alice.id), Ok(bob.id)));

    for (state, code) in
        [("suspended", Code::Suspended), ("deleted", Code::NotFound), ("erased", Code::NotFound)]
    {
        bob.execute(&format!("UPDATE instances SET state = '{state}' WHERE name = 'bob'")).await;
        assert_eq!((admit("alice").await, admit("bob").await), (Ok(alice.id), Err(code)));
    }
}

async fn a_gateway_is_given_up_only_if_nobody_vouched_for_it_meanwhile(location: Location) {
    let store = Store::open(&location, &master_key()).await.unwrap();
    let pulse = async |linked: &[&str]| store.beat_for_gateways(linked, NOW).await.unwrap().pop();
    let outdated = pulse(&["g"]).await.unwrap();
    pulse(&["g"]).await;
    store.give_up_gateway(&outdated, NOW).await.unwrap();
    let current = pulse(&[]).await.unwrap();
    assert!(!current.given_up);

    store.give_up_gateway(&current, NOW).await.unwrap();
    assert!(pulse(&[]).await.is_none(), "it has no connections, so there is nothing left to do");
    assert!(pulse(&["g"]).await.unwrap().given_up, "it learns of it when it comes back");
}

async fn plan_of(store: &Store, sql: &str, rows: Vec<Vec<Value>>) -> Vec<String> {
    let (explain, column) =
        if matches!(store.db, Db::Sqlite { .. }) { ("EXPLAIN QUERY PLAN", 3) } else { ("EXPLAIN", 0) };
    let plan = store.db.reader().await.unwrap().batch(&format!("{explain} {sql}"), rows).await.unwrap();
    plan.iter().map(|row| row.get(column).unwrap()).collect()
}

/// The statistics are those of one instance with a backlog, which make every index look as good.
async fn waiting_lines_use_their_own_index_whatever_the_statistics(location: Location) {
    let it = Fixture::new(&location, "a").await;
    let numbers =
        "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 5000)";
    it.execute(&format!("{numbers} INSERT INTO runs SELECT 1, 'run_' || (10000 + n), 'queued', 'a', 't', 'a/0', n, '' FROM numbers")).await;
    it.execute(&format!(
        "{numbers} INSERT INTO deliveries SELECT 1, 'dlv_' || (10000 + n), 1, 0, n, NULL, '' FROM numbers"
    ))
    .await;
    it.execute("ANALYZE").await;
    for (sql, line, index) in [
        (FRONT_OF_QUEUE, Value::from("a/0"), "runs_queued"),
        (FRONT_OF_OUTBOX, 1_i64.into(), "deliveries_of_platform"),
    ] {
        let plan =
            plan_of(&it.store, &sql.replace("{limit}", "64"), vec![values![0_i64, 1_i64, line, NOW]]).await;
        assert!(plan.iter().any(|step| step.contains(index)), "{plan:#?}");
    }
}

/// A statement that narrows by instance alone works, and gets slower with every row.
async fn keyed_statements_use_their_whole_key(location: Location) {
    async fn check<R: Stored>(store: &Store, key: &R::Key) {
        for (sql, prefix) in [(R::select(), values![0_i64, 1_i64]), (R::delete(), values![1_i64])] {
            for count in [1, 8] {
                let rows = vec![[prefix.clone(), R::key(key)].concat(); count];
                let plan = plan_of(store, &sql, rows).await;
                let is_whole_lookup = |line: &String| {
                    (line.contains("SEARCH") || line.contains("Index Cond"))
                        && R::KEY.iter().all(|key| line.contains(key))
                };
                assert!(plan.iter().any(is_whole_lookup), "{sql}: {plan:#?}");
            }
        }
    }

    let it = Fixture::new(&location, "a").await;
    let run = it.store.tenant(it.id).run(&it.mention("t").await).await.unwrap().unwrap();
    let (thread, delivery) = (run.place.thread_key(), "dlv_1".parse().unwrap());
    check::<Thread>(&it.store, &thread).await;
    check::<Receipt>(&it.store, &ReceiptKey::in_thread(&thread, "comment", 1)).await;
    check::<Session>(&it.store, &run.session_key()).await;
    check::<Run>(&it.store, &run.id).await;
    check::<Arc<Input>>(&it.store, &run.input_keys().next().unwrap()).await;
    check::<Link>(&it.store, &DaemonId(1)).await;
    check::<Delivery>(&it.store, &delivery).await;
    check::<Arc<Callback>>(&it.store, &delivery).await;

    // Which index the planner takes for a small table is a toss-up, so none but the key's may be open to it.
    let indexes =
        include_str!("../migrations/0001_initial.sql").lines().filter(|it| it.starts_with("CREATE INDEX"));
    for table in &crate::transfer::TABLES {
        let mut rivals = indexes.clone().filter(|it| it.contains(&format!(" ON {} (instance", table.name)));
        assert_eq!(rivals.find(|it| !it.contains(" WHERE ")), None);
    }
}
