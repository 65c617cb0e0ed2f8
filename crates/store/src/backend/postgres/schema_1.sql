-- The tables are explained in SQLite's file of this number. Text is ordered by its bytes in both.

CREATE TABLE records (
    n BIGINT PRIMARY KEY,
    id TEXT COLLATE "C" NOT NULL UNIQUE,
    run TEXT COLLATE "C",
    body TEXT COLLATE "C" NOT NULL,
    hash TEXT COLLATE "C" NOT NULL
);
CREATE INDEX records_by_run ON records (run, n);

CREATE TABLE checkpoints (
    writer TEXT COLLATE "C" NOT NULL,
    stretch BIGINT NOT NULL,
    jws TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (writer, stretch)
);

CREATE TABLE agents (
    id TEXT COLLATE "C" PRIMARY KEY,
    run TEXT COLLATE "C" NOT NULL,
    parent TEXT COLLATE "C",
    name TEXT COLLATE "C" UNIQUE,
    credential TEXT COLLATE "C" NOT NULL UNIQUE,
    key TEXT COLLATE "C" NOT NULL,
    status TEXT COLLATE "C" NOT NULL,
    expires BIGINT NOT NULL,
    tainted BIGINT NOT NULL,
    private BIGINT NOT NULL,
    layers BIGINT NOT NULL,
    cause TEXT COLLATE "C" NOT NULL,
    ended BIGINT
);
CREATE INDEX agents_by_parent ON agents (parent, status, expires);
CREATE INDEX agents_by_run ON agents (run, id);
CREATE INDEX agents_first ON agents (parent, run) WHERE parent IS NULL;
CREATE INDEX agents_by_key ON agents (key);
CREATE INDEX agents_alive ON agents (expires) WHERE status = 'active';
CREATE INDEX agents_by_ending ON agents (ended) WHERE ended IS NOT NULL;

CREATE TABLE links (
    agent TEXT COLLATE "C" PRIMARY KEY,
    jws TEXT COLLATE "C" NOT NULL
);

CREATE TABLE budgets (
    run TEXT COLLATE "C" NOT NULL,
    budget TEXT COLLATE "C" NOT NULL,
    spent DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (run, budget)
);

CREATE TABLE operators (
    name TEXT COLLATE "C" PRIMARY KEY,
    credential TEXT COLLATE "C" NOT NULL UNIQUE,
    jws TEXT COLLATE "C" NOT NULL,
    revoked BIGINT NOT NULL
);

CREATE TABLE sessions (
    agent TEXT COLLATE "C" NOT NULL,
    id TEXT COLLATE "C" NOT NULL,
    n BIGINT NOT NULL,
    state TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (agent, id)
);

CREATE TABLE pins (
    tool TEXT COLLATE "C" PRIMARY KEY,
    pinned TEXT COLLATE "C" NOT NULL,
    offered TEXT COLLATE "C"
);

CREATE TABLE turns (
    n BIGINT PRIMARY KEY,
    run TEXT COLLATE "C" NOT NULL,
    record TEXT COLLATE "C" NOT NULL,
    text TEXT COLLATE "C"
);
CREATE INDEX turns_by_run ON turns (run);

CREATE TABLE vouches (
    agent TEXT COLLATE "C" NOT NULL,
    value TEXT COLLATE "C" NOT NULL,
    age BIGINT NOT NULL,
    call TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (agent, value)
);
CREATE INDEX vouches_by_age ON vouches (agent, age);

CREATE TABLE handles (
    id TEXT COLLATE "C" PRIMARY KEY,
    run TEXT COLLATE "C" NOT NULL,
    source TEXT COLLATE "C" NOT NULL,
    tainted BIGINT NOT NULL,
    private BIGINT NOT NULL,
    value TEXT COLLATE "C" NOT NULL
);
CREATE INDEX handles_by_run ON handles (run);

CREATE TABLE holdings (
    agent TEXT COLLATE "C" NOT NULL,
    handle TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (agent, handle)
);

