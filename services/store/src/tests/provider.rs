//! The provider's queries, and housekeeping.

use agenthub_domain::command::Change;
use agenthub_domain::credential::TokenHash;
use agenthub_domain::ledger::Head;
use agenthub_domain::record::Run;
use agenthub_domain::time::Millis;
use agenthub_protocol::id::RunId;
use agenthub_protocol::name::Name;
use agenthub_protocol::owner::{Order, RunQuery, RunState};
use agenthub_protocol::problem::Code;
use agenthub_protocol::provider::AuditAction;
use agenthub_protocol::tenancy::{InstanceName, InstanceState, Plan};
use jiff::civil::date;
use tokio::task::JoinSet;

use super::{Fixture, NOW, master_key, new_postgres_database, owner};
use crate::console::{Link, PersonId, Principal, Role};
use crate::db::Db;
use crate::provider::{Account, AccountChange, NewAccount, ProviderError, UsageCursor, UsageReport};
use crate::{Location, Store};

on_both_databases!(
    racing_repeats_create_one_instance_and_one_audit_entry,
    a_plan_is_never_deleted_from_under_an_instance,
    a_deletion_can_be_undone_only_in_its_grace_period,
    erasure_takes_the_key_first_and_leaves_name_and_usage,
    announcements_have_one_holder_and_keep_their_order,
    usage_pages_add_open_connections_to_each_day,
    retention_steps_over_runs_that_must_stay,
    a_thread_and_its_session_go_with_its_last_run,
    a_pruned_ledger_still_verifies_and_receipts_stay_a_week,
    a_backlog_waits_its_turn_and_a_new_retention_reaches_every_instance,
);

const DAY_SECS: u32 = 86_400;

fn days_later(days: u32) -> Millis {
    NOW.plus_secs(days * DAY_SECS)
}

fn name(text: &str) -> InstanceName {
    text.parse().unwrap()
}

fn plan(text: &str) -> Name {
    text.parse().unwrap()
}

fn code<T>(outcome: Result<T, ProviderError>) -> Option<Code> {
    match outcome {
        Ok(_) => None,
        Err(ProviderError::Refused(problem)) => Some(problem.code),
        Err(error) => panic!("{error}"),
    }
}

async fn open(store: &Store, instance: &str, on: &str) -> Result<(Account, bool), ProviderError> {
    store
        .open_account(
            NewAccount {
                name: &name(instance),
                plan: None,
                default_plan: &plan(on),
                owner: owner(),
                founder: None,
            },
            NOW,
        )
        .await
}

async fn actions(store: &Store) -> Vec<AuditAction> {
    let entries = store.audit(None, None, Order::Asc, 1000).await.unwrap();
    assert!(entries.iter().zip(1..).all(|(entry, seq)| entry.seq == seq), "{entries:?}");
    entries.into_iter().map(|entry| entry.action).collect()
}

impl Fixture {
    async fn number(&self, sql: &str) -> i64 {
        self.store.db.reader().await.unwrap().query(sql, Vec::new()).await.unwrap()[0].get(0).unwrap()
    }

    async fn count(&self, table: &str) -> i64 {
        self.number(&format!("SELECT count(*) FROM {table} WHERE instance = {}", self.id.0)).await
    }

    async fn keep_for(&self, instance: &str, days: u32) {
        let limits = Plan { retention_days: Some(days), ..Plan::default() };
        self.store.put_plan(&plan("brief"), &limits, NOW).await.unwrap();
        self.store.change_account(&name(instance), AccountChange::Plan(plan("brief")), NOW).await.unwrap();
    }

    /// Prunes in batches of two until nothing is due.
    async fn prune(&self, now: Millis) {
        for _ in 0..100 {
            let Some(id) = self.store.instances_to_prune(now, 1).await.unwrap().pop() else { return };
            self.store.prune_some(id, now, 2).await.unwrap();
        }
        panic!("pruning does not end");
    }

