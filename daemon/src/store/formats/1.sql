-- Format 1. It is released: a change requires a migration in the next file.
-- Times are milliseconds since the Unix epoch, and costs are US dollars or NULL for "no price".

CREATE TABLE sessions (
    key          INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT NOT NULL UNIQUE,
    parent       TEXT,
    profile      TEXT NOT NULL,
    cwd          TEXT NOT NULL,
    directories  TEXT NOT NULL,
    title        TEXT,
    options      TEXT NOT NULL,
    label        TEXT NOT NULL,
    owner        TEXT,
    owner_pid    INTEGER,
    listed       INTEGER NOT NULL,
    created      INTEGER NOT NULL,
    updated      INTEGER NOT NULL,
    turns        INTEGER NOT NULL DEFAULT 0,
    messages     INTEGER NOT NULL DEFAULT 0,
    summaries    TEXT NOT NULL DEFAULT '[]',
    history_from INTEGER NOT NULL DEFAULT 0,
    measure      TEXT,
    open_turn    TEXT,
    prompt       INTEGER NOT NULL DEFAULT 0,
    cached       INTEGER NOT NULL DEFAULT 0,
    completion   INTEGER NOT NULL DEFAULT 0,
    reasoning    INTEGER NOT NULL DEFAULT 0,
    cost         REAL
) STRICT;
CREATE INDEX sessions_by_use ON sessions (profile, updated) WHERE listed;
CREATE INDEX sessions_by_cwd ON sessions (profile, cwd, updated) WHERE listed;
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX sessions_by_owner ON sessions (owner) WHERE owner IS NOT NULL;
CREATE INDEX sessions_unused ON sessions (listed, updated) WHERE turns = 0;

CREATE TABLE system_prompts (
    session INTEGER PRIMARY KEY,
    masks   TEXT,
    text    TEXT NOT NULL
) STRICT;

-- The key is the session's key times 2^32, plus the message's number. So a session's messages are
-- contiguous and ordered, and inserting one updates no index.
CREATE TABLE messages (
    key       INTEGER PRIMARY KEY,
    turn      INTEGER NOT NULL,
    at        INTEGER NOT NULL,
    kind      TEXT NOT NULL,
    retracted INTEGER NOT NULL DEFAULT 0,
    masks     TEXT,
    json      TEXT NOT NULL
) STRICT;

-- Turns that have ended, ordered by the time at which they were inserted.
CREATE TABLE turns (
    key           INTEGER PRIMARY KEY,
    session       INTEGER NOT NULL,
    number        INTEGER NOT NULL,
    first_message INTEGER NOT NULL,
    label         TEXT NOT NULL,
    opening       TEXT NOT NULL,
    model         TEXT,
    started       INTEGER NOT NULL,
    ended         INTEGER NOT NULL,
    outcome       TEXT NOT NULL,
    detail        TEXT,
    rolled_back   INTEGER NOT NULL,
    calls         INTEGER NOT NULL,
    prompt        INTEGER NOT NULL,
    cached        INTEGER NOT NULL,
    completion    INTEGER NOT NULL,
    reasoning     INTEGER NOT NULL,
    cost          REAL
) STRICT;
CREATE INDEX turns_by_session ON turns (session);

-- Sums by the quarter of an hour, since midnight in every time zone is on such a boundary.
CREATE TABLE ledger (
    quarter        INTEGER NOT NULL,
    label          TEXT NOT NULL,
    provider       TEXT NOT NULL,
    model          TEXT NOT NULL,
    cwd            TEXT NOT NULL,
    calls          INTEGER NOT NULL,
    unpriced_calls INTEGER NOT NULL,
    prompt         INTEGER NOT NULL,
    cached         INTEGER NOT NULL,
    completion     INTEGER NOT NULL,
    reasoning      INTEGER NOT NULL,
    cost           REAL,
    PRIMARY KEY (quarter, label, provider, model, cwd)
) STRICT, WITHOUT ROWID;

-- Deleted sessions whose messages and turns are still to be erased.
CREATE TABLE deleted (session INTEGER PRIMARY KEY) STRICT;
