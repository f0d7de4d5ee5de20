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
