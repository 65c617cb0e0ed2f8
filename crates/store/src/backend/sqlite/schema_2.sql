-- Whose text a handle stands for, as JSON.
ALTER TABLE handles ADD COLUMN writers TEXT NOT NULL DEFAULT '{}';

-- The run joined a conversation whose earlier part the runtime never saw.
ALTER TABLE runs ADD COLUMN midway INTEGER NOT NULL DEFAULT 0;

-- Who wrote each file or other stored thing of a run, as that agent then was. A writer that is
-- `lasting` has the place mounted, and so counts as it is when the place is read.
CREATE TABLE writers (
    run TEXT NOT NULL,
    place TEXT NOT NULL,
    agent TEXT NOT NULL,
    layers INTEGER NOT NULL,
    tainted INTEGER NOT NULL,
    private INTEGER NOT NULL,
    lasting INTEGER NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (run, place, agent)
) STRICT, WITHOUT ROWID;

-- The places that each agent has had mounted, and so may copy from unseen.
CREATE TABLE mounted (
    run TEXT NOT NULL,
    agent TEXT NOT NULL,
    place TEXT NOT NULL,
    PRIMARY KEY (run, agent, place)
) STRICT, WITHOUT ROWID;

-- A role's edges and mounts, in each policy that an agent was spawned under.
CREATE TABLE outlines (
    policy TEXT NOT NULL,
    role TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (policy, role)
) STRICT;

