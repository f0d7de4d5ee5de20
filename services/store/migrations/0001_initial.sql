-- One schema for both databases; SQLite gets it without the COLLATE clauses.
-- A row is its key, the columns that queries filter on, and `doc`: the record as JSON.
-- Where `doc` is BYTEA, it is encrypted under the instance's key. Times are Unix milliseconds.

-- One row, sealed under the master key, so that a process with another key refuses to start.
CREATE TABLE master_key_check (
    id BIGINT PRIMARY KEY,
    sealed BYTEA NOT NULL
);

CREATE TABLE plans (
    name TEXT COLLATE "C" PRIMARY KEY,
    doc TEXT NOT NULL
);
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
    erase_at BIGINT
);
CREATE INDEX instances_to_review ON instances (review_at) WHERE review_at IS NOT NULL;
CREATE INDEX instances_to_prune ON instances (prune_at) WHERE prune_at IS NOT NULL;
CREATE INDEX instances_to_erase ON instances (erase_at) WHERE erase_at IS NOT NULL;

-- `day` counts UTC days since 1970. `daemon_ms` has only connections that have ended.
CREATE TABLE usage (
    instance BIGINT NOT NULL,
    day BIGINT NOT NULL,
    events BIGINT NOT NULL,
    runs BIGINT NOT NULL,
    deliveries BIGINT NOT NULL,
    daemon_ms BIGINT NOT NULL,
    PRIMARY KEY (instance, day)
);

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

CREATE TABLE threads (
    instance BIGINT NOT NULL,
    platform BIGINT NOT NULL,
    thread TEXT COLLATE "C" NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (instance, platform, thread)
);

CREATE TABLE receipts (
    instance BIGINT NOT NULL,
    platform BIGINT NOT NULL,
    receipt TEXT COLLATE "C" NOT NULL,
    at BIGINT NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (instance, platform, receipt)
);
CREATE INDEX receipts_by_age ON receipts (instance, at);

CREATE TABLE sessions (
    instance BIGINT NOT NULL,
    platform BIGINT NOT NULL,
    scope TEXT COLLATE "C" NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    access TEXT COLLATE "C" NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (instance, platform, scope, agent, access)
);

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
CREATE INDEX runs_queued ON runs (instance, queue, id) WHERE queue IS NOT NULL;
-- The second condition of this index and of `deliveries_due` always holds. It keeps the planner from
-- using them, across all instances, for a query about one: only the timers' queries state it.
CREATE INDEX runs_due ON runs (due_at) WHERE due_at IS NOT NULL AND state <> '';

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
    PRIMARY KEY (instance, seq)
);
CREATE INDEX ledger_of_thread ON ledger (instance, thread, seq) WHERE thread IS NOT NULL;