    async fn completed_run(&self, thread: &str, ended_at: Millis) -> RunId {
        let id = self.mention(thread).await;
        let run = self.store.tenant(self.id).run(&id).await.unwrap().unwrap();
        let (state, ended_at) = (RunState::Completed, Some(ended_at));
        let run = Run { state, ended_at, text_erased: true, queue: None, due_at: None, ..run };
        let mut transaction = self.store.begin(&[self.id]).await.unwrap();
        transaction.locked[0].rows.runs.put(id.clone(), run);
        transaction.write(NOW).await.unwrap();
        transaction.commit().await.unwrap();
        id
    }
}

async fn racing_repeats_create_one_instance_and_one_audit_entry(location: Location) {
    let store = Store::open(&location, &master_key()).await.unwrap();
    let mut calls = JoinSet::new();
    for n in 0..24 {
        let store = store.clone();
        calls.spawn(async move { open(&store, &format!("i{}", n % 4), "standard").await.unwrap().1 });
    }
    assert_eq!(calls.join_all().await.into_iter().filter(|is_new| *is_new).count(), 4);
    assert_eq!(code(open(&store, "other", "no-such-plan").await), Some(Code::InvalidField));
    assert_eq!(store.account(&name("other")).await.unwrap(), None);
    assert_eq!(actions(&store).await, [AuditAction::Created; 4]);
}

async fn a_plan_is_never_deleted_from_under_an_instance(location: Location) {
    let store = Store::open(&location, &master_key()).await.unwrap();
    for round in 0..20 {
        let (text, contested) = (format!("n{round}"), plan(&format!("n{round}")));
        store.put_plan(&contested, &Plan::default(), NOW).await.unwrap();
        let (opened, deleted) = tokio::join!(open(&store, &text, &text), store.delete_plan(&contested, NOW));
        let outcome = (code(opened), code(deleted));
        assert!(
            matches!(outcome, (None, Some(Code::Conflict)) | (Some(Code::InvalidField), None)),
            "{outcome:?}"
        );
    }
}

async fn a_deletion_can_be_undone_only_in_its_grace_period(location: Location) {
    use AuditAction::{Created, Deleted, Resumed, Suspended};
    let store = Store::open(&location, &master_key()).await.unwrap();
    open(&store, "a", "standard").await.unwrap();
    let delete = |days| AccountChange::Delete { erase_at: days_later(days) };
    for (change, day, refusal) in [
        (AccountChange::Resume, 0, None),
        (AccountChange::Suspend, 0, None),
        (AccountChange::Suspend, 0, None),
        (delete(7), 0, None),
        (AccountChange::Suspend, 0, Some(Code::Conflict)),
        (AccountChange::Plan(plan("unlimited")), 0, Some(Code::Conflict)),
        (AccountChange::ResetOwner(owner()), 0, Some(Code::Conflict)),
        (AccountChange::Resume, 6, None),
        (delete(13), 6, None),
        (delete(99), 6, None),
        (AccountChange::Resume, 13, Some(Code::Conflict)),
    ] {
        let outcome = store.change_account(&name("a"), change.clone(), days_later(day)).await;
        assert_eq!(code(outcome), refusal, "{change:?} on day {day}");
    }
    assert_eq!(code(open(&store, "a", "standard").await), Some(Code::Conflict));
    assert_eq!(actions(&store).await, [Created, Suspended, Deleted, Resumed, Deleted]);
}

