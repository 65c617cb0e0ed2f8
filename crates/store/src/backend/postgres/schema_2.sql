-- The tables are explained in SQLite's file of this number. Text is ordered by its bytes in both.

ALTER TABLE handles ADD COLUMN writers TEXT COLLATE "C" NOT NULL DEFAULT '{}';

ALTER TABLE runs ADD COLUMN midway BIGINT NOT NULL DEFAULT 0;

CREATE TABLE writers (
    run TEXT COLLATE "C" NOT NULL,
    place TEXT COLLATE "C" NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    layers BIGINT NOT NULL,
    tainted BIGINT NOT NULL,
    private BIGINT NOT NULL,
    lasting BIGINT NOT NULL,
    record TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (run, place, agent)
);

CREATE TABLE mounted (
    run TEXT COLLATE "C" NOT NULL,
    agent TEXT COLLATE "C" NOT NULL,
    place TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (run, agent, place)
);

CREATE TABLE outlines (
    policy TEXT COLLATE "C" NOT NULL,
    role TEXT COLLATE "C" NOT NULL,
    body TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (policy, role)
);

CREATE TABLE layers (
    digest TEXT COLLATE "C" PRIMARY KEY,
    body TEXT COLLATE "C" NOT NULL
);

ALTER TABLE runs ADD COLUMN end_user TEXT COLLATE "C" NOT NULL DEFAULT '';

CREATE TABLE user_runs (
    run TEXT COLLATE "C" PRIMARY KEY,
    end_user TEXT COLLATE "C" NOT NULL
);
CREATE INDEX user_runs_by_user ON user_runs (end_user, run);

CREATE TABLE charges (
    end_user TEXT COLLATE "C" NOT NULL,
    budget TEXT COLLATE "C" NOT NULL,
    expires BIGINT NOT NULL,
    amount DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (end_user, budget, expires)
);
CREATE INDEX charges_by_expiry ON charges (expires);

ALTER TABLE approvals ADD COLUMN told BIGINT NOT NULL DEFAULT 0;

CREATE TABLE run_secrets (
    run TEXT COLLATE "C" PRIMARY KEY,
    sealed TEXT COLLATE "C" NOT NULL
);

CREATE TABLE facts (
    run TEXT COLLATE "C" NOT NULL,
    fact TEXT COLLATE "C" NOT NULL,
    record TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (run, fact)
);

CREATE TABLE senders (
    agent TEXT COLLATE "C" NOT NULL,
    role TEXT COLLATE "C" NOT NULL,
    sender TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (agent, role, sender)
);

CREATE TABLE answers (
    id TEXT COLLATE "C" PRIMARY KEY,
    run TEXT COLLATE "C" NOT NULL,
    end_user TEXT COLLATE "C" NOT NULL,
    standing BIGINT NOT NULL,
    private BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    body TEXT COLLATE "C" NOT NULL
);
CREATE INDEX answers_by_expiry ON answers (expires);

CREATE TABLE covered (
    digest TEXT COLLATE "C" NOT NULL,
    answer TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (digest, answer)
);
CREATE INDEX covered_by_answer ON covered (answer);

ALTER TABLE agents ADD COLUMN tainted_by TEXT COLLATE "C";
ALTER TABLE agents ADD COLUMN private_by TEXT COLLATE "C";

ALTER TABLE agents ADD COLUMN observed BIGINT NOT NULL DEFAULT 0;

CREATE TABLE tickets (
    digest TEXT COLLATE "C" PRIMARY KEY,
    agent TEXT COLLATE "C" NOT NULL,
    expires BIGINT NOT NULL
);
CREATE INDEX tickets_by_expiry ON tickets (expires);

CREATE TABLE journal (
    run TEXT COLLATE "C" NOT NULL,
    n BIGINT NOT NULL,
    entry TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (run, n)
);

DROP INDEX agents_by_ending;
DROP INDEX inbox_by_expiry;

CREATE TABLE probe (
    id BIGINT PRIMARY KEY,
    filler TEXT COLLATE "C" NOT NULL
);

-- Each transaction that holds a run gives it a new stamp. A process that finds its own last stamp
-- knows that what it has cached of the run still stands.
ALTER TABLE runs ADD COLUMN stamp BIGINT NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN stamp_before BIGINT NOT NULL DEFAULT 0;

-- Writers don't wait for one another to number their rows. A process of version 1 would number its
-- own, and so can record nothing more.
ALTER TABLE records ALTER COLUMN n ADD GENERATED ALWAYS AS IDENTITY;
SELECT setval(pg_get_serial_sequence('records', 'n'), max(n)) FROM records HAVING max(n) > 0;
ALTER TABLE turns ALTER COLUMN n ADD GENERATED ALWAYS AS IDENTITY;
SELECT setval(pg_get_serial_sequence('turns', 'n'), max(n)) FROM turns HAVING max(n) > 0;
ALTER TABLE inbox ALTER COLUMN n ADD GENERATED ALWAYS AS IDENTITY;
SELECT setval(pg_get_serial_sequence('inbox', 'n'), max(n)) FROM inbox HAVING max(n) > 0;

ALTER TABLE passes ADD COLUMN approver TEXT COLLATE "C" NOT NULL DEFAULT '';

ALTER TABLE approvals ADD COLUMN policy TEXT COLLATE "C" NOT NULL DEFAULT '';

CREATE TABLE answered (
    id TEXT COLLATE "C" PRIMARY KEY,
    end_user TEXT COLLATE "C" NOT NULL,
    given TEXT COLLATE "C" NOT NULL,
    used_by TEXT COLLATE "C"
);
CREATE INDEX answered_by_time ON answered (given, id);
CREATE INDEX answered_by_user ON answered (end_user, given, id);
INSERT INTO answered
    SELECT replace(id, '.answer', ''), '', substr(body, strpos(body, '"time":"') + 8, 24), ''
    FROM records WHERE id > 'apr_' AND id < 'aps' AND id LIKE '%.answer';
UPDATE answered SET used_by = NULL WHERE id IN (SELECT id FROM approvals WHERE status = 'approved');

CREATE TABLE search_entries (
    term BIGINT NOT NULL,
    n BIGINT NOT NULL,
    ordinal BIGINT NOT NULL,
    PRIMARY KEY (term, n)
);

CREATE TABLE search_progress (
    id BIGINT PRIMARY KEY,
    n BIGINT NOT NULL
);

ALTER TABLE alerts ADD COLUMN sort_key TEXT COLLATE "C" NOT NULL DEFAULT '';
DROP INDEX alerts_open;
UPDATE alerts SET sort_key = CASE WHEN topic IS NULL THEN 'done ' ELSE 'open ' END || CASE
    WHEN body LIKE '%"stopped":false%' THEN 'not_stopped '
    WHEN id IN (
        SELECT asked.id FROM records AS answer
        JOIN records AS question ON question.id = replace(answer.id, '.answer', '')
        JOIN alerts AS asked ON asked.run = answer.run
        WHERE answer.id > 'apr' AND answer.id < 'aps' AND answer.body LIKE '%"status":"approved"%'
        AND strpos(asked.body,
            substr(question.body, strpos(question.body, '"cause":"') + 9, 26)) > 0
    ) THEN 'approved '
    ELSE 'stopped '
END || coalesce((
    SELECT column1 FROM (VALUES ('escalation'), ('spoofing'), ('laundering'), ('novelty'),
        ('inconsistent'), ('tool_changed')) AS kinds
    WHERE body LIKE '%"kind":"' || column1 || '"%' LIMIT 1
), '') || ' ' || id;
CREATE INDEX alerts_sorted ON alerts (sort_key);
