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

ALTER TABLE instances ADD COLUMN founder BIGINT;
CREATE INDEX instances_of_founder ON instances (founder) WHERE founder IS NOT NULL;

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

-- How the runs that ended on that day went. The times are summed over the completed ones.
ALTER TABLE usage ADD COLUMN completed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN failed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN waited_ms BIGINT NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN worked_ms BIGINT NOT NULL DEFAULT 0;

-- Most runs are completed, so a list of those needs no index.
CREATE INDEX runs_in_state ON runs (instance, state, id) WHERE state <> 'completed';