async fn erasure_takes_the_key_first_and_leaves_name_and_usage(location: Location) {
    let (alice, bob) = (Fixture::new(&location, "alice").await, Fixture::new(&location, "bob").await);
    let store = &alice.store;
    for it in [&alice, &bob] {
        it.change(Change::CancelRun(it.mention("t1").await)).await;
        it.mention("t2").await;
        let link = "INSERT INTO links (instance, daemon, gateway, since, doc)";
        it.execute(&format!("{link} VALUES ({}, 1, 'g', {}, '')", it.id.0, NOW.0)).await;
        for (table, columns, rest) in [
            ("kept_events", "id, at, doc", "'evt_1', 0, ''"),
            ("approvals", "code, due_at, doc", "'code', 0, ''"),
            ("changes", "seq, in_table, row_key", "1, 'runs', '1'"),
            ("spool", "seq, bytes, doc", "1, 0, ''"),
            ("connections", "platform, doc", "1, ''"),
            ("holds", "entry, key_id", "'platform/chat', 'key'"),
        ] {
            it.execute(&format!("INSERT INTO {table} (instance, {columns}) VALUES ({}, {rest})", it.id.0))
                .await;
        }
        let tenant = store.tenant(it.id);
        tenant.admit(PersonId(7), Role::Owner).await.unwrap();
        let invite = Link::Join {
            instance: it.id,
            name: name("any"),
            role: Role::Viewer,
            by: Principal::Person { person: PersonId(7) },
        };
        store.add_link(&TokenHash::from(it.id.0.to_string()), &invite, NOW, days_later(30)).await.unwrap();
        let schedule = "INSERT INTO schedules (instance, name, platform, thread, agent, due_at, doc)";
        it.execute(&format!("{schedule} VALUES ({}, 'daily', 1, 't1', 'claude', {}, '')", it.id.0, NOW.0))
            .await;
    }
    // From the schema, so that a new table cannot be forgotten.
    let tables = match store.db {
        Db::Sqlite { .. } => {
            "SELECT t.name FROM sqlite_schema t, pragma_table_info(t.name) c
            WHERE t.type = 'table' AND c.name = 'instance'"
        }
        Db::Postgres(_) => {
            "SELECT CAST(table_name AS TEXT) FROM information_schema.columns
            WHERE table_schema = 'public' AND column_name = 'instance'"
        }
    };
    let tables = store.db.reader().await.unwrap().query(tables, Vec::new()).await.unwrap();
    let filled_tables = async |it: &Fixture| {
        let mut filled = Vec::new();
        for table in tables.iter().map(|row| row.get::<String>(0).unwrap()) {
            filled.extend((it.count(&table).await > 0).then_some(table));
        }
        filled
    };

    store
        .change_account(&name("alice"), AccountChange::Delete { erase_at: days_later(7) }, NOW)
        .await
        .unwrap();
    assert!(store.instances_to_erase(days_later(7), 9).await.unwrap().is_empty(), "no hub has reviewed it");
    alice.execute("UPDATE instances SET review_at = NULL").await;
    let keyless = "SELECT count(*) FROM instances WHERE length(wrapped_key) = 0";
    store.erase_some(alice.id, days_later(6), 3).await.unwrap();
    assert_eq!(alice.number(keyless).await, 0);
    store.erase_some(alice.id, days_later(7), 3).await.unwrap();
    assert_eq!((alice.number(keyless).await, filled_tables(&alice).await.len()), (1, tables.len()));

    let mut batches = 0;
    while let Some(id) = store.instances_to_erase(days_later(7), 9).await.unwrap().pop() {
        store.erase_some(id, days_later(7), 3).await.unwrap();
        batches += 1;
        assert!(batches < 100);
    }
    assert!(batches > 3);
    assert_eq!(filled_tables(&alice).await, ["usage"]);
    let daemon_ms = alice.number("SELECT CAST(sum(daemon_ms) AS BIGINT) FROM usage").await;
    assert_eq!(daemon_ms, days_later(7).0 - NOW.0, "a connection that was never reported closed");
    assert_eq!(filled_tables(&bob).await.len(), tables.len());
    assert_eq!(store.account(&name("alice")).await.unwrap().unwrap().state, InstanceState::Erased);
    assert_eq!(code(open(store, "alice", "standard").await), Some(Code::Conflict));
    assert_eq!(actions(store).await, [AuditAction::Deleted, AuditAction::Erased]);
}

