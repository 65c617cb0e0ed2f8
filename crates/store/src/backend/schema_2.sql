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
