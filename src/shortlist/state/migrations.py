"""The SQLite schemas, as one pure function for each format version.

Each function returns the SQL script that upgrades the previous version, and a new file runs them
all. To change a format, append a function: a released function must never change. A script may call
the Python functions that its backend passes to `Database`.
"""


def create_store_v1() -> str:
    """Create the tables for events, catalog changes and metadata."""
    return """
        CREATE TABLE events (
            seq INTEGER PRIMARY KEY, event_id TEXT UNIQUE, user_id TEXT NOT NULL,
            item_id TEXT NOT NULL, timestamp REAL, type TEXT, rating REAL, price REAL,
            quantity REAL, received REAL NOT NULL);
        CREATE INDEX events_by_user ON events (user_id);
        CREATE TABLE catalog (
            item_id TEXT PRIMARY KEY, cells TEXT NOT NULL, revision INTEGER NOT NULL);
        CREATE INDEX catalog_by_revision ON catalog (revision);
        CREATE TABLE facts (name TEXT PRIMARY KEY, value NOT NULL)"""


def migrate_store_to_v2() -> str:
    """Add deletion tables, change times and the `is_ignored` flag, and normalize all ids.

    An event id stays unnormalized if its normalized form is already in use, so that no event is
    lost. Catalog changes whose item ids normalize to the same id are merged, and the later change
    takes precedence.
    """
    return """
        ALTER TABLE events ADD is_ignored INTEGER NOT NULL DEFAULT 0;
        DROP INDEX events_by_user;
        CREATE INDEX events_by_user ON events (user_id, is_ignored);
        ALTER TABLE catalog ADD change_times TEXT NOT NULL DEFAULT '{}';
        CREATE TABLE pending_deletions (user_id TEXT PRIMARY KEY) WITHOUT ROWID;
        CREATE TABLE tombstones (digest BLOB PRIMARY KEY, deleted_at REAL NOT NULL) WITHOUT ROWID;
        CREATE TABLE erased_indexes (
            revision INTEGER, key TEXT, user_idx INTEGER, PRIMARY KEY (revision, key, user_idx));
        UPDATE events SET is_ignored = 1 WHERE is_ignored_event(type, quantity);
        UPDATE events SET user_id = normalize_id(user_id), item_id = normalize_id(item_id)
            WHERE user_id != normalize_id(user_id) OR item_id != normalize_id(item_id);
        UPDATE OR IGNORE events SET event_id = normalize_id(event_id)
            WHERE event_id != normalize_id(coalesce(event_id, ''));
        CREATE TEMP TABLE unnormalized_rows AS
        SELECT * FROM catalog WHERE normalize_id(item_id) IN (
            SELECT normalize_id(item_id) FROM catalog WHERE item_id != normalize_id(item_id));
        DELETE FROM catalog WHERE item_id IN (SELECT item_id FROM unnormalized_rows);
        INSERT INTO catalog (item_id, cells, revision)
            SELECT normalize_id(item_id), cells, revision FROM unnormalized_rows ORDER BY revision
            ON CONFLICT DO UPDATE
            SET cells = json_patch(cells, excluded.cells), revision = excluded.revision;
        DROP TABLE unnormalized_rows"""


def create_exposure_log_v1() -> str:
    """Create the tables for experiment plans, JSON and Parquet chunks, and deleted users.

    These are `tests`, `fresh`, `packed` and `erased`, respectively.
    """
    return """
        CREATE TABLE tests (name TEXT PRIMARY KEY, plan TEXT NOT NULL);
        CREATE TABLE fresh (test TEXT NOT NULL, lists BLOB NOT NULL);
        CREATE TABLE packed (seq INTEGER PRIMARY KEY, test TEXT NOT NULL, lists BLOB NOT NULL);
        CREATE INDEX packed_by_test ON packed (test);
        CREATE TABLE erased (time REAL NOT NULL, checksum INTEGER NOT NULL);
        CREATE INDEX erased_by_time ON erased (time)"""


def migrate_exposure_log_to_v2() -> str:
    """Replace the CRC32 of each deleted user id with the last deletion time; normalize all ids."""
    return """
        DROP TABLE erased;
        CREATE TABLE last_deletion (id INTEGER PRIMARY KEY, time REAL NOT NULL);
        INSERT INTO packed SELECT NULL, test, convert_json_chunk(CAST(group_concat(lists) AS BLOB))
            FROM fresh GROUP BY test;
        DELETE FROM fresh;
        UPDATE packed SET lists = normalize_chunk_ids(lists)"""


STORE_MIGRATIONS = (create_store_v1, migrate_store_to_v2)
EXPOSURE_LOG_MIGRATIONS = (create_exposure_log_v1, migrate_exposure_log_to_v2)
