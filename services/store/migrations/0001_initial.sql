-- One schema for both databases; SQLite gets it without the COLLATE and WITH clauses.
-- A row is its key, the columns that queries filter on, and `doc`: the record as JSON.
-- Where `doc` is BYTEA, it is encrypted under the instance's key. Times are Unix milliseconds.
--
-- Some indexes have a condition that always holds, such as `at >= 0`, which only the queries meant for them state.
-- While a table is small, the planner would otherwise take one for a lookup by key, and keep that plan as it grows.

-- One row, sealed under the master key, so that a process with another key refuses to start.
CREATE TABLE master_key_check (
    id BIGINT PRIMARY KEY,
    sealed BYTEA NOT NULL
);

CREATE TABLE plans (
    name TEXT COLLATE "C" PRIMARY KEY,
    doc TEXT NOT NULL,
    -- After a change of retention: instances with a higher id have yet to get a new `prune_at`.
    reschedule_after BIGINT
);
CREATE INDEX plans_to_reschedule ON plans (name) WHERE reschedule_after IS NOT NULL;
INSERT INTO plans (name, doc) VALUES
    ('unlimited', '{}'),
    ('standard', '{"events_per_second":20,"waiting_runs":1000,"daemons":10,"platforms":20,"agents":50,"storage_bytes":1073741824,"retention_days":90}');

CREATE TABLE instances (
    id BIGINT PRIMARY KEY,
    name TEXT COLLATE "C" NOT NULL UNIQUE,
    state TEXT COLLATE "C" NOT NULL,
    plan TEXT COLLATE "C" NOT NULL,
    created_at BIGINT NOT NULL,
    -- Empty once the instance is erased.
    wrapped_key BYTEA NOT NULL,
    catalog_version BIGINT NOT NULL,
    -- Changes with any of its rows, so that a hub can tell whether those that it remembers are current.
    rows_version BIGINT NOT NULL DEFAULT 0,
    ledger_seq BIGINT NOT NULL DEFAULT 0,
    ledger_hash BYTEA NOT NULL,
    waiting_runs BIGINT NOT NULL DEFAULT 0,
    -- Text that is held, and the `doc` of every ledger entry.
    stored_bytes BIGINT NOT NULL DEFAULT 0,
    -- Set with a change of state, until a hub has acted on it.
    review_at BIGINT,
    -- When something may have outlived the plan's retention. A commit sets it if it is NULL.
    prune_at BIGINT,
    -- The end of a deleted instance's grace period.
    erase_at BIGINT,
    -- The last ledger entry that was pruned, from which the rest of the chain can be verified.
    pruned_seq BIGINT NOT NULL DEFAULT 0,
    pruned_hash BYTEA,
    -- How far an unfinished sweep of its runs has got.
    swept_run TEXT COLLATE "C" NOT NULL DEFAULT '',
    -- The state of a copy, a move or a restore, encrypted. Empty on most instances.
    transfer BYTEA,
    -- When it next has something to erase or to pull.
    transfer_at BIGINT,
    -- The person who created it in the console.
    founder BIGINT
);
CREATE INDEX instances_to_review ON instances (review_at) WHERE review_at IS NOT NULL;
CREATE INDEX instances_to_prune ON instances (prune_at) WHERE prune_at IS NOT NULL;
CREATE INDEX instances_to_erase ON instances (erase_at) WHERE erase_at IS NOT NULL;
CREATE INDEX instances_in_state ON instances (state, name);
CREATE INDEX instances_of_plan ON instances (plan, id) WHERE state <> 'erased';
CREATE INDEX instances_in_transfer ON instances (transfer_at) WHERE transfer_at IS NOT NULL;
CREATE INDEX instances_of_founder ON instances (founder) WHERE founder IS NOT NULL;

-- `day` counts UTC days since 1970. `daemon_ms` has only connections that have ended.
CREATE TABLE usage (
    instance BIGINT NOT NULL,
    day BIGINT NOT NULL,
    events BIGINT NOT NULL,
    runs BIGINT NOT NULL,
    deliveries BIGINT NOT NULL,
    daemon_ms BIGINT NOT NULL,
    -- How the runs that ended on that day went. The times are summed over the completed ones.
    completed BIGINT NOT NULL DEFAULT 0,
    failed BIGINT NOT NULL DEFAULT 0,
    waited_ms BIGINT NOT NULL DEFAULT 0,
    worked_ms BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (instance, day)
);
CREATE INDEX usage_by_day ON usage (day, instance);

-- Hubs count up `beat` for each gateway that is linked to them.
CREATE TABLE gateways (
    id TEXT COLLATE "C" PRIMARY KEY,
    beat BIGINT NOT NULL,
    seen_at BIGINT NOT NULL,
    given_up_at BIGINT
);