-- The text of each layer that a link names by its digest.
CREATE TABLE layers (
    digest TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

-- Whose request the run is. Empty if the host named nobody.
ALTER TABLE runs ADD COLUMN end_user TEXT NOT NULL DEFAULT '';

-- The same, kept for as long as the run's records are.
CREATE TABLE user_runs (
    run TEXT PRIMARY KEY,
    end_user TEXT NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX user_runs_by_user ON user_runs (end_user, run);

-- What each user has spent of the budgets that count for users, until it leaves its window.
CREATE TABLE charges (
    end_user TEXT NOT NULL,
    budget TEXT NOT NULL,
    expires INTEGER NOT NULL,
    amount REAL NOT NULL,
    PRIMARY KEY (end_user, budget, expires)
) STRICT, WITHOUT ROWID;
CREATE INDEX charges_by_expiry ON charges (expires);

-- In a conversation, the agent has been told that a person refused.
ALTER TABLE approvals ADD COLUMN told INTEGER NOT NULL DEFAULT 0;

-- The secrets that the host gave a run, encrypted.
CREATE TABLE run_secrets (
    run TEXT PRIMARY KEY,
    sealed TEXT NOT NULL
) STRICT;

-- What a run knows of links and picked values. `fact` is a digest, after its kind's letter.
CREATE TABLE facts (
    run TEXT NOT NULL,
    fact TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (run, fact)
) STRICT, WITHOUT ROWID;

-- The agents whose messages each agent has opened.
CREATE TABLE senders (
    agent TEXT NOT NULL,
    role TEXT NOT NULL,
    sender TEXT NOT NULL,
    PRIMARY KEY (agent, role, sender)
) STRICT, WITHOUT ROWID;

-- Remembered answers, by the id of their question. One that is `standing` outlasts its run.
CREATE TABLE answers (
    id TEXT PRIMARY KEY,
    run TEXT NOT NULL,
    end_user TEXT NOT NULL,
    standing INTEGER NOT NULL,
    private INTEGER NOT NULL,
    expires INTEGER NOT NULL,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX answers_by_expiry ON answers (expires);

-- `digest` is of a role and one thing that the answer covers.
CREATE TABLE covered (
    digest TEXT NOT NULL,
    answer TEXT NOT NULL,
    PRIMARY KEY (digest, answer)
) STRICT, WITHOUT ROWID;
CREATE INDEX covered_by_answer ON covered (answer);

-- The record that first gave an agent each mark, unless it started with it.
ALTER TABLE agents ADD COLUMN tainted_by TEXT;
ALTER TABLE agents ADD COLUMN private_by TEXT;

-- For marking the records of its run. No verdict rests on this: those go by the token.
ALTER TABLE agents ADD COLUMN observed INTEGER NOT NULL DEFAULT 0;

-- Which agent a coding client's hook saw make a call, for the gateway that gets that call.
CREATE TABLE tickets (
    digest TEXT PRIMARY KEY,
    agent TEXT NOT NULL,
    expires INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX tickets_by_expiry ON tickets (expires);

-- What a conversation's host must know of it in any process, in order. The host gives it its form.
CREATE TABLE journal (
    run TEXT NOT NULL,
    n INTEGER NOT NULL,
    entry TEXT NOT NULL,
    PRIMARY KEY (run, n)
) STRICT, WITHOUT ROWID;

-- Endings are announced to other processes, and no longer looked for.
DROP INDEX agents_by_ending;

-- Stale messages go by recipient, since other runs' rows are not a job's to change.
DROP INDEX inbox_by_expiry;

-- Written to learn whether the store can be written.
CREATE TABLE probe (
    id INTEGER PRIMARY KEY,
    filler TEXT NOT NULL
) STRICT;

-- The latest things that another process may be waiting for.
CREATE TABLE notices (
    n INTEGER PRIMARY KEY,
    notice TEXT NOT NULL
) STRICT;

-- Who a link or a session is for. Empty if it names nobody.
ALTER TABLE passes ADD COLUMN approver TEXT NOT NULL DEFAULT '';

-- The digest of the policy that asked. Empty if version 1 did.
ALTER TABLE approvals ADD COLUMN policy TEXT NOT NULL DEFAULT '';

-- Each question that was answered, for as long as the answer's record is kept. `used_by` is the
-- call that spent the approval. It is empty where version 1 may have spent it.
CREATE TABLE answered (
    id TEXT PRIMARY KEY,
    end_user TEXT NOT NULL,
    given TEXT NOT NULL,
    used_by TEXT
) STRICT, WITHOUT ROWID;
CREATE INDEX answered_by_time ON answered (given, id);
CREATE INDEX answered_by_user ON answered (end_user, given, id);
INSERT INTO answered
    SELECT replace(id, '.answer', ''), '', substr(body, instr(body, '"time":"') + 8, 24), ''
    FROM records WHERE id > 'apr_' AND id < 'aps' AND id LIKE '%.answer';
UPDATE answered SET used_by = NULL WHERE id IN (SELECT id FROM approvals WHERE status = 'approved');

-- The console's index: the positions of the records that each term finds. `term` is a digest.
-- `ordinal` counts up for each term, so the ends of a range say how many entries it has.
CREATE TABLE search_entries (
    term INTEGER NOT NULL,
    n INTEGER NOT NULL,
    ordinal INTEGER NOT NULL,
    PRIMARY KEY (term, n)
) STRICT, WITHOUT ROWID;

-- Its one row says that the index has every record up to position `n`.
CREATE TABLE search_progress (
    id INTEGER PRIMARY KEY,
    n INTEGER NOT NULL
) STRICT;

-- Whether the alert is open, its outcome, its kind and its id, with spaces between. The alerts that
-- a search wants are then a few ranges of one index.
ALTER TABLE alerts ADD COLUMN sort_key TEXT NOT NULL DEFAULT '';
DROP INDEX alerts_open;
UPDATE alerts SET sort_key = CASE WHEN topic IS NULL THEN 'done ' ELSE 'open ' END || CASE
    WHEN body LIKE '%"stopped":false%' THEN 'not_stopped '
    WHEN id IN (
        SELECT asked.id FROM records AS answer
        JOIN records AS question ON question.id = replace(answer.id, '.answer', '')
        JOIN alerts AS asked ON asked.run = answer.run
        WHERE answer.id > 'apr' AND answer.id < 'aps' AND answer.body LIKE '%"status":"approved"%'
        AND instr(asked.body, substr(question.body, instr(question.body, '"cause":"') + 9, 26)) > 0
    ) THEN 'approved '
    ELSE 'stopped '
END || coalesce((
    SELECT column1 FROM (VALUES ('escalation'), ('spoofing'), ('laundering'), ('novelty'),
        ('inconsistent'), ('tool_changed')) AS kinds
    WHERE body LIKE '%"kind":"' || column1 || '"%' LIMIT 1
), '') || ' ' || id;
CREATE INDEX alerts_sorted ON alerts (sort_key);
