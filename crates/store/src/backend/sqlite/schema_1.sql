-- `body` is the record, and `hash` its writer's chain up to it. The rest only finds it.
CREATE TABLE records (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    run TEXT,
    body TEXT NOT NULL,
    hash TEXT NOT NULL
) STRICT;
CREATE INDEX records_by_run ON records (run, n);

-- Each commit signs its writer's head. The last signature in each stretch of records is kept.
CREATE TABLE checkpoints (
    writer TEXT NOT NULL,
    stretch INTEGER NOT NULL,
    jws TEXT NOT NULL,
    PRIMARY KEY (writer, stretch)
) STRICT, WITHOUT ROWID;

-- What can change about an agent. What it may do is in its link, which is signed.
CREATE TABLE agents (
    id TEXT PRIMARY KEY,
    run TEXT NOT NULL,
    parent TEXT,
    name TEXT UNIQUE,
    credential TEXT NOT NULL UNIQUE,
    key TEXT NOT NULL,
    status TEXT NOT NULL,
    expires INTEGER NOT NULL,
    tainted INTEGER NOT NULL,
    private INTEGER NOT NULL,
    -- How many rows it has in `carried`.
    layers INTEGER NOT NULL,
    -- The record of what last directed it: its spawn, or a message that it opened.
    cause TEXT NOT NULL,
    -- Only version 1 sets this.
    ended INTEGER
) STRICT;
CREATE INDEX agents_by_parent ON agents (parent, status, expires);
CREATE INDEX agents_by_run ON agents (run, id);
CREATE INDEX agents_first ON agents (parent, run) WHERE parent IS NULL;
CREATE INDEX agents_by_key ON agents (key);
CREATE INDEX agents_alive ON agents (expires) WHERE status = 'active';
CREATE INDEX agents_by_ending ON agents (ended) WHERE ended IS NOT NULL;

CREATE TABLE links (
    agent TEXT PRIMARY KEY,
    jws TEXT NOT NULL
) STRICT;

CREATE TABLE budgets (
    run TEXT NOT NULL,
    budget TEXT NOT NULL,
    spent REAL NOT NULL,
    PRIMARY KEY (run, budget)
) STRICT, WITHOUT ROWID;

-- `credential` is a digest. It counts only as `jws` has it, which a root key signed.
CREATE TABLE operators (
    name TEXT PRIMARY KEY,
    credential TEXT NOT NULL UNIQUE,
    jws TEXT NOT NULL,
    revoked INTEGER NOT NULL
) STRICT;

-- How an older MCP client introduced itself, so that any replica can go on with it.
CREATE TABLE sessions (
    agent TEXT NOT NULL,
    id TEXT NOT NULL,
    n INTEGER NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (agent, id)
) STRICT;

-- `offered` is a changed definition that waits for the operator.
CREATE TABLE pins (
    tool TEXT PRIMARY KEY,
    pinned TEXT NOT NULL,
    offered TEXT
) STRICT;

-- What the user said, where the entry role trusts it.
CREATE TABLE turns (
    n INTEGER PRIMARY KEY,
    run TEXT NOT NULL,
    record TEXT NOT NULL,
    text TEXT
) STRICT;
CREATE INDEX turns_by_run ON turns (run);

-- `value` is the digest of a kind and a value. `age` counts up for each agent.
CREATE TABLE vouches (
    agent TEXT NOT NULL,
    value TEXT NOT NULL,
    age INTEGER NOT NULL,
    call TEXT NOT NULL,
    PRIMARY KEY (agent, value)
) STRICT, WITHOUT ROWID;
CREATE INDEX vouches_by_age ON vouches (agent, age);

CREATE TABLE handles (
    id TEXT PRIMARY KEY,
    run TEXT NOT NULL,
    source TEXT NOT NULL,
    tainted INTEGER NOT NULL,
    private INTEGER NOT NULL,
    value TEXT NOT NULL
) STRICT;
CREATE INDEX handles_by_run ON handles (run);