CREATE TABLE catalog (
    instance BIGINT NOT NULL,
    entry TEXT COLLATE "C" NOT NULL,
    doc BYTEA NOT NULL,
    PRIMARY KEY (instance, entry)
);

CREATE TABLE links (
    instance BIGINT NOT NULL,
    daemon BIGINT NOT NULL,
    gateway TEXT COLLATE "C",
    since BIGINT NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (instance, daemon)
);
CREATE INDEX links_of_gateway ON links (gateway) WHERE gateway IS NOT NULL;
CREATE INDEX links_connected ON links (instance, since) WHERE gateway IS NOT NULL;

-- Its rows, and those of `sessions`, change soon after they are made. With room on their page, the index need not.
CREATE TABLE threads (
    instance BIGINT NOT NULL,
    platform BIGINT NOT NULL,
    thread TEXT COLLATE "C" NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (instance, platform, thread)
) WITH (fillfactor = 50);

CREATE TABLE receipts (
    instance BIGINT NOT NULL,
    platform BIGINT NOT NULL,
    receipt TEXT COLLATE "C" NOT NULL,
    at BIGINT NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (instance, platform, receipt)
);
CREATE INDEX receipts_by_age ON receipts (instance, at) WHERE at >= 0;

CREATE TABLE sessions (
    instance BIGINT NOT NULL,
    platform BIGINT NOT NULL,
    scope TEXT COLLATE "C" NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    access TEXT COLLATE "C" NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (instance, platform, scope, agent, access)
) WITH (fillfactor = 50);

CREATE TABLE runs (
    instance BIGINT NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    state TEXT COLLATE "C" NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    thread TEXT COLLATE "C" NOT NULL,
    queue TEXT COLLATE "C",
    due_at BIGINT,
    doc TEXT NOT NULL,
    PRIMARY KEY (instance, id)
);
CREATE INDEX runs_of_thread ON runs (instance, thread, id) WHERE thread <> '';
CREATE INDEX runs_queued ON runs (instance, queue, id) WHERE queue IS NOT NULL;
CREATE INDEX runs_due ON runs (due_at) WHERE due_at IS NOT NULL AND state <> '';
-- Most runs are completed, so a list of those needs no index.
CREATE INDEX runs_in_state ON runs (instance, state, id) WHERE state <> 'completed';

CREATE TABLE inputs (
    instance BIGINT NOT NULL,
    run TEXT COLLATE "C" NOT NULL,
    position BIGINT NOT NULL,
    doc BYTEA NOT NULL,
    PRIMARY KEY (instance, run, position)
);

CREATE TABLE deliveries (
    instance BIGINT NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    platform BIGINT NOT NULL,
    leased BIGINT NOT NULL,
    send_at BIGINT,
    erase_at BIGINT,
    doc TEXT NOT NULL,
    PRIMARY KEY (instance, id)
);
CREATE INDEX deliveries_of_platform ON deliveries (instance, platform, send_at, id) WHERE send_at IS NOT NULL;
CREATE INDEX deliveries_due ON deliveries (send_at) WHERE send_at IS NOT NULL AND leased >= 0;
CREATE INDEX deliveries_dead ON deliveries (erase_at) WHERE erase_at IS NOT NULL;

CREATE TABLE callbacks (
    instance BIGINT NOT NULL,
    delivery TEXT COLLATE "C" NOT NULL,
    doc BYTEA NOT NULL,
    PRIMARY KEY (instance, delivery)
);

CREATE TABLE ledger (
    instance BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    at BIGINT NOT NULL,
    thread TEXT COLLATE "C",
    run TEXT COLLATE "C",
    hash BYTEA NOT NULL,
    doc TEXT NOT NULL,
    -- `correlation` is the entry's own, or else its event; `event` is set only where it has both. Most entries
    -- have neither, and are found by their run.
    comment TEXT COLLATE "C",
    correlation TEXT COLLATE "C",
    event TEXT COLLATE "C",
    PRIMARY KEY (instance, seq)
);
CREATE INDEX ledger_of_event ON ledger (instance, event, seq) WHERE event IS NOT NULL;
CREATE INDEX ledger_of_comment ON ledger (instance, comment, seq) WHERE comment IS NOT NULL;
CREATE INDEX ledger_of_correlation ON ledger (instance, correlation, seq) WHERE correlation IS NOT NULL;
-- With the run in it, a run's entries are found without reading the rest of its thread.
CREATE INDEX ledger_of_thread ON ledger (instance, thread, seq, run) WHERE thread IS NOT NULL;

