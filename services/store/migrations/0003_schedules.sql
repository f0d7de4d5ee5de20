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