async fn announcements_have_one_holder_and_keep_their_order(location: Location) {
    let store = Store::open(&location, &master_key()).await.unwrap();
    let lease =
        async |secs| store.lease_announcement(NOW.plus_secs(secs), NOW.plus_secs(secs + 8)).await.unwrap();
    assert!(lease(0).await.is_none());
    open(&store, "a", "standard").await.unwrap();
    for change in [AccountChange::ResetOwner(owner()), AccountChange::Suspend] {
        store.change_account(&name("a"), change, NOW).await.unwrap();
    }

    let (one, other) = tokio::join!(lease(0), lease(0));
    let stalled = one.xor(other).expect("exactly one holder");
    assert!(store.extend_announcement(&stalled, NOW.plus_secs(10)).await.unwrap());
    assert!(lease(9).await.is_none());
    let successor = lease(10).await.unwrap();
    assert_eq!(successor.entry, stalled.entry);
    assert!(!store.extend_announcement(&stalled, NOW.plus_secs(99)).await.unwrap());
    store.announcement_arrived(stalled).await.unwrap();
    store.announcement_failed(successor, NOW.plus_secs(30)).await.unwrap();
    assert!(lease(29).await.is_none());

    for expected in [(AuditAction::Created, 1), (AuditAction::Suspended, 0)] {
        let next = lease(30).await.unwrap();
        assert_eq!((next.entry.action, next.failures), expected);
        store.announcement_arrived(next).await.unwrap();
    }
    assert!(lease(30).await.is_none());
}

async fn usage_pages_add_open_connections_to_each_day(location: Location) {
    let it = Fixture::new(&location, "a").await;
    let (a, b) = (it.id.0, open(&it.store, "b", "standard").await.unwrap().0.id);
    // Day 20,000 is 2024-10-04.
    let noon = |day: i64| (day * 2 + 1) * i64::from(DAY_SECS) * 500;
    it.execute(&format!(
        "INSERT INTO usage (instance, day, events, runs, deliveries, daemon_ms)
        VALUES ({a}, 19990, 9, 9, 9, 9), ({a}, 20000, 3, 2, 1, 1999), ({}, 20000, 1, 0, 0, 5000)",
        b.0
    ))
    .await;
    it.execute(&format!(
        "INSERT INTO links (instance, daemon, gateway, since, doc)
        VALUES ({a}, 1, NULL, 0, ''), ({b}, 1, 'g', {}, ''), ({b}, 2, 'g', {}, '')",
        noon(20_000),
        noon(20_002) - 7000,
        b = b.0
    ))
    .await;

    let read = async |instance, limit| {
        let (mut start, mut lines) = (UsageCursor::start_of(date(2024, 10, 1)), Vec::new());
        loop {
            let report = UsageReport { start, last_day: date(2024, 10, 31), instance };
            let page = it.store.usage(report, Millis(noon(20_002)), limit).await.unwrap();
            let Some((_, cursor)) = page.last() else { break };
            start = cursor.to_string().parse().unwrap();
            lines.extend(page.iter().map(|(usage, _)| usage.csv_line()));
        }
        lines.sort();
        lines.concat()
    };
    let of_b = "2024-10-04,b,1,0,0,43205\n2024-10-05,b,0,0,0,86400\n2024-10-06,b,0,0,0,43207\n";
    for limit in [1, 2, 100] {
        assert_eq!(read(None, limit).await, format!("2024-10-04,a,3,2,1,1\n{of_b}"));
        assert_eq!(read(Some(b), limit).await, of_b);
    }
}

async fn retention_steps_over_runs_that_must_stay(location: Location) {
    let (it, neighbour) = (Fixture::new(&location, "a").await, Fixture::new(&location, "b").await);
    neighbour.completed_run("t", NOW).await;
    let (mut staying, mut late) = (Vec::new(), Vec::new());
    for n in 0..4 {
        staying.push(it.mention(&format!("open {n}")).await);
        let with_text = it.mention(&format!("cancelled {n}")).await;
        it.change(Change::CancelRun(with_text.clone())).await;
        staying.push(with_text);
        late.push(it.completed_run(&format!("late {n}"), days_later(1)).await);
        it.completed_run(&format!("done {n}"), NOW).await;
    }
    it.keep_for("a", 2).await;
    for (day, mut expected) in [(2, [&staying[..], &late].concat()), (3, staying)] {
        it.prune(days_later(day).plus_secs(1)).await;
        let runs = it.store.tenant(it.id).runs(&RunQuery::default(), 100).await.unwrap();
        expected.sort();
        assert_eq!(runs.into_iter().rev().map(|run| run.id).collect::<Vec<_>>(), expected);
    }
    assert_eq!(neighbour.count("runs").await, 1);
}