CREATE TABLE audit (
    seq BIGINT PRIMARY KEY,
    instance_name TEXT COLLATE "C",
    for_billing BIGINT NOT NULL,
    doc TEXT NOT NULL
);
CREATE INDEX audit_of_instance ON audit (instance_name, seq) WHERE instance_name IS NOT NULL;
CREATE INDEX audit_for_billing ON audit (seq) WHERE for_billing = 1;

-- One row: the last `seq` of the audit trail.
CREATE TABLE audit_head (
    id BIGINT PRIMARY KEY,
    seq BIGINT NOT NULL
);
INSERT INTO audit_head (id, seq) VALUES (1, 0);

-- One row: how far the billing webhook has got in the audit trail.
CREATE TABLE billing (
    id BIGINT PRIMARY KEY,
    sent_seq BIGINT NOT NULL,
    failures BIGINT NOT NULL,
    -- Counts every lease, so that an earlier holder changes nothing.
    lease BIGINT NOT NULL,
    -- The end of the lease, or of the wait after a failure.
    send_at BIGINT NOT NULL
);
INSERT INTO billing (id, sent_seq, failures, lease, send_at) VALUES (1, 0, 0, 0, 0);

CREATE TABLE schedules (
    instance BIGINT NOT NULL,
    name TEXT COLLATE "C" NOT NULL,
    platform BIGINT NOT NULL,
    thread TEXT COLLATE "C" NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    due_at BIGINT NOT NULL,
    doc BYTEA NOT NULL,
    PRIMARY KEY (instance, name)
);
CREATE INDEX schedules_due ON schedules (due_at);

-- Events whose text is kept, for a router or for replays.
CREATE TABLE kept_events (
    instance BIGINT NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    at BIGINT NOT NULL,
    due_at BIGINT,
    doc BYTEA NOT NULL,
    PRIMARY KEY (instance, id)
);
CREATE INDEX kept_events_due ON kept_events (due_at) WHERE due_at IS NOT NULL AND at >= 0;

-- Rules' actions that wait for a verdict.
CREATE TABLE approvals (
    instance BIGINT NOT NULL,
    code TEXT COLLATE "C" NOT NULL,
    due_at BIGINT NOT NULL,
    doc BYTEA NOT NULL,
    PRIMARY KEY (instance, code)
);
CREATE INDEX approvals_due ON approvals (due_at);

-- The rows that have changed while an instance is being copied. `row_key` is JSON.
CREATE TABLE changes (
    instance BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    in_table TEXT COLLATE "C" NOT NULL,
    row_key TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (instance, seq)
);

-- Events for an instance that has moved, until its new hub pulls them.
CREATE TABLE spool (
    instance BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    doc BYTEA NOT NULL,
    PRIMARY KEY (instance, seq)
);

-- A connector's cursors and faults, encrypted.
CREATE TABLE connections (
    instance BIGINT NOT NULL,
    platform BIGINT NOT NULL,
    doc BYTEA NOT NULL,
    PRIMARY KEY (instance, platform)
);

-- Which courier runs each connector. `entry` is its platform's key in the catalog.
CREATE TABLE holds (
    instance BIGINT NOT NULL,
    entry TEXT COLLATE "C" NOT NULL,
    key_id TEXT COLLATE "C" NOT NULL,
    holder TEXT COLLATE "C" NOT NULL DEFAULT '',
    held_until BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (instance, entry)
);
CREATE INDEX holds_of_courier ON holds (holder);
CREATE INDEX holds_by_end ON holds (held_until);

-- Who can sign in to the console. `issuer` is an identity provider's URL, or says that there is none.
CREATE TABLE people (
    id BIGINT PRIMARY KEY,
    issuer TEXT COLLATE "C" NOT NULL,
    subject TEXT COLLATE "C" NOT NULL,
    name TEXT NOT NULL,
    -- Only one that the identity provider has verified.
    email TEXT,
    may_create BIGINT NOT NULL,
    UNIQUE (issuer, subject)
);

CREATE TABLE members (
    instance BIGINT NOT NULL,
    person BIGINT NOT NULL,
    role TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (instance, person)
);
CREATE INDEX members_by_person ON members (person, instance);

-- Sessions and one-time links. `instance` and `person` are 0 where it is of none.
CREATE TABLE passes (
    token_hash TEXT COLLATE "C" PRIMARY KEY,
    kind TEXT COLLATE "C" NOT NULL,
    instance BIGINT NOT NULL,
    person BIGINT NOT NULL,
    ends_at BIGINT NOT NULL,
    doc TEXT NOT NULL
);
CREATE INDEX passes_of_instance ON passes (instance, token_hash);
CREATE INDEX passes_of_person ON passes (person, instance);
CREATE INDEX passes_by_end ON passes (ends_at);