CREATE TABLE holdings (
    agent TEXT NOT NULL,
    handle TEXT NOT NULL,
    PRIMARY KEY (agent, handle)
) STRICT, WITHOUT ROWID;

-- `call` is the digest of the agent, the tool, the arguments and the policy.
CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    run TEXT NOT NULL,
    agent TEXT NOT NULL,
    call TEXT NOT NULL,
    status TEXT NOT NULL,
    expires INTEGER NOT NULL,
    question TEXT NOT NULL
) STRICT;
CREATE INDEX approvals_by_run ON approvals (run, expires);
CREATE INDEX approvals_by_status ON approvals (status, expires);

-- When each run's working data can go. Its records and its agents' rows stay.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    expires INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX runs_by_expiry ON runs (expires);

-- Layers that an agent took on after its token was signed, in order.
CREATE TABLE carried (
    agent TEXT NOT NULL,
    n INTEGER NOT NULL,
    layer TEXT NOT NULL,
    PRIMARY KEY (agent, n)
) STRICT;

CREATE TABLE requests (
    id TEXT PRIMARY KEY,
    run TEXT NOT NULL,
    sender TEXT NOT NULL,
    recipient TEXT NOT NULL,
    task TEXT NOT NULL,
    -- It came with the recipient's spawn, so its reply ends the recipient.
    first INTEGER NOT NULL,
    opened INTEGER NOT NULL,
    reply TEXT
) STRICT;
CREATE INDEX requests_by_run ON requests (run);
CREATE INDEX requests_by_recipient ON requests (recipient) WHERE reply IS NULL;

-- A nonce is kept only while its envelope is fresh.
CREATE TABLE nonces (
    id TEXT PRIMARY KEY,
    expires INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX nonces_by_expiry ON nonces (expires);

CREATE TABLE inbox (
    n INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    recipient TEXT NOT NULL,
    sender TEXT NOT NULL,
    expires INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    envelope TEXT NOT NULL
) STRICT;
CREATE INDEX inbox_by_recipient ON inbox (recipient);
CREATE INDEX inbox_by_sender ON inbox (sender, recipient, expires, bytes);
CREATE INDEX inbox_by_expiry ON inbox (expires);

-- Each value keeps its writer's marks and later layers as they were at the write.
CREATE TABLE memory (
    run TEXT NOT NULL,
    key TEXT NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (run, key)
) STRICT;

-- What the monitor has counted of each agent, while its run lasts.
CREATE TABLE tallies (
    agent TEXT PRIMARY KEY,
    run TEXT NOT NULL,
    role TEXT NOT NULL,
    body TEXT NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX tallies_by_run ON tallies (run, role);

-- The most of each thing that a role was seen to do.
CREATE TABLE baseline (
    role TEXT NOT NULL,
    feature TEXT NOT NULL,
    peak INTEGER NOT NULL,
    PRIMARY KEY (role, feature)
) STRICT, WITHOUT ROWID;

-- `topic` is what its evidence has in common. It is cleared when the alert is acknowledged.
CREATE TABLE alerts (
    id TEXT PRIMARY KEY,
    topic TEXT UNIQUE,
    run TEXT,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX alerts_by_run ON alerts (run, id);
CREATE INDEX alerts_open ON alerts (id) WHERE topic IS NOT NULL;

-- What the webhook has still to be told.
CREATE TABLE outbox (
    id TEXT PRIMARY KEY,
    due INTEGER NOT NULL,
    tries INTEGER NOT NULL,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX outbox_by_due ON outbox (due);

-- Where the chains stood when the records up to `n` were archived, signed by a root key.
CREATE TABLE anchors (
    n INTEGER PRIMARY KEY,
    jws TEXT NOT NULL
) STRICT;

-- The console's login links and sessions, by the digest of their secret.
CREATE TABLE passes (
    digest TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    origin TEXT NOT NULL,
    expires INTEGER NOT NULL
) STRICT;
