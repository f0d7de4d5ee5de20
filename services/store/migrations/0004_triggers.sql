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

-- `correlation` is the entry's own, or else its event; `event` is set only where it has both. Most entries
-- have neither, and are found by their run.
ALTER TABLE ledger ADD COLUMN comment TEXT COLLATE "C";
ALTER TABLE ledger ADD COLUMN correlation TEXT COLLATE "C";
ALTER TABLE ledger ADD COLUMN event TEXT COLLATE "C";
UPDATE ledger SET comment = doc::json ->> 'comment',
    correlation = COALESCE(doc::json ->> 'correlation', doc::json ->> 'event');
CREATE INDEX ledger_of_event ON ledger (instance, event, seq) WHERE event IS NOT NULL;
CREATE INDEX ledger_of_comment ON ledger (instance, comment, seq) WHERE comment IS NOT NULL;
CREATE INDEX ledger_of_correlation ON ledger (instance, correlation, seq) WHERE correlation IS NOT NULL;
-- With the run in it, a run's entries are found without reading the rest of its thread.
DROP INDEX ledger_of_thread;
CREATE INDEX ledger_of_thread ON ledger (instance, thread, seq, run) WHERE thread IS NOT NULL;