CREATE TABLE approvals (
    id TEXT COLLATE "C" PRIMARY KEY,
    run TEXT COLLATE "C" NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    call TEXT COLLATE "C" NOT NULL,
    status TEXT COLLATE "C" NOT NULL,
    expires BIGINT NOT NULL,
    question TEXT COLLATE "C" NOT NULL
);
CREATE INDEX approvals_by_run ON approvals (run, expires);
CREATE INDEX approvals_by_status ON approvals (status, expires);

CREATE TABLE runs (
    id TEXT COLLATE "C" PRIMARY KEY,
    expires BIGINT NOT NULL
);
CREATE INDEX runs_by_expiry ON runs (expires);

CREATE TABLE carried (
    agent TEXT COLLATE "C" NOT NULL,
    n BIGINT NOT NULL,
    layer TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (agent, n)
);

CREATE TABLE requests (
    id TEXT COLLATE "C" PRIMARY KEY,
    run TEXT COLLATE "C" NOT NULL,
    sender TEXT COLLATE "C" NOT NULL,
    recipient TEXT COLLATE "C" NOT NULL,
    task TEXT COLLATE "C" NOT NULL,
    first BIGINT NOT NULL,
    opened BIGINT NOT NULL,
    reply TEXT COLLATE "C"
);
CREATE INDEX requests_by_run ON requests (run);
CREATE INDEX requests_by_recipient ON requests (recipient) WHERE reply IS NULL;

CREATE TABLE nonces (
    id TEXT COLLATE "C" PRIMARY KEY,
    expires BIGINT NOT NULL
);
CREATE INDEX nonces_by_expiry ON nonces (expires);

CREATE TABLE inbox (
    n BIGINT PRIMARY KEY,
    id TEXT COLLATE "C" NOT NULL UNIQUE,
    recipient TEXT COLLATE "C" NOT NULL,
    sender TEXT COLLATE "C" NOT NULL,
    expires BIGINT NOT NULL,
    bytes BIGINT NOT NULL,
    envelope TEXT COLLATE "C" NOT NULL
);
CREATE INDEX inbox_by_recipient ON inbox (recipient);
CREATE INDEX inbox_by_sender ON inbox (sender, recipient, expires, bytes);
CREATE INDEX inbox_by_expiry ON inbox (expires);

CREATE TABLE memory (
    run TEXT COLLATE "C" NOT NULL,
    key TEXT COLLATE "C" NOT NULL,
    entry TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (run, key)
);

CREATE TABLE tallies (
    agent TEXT COLLATE "C" PRIMARY KEY,
    run TEXT COLLATE "C" NOT NULL,
    role TEXT COLLATE "C" NOT NULL,
    body TEXT COLLATE "C" NOT NULL
);
CREATE INDEX tallies_by_run ON tallies (run, role);

CREATE TABLE baseline (
    role TEXT COLLATE "C" NOT NULL,
    feature TEXT COLLATE "C" NOT NULL,
    peak BIGINT NOT NULL,
    PRIMARY KEY (role, feature)
);

CREATE TABLE alerts (
    id TEXT COLLATE "C" PRIMARY KEY,
    topic TEXT COLLATE "C" UNIQUE,
    run TEXT COLLATE "C",
    body TEXT COLLATE "C" NOT NULL
);
CREATE INDEX alerts_by_run ON alerts (run, id);
CREATE INDEX alerts_open ON alerts (id) WHERE topic IS NOT NULL;

CREATE TABLE outbox (
    id TEXT COLLATE "C" PRIMARY KEY,
    due BIGINT NOT NULL,
    tries BIGINT NOT NULL,
    body TEXT COLLATE "C" NOT NULL
);
CREATE INDEX outbox_by_due ON outbox (due);

CREATE TABLE anchors (
    n BIGINT PRIMARY KEY,
    jws TEXT COLLATE "C" NOT NULL
);

CREATE TABLE passes (
    digest TEXT COLLATE "C" PRIMARY KEY,
    kind TEXT COLLATE "C" NOT NULL,
    origin TEXT COLLATE "C" NOT NULL,
    expires BIGINT NOT NULL
);
