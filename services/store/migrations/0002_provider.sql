-- What only a provider needs: the audit trail, the billing webhook, reports and retention.

CREATE INDEX instances_in_state ON instances (state, name);
CREATE INDEX instances_of_plan ON instances (plan, id) WHERE state <> 'erased';
CREATE INDEX usage_by_day ON usage (day, instance);
CREATE INDEX links_connected ON links (instance, since) WHERE gateway IS NOT NULL;

-- The last ledger entry that was pruned, from which the rest of the chain can be verified.
ALTER TABLE instances ADD COLUMN pruned_seq BIGINT NOT NULL DEFAULT 0;
ALTER TABLE instances ADD COLUMN pruned_hash BYTEA;
-- How far an unfinished sweep of its runs has got.
ALTER TABLE instances ADD COLUMN swept_run TEXT COLLATE "C" NOT NULL DEFAULT '';

-- After a change of retention: instances with a higher id have yet to get a new `prune_at`.
ALTER TABLE plans ADD COLUMN reschedule_after BIGINT;
CREATE INDEX plans_to_reschedule ON plans (name) WHERE reschedule_after IS NOT NULL;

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
