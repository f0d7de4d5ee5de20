-- The state of a copy, a move or a restore, encrypted. Empty on most instances.
ALTER TABLE instances ADD COLUMN transfer BYTEA;
-- When it next has something to erase or to pull.
ALTER TABLE instances ADD COLUMN transfer_at BIGINT;
CREATE INDEX instances_in_transfer ON instances (transfer_at) WHERE transfer_at IS NOT NULL;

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