async fn a_thread_and_its_session_go_with_its_last_run(location: Location) {
    let it = Fixture::new(&location, "a").await;
    for thread in ["over", "private", "resumed"] {
        it.completed_run(thread, NOW).await;
    }
    it.completed_run("resumed", days_later(1)).await;
    it.execute(
        r#"UPDATE threads SET doc = '{"is_private":true,' || substr(doc, 2) WHERE thread = 'private'"#,
    )
    .await;
    it.keep_for("a", 2).await;
    for (day, threads, sessions) in [(1, 3, 3), (2, 2, 1), (3, 1, 0)] {
        it.prune(days_later(day).plus_secs(1)).await;
        assert_eq!((it.count("threads").await, it.count("sessions").await), (threads, sessions), "day {day}");
    }
}

async fn a_pruned_ledger_still_verifies_and_receipts_stay_a_week(location: Location) {
    let it = Fixture::new(&location, "a").await;
    for thread in ["t1", "t2", "t3", "t4", "t5"] {
        it.completed_run(thread, NOW).await;
    }
    // Hubs' clocks differ, so an entry can be older than the one before it.
    it.execute(&format!("UPDATE ledger SET at = {} WHERE seq = 6", days_later(1).0)).await;
    let besides_the_ledger =
        "SELECT CAST(stored_bytes - coalesce((SELECT sum(octet_length(doc)) FROM ledger), 0)
        AS BIGINT) FROM instances";
    let (text_bytes, receipts) = (it.number(besides_the_ledger).await, it.count("receipts").await);
    it.keep_for("a", 2).await;
    it.prune(days_later(1)).await;
    assert_eq!(it.count("ledger").await, 7);

    it.prune(days_later(2)).await;
    let entries = it.ledger(crate::Search::default()).await;
    assert_eq!(entries.iter().map(|entry| entry.seq).collect::<Vec<_>>(), [6, 7]);
    let anchor = "SELECT pruned_seq, pruned_hash FROM instances";
    let anchor = it.store.db.reader().await.unwrap().query(anchor, Vec::new()).await.unwrap().remove(0);
    let mut head = Head { seq: anchor.get(0).unwrap(), hash: anchor.get(1).unwrap() };
    for entry in entries {
        head.append(&entry.decision);
        assert_eq!(entry.hash, hex::encode(&head.hash));
    }
    assert_eq!(it.number(besides_the_ledger).await, text_bytes);

    it.prune(Millis(days_later(7).0 - 1)).await;
    assert!(receipts >= 5 && it.count("receipts").await == receipts);
    it.prune(days_later(8)).await;
    assert_eq!((it.count("receipts").await, it.count("ledger").await, it.count("runs").await), (0, 0, 0));
    assert!(it.store.instances_to_prune(days_later(999), 1).await.unwrap().is_empty(), "idle costs nothing");
}

async fn a_backlog_waits_its_turn_and_a_new_retention_reaches_every_instance(location: Location) {
    let it = Fixture::new(&location, "a").await;
    let store = &it.store;
    it.keep_for("a", 90).await;
    it.prune(NOW).await;
    for other in ["b", "c", "d", "e"] {
        open(store, other, "brief").await.unwrap();
    }
    open(store, "elsewhere", "standard").await.unwrap();
    assert!(!store.reschedule_pruning(NOW, 2).await.unwrap());

    it.keep_for("a", 1).await;
    while store.reschedule_pruning(days_later(2), 2).await.unwrap() {}
    assert_eq!(store.instances_to_prune(days_later(2), 9).await.unwrap().len(), 5);
    store.prune_some(it.id, days_later(3), 1).await.unwrap();
    assert_eq!(store.instances_to_prune(days_later(3), 9).await.unwrap()[4..], [it.id]);
}
