-- One schema for both databases; SQLite gets it without the COLLATE clauses.
-- A row is its key, the columns that queries filter on, and `doc`: the record as JSON.
-- Where `doc` is BYTEA, it is encrypted under the instance's key. Times are Unix milliseconds.

CREATE TABLE instances (
    id BIGINT PRIMARY KEY,
    name TEXT COLLATE "C" NOT NULL UNIQUE,
    wrapped_key BYTEA NOT NULL,
    catalog_version BIGINT NOT NULL,
    ledger_seq BIGINT NOT NULL,
    ledger_hash BYTEA NOT NULL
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
    doc TEXT NOT NULL,
    PRIMARY KEY (instance, daemon)
);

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
CREATE INDEX runs_due ON runs (due_at) WHERE due_at IS NOT NULL;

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
CREATE INDEX deliveries_due ON deliveries (send_at) WHERE send_at IS NOT NULL;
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
    thread TEXT COLLATE "C",
    run TEXT COLLATE "C",
    hash BYTEA NOT NULL,
    doc TEXT NOT NULL,
    PRIMARY KEY (instance, seq)
);
CREATE INDEX ledger_of_thread ON ledger (instance, thread, seq) WHERE thread IS NOT NULL;
