\echo Use "CREATE EXTENSION repl" to load this file. \quit

SET LOCAL search_path = pg_catalog, pg_temp;

-- Whoever owns the schema can replace what is in it.
DO $$
BEGIN
    IF NOT (SELECT r.rolsuper FROM pg_namespace n JOIN pg_roles r ON r.oid = n.nspowner
            WHERE n.nspname = 'repl') THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'schema "repl" is not owned by a superuser',
            HINT = 'Rename or drop the schema, then create the extension again.';
    END IF;
END
$$;

--
-- Site
--

-- Names this database's run of transaction IDs.  It is not dumped, so a
-- restored database starts another, with a higher number.
CREATE TABLE repl.history_data (id bigint PRIMARY KEY);
INSERT INTO repl.history_data
VALUES (((extract(epoch FROM clock_timestamp()) * 1000)::bigint << 19)
        + ('x' || left(gen_random_uuid()::text, 5))::bit(19)::bigint);

-- Empty until the site is given a name.
CREATE TABLE repl.site_data (
    single bool PRIMARY KEY DEFAULT true CHECK (single),
    name text NOT NULL
);

CREATE FUNCTION repl.site_name() RETURNS text
    STABLE LANGUAGE C AS 'MODULE_PATHNAME', 'repl_site_name';
CREATE FUNCTION repl.incarnation() RETURNS text
    STABLE LANGUAGE C AS 'MODULE_PATHNAME', 'repl_incarnation';
CREATE FUNCTION repl.set_site_name(name text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_set_site_name';
CREATE FUNCTION repl.grant_access(role regrole, level text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_grant_access';
CREATE FUNCTION repl.revoke_access(role regrole) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_revoke_access';

-- Whether monitoring views show the caller an object with this owner.
CREATE FUNCTION repl.may_monitor(owner oid) RETURNS bool
    STABLE STRICT LANGUAGE C AS 'MODULE_PATHNAME', 'repl_may_monitor';

--
-- Links
--

CREATE FUNCTION repl.wrapper_handler() RETURNS fdw_handler
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_wrapper_handler';
CREATE FUNCTION repl.validate_options(options text[], catalog oid) RETURNS void
    STRICT LANGUAGE C AS 'MODULE_PATHNAME', 'repl_validate_options';
CREATE FOREIGN DATA WRAPPER repl HANDLER repl.wrapper_handler VALIDATOR repl.validate_options;

CREATE FUNCTION repl.create_link(name text, conninfo text, public bool = false) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_create_link';
CREATE FUNCTION repl.alter_link(name text, conninfo text = NULL, public bool = NULL) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_alter_link';
CREATE FUNCTION repl.drop_link(name text, cascade bool = false) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_drop_link';
CREATE FUNCTION repl.close_link(name text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_close_link';
CREATE FUNCTION repl.set_link_user(link text, remote_user text, password text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_set_link_user';
CREATE FUNCTION repl.query(link text, sql text) RETURNS SETOF record
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_query';
CREATE FUNCTION repl.query(link text, sql text, VARIADIC params "any") RETURNS SETOF record
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_query';
CREATE FUNCTION repl.exec(link text, sql text) RETURNS bigint
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_exec';
CREATE FUNCTION repl.exec(link text, sql text, VARIADIC params "any") RETURNS bigint
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_exec';
CREATE FUNCTION repl.link_is_open(server oid) RETURNS bool
    STRICT LANGUAGE C AS 'MODULE_PATHNAME', 'repl_link_is_open';

CREATE VIEW repl.links WITH (security_barrier) AS
SELECT s.srvname::text AS link,
       s.srvowner::regrole AS owner,
       has_server_privilege('public', s.oid, 'USAGE') AS public,
       (SELECT string_agg(option_name || '=' ||
                          CASE WHEN option_value ~ '^[^\s''\\]+$' THEN option_value
                               ELSE '''' || regexp_replace(option_value, '[''\\]', '\\\&', 'g') || ''''
                          END, ' ')
        FROM pg_options_to_table(s.srvoptions)) AS conninfo,
       EXISTS (SELECT FROM pg_user_mapping m WHERE m.umserver = s.oid AND m.umuser = 0) AS fixed_user,
       (SELECT o.option_value
        FROM pg_user_mapping m, pg_options_to_table(m.umoptions) o
        WHERE m.umserver = s.oid AND o.option_name = 'user'
          AND (m.umuser = 0 OR pg_get_userbyid(m.umuser) = current_user)
        ORDER BY m.umuser DESC LIMIT 1) AS remote_user,
       repl.link_is_open(s.oid) AS is_open
FROM pg_foreign_server s JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw
WHERE w.fdwname = 'repl'
  AND (repl.may_monitor(s.srvowner) OR has_server_privilege(s.oid, 'USAGE'));

--
-- Synonyms
--

CREATE FUNCTION repl.create_synonym(name text, target text) RETURNS regclass
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_create_synonym';
CREATE FUNCTION repl.refresh_synonym(name text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_refresh_synonym';
CREATE FUNCTION repl.drop_synonym(name text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_drop_synonym';
CREATE FUNCTION repl.execute(sql text) RETURNS bigint
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_execute';

-- As a column's default, it stands for the remote one.
CREATE FUNCTION repl.remote_default(type anyelement) RETURNS anyelement
    STABLE PARALLEL SAFE LANGUAGE C AS 'MODULE_PATHNAME', 'repl_remote_default';

-- A target is quoted and qualified.
CREATE VIEW repl.synonym_data (kind, oid, namespace, name, owner, target, link) AS
SELECT 'table', c.oid, c.relnamespace, c.relname::text, c.relowner,
       format('%I.%I', coalesce(o.schema, n.nspname), coalesce(o.name, c.relname)), s.srvname::text
FROM pg_foreign_table t
     JOIN pg_class c ON c.oid = t.ftrelid
     JOIN pg_namespace n ON n.oid = c.relnamespace
     JOIN pg_foreign_server s ON s.oid = t.ftserver
     JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw AND w.fdwname = 'repl',
     LATERAL (SELECT min(option_value) FILTER (WHERE option_name = 'schema_name'),
                     min(option_value) FILTER (WHERE option_name = 'table_name')
              FROM pg_options_to_table(t.ftoptions)) o (schema, name)
UNION ALL
SELECT 'table', c.oid, c.relnamespace, c.relname, c.relowner,
       (SELECT min(format('%s.%I', t.relnamespace::regnamespace, t.relname))
        FROM pg_rewrite r JOIN pg_depend p ON p.classid = r.tableoid AND p.objid = r.oid
             JOIN pg_class t ON p.refclassid = t.tableoid AND t.oid = p.refobjid AND t.oid <> c.oid
        WHERE r.ev_class = c.oid),
       NULL
FROM pg_class c
WHERE c.relkind = 'v' AND obj_description(c.oid, 'pg_class') LIKE 'synonym for %'
UNION ALL
SELECT 'routine', p.oid, p.pronamespace, p.proname, p.proowner, m[1], (parse_ident(m[2]))[1]
FROM pg_description d JOIN pg_proc p ON d.classoid = p.tableoid AND d.objoid = p.oid,
     regexp_match(d.description, '^synonym for ((?:[^"@]|"[^"]*")+)(?:@([a-z_][a-z0-9_]*|(?:"[^"]+")+))?$') m
WHERE d.description LIKE 'synonym for %' AND m IS NOT NULL;

CREATE VIEW repl.synonyms AS
SELECT DISTINCT CASE kind WHEN 'table' THEN oid::regclass::text
                     ELSE substring(oid::regprocedure::text FROM '^(?:[^"(]|"[^"]*")+') END AS synonym,
       kind, target, link, owner::regrole
FROM repl.synonym_data;

--
-- Two-phase commit
--

-- Where this site may have left transactions prepared.  See decision.c for these two, which are
-- written by column number and not dumped.
CREATE TABLE repl.partner_data (
    link text NOT NULL,
    role oid NOT NULL,
    address text NOT NULL,
    incarnation text NOT NULL,
    since timestamptz NOT NULL
);
ALTER TABLE repl.partner_data REPLICA IDENTITY FULL;

-- The prepared transactions that are to commit.
CREATE TABLE repl.decision_data (
    LIKE repl.partner_data,
    gid text PRIMARY KEY,
    error text
);

CREATE VIEW repl.prepared_data AS
SELECT gid, substring(gid FROM '^(?:[^:]*:){4}(.*)$') AS coordinator, r.oid AS role, prepared,
       transaction
FROM pg_prepared_xacts LEFT JOIN pg_roles r ON rolname = owner
WHERE database = current_database() AND gid LIKE 'repl:%';

CREATE FUNCTION repl.resolve_in_doubt(gid text, commit bool) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_resolve_in_doubt';

CREATE VIEW repl.in_doubt_transactions WITH (security_barrier) AS
SELECT gid, coordinator, link, decision, role::regrole AS owner, since, error
FROM (SELECT gid, repl.site_name() AS coordinator, link, 'commit' AS decision, role, since, error
      FROM repl.decision_data WHERE error IS NOT NULL AND incarnation = repl.incarnation()
      UNION ALL
      SELECT gid, coordinator, NULL, NULL, role, prepared, NULL FROM repl.prepared_data) t
WHERE repl.may_monitor(role)
   OR has_function_privilege('repl.resolve_in_doubt(text, bool)'::regprocedure, 'EXECUTE');

--
-- Logs
--

-- Log N is stored in the tables log_N_0 and log_N_1, of this type.
CREATE TYPE repl.log_row AS (
    xid xid8,           -- the top-level transaction
    history bigint,     -- the history that xid belongs to
    lsn pg_lsn,         -- orders transactions that touched the same row
    part int,           -- orders the log rows of one transaction
    changes int,
    delivered smallint, -- of a queue's closing row: a bit for the slot of each master that has it
    kind "char",        -- a LogRowKind
    data bytea
);

-- Writers read log_data, reader_log_data and commit_data by column number.
CREATE TABLE repl.log_data (
    id serial PRIMARY KEY,
    master regclass UNIQUE,         -- null for a queue of deferred transactions
    active_segment int NOT NULL DEFAULT 0,
    created timestamptz NOT NULL DEFAULT now(),
    synchronous int NOT NULL DEFAULT 0  -- a bit for the slot of each master that writers deliver to
);

-- A reader has a row for each version of its query that it may yet come back
-- with.  Readers and positions belong to one history and are not dumped.
CREATE TABLE repl.reader_data (
    id serial PRIMARY KEY,
    name text NOT NULL,
    owner oid NOT NULL,
    site text NOT NULL,
    label text NOT NULL,
    signature text NOT NULL,
    replaces int
);
CREATE INDEX ON repl.reader_data (name);

CREATE TABLE repl.reader_log_data (
    reader int,
    log int,
    wanted int[] NOT NULL,
    pinned int[] NOT NULL,
    at_commit bool NOT NULL,
    PRIMARY KEY (log, reader)
);
CREATE INDEX ON repl.reader_log_data (reader);

-- The views that a log's writers refresh as they commit.
CREATE TABLE repl.commit_data (
    log int,
    mview regclass,
    history bigint NOT NULL,        -- in which it subscribed, or was first refreshed
    PRIMARY KEY (log, mview)
);
CREATE INDEX ON repl.commit_data (mview);

-- The positions handed out and not yet superseded by a confirmed one.
CREATE TABLE repl.position_data (
    token uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    reader int NOT NULL,
    number bigserial,
    next_xid xid8 NOT NULL,
    running xid8[] NOT NULL,
    own_xid xid8 NOT NULL,
    own_parts int NOT NULL,
    issued timestamptz NOT NULL DEFAULT clock_timestamp(),
    memo bytea
);
CREATE INDEX ON repl.position_data (reader, number);
CREATE INDEX ON repl.position_data (number);

-- The groups that a reader's aggregates have as of its latest position.
CREATE TABLE repl.total_data (
    reader int NOT NULL,
    op int NOT NULL,
    hash bigint NOT NULL,
    image bytea NOT NULL
) WITH (fillfactor = 80);
CREATE INDEX total_data_key ON repl.total_data (reader, op, hash);
-- Or it could not be changed under a publication FOR ALL TABLES.
ALTER TABLE repl.total_data REPLICA IDENTITY FULL;

CREATE FUNCTION repl.capture() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_capture';
CREATE FUNCTION repl.create_log(tbl regclass) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_create_log';
CREATE FUNCTION repl.drop_log(tbl regclass) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_drop_log';
CREATE FUNCTION repl.purge_log(tbl regclass = NULL) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_purge_log';
CREATE FUNCTION repl.drop_log_reader(reader text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_drop_log_reader';
CREATE FUNCTION repl.confirm(readers text[], positions uuid[]) RETURNS void
    STRICT LANGUAGE C AS 'MODULE_PATHNAME', 'repl_confirm';
CREATE FUNCTION repl.wait_for_changes(positions uuid[], milliseconds int) RETURNS SETOF uuid
    STRICT LANGUAGE C AS 'MODULE_PATHNAME', 'repl_wait_for_changes';
CREATE FUNCTION repl.pending_changes(log int, reader int) RETURNS bigint
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_pending_changes';

CREATE VIEW repl.logs WITH (security_barrier) AS
SELECT l.master,
       c.relowner::regrole AS owner,
       (SELECT count(DISTINCT r.name)
        FROM repl.reader_log_data n JOIN repl.reader_data r ON r.id = n.reader
        WHERE n.log = l.id) AS readers,
       repl.pending_changes(l.id, NULL) AS pending_changes,
       (SELECT sum(pg_total_relation_size(to_regclass(format('repl.log_%s_%s', l.id, segment))))::bigint
        FROM generate_series(0, 1) segment) AS bytes,
       l.created
FROM repl.log_data l JOIN pg_class c ON c.oid = l.master
WHERE repl.may_monitor(c.relowner);

CREATE VIEW repl.log_readers WITH (security_barrier) AS
SELECT r.name AS reader,
       l.master,
       r.site,
       r.label AS mview,
       r.owner::regrole AS owner,
       (SELECT min(p.issued) FROM repl.position_data p WHERE p.reader = r.id) AS read_up_to,
       repl.pending_changes(l.id, r.id) AS pending_changes
FROM repl.reader_data r
     JOIN repl.reader_log_data n ON n.reader = r.id
     JOIN repl.log_data l ON l.id = n.log
     JOIN pg_class c ON c.oid = l.master
WHERE repl.may_monitor(r.owner) OR repl.may_monitor(c.relowner)
   OR has_function_privilege('repl.drop_log_reader(text)'::regprocedure, 'EXECUTE');

--
-- The row writer
--

-- The expression that indexes a table without a key.
CREATE FUNCTION repl.row_hash(VARIADIC columns "any") RETURNS bigint
    IMMUTABLE PARALLEL SAFE LANGUAGE C AS 'MODULE_PATHNAME', 'repl_row_hash';

--
-- Deltas
--

CREATE FUNCTION repl.count_scale(counts bigint[], number numeric) RETURNS bigint[]
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE C AS 'MODULE_PATHNAME', 'repl_count_scale';
CREATE FUNCTION repl.add_scale_counts(counts bigint[], more bigint[]) RETURNS bigint[]
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE C AS 'MODULE_PATHNAME', 'repl_add_scale_counts';
CREATE AGGREGATE repl.scale_counts(numeric) (
    SFUNC = repl.count_scale, COMBINEFUNC = repl.add_scale_counts,
    STYPE = bigint[], INITCOND = '{}', PARALLEL = SAFE);

-- For a column that its group's key determines.
CREATE FUNCTION repl.first_of(first anyelement, second anyelement) RETURNS anyelement
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE sql AS 'SELECT $1';
CREATE AGGREGATE repl.any_value(anyelement) (
    SFUNC = repl.first_of, STYPE = anyelement, PARALLEL = SAFE);

--
-- Jobs
--

CREATE TABLE repl.job_data (
    job bigserial PRIMARY KEY,
    name text,
    owner regrole NOT NULL,
    kind "char" NOT NULL,           -- a JobKind
    what text NOT NULL,
    schedule text,
    search_path text NOT NULL,
    time_zone text NOT NULL,
    next_date timestamptz NOT NULL,
    planned timestamptz NOT NULL,   -- what next_date would be but for failures
    anchor timestamptz NOT NULL,    -- an interval counts from here
    broken bool NOT NULL DEFAULT false,
    failures int NOT NULL DEFAULT 0,
    strikes int NOT NULL DEFAULT 0, -- the failures that count towards breaking
    runs bigint NOT NULL DEFAULT 0,
    last_date timestamptz,
    last_sqlstate text,
    last_error text,
    -- Whose workers run it: its owner's, or one of the two queues in queue.h.  A
    -- continuous job that is failing must not keep the others' one worker waiting.
    queue oid GENERATED ALWAYS AS
        (CASE WHEN kind = 'u' THEN owner::oid WHEN kind = 'm' OR failures > 0 THEN 0::oid
              ELSE 1::oid END) STORED
);
CREATE INDEX ON repl.job_data (queue, next_date) WHERE NOT broken;

-- A ring for each repeating job, and ring 0 for all the others.
CREATE TABLE repl.job_run_data (
    ring bigint,
    slot int,
    job bigint NOT NULL,
    name text,
    owner regrole NOT NULL,
    scheduled timestamptz NOT NULL,
    started timestamptz NOT NULL,
    finished timestamptz NOT NULL,
    sqlstate text,
    error text,
    PRIMARY KEY (ring, slot)
);
CREATE SEQUENCE repl.job_run_seq;

-- As a trigger, it also hears of the jobs that a restore brings.
CREATE FUNCTION repl.announce_job() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_announce_job';
CREATE TRIGGER announce AFTER INSERT OR UPDATE ON repl.job_data
    FOR EACH ROW EXECUTE FUNCTION repl.announce_job();
ALTER TABLE repl.job_data ENABLE ALWAYS TRIGGER announce;

CREATE FUNCTION repl.submit_job(
    what text, next_date timestamptz = now(), schedule text = NULL, name text = NULL)
    RETURNS bigint LANGUAGE C AS 'MODULE_PATHNAME', 'repl_submit_job';
CREATE FUNCTION repl.alter_job(
    job bigint, what text = NULL, next_date timestamptz = NULL, schedule text = NULL,
    broken bool = NULL) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_alter_job';
CREATE FUNCTION repl.remove_job(job bigint) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_remove_job';
CREATE FUNCTION repl.run_job(job bigint) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_run_job';
CREATE FUNCTION repl.cancel_job(job bigint) RETURNS bool
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_cancel_job';
CREATE FUNCTION repl.next_run(schedule text, after timestamptz = now()) RETURNS timestamptz
    STRICT LANGUAGE C AS 'MODULE_PATHNAME', 'repl_next_run';
CREATE FUNCTION repl.scheduler_state() RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_scheduler_state';

-- Whoever runs a job holds this lock.
CREATE VIEW repl.job_lock_data AS
SELECT (classid::bigint << 32) + objid::bigint AS job, pid
FROM pg_locks
WHERE locktype = 'advisory' AND objsubid = 29797 AND granted
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database());

CREATE VIEW repl.jobs WITH (security_barrier) AS
SELECT j.job, j.name, j.owner, j.what, j.schedule, j.time_zone, j.next_date, j.last_date,
       j.failures, j.broken, l.pid IS NOT NULL AS running, l.pid, j.last_sqlstate, j.last_error
FROM repl.job_data j LEFT JOIN repl.job_lock_data l USING (job)
WHERE repl.may_monitor(j.owner);

CREATE VIEW repl.job_runs WITH (security_barrier) AS
SELECT job, name, owner, scheduled, started, finished - started AS duration,
       sqlstate IS NULL AS succeeded, sqlstate, error
FROM repl.job_run_data
WHERE repl.may_monitor(owner);

--
-- Deferred transactions
--

-- A destination as the reader of a queue.  Writers read this by column number.
CREATE TABLE repl.feed_data (
    log int,
    destination text,
    history bigint NOT NULL,        -- these five are a position, as in position_data
    next_xid xid8 NOT NULL,
    running xid8[] NOT NULL,
    own_xid xid8 NOT NULL,
    own_parts int NOT NULL,
    channel text NOT NULL,
    progress bytea NOT NULL,
    incarnations text[] NOT NULL,
    site text,                      -- see Feed
    PRIMARY KEY (log, destination)
);
CREATE INDEX ON repl.feed_data (destination);

-- A site may have more of such a queue than it has confirmed.  See restart.c.
CREATE TABLE repl.attempt_data (log int NOT NULL, site text NOT NULL);
ALTER TABLE repl.attempt_data REPLICA IDENTITY FULL;

CREATE TABLE repl.destination_data (
    link text PRIMARY KEY,
    enabled bool NOT NULL DEFAULT true,
    job bigint,
    last_push timestamptz,
    last_error text,
    waiting_for text
);

-- How far this site has got in other sites' queues.
CREATE TABLE repl.inbound_data (
    channel text,
    origin text,
    incarnation text,
    progress bytea NOT NULL,
    halted bigint NOT NULL,
    versions_purged timestamptz,
    PRIMARY KEY (channel, origin)
);

CREATE TABLE repl.error_data (
    id bigserial PRIMARY KEY,
    origin text NOT NULL,
    history bigint NOT NULL,
    xid xid8 NOT NULL,
    receiver regrole NOT NULL,
    search_path text NOT NULL,
    parked timestamptz NOT NULL DEFAULT clock_timestamp(),
    calls bigint NOT NULL DEFAULT 0,
    members int[] NOT NULL DEFAULT '{}',
    has_calls bool NOT NULL DEFAULT false,
    attempts int NOT NULL DEFAULT 0,
    sqlstate text,
    error text,
    detail text,
    conflict text,
    call_number bigint,
    culprit bytea,                  -- that call's record
    current_row bytea               -- the row that it met, as the record of an insertion
);

CREATE TABLE repl.error_piece_data (
    error bigint,
    number int,
    earlier_calls bigint NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (error, number)
);
ALTER TABLE repl.error_piece_data ALTER data SET STORAGE EXTERNAL;

-- The updatable views whose edits a parked transaction holds.
CREATE TABLE repl.error_view_data (view uuid, error bigint, PRIMARY KEY (view, error));
CREATE INDEX ON repl.error_view_data (error);

-- The conflicts that one batch has resolved.
CREATE TABLE repl.conflict_data (
    resolved timestamptz NOT NULL,
    origin text NOT NULL,
    receiver regrole NOT NULL,
    data bytea NOT NULL
);
CREATE INDEX ON repl.conflict_data (resolved);
ALTER TABLE repl.conflict_data ALTER data SET STORAGE EXTERNAL, REPLICA IDENTITY FULL;

CREATE FUNCTION repl.defer_call(destinations text, function text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_defer_call';
CREATE FUNCTION repl.defer_call(destinations text, function text, VARIADIC args "any")
    RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_defer_call';
CREATE FUNCTION repl.push(
    destination text = NULL, max_transactions bigint = NULL, stop_on_error bool = false,
    parallelism int = NULL)
    RETURNS TABLE (destination text, transactions bigint, errors bigint)
    ROWS 1 LANGUAGE C AS 'MODULE_PATHNAME', 'repl_push';
CREATE FUNCTION repl.schedule_push(destination text, schedule text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_schedule_push';
CREATE FUNCTION repl.set_push_enabled(destination text, enabled bool) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_set_push_enabled';
CREATE FUNCTION repl.restart_push(destination text, discard bool = false) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_restart_push';
CREATE FUNCTION repl.scheduled_push(job bigint) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_scheduled_push';
CREATE FUNCTION repl.purge() RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_purge';
CREATE FUNCTION repl.claim_site() RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_claim_site';
CREATE FUNCTION repl.retry_error(id bigint = NULL) RETURNS bigint
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_retry_error';
CREATE FUNCTION repl.delete_error(id bigint) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_delete_error';
CREATE FUNCTION repl.purge_conflicts(before timestamptz = now()) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_purge_conflicts';

-- What a push calls at its destination.
CREATE PROCEDURE repl.receive(INOUT data bytea)
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_receive';

-- These leave out the values that the caller may not read.
CREATE FUNCTION repl.queue_size(destination text)
    RETURNS TABLE (transactions bigint, bytes bigint, oldest timestamptz)
    STRICT ROWS 1 LANGUAGE C AS 'MODULE_PATHNAME', 'repl_queue_size';
CREATE FUNCTION repl.queued_transactions(destination text)
    RETURNS TABLE (transaction xid8, delivery_order bigint, queued timestamptz, calls bigint)
    STRICT LANGUAGE C AS 'MODULE_PATHNAME', 'repl_queued_transactions';
CREATE FUNCTION repl.queued_calls(destination text)
    RETURNS TABLE (transaction xid8, delivery_order bigint, call_number bigint, operation text, object text,
                   old_row jsonb, new_row jsonb, arguments jsonb)
    STRICT LANGUAGE C AS 'MODULE_PATHNAME', 'repl_queued_calls';
CREATE FUNCTION repl.describe_records(data bytea, with_arguments bool)
    RETURNS TABLE (call_number bigint, operation text, object text,
                   old_row jsonb, new_row jsonb, arguments jsonb)
    STRICT ROWS 1 LANGUAGE C AS 'MODULE_PATHNAME', 'repl_describe_records';
CREATE FUNCTION repl.describe_conflicts(data bytea, of_all_tables bool)
    RETURNS TABLE (origin_transaction xid8, tbl regclass, conflict text, method text, key jsonb,
                   old_row jsonb, new_row jsonb, current_row jsonb, kept_row jsonb,
                   losing_row jsonb)
    STRICT ROWS 10 LANGUAGE C AS 'MODULE_PATHNAME', 'repl_describe_conflicts';

--
-- Materialized views
--

CREATE TABLE repl.group_data (
    id serial PRIMARY KEY,
    name text NOT NULL UNIQUE,
    owner regrole NOT NULL,
    job bigint
);

-- The query of local view N is kept as the view repl.query_N.
CREATE TABLE repl.mview_data (
    id serial PRIMARY KEY,
    mview regclass NOT NULL UNIQUE,
    method text NOT NULL,
    prebuilt bool NOT NULL,
    on_commit bool NOT NULL DEFAULT false,
    query text,                     -- as it was written
    link text,
    remote_query text,              -- without @link
    search_path text,
    time_zone text,
    date_style text,
    query_columns text[],
    table_columns text[],           -- where each of query_columns is stored
    key_index text,                 -- the index that we made, if any
    position uuid,
    reads_as name,                  -- the role that got the position
    row_count bigint,               -- after the last refresh
    history bigint,                 -- in which that was
    refresh_group int,
    job bigint,
    refreshes bigint NOT NULL DEFAULT 0,
    last_refresh timestamptz,
    last_method text,
    complete_seconds float8,        -- that the last complete refresh took
    has_parts bool NOT NULL DEFAULT false,
    part_of int,                    -- see parts.c
    updatable bool NOT NULL DEFAULT false,
    binding text[]                  -- see binding.h
);
CREATE INDEX ON repl.mview_data (part_of) WHERE part_of IS NOT NULL;
CREATE INDEX ON repl.mview_data (refresh_group);
CREATE INDEX ON repl.mview_data (job);

-- See Updatable.  Purging reads this by column number, as it does feed_data.
CREATE TABLE repl.updatable_data (
    log int,
    mview int UNIQUE,
    history bigint NOT NULL,        -- these five are a position, as in position_data
    next_xid xid8 NOT NULL,
    running xid8[] NOT NULL,
    own_xid xid8 NOT NULL,
    own_parts int NOT NULL,
    id uuid NOT NULL UNIQUE,
    master jsonb NOT NULL,          -- its table, as editable.c describes it
    key_fields int[] NOT NULL,      -- of table_columns, from 0
    contested bytea,                -- keys whose rows were being edited as they were to be refreshed
    refused bigint NOT NULL DEFAULT 0,
    last_refusal bigint NOT NULL DEFAULT 0,
    last_error text,
    refusals jsonb,                 -- the same by the views concerned, for the tiers below
    PRIMARY KEY (log, mview)
);

-- Other sites' views that are updatable or come from a template.
CREATE TABLE repl.branch_data (
    reader text,
    owner regrole,
    site text NOT NULL,
    member int NOT NULL,            -- that takes its edits, or 0
    template text,
    last_sync timestamptz NOT NULL,
    PRIMARY KEY (reader, owner)
) WITH (fillfactor = 70);
CREATE INDEX ON repl.branch_data (member);

-- A ring of each view's latest refreshes.
CREATE TABLE repl.refresh_data (
    mview int,
    slot int,
    started timestamptz NOT NULL,
    duration interval NOT NULL,
    method text NOT NULL,
    inserted bigint NOT NULL,
    updated bigint NOT NULL,
    deleted bigint NOT NULL,
    reason text,
    PRIMARY KEY (mview, slot)
);

-- Ties a stored query to the extension, and keeps it from being run.
CREATE FUNCTION repl.stored_query() RETURNS bool STABLE LANGUAGE sql RETURN false;

CREATE FUNCTION repl.refuse_write() RETURNS trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_refuse_write';
CREATE FUNCTION repl.create_mview(
    name text, query text, method text = 'force', on_commit bool = false,
    build text = 'immediate', schedule text = NULL, updatable bool = false,
    rewrite bool = false, next_date timestamptz = NULL, tablespace text = NULL,
    storage text = NULL) RETURNS regclass
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_create_mview';
CREATE FUNCTION repl.alter_mview(
    name text, method text = NULL, on_commit bool = NULL, schedule text = NULL,
    rewrite bool = NULL, query text = NULL, consider_fresh bool = NULL) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_alter_mview';
CREATE FUNCTION repl.drop_mview(name text, preserve_table bool = false) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_drop_mview';
CREATE FUNCTION repl.refresh(
    mviews text = NULL, method text = NULL, atomic bool = true, nested bool = false)
    RETURNS TABLE (mview regclass, method text, inserted bigint, updated bigint,
                   deleted bigint, duration interval, reason text, refused bigint)
    ROWS 1 LANGUAGE C AS 'MODULE_PATHNAME', 'repl_refresh';
CREATE FUNCTION repl.explain_mview(mview_or_query text)
    RETURNS TABLE (capability text, possible bool, detail text)
    ROWS 5 LANGUAGE C AS 'MODULE_PATHNAME', 'repl_explain_mview';
CREATE FUNCTION repl.compare(tbl regclass, link text = NULL)
    RETURNS TABLE (difference text, key jsonb, here jsonb, there jsonb)
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_compare';
CREATE FUNCTION repl.repair(tbl regclass, link text = NULL) RETURNS bigint
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_repair';
CREATE FUNCTION repl.staleness(mview regclass) RETURNS text
    STRICT LANGUAGE C AS 'MODULE_PATHNAME', 'repl_staleness';
CREATE FUNCTION repl.refresh_dependent(
    tables text, method text = NULL, atomic bool = true, nested bool = false)
    RETURNS TABLE (mview regclass, method text, inserted bigint, updated bigint,
                   deleted bigint, duration interval, reason text, refused bigint)
    ROWS 1 LANGUAGE C AS 'MODULE_PATHNAME', 'repl_refresh_dependent';
CREATE FUNCTION repl.create_refresh_group(
    name text, mviews text = NULL, schedule text = NULL) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_create_refresh_group';
CREATE FUNCTION repl.add_to_refresh_group(name text, mviews text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_add_to_refresh_group';
CREATE FUNCTION repl.remove_from_refresh_group(name text, mviews text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_remove_from_refresh_group';
CREATE FUNCTION repl.alter_refresh_group(name text, schedule text = NULL) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_alter_refresh_group';
CREATE FUNCTION repl.drop_refresh_group(name text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_drop_refresh_group';
CREATE FUNCTION repl.refresh_group(name text, method text = NULL)
    RETURNS TABLE (mview regclass, method text, inserted bigint, updated bigint,
                   deleted bigint, duration interval, reason text, refused bigint)
    ROWS 1 LANGUAGE C AS 'MODULE_PATHNAME', 'repl_refresh_group';
CREATE FUNCTION repl.scheduled_refresh(job bigint) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_scheduled_refresh';
CREATE FUNCTION repl.running_refreshes()
    RETURNS TABLE (pid int, mview regclass, phase text, rows bigint, started timestamptz)
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_running_refreshes';

-- A regclass in place of a name.  An untyped literal still takes the text form.
CREATE FUNCTION repl.alter_mview(
    name regclass, method text = NULL, on_commit bool = NULL, schedule text = NULL,
    rewrite bool = NULL, query text = NULL, consider_fresh bool = NULL) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_alter_mview';
CREATE FUNCTION repl.drop_mview(name regclass, preserve_table bool = false) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_drop_mview';
CREATE FUNCTION repl.refresh(
    mviews regclass, method text = NULL, atomic bool = true, nested bool = false)
    RETURNS TABLE (mview regclass, method text, inserted bigint, updated bigint,
                   deleted bigint, duration interval, reason text, refused bigint)
    ROWS 1 LANGUAGE C AS 'MODULE_PATHNAME', 'repl_refresh';
CREATE FUNCTION repl.explain_mview(mview_or_query regclass)
    RETURNS TABLE (capability text, possible bool, detail text)
    ROWS 5 LANGUAGE C AS 'MODULE_PATHNAME', 'repl_explain_mview';
CREATE FUNCTION repl.refresh_dependent(
    tables regclass, method text = NULL, atomic bool = true, nested bool = false)
    RETURNS TABLE (mview regclass, method text, inserted bigint, updated bigint,
                   deleted bigint, duration interval, reason text, refused bigint)
    ROWS 1 LANGUAGE C AS 'MODULE_PATHNAME', 'repl_refresh_dependent';
CREATE FUNCTION repl.create_refresh_group(
    name text, mviews regclass, schedule text = NULL) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_create_refresh_group';
CREATE FUNCTION repl.add_to_refresh_group(name text, mviews regclass) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_add_to_refresh_group';
CREATE FUNCTION repl.remove_from_refresh_group(name text, mviews regclass) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_remove_from_refresh_group';

-- What a view's site calls at its master.  It answers as COPY TO STDOUT does.
CREATE PROCEDURE repl.serve(request bytea)
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_serve';

CREATE VIEW repl.mviews WITH (security_barrier) AS
SELECT m.mview,
       c.relowner::regrole AS owner,
       m.method,
       m.link,
       m.prebuilt,
       staleness,
       CASE staleness WHEN 'fresh' THEN interval '0'
            ELSE greatest(now(), m.last_refresh) - m.last_refresh END AS lag,
       m.last_refresh,
       m.last_method,
       g.name AS refresh_group,
       j.schedule,
       j.job,
       m.query,
       to_regclass('repl.query_' || m.id) AS stored_query,
       m.on_commit,
       m.updatable,
       m.binding[1] AS template,
       m.binding[3]::jsonb AS params
FROM repl.mview_data m
     JOIN pg_class c ON c.oid = m.mview
     LEFT JOIN repl.group_data g ON g.id = m.refresh_group
     LEFT JOIN repl.job_data j ON j.job = coalesce(m.job, g.job),
     repl.staleness(m.mview) staleness
WHERE m.part_of IS NULL AND repl.may_monitor(c.relowner);

CREATE VIEW repl.mview_dependencies WITH (security_barrier) AS
WITH RECURSIVE reads (mview, relation) AS (
    SELECT m.mview, to_regclass('repl.query_' || m.id)::oid
    FROM repl.mview_data m JOIN pg_class c ON c.oid = m.mview
    WHERE repl.may_monitor(c.relowner)
    UNION
    SELECT mview, d.refobjid
    FROM reads JOIN pg_class c ON c.oid = relation AND c.relkind = 'v'
         JOIN pg_rewrite r ON r.ev_class = relation AND r.ev_type = '1'
         JOIN pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid AND d.refclassid = c.tableoid
)
SELECT reads.mview,
       relation::regclass AS master,
       EXISTS (SELECT FROM repl.mview_data WHERE mview = relation) AS master_is_mview
FROM reads JOIN pg_class c ON c.oid = relation
WHERE c.relkind IN ('r', 'p', 'm', 'f');

CREATE VIEW repl.refresh_groups WITH (security_barrier) AS
SELECT g.name, g.owner,
       ARRAY(SELECT mview FROM repl.mview_data WHERE refresh_group = g.id ORDER BY id) AS mviews,
       j.schedule, j.job, j.next_date, j.broken,
       (SELECT min(last_refresh) FROM repl.mview_data WHERE refresh_group = g.id) AS last_refresh
FROM repl.group_data g LEFT JOIN repl.job_data j ON j.job = g.job
WHERE repl.may_monitor(g.owner);

CREATE FUNCTION repl.drop_site(site text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_drop_site';

-- Other remote views are known by their readers, which move only when there are changes.
CREATE VIEW repl.sites WITH (security_barrier) AS
SELECT site, owner::regrole,
       coalesce(array_agg(DISTINCT template) FILTER (WHERE template IS NOT NULL), '{}') AS templates,
       count(DISTINCT reader) AS mviews, count(*) FILTER (WHERE member <> 0) AS updatable_mviews,
       max(last_sync) AS last_sync
FROM (SELECT reader, owner::oid, site, member, template, last_sync FROM repl.branch_data
      UNION ALL
      SELECT r.name, r.owner, r.site, 0, NULL, p.issued
      FROM repl.reader_data r JOIN repl.position_data p ON p.reader = r.id
      WHERE NOT starts_with(r.name, repl.incarnation())) v
WHERE repl.may_monitor(owner) OR has_function_privilege('repl.drop_site(text)'::regprocedure, 'EXECUTE')
GROUP BY site, owner;

CREATE VIEW repl.refresh_progress AS SELECT * FROM repl.running_refreshes();

CREATE VIEW repl.refresh_history WITH (security_barrier) AS
SELECT m.mview, h.started, h.duration, h.method, h.inserted, h.updated, h.deleted, h.reason
FROM repl.refresh_data h
     JOIN repl.mview_data m ON m.id = h.mview
     JOIN pg_class c ON c.oid = m.mview
WHERE m.part_of IS NULL AND repl.may_monitor(c.relowner);

--
-- Master groups
--

-- A group is known by the log that is its queue.
CREATE TABLE repl.master_group_data (
    log int PRIMARY KEY,
    name text NOT NULL UNIQUE,
    id uuid NOT NULL,               -- the same at all masters
    owner regrole NOT NULL,
    slot int NOT NULL,              -- this site's
    definition_site text NOT NULL,
    version bigint NOT NULL DEFAULT 0,
    incarnation text NOT NULL       -- of this site, that may act for the group
);

-- Writers read this by column number.
CREATE TABLE repl.suspension_data (log int PRIMARY KEY);

-- A slot breaks ties between versions, and chooses the site's values of sequences.
CREATE TABLE repl.master_data (
    log int,
    site text,
    slot int NOT NULL,
    synchronous bool NOT NULL DEFAULT false,
    PRIMARY KEY (log, site)
);

-- The other masters that this one writes to synchronously.
CREATE VIEW repl.synchronous_peer_data AS
SELECT g.name AS grp, m.site
FROM repl.master_group_data g
     JOIN repl.master_data m USING (log)
     JOIN repl.log_data l ON l.id = g.log
WHERE l.synchronous & (1 << m.slot) <> 0;

-- See Member.
CREATE TABLE repl.member_data (
    id serial PRIMARY KEY,
    log int NOT NULL,
    number int NOT NULL,
    tbl regclass,
    active bool NOT NULL DEFAULT false,
    search_path text NOT NULL,      -- for its owner's code
    time_zone text NOT NULL,
    shape text NOT NULL,
    alterations text[] NOT NULL DEFAULT '{}',
    UNIQUE (log, number)
);
CREATE UNIQUE INDEX ON repl.member_data (tbl) WHERE active;

CREATE TABLE repl.resolution_data (
    log int,
    id bigint,
    member int NOT NULL,            -- its number
    method text NOT NULL,
    conflict text NOT NULL,
    columns text[],
    by_column text,
    function text,
    priorities jsonb,
    search_path text NOT NULL,
    time_zone text NOT NULL,
    PRIMARY KEY (log, id)
);
CREATE SEQUENCE repl.resolution_seq;

-- Those, and the ones that updatable views inherit.  A column that a view lacks is named ''.
CREATE VIEW repl.rule_data AS
TABLE repl.resolution_data
UNION ALL
SELECT u.log, r.id, u.mview, r.method, r.conflict,
       (SELECT array_agg(coalesce(m.table_columns[array_position(names, c)], '')) FROM unnest(r.columns) c),
       CASE WHEN r.by_column IS NOT NULL
            THEN coalesce(m.table_columns[array_position(names, r.by_column)], '') END,
       r.function, r.priorities, m.search_path, m.time_zone
FROM repl.updatable_data u JOIN repl.mview_data m ON m.id = u.mview,
     jsonb_to_record(u.master) t (names text[], rules jsonb),
     jsonb_to_recordset(rules) r (id bigint, method text, conflict text, columns text[], by_column text,
                                  function text, priorities jsonb);

-- Named as in blueprint_data.
CREATE TABLE repl.object_data (log int, kind text, name text, PRIMARY KEY (log, kind, name));

CREATE TABLE repl.procedure_data (
    signature text PRIMARY KEY,
    log int NOT NULL,
    search_path text NOT NULL       -- the same at all masters, whoever calls
);

-- See Version.
CREATE TABLE repl.version_data (
    member int NOT NULL,            -- its ID
    key bytea NOT NULL,
    stamp bigint NOT NULL,
    slot int NOT NULL,
    history bigint NOT NULL,
    xid xid8 NOT NULL
);
CREATE INDEX version_data_key ON repl.version_data (member, key, stamp DESC, slot DESC);
ALTER TABLE repl.version_data REPLICA IDENTITY FULL;

-- A site has reported applying all of the origin's transactions before this one.
CREATE TABLE repl.passed_data (
    log int,
    site text,
    origin text,
    history bigint NOT NULL,
    xid xid8 NOT NULL,
    PRIMARY KEY (log, site, origin)
);

CREATE VIEW repl.sequence_use_data AS
SELECT a.attrelid AS tbl, a.attname::text AS name, s.seqrelid AS sequence,
       a.atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype) AS is_integer
FROM pg_attribute a,
     LATERAL (SELECT objid FROM pg_depend
              WHERE refclassid = 'pg_class'::regclass AND refobjid = a.attrelid
                AND refobjsubid = a.attnum AND classid = refclassid AND deptype = 'i'
              UNION
              SELECT d.refobjid
              FROM pg_attrdef f JOIN pg_depend d ON d.classid = f.tableoid AND d.objid = f.oid
              WHERE f.adrelid = a.attrelid AND f.adnum = a.attnum
                AND d.refclassid = 'pg_class'::regclass) used (oid)
     JOIN pg_sequence s ON s.seqrelid = used.oid
WHERE a.attnum > 0 AND NOT a.attisdropped;

CREATE VIEW repl.column_blueprint_data AS
SELECT a.attrelid, string_agg(concat_ws(' ', quote_ident(a.attname), format_type(a.atttypid, a.atttypmod),
           'COLLATE ' || nullif(a.attcollation, t.typcollation)::regcollation,
           CASE WHEN a.attidentity <> '' THEN
                    (SELECT format('GENERATED %s AS IDENTITY (INCREMENT %s MINVALUE %s MAXVALUE %s START %s)',
                                   CASE a.attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END,
                                   seqincrement, seqmin, seqmax, seqstart)
                     FROM repl.sequence_use_data u JOIN pg_sequence ON seqrelid = u.sequence
                     WHERE u.tbl = a.attrelid AND u.name = a.attname)
                WHEN a.attgenerated <> '' THEN
                    format('GENERATED ALWAYS AS (%s) %s', pg_get_expr(d.adbin, d.adrelid),
                           CASE a.attgenerated WHEN 's' THEN 'STORED' END)
                ELSE 'DEFAULT (' || pg_get_expr(d.adbin, d.adrelid) || ')' END,
           CASE WHEN a.attnotnull THEN 'NOT NULL' END), ', ' ORDER BY a.attnum) AS sql
FROM pg_attribute a
     JOIN pg_type t ON t.oid = a.atttypid
     LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
WHERE a.attnum > 0 AND NOT a.attisdropped
GROUP BY a.attrelid;

-- What keeps the copy of a view or routine a synonym.
CREATE FUNCTION repl.synonym_comment(object text, comment text) RETURNS text STABLE LANGUAGE sql
    RETURN CASE WHEN comment LIKE 'synonym for %' THEN format('; COMMENT ON %s IS %L', object, comment) END;

-- The statement that creates each object that a master may have to be given.  Names are
-- qualified under the search path with which our catalog is read.
CREATE VIEW repl.blueprint_data AS
SELECT kind, name, class, oid, namespace, tbl,
       coalesce((SELECT format('CREATE EXTENSION %I SCHEMA %s', extname, extnamespace::regnamespace)
                 FROM pg_depend JOIN pg_extension e ON e.oid = refobjid
                 WHERE classid = b.class AND objid = b.oid AND deptype = 'e'), sql) AS sql
FROM (
    SELECT 'schema', oid::regnamespace::text, tableoid, oid, oid, 0::oid,
           'CREATE SCHEMA ' || oid::regnamespace
    FROM pg_namespace
    UNION ALL
    SELECT 'type', t.oid::regtype::text, t.tableoid, t.oid, t.typnamespace, 0,
           CASE t.typtype
           WHEN 'e' THEN format('CREATE TYPE %s AS ENUM (%s)', t.oid::regtype,
                                (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)
                                 FROM pg_enum WHERE enumtypid = t.oid))
           WHEN 'c' THEN format('CREATE TYPE %s AS (%s)', t.oid::regtype,
                                (SELECT sql FROM repl.column_blueprint_data WHERE attrelid = t.typrelid))
           ELSE concat_ws(' ', 'CREATE DOMAIN', t.oid::regtype, format_type(t.typbasetype, t.typtypmod),
                          'COLLATE ' || nullif(t.typcollation, 0)::regcollation,
                          'DEFAULT (' || pg_get_expr(t.typdefaultbin, 0) || ')',
                          CASE WHEN t.typnotnull THEN 'NOT NULL' END,
                          (SELECT string_agg(format('CONSTRAINT %I %s', conname, pg_get_constraintdef(oid)), ' ')
                           FROM pg_constraint WHERE contypid = t.oid AND contype = 'c')) END
    FROM pg_type t LEFT JOIN pg_class c ON c.oid = t.typrelid
    WHERE t.typtype IN ('e', 'd') OR c.relkind = 'c'
    UNION ALL
    SELECT 'sequence', c.oid::regclass::text, c.tableoid, c.oid, c.relnamespace, 0,
           format('CREATE SEQUENCE %s AS %s INCREMENT %s MINVALUE %s MAXVALUE %s START %s CACHE %s %s CYCLE',
                  c.oid::regclass, seqtypid::regtype, seqincrement, seqmin, seqmax, seqstart, seqcache,
                  CASE WHEN NOT seqcycle THEN 'NO' END)
    FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid
    WHERE NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'i')
    UNION ALL
    SELECT 'ownership', c.oid::regclass::text, c.tableoid, c.oid, c.relnamespace, a.attrelid,
           format('ALTER SEQUENCE %s OWNED BY %s.%I', c.oid::regclass, a.attrelid::regclass, a.attname)
    FROM pg_class c
         JOIN pg_depend d ON d.classid = c.tableoid AND d.objid = c.oid AND d.deptype = 'a'
         JOIN pg_attribute a ON d.refclassid = c.tableoid AND a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
    WHERE c.relkind = 'S'
    UNION ALL
    SELECT 'function', oid::regprocedure::text, tableoid, oid, pronamespace, 0,
           CASE WHEN prokind IN ('f', 'p') THEN
               concat(pg_get_functiondef(oid),
                      repl.synonym_comment(CASE prokind WHEN 'p' THEN 'PROCEDURE ' ELSE 'FUNCTION ' END
                                           || oid::regprocedure, obj_description(oid, 'pg_proc'))) END
    FROM pg_proc WHERE prokind IN ('f', 'p')
    UNION ALL
    SELECT 'table', c.oid::regclass::text, c.tableoid, c.oid, c.relnamespace, c.oid,
           concat_ws(' ', 'CREATE TABLE', c.oid::regclass,
                     CASE WHEN c.relispartition THEN
                         format('PARTITION OF %s %s',
                                (SELECT inhparent::regclass FROM pg_inherits WHERE inhrelid = c.oid),
                                pg_get_expr(c.relpartbound, c.oid))
                     ELSE format('(%s, %s)',
                                 (SELECT sql FROM repl.column_blueprint_data WHERE attrelid = c.oid),
                                 (SELECT format('CONSTRAINT %I %s', conname, pg_get_constraintdef(oid))
                                  FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p')) END,
                     'PARTITION BY ' || pg_get_partkeydef(c.oid),
                     'WITH (' || array_to_string(c.reloptions, ', ') || ')')
    FROM pg_class c WHERE c.relkind IN ('r', 'p')
    UNION ALL
    SELECT 'constraint', format('%I ON %s', conname, conrelid::regclass), tableoid, oid, connamespace, conrelid,
           format('ALTER TABLE %s ADD CONSTRAINT %I %s', conrelid::regclass, conname, pg_get_constraintdef(oid))
    FROM pg_constraint
    WHERE conrelid <> 0 AND contype IN ('c', 'f', 'u', 'x') AND conislocal AND conparentid = 0
    UNION ALL
    SELECT 'index', c.oid::regclass::text, c.tableoid, c.oid, c.relnamespace, i.indrelid,
           replace(pg_get_indexdef(c.oid), ' ON ONLY ' || i.indrelid::regclass, ' ON ' || i.indrelid::regclass)
    FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid
    WHERE NOT c.relispartition
      AND NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = i.indrelid AND conindid = c.oid AND contype <> 'f')
    UNION ALL
    SELECT 'view', oid::regclass::text, tableoid, oid, relnamespace, 0,
           format('CREATE OR REPLACE VIEW %s %s AS %s%s', oid::regclass,
                  'WITH (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(oid),
                  repl.synonym_comment('VIEW ' || oid::regclass, obj_description(oid, 'pg_class')))
    FROM pg_class WHERE relkind = 'v'
    UNION ALL
    SELECT 'synonym', oid::regclass::text, 'pg_class'::regclass, oid, namespace, 0,
           format('SELECT repl.create_synonym(%L, concat(%L, CASE WHEN repl.site_name() <> %L THEN %L END))',
                  oid::regclass, target, link, format('@%I', link))
    FROM repl.synonym_data WHERE kind = 'table' AND link IS NOT NULL
    UNION ALL
    SELECT 'trigger', format('%I ON %s', tgname, tgrelid::regclass), t.tableoid, t.oid, c.relnamespace, tgrelid,
           format('DROP TRIGGER IF EXISTS %1$I ON %2$s; %3$s;'
                  ' %4$s', tgname, tgrelid::regclass, pg_get_triggerdef(t.oid),
                  CASE WHEN tgenabled <> 'O'
                       THEN format('ALTER TABLE %s %s TRIGGER %I', tgrelid::regclass,
                                   CASE tgenabled WHEN 'A' THEN 'ENABLE ALWAYS' WHEN 'R' THEN 'ENABLE REPLICA'
                                                  ELSE 'DISABLE' END, tgname) END)
    FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid
    WHERE NOT tgisinternal AND tgparentid = 0
) b (kind, name, class, oid, namespace, tbl, sql)
WHERE b.namespace <> 'pg_catalog'::regnamespace;

CREATE FUNCTION repl.create_master_group(name text, tables text = NULL) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_create_master_group';
CREATE FUNCTION repl.create_master_group(name text, tables regclass) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_create_master_group';
CREATE FUNCTION repl.drop_master_group(name text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_drop_master_group';
CREATE FUNCTION repl.add_table(grp text, tbl regclass) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_add_table';
CREATE FUNCTION repl.remove_table(grp text, tbl regclass) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_remove_table';
CREATE FUNCTION repl.add_procedure(grp text, procedure text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_add_procedure';
CREATE FUNCTION repl.remove_procedure(grp text, procedure text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_remove_procedure';
CREATE FUNCTION repl.add_object(grp text, object text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_add_object';
CREATE FUNCTION repl.add_object(grp text, object regclass) RETURNS void
    LANGUAGE sql RETURN repl.add_object(grp, object::text);
CREATE FUNCTION repl.add_master(grp text, link text, copy_rows bool = true, synchronous bool = false)
    RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_add_master';
CREATE FUNCTION repl.alter_master(grp text, link text, synchronous bool) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_alter_master';
CREATE FUNCTION repl.remove_master(grp text, link text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_remove_master';
CREATE FUNCTION repl.move_definition_site(grp text, link text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_move_definition_site';
CREATE FUNCTION repl.replicate_ddl(grp text, sql text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_replicate_ddl';
CREATE FUNCTION repl.suspend(grp text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_suspend';
CREATE FUNCTION repl.resume(grp text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_resume';
CREATE FUNCTION repl.resync(grp text, link text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_resync';
CREATE FUNCTION repl.add_resolution(
    tbl regclass, method text, columns text = NULL, by_column text = NULL,
    conflict text = 'update', function text = NULL, priorities jsonb = NULL)
    RETURNS bigint
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_add_resolution';
CREATE FUNCTION repl.drop_resolution(id bigint) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_drop_resolution';

-- What one master calls at another.
CREATE FUNCTION repl.administer(grp text, step text, arguments text[]) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_administer';
CREATE FUNCTION repl.scan_ranges(tbl text, request bytea) RETURNS SETOF bytea
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_scan_ranges';

CREATE VIEW repl.master_groups WITH (security_barrier) AS
SELECT g.name, g.owner, g.definition_site,
       CASE WHEN EXISTS (SELECT FROM repl.suspension_data WHERE log = g.log) THEN 'suspended'
            ELSE 'normal' END AS status,
       ARRAY(SELECT tbl FROM repl.member_data WHERE log = g.log AND active ORDER BY number) AS tables,
       ARRAY(SELECT kind || ' ' || name FROM repl.object_data WHERE log = g.log ORDER BY 1) AS objects,
       ARRAY(SELECT signature FROM repl.procedure_data WHERE log = g.log ORDER BY 1) AS procedures,
       (SELECT count(*) FROM repl.version_data v JOIN repl.member_data m ON m.id = v.member
        WHERE m.log = g.log AND v.key <> '') AS row_versions
FROM repl.master_group_data g
WHERE repl.may_monitor(g.owner)
   OR EXISTS (SELECT FROM repl.member_data m JOIN pg_class c ON c.oid = m.tbl
              WHERE m.log = g.log AND m.active AND repl.may_monitor(c.relowner));

CREATE VIEW repl.masters WITH (security_barrier) AS
SELECT g.name AS grp, m.site, m.site = g.definition_site AS is_definition_site,
       m.slot = g.slot AS is_this_site, m.synchronous
FROM repl.master_data m JOIN repl.master_group_data g USING (log)
WHERE g.name IN (SELECT name FROM repl.master_groups);

CREATE VIEW repl.resolutions WITH (security_barrier) AS
SELECT r.id, g.name AS grp, m.tbl,
       CASE r.method WHEN 'latest_change' THEN 'all' ELSE r.conflict END AS conflict,
       r.method, array_remove(r.columns, '') AS columns, nullif(r.by_column, '') AS by_column,
       r.function, r.priorities
FROM repl.rule_data r
     LEFT JOIN repl.master_group_data g USING (log)
     JOIN repl.member_data m ON m.log = r.log AND m.number = r.member AND m.active
     JOIN pg_class c ON c.oid = m.tbl
WHERE repl.may_monitor(c.relowner) OR repl.may_monitor(g.owner);

-- The links that have a queue or settings, and the roles whose business that is.
CREATE VIEW repl.watcher_data AS
SELECT l.link, s.oid AS server, coalesce(g.owner::oid, s.srvowner) AS role, g.name AS grp
FROM (SELECT destination, log FROM repl.feed_data
      UNION ALL SELECT link, NULL FROM repl.destination_data) l (link, log)
     JOIN pg_foreign_server s ON s.srvname = l.link
     LEFT JOIN repl.master_group_data g USING (log);

CREATE VIEW repl.visible_destination_data WITH (security_barrier) AS
SELECT link, coalesce(array_agg(grp ORDER BY grp) FILTER (WHERE grp IS NOT NULL), '{}') AS groups
FROM repl.watcher_data
GROUP BY link
HAVING bool_or(repl.may_monitor(role) OR has_server_privilege(server, 'USAGE'));

CREATE VIEW repl.destinations WITH (security_barrier) AS
SELECT link AS destination, v.groups, coalesce(d.enabled, true) AS enabled, j.schedule, j.job,
       q.transactions AS pending_transactions, q.bytes AS pending_bytes, q.oldest, d.last_push,
       coalesce(d.last_error, CASE WHEN j.failures > 0 THEN j.last_error END) AS last_error,
       CASE WHEN q.transactions > 0 THEN d.waiting_for END AS waiting_for
FROM repl.visible_destination_data v
     LEFT JOIN repl.destination_data d USING (link)
     LEFT JOIN repl.job_data j USING (job),
     repl.queue_size(link) q;

CREATE VIEW repl.deferred_transactions WITH (security_barrier) AS
SELECT link AS destination, t.* FROM repl.visible_destination_data, repl.queued_transactions(link) t;

CREATE VIEW repl.deferred_calls WITH (security_barrier) AS
SELECT link AS destination, c.* FROM repl.visible_destination_data, repl.queued_calls(link) c;

-- An error's text can show values, so it is for the receiver and for the owner of all its tables.
CREATE VIEW repl.visible_error_data WITH (security_barrier) AS
SELECT e.*, own_calls, own_calls AND has_calls OR own_rows AND NOT has_calls AS own
FROM repl.error_data e,
     pg_has_role(receiver, 'USAGE') own_calls,
     LATERAL (SELECT bool_and(pg_has_role(c.relowner, 'USAGE'))
              FROM repl.member_data m JOIN pg_class c ON c.oid = m.tbl WHERE m.id = ANY (members)) t (own_rows)
WHERE repl.may_monitor(receiver) OR own_rows;

CREATE VIEW repl.deferred_errors WITH (security_barrier) AS
SELECT e.id, e.origin, e.xid AS origin_transaction, e.receiver, e.parked, e.attempts, e.calls,
       e.sqlstate, CASE WHEN e.own OR e.own_calls THEN e.error END AS error,
       CASE WHEN e.own THEN e.detail END AS detail,
       e.call_number, c.operation, c.object, e.conflict, c.old_row, c.new_row,
       r.new_row AS current_row, c.arguments
FROM repl.visible_error_data e
     LEFT JOIN repl.describe_records(e.culprit, e.own_calls) c ON true
     LEFT JOIN repl.describe_records(e.current_row, false) r ON true;

CREATE VIEW repl.deferred_error_calls WITH (security_barrier) AS
SELECT e.id, p.earlier_calls + c.call_number AS call_number, c.operation, c.object, c.old_row,
       c.new_row, c.arguments
FROM repl.visible_error_data e JOIN repl.error_piece_data p ON p.error = e.id,
     repl.describe_records(p.data, e.own_calls) c;

CREATE VIEW repl.conflicts WITH (security_barrier) AS
SELECT d.resolved, d.origin, c.*
FROM repl.conflict_data d, repl.describe_conflicts(d.data, repl.may_monitor(d.receiver)) c;

--
-- Templates
--

CREATE TABLE repl.template_data (
    id serial PRIMARY KEY,
    name text NOT NULL UNIQUE,
    owner regrole NOT NULL,
    schedule text,
    defaults jsonb NOT NULL
);

CREATE TABLE repl.template_mview_data (
    template int,
    name text,                      -- quoted, and qualified if it was given so
    number serial,
    query text NOT NULL,            -- as it was written
    sql text NOT NULL,              -- with $1, $2, ... for the parameters
    parameters text[] NOT NULL,
    search_path text NOT NULL,
    columns text[] NOT NULL,
    method text NOT NULL,
    updatable bool NOT NULL,
    indexes text[] NOT NULL DEFAULT '{}',
    PRIMARY KEY (template, name)
);

CREATE TABLE repl.template_grant_data (
    template int,
    number serial,
    role regrole NOT NULL,          -- 0 for PUBLIC
    params jsonb NOT NULL,
    PRIMARY KEY (template, number)
);

CREATE FUNCTION repl.create_template(name text, schedule text = NULL, defaults jsonb = '{}') RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_create_template';
CREATE FUNCTION repl.alter_template(name text, schedule text = NULL, defaults jsonb = NULL) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_alter_template';
CREATE FUNCTION repl.drop_template(name text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_drop_template';
CREATE FUNCTION repl.add_template_mview(
    template text, name text, query text, method text = 'force', updatable bool = false) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_add_template_mview';
CREATE FUNCTION repl.remove_template_mview(template text, name text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_remove_template_mview';
CREATE FUNCTION repl.add_template_index(template text, definition text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_add_template_index';
CREATE FUNCTION repl.grant_template(template text, role text, params jsonb = '{}') RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_grant_template';
CREATE FUNCTION repl.revoke_template(template text, role text) RETURNS void
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_revoke_template';
CREATE FUNCTION repl.instantiate(link text, template text, params jsonb = '{}') RETURNS SETOF regclass
    ROWS 10 LANGUAGE C AS 'MODULE_PATHNAME', 'repl_instantiate';
CREATE FUNCTION repl.export_template(
    template text, site text, params jsonb = '{}', link text = NULL, link_user regrole = NULL,
    encoding text = NULL) RETURNS SETOF text
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_export_template';

-- What instantiate() calls at the master, and what an exported file calls at its site.
CREATE FUNCTION repl.describe_template(template text, params jsonb) RETURNS text
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_describe_template';
CREATE FUNCTION repl.load_template(link text, pieces regclass) RETURNS SETOF regclass
    ROWS 10 LANGUAGE C AS 'MODULE_PATHNAME', 'repl_load_template';

CREATE VIEW repl.template_parameter_data AS
SELECT DISTINCT template, unnest(parameters) AS name FROM repl.template_mview_data;

CREATE VIEW repl.templates WITH (security_barrier) AS
SELECT name, owner, schedule,
       ARRAY(SELECT p.name FROM repl.template_parameter_data p WHERE template = id ORDER BY 1) AS parameters,
       defaults
FROM repl.template_data
WHERE repl.may_monitor(owner);

CREATE VIEW repl.template_mviews WITH (security_barrier) AS
SELECT t.name AS template, m.name, m.query, m.method, m.updatable, m.indexes
FROM repl.template_mview_data m JOIN repl.template_data t ON t.id = m.template
WHERE repl.may_monitor(t.owner);

CREATE VIEW repl.template_grants WITH (security_barrier) AS
SELECT t.name AS template, CASE g.role::oid WHEN 0 THEN 'PUBLIC' ELSE g.role::text END AS role, g.params
FROM repl.template_grant_data g JOIN repl.template_data t ON t.id = g.template
WHERE repl.may_monitor(t.owner) OR g.role::oid = 0 OR pg_has_role(g.role, 'USAGE');

--
-- Health
--

-- The jobs that refresh over a link, for telling which links are down.
CREATE VIEW repl.link_job_data AS
SELECT DISTINCT r.link, u.job
FROM repl.mview_data r
     JOIN repl.mview_data m ON m.id = coalesce(r.part_of, r.id)
     LEFT JOIN repl.group_data g ON g.id = m.refresh_group,
     unnest(ARRAY[m.job, g.job]) u (job)
WHERE r.link IS NOT NULL;

CREATE VIEW repl.health (severity, object, problem, remedy) WITH (security_barrier) AS
WITH own_jobs AS (
    SELECT j.*, 'job ' || j.job || coalesce(' (' || j.name || ')', '') AS label,
           l.pid IS NOT NULL AS running
    FROM repl.job_data j LEFT JOIN repl.job_lock_data l USING (job)
    WHERE repl.may_monitor(j.owner)
)
SELECT severity, object, problem, remedy
FROM (VALUES
        ('not loaded', 'error', 'shared_preload_libraries', 'jobs do not run, since repl is not preloaded',
         'Add repl to shared_preload_libraries and restart the server.'),
        ('paused', 'warning', 'repl.job_queue_processes', 'jobs are paused',
         'Set repl.job_queue_processes above 0 and reload the configuration.'),
        ('out of slots', 'warning', 'max_worker_processes', 'jobs are delayed for want of a worker slot',
         'Raise max_worker_processes and restart the server.'),
        ('busy', 'warning', 'repl.job_queue_processes', 'jobs are delayed, since all workers are busy',
         'Raise repl.job_queue_processes, or spread the jobs out.')
     ) s (state, severity, object, problem, remedy)
WHERE state = (SELECT repl.scheduler_state()) AND EXISTS (SELECT FROM own_jobs WHERE NOT broken)
UNION ALL
SELECT 'error', label, 'the job is broken' || coalesce(': ' || last_error, ''),
       format('Remove the cause, then run: SELECT repl.alter_job(%s, broken => false);', job)
FROM own_jobs WHERE broken
UNION ALL
SELECT 'warning', label, format('the job is failing (%s in a row): %s', failures, last_error),
       'Remove the cause; the job is retried by itself.'
FROM own_jobs WHERE failures > 0 AND NOT broken
UNION ALL
SELECT 'warning', label, format('the job is late by %s', date_trunc('second', now() - next_date)),
       'See repl.jobs for what keeps the workers busy, or raise repl.job_queue_processes.'
FROM own_jobs
WHERE NOT broken AND NOT running AND kind <> 'c' AND NOT pg_is_in_recovery()
  AND next_date < now() - interval '1 minute'
UNION ALL
SELECT 'error', 'link ' || l.link, 'the link is unreachable: ' || min(j.last_error),
       'Check the remote server, and the link in repl.links; refreshes resume by themselves.'
FROM own_jobs j JOIN repl.link_job_data l USING (job)
WHERE j.failures > j.strikes AND strpos(j.last_error, format('link "%s"', l.link)) > 0
GROUP BY l.link
UNION ALL
SELECT 'error', 'view ' || m.mview::text, 'the view is to be refreshed on commit, but does not follow its masters'' logs',
       format('See repl.explain_mview(%1$L), remove the cause, then run: SELECT repl.refresh(%1$L, ''complete'');', m.mview)
FROM repl.mview_data m JOIN pg_class c ON c.oid = m.mview
WHERE m.on_commit AND m.last_refresh IS NOT NULL AND repl.may_monitor(c.relowner)
  AND (m.position IS NULL OR m.history = (SELECT id FROM repl.history_data))
  AND NOT EXISTS (SELECT FROM repl.position_data WHERE token = m.position)
UNION ALL
SELECT 'error', 'view ' || m.mview::text,
       format('its master has refused transactions, which are parked in its error queue: %s', u.refused)
           || coalesce('; the last with: ' || u.last_error, ''),
       format('At site %s or its master, see repl.deferred_errors, and run repl.retry_error() or repl.delete_error(); then refresh.',
              m.link)
FROM repl.updatable_data u JOIN repl.mview_data m ON m.id = u.mview JOIN pg_class c ON c.oid = m.mview
WHERE u.refused > 0 AND repl.may_monitor(c.relowner)
UNION ALL
SELECT 'warning', 'log of ' || r.master::text,
       format('the log has grown to %s, and is held for view %s at site %s', pg_size_pretty(l.bytes),
              r.mview, r.site),
       format('Refresh that view, or run: SELECT repl.drop_log_reader(%L);', r.reader)
FROM repl.logs l JOIN repl.log_readers r USING (master)
WHERE CASE WHEN l.bytes > nullif(pg_size_bytes(current_setting('repl.max_log_size', true)), -1) / 2
                OR r.read_up_to < now() - interval '7 days'
           THEN r.pending_changes > 0 AND r.pending_changes * 2 >= l.pending_changes END
UNION ALL
SELECT p.severity, 'destination ' || destination, p.problem, p.remedy
FROM repl.destinations d, LATERAL (VALUES
        (pending_bytes > nullif(pg_size_bytes(current_setting('repl.max_log_size', true)), -1) / 2
         OR oldest < now() - interval '1 day', 'warning',
         format('its queue has grown to %s transactions (%s) since %s', pending_transactions,
                pg_size_pretty(pending_bytes), date_trunc('second', oldest)),
         CASE WHEN NOT enabled THEN format('Run: SELECT repl.set_push_enabled(%L, true);', quote_ident(destination))
              WHEN waiting_for IS NOT NULL THEN format('Push to it from site %s.', waiting_for)
              ELSE 'Push to it or, if it is gone for good, remove the master or drop the link.' END),
        (last_error IS NOT NULL, 'error', 'the last push failed: ' || last_error,
         format('Check that site and its link; SELECT repl.push(%L) gives the details.', quote_ident(destination))),
        (EXISTS (SELECT FROM repl.feed_data f WHERE f.destination = d.destination
                 AND incarnations[cardinality(incarnations)] <> repl.incarnation()),
         'warning', 'this database is a copy, and does not push',
         'If the original will not push again, run: SELECT repl.claim_site();')
     ) p (applies, severity, problem, remedy)
WHERE p.applies
UNION ALL
SELECT 'error', 'error queue', format('transactions of site %s are parked: %s', origin, count(*)),
       'See repl.deferred_errors, remove the cause, then run: SELECT repl.retry_error();'
FROM repl.visible_error_data GROUP BY origin
UNION ALL
SELECT 'error', 'transaction ' || gid,
       CASE WHEN link IS NULL THEN format('it is prepared and holds its locks, but site %s has not said how it ends', coordinator)
            ELSE format('it has committed here, but link %s cannot be told: %s', link, error) END,
       format('Bring that site back or, if it is gone for good, run: SELECT repl.resolve_in_doubt(%L, %s);',
              gid, CASE WHEN link IS NULL THEN 'commit => ...' ELSE 'true' END)
FROM repl.in_doubt_transactions WHERE since < now() - interval '10 seconds'
UNION ALL
SELECT 'warning', 'master group ' || name, 'the group is suspended, and takes no writes',
       format('At site %s, run: SELECT repl.resume(%L);', definition_site, quote_ident(name))
FROM repl.master_groups WHERE status = 'suspended'
UNION ALL
SELECT 'error', 'sequence ' || u.sequence::regclass, 'the sequence gives another master''s values',
       format('Run: ALTER SEQUENCE %s NO CYCLE;', u.sequence::regclass)
FROM repl.member_data m
     JOIN repl.master_group_data g USING (log)
     JOIN repl.sequence_use_data u ON u.tbl = m.tbl
     JOIN pg_sequence s ON s.seqrelid = u.sequence
WHERE CASE WHEN m.active AND NOT pg_is_in_recovery() AND has_sequence_privilege(u.sequence, 'SELECT')
           THEN (pg_sequence_last_value(u.sequence) - sign(s.seqincrement)::int * (g.slot + 1)) % 16 <> 0 END;

--
-- Following DDL
--

CREATE FUNCTION repl.follow_ddl() RETURNS event_trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_follow_ddl';
CREATE EVENT TRIGGER repl_ddl_start ON ddl_command_start
    WHEN TAG IN ('DROP SERVER')
    EXECUTE FUNCTION repl.follow_ddl();
CREATE EVENT TRIGGER repl_ddl_end ON ddl_command_end
    WHEN TAG IN ('ALTER TABLE', 'ALTER TYPE', 'ALTER VIEW', 'ALTER MATERIALIZED VIEW',
                 'ALTER DOMAIN', 'ALTER SCHEMA', 'ALTER SEQUENCE', 'ALTER SERVER', 'ALTER TRIGGER',
                 'CREATE SCHEMA', 'CREATE TABLE', 'CREATE TRIGGER')
    EXECUTE FUNCTION repl.follow_ddl();
CREATE EVENT TRIGGER repl_drop ON sql_drop
    EXECUTE FUNCTION repl.follow_ddl();

-- What the statement has changed that can alter a query's meaning; a policy counts as its table.
CREATE FUNCTION repl.changed_objects(dropped bool) RETURNS TABLE (classid oid, objid oid)
    LANGUAGE sql
BEGIN ATOMIC
    SELECT CASE WHEN p.oid IS NULL THEN c.classid ELSE 'pg_class'::regclass::oid END,
           coalesce(p.polrelid, c.objid)
    FROM pg_event_trigger_ddl_commands() c
         LEFT JOIN pg_policy p ON c.classid = p.tableoid AND c.objid = p.oid
    WHERE NOT dropped
    UNION ALL
    SELECT 'pg_class'::regclass::oid, to_regclass(format('%I.%I', VARIADIC address_names[1:2]))::oid
    FROM pg_event_trigger_dropped_objects()
    WHERE dropped AND object_type = 'policy';
END;
CREATE FUNCTION repl.recheck_commit_views() RETURNS event_trigger
    LANGUAGE C AS 'MODULE_PATHNAME', 'repl_recheck_commit_views';
CREATE EVENT TRIGGER repl_recheck ON ddl_command_end
    WHEN TAG IN ('ALTER FUNCTION', 'ALTER POLICY', 'ALTER ROUTINE', 'ALTER TABLE', 'ALTER VIEW',
                 'CREATE AGGREGATE', 'CREATE FUNCTION', 'CREATE POLICY', 'CREATE VIEW')
    EXECUTE FUNCTION repl.recheck_commit_views();
CREATE EVENT TRIGGER repl_recheck_drop ON sql_drop
    WHEN TAG IN ('DROP POLICY')
    EXECUTE FUNCTION repl.recheck_commit_views();
ALTER EVENT TRIGGER repl_recheck ENABLE ALWAYS;
ALTER EVENT TRIGGER repl_recheck_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER repl_ddl_start ENABLE ALWAYS;
ALTER EVENT TRIGGER repl_ddl_end ENABLE ALWAYS;
ALTER EVENT TRIGGER repl_drop ENABLE ALWAYS;

--
-- What pg_dump keeps
--

SELECT pg_extension_config_dump('repl.site_data', '');
SELECT pg_extension_config_dump('repl.log_data', '');
SELECT pg_extension_config_dump('repl.log_data_id_seq', '');
SELECT pg_extension_config_dump('repl.commit_data', '');
SELECT pg_extension_config_dump('repl.job_data', 'WHERE owner::oid IN (SELECT oid FROM pg_roles)');
SELECT pg_extension_config_dump('repl.job_data_job_seq', '');
SELECT pg_extension_config_dump('repl.group_data', 'WHERE owner::oid IN (SELECT oid FROM pg_roles)');
SELECT pg_extension_config_dump('repl.group_data_id_seq', '');
SELECT pg_extension_config_dump('repl.mview_data', '');
SELECT pg_extension_config_dump('repl.mview_data_id_seq', '');
SELECT pg_extension_config_dump('repl.refresh_data', '');
SELECT pg_extension_config_dump('repl.updatable_data', '');
SELECT pg_extension_config_dump('repl.branch_data', 'WHERE owner::oid IN (SELECT oid FROM pg_roles)');
SELECT pg_extension_config_dump('repl.feed_data', '');
SELECT pg_extension_config_dump('repl.attempt_data', '');
SELECT pg_extension_config_dump('repl.destination_data', '');
SELECT pg_extension_config_dump('repl.inbound_data', '');
SELECT pg_extension_config_dump('repl.error_data', '');
SELECT pg_extension_config_dump('repl.error_data_id_seq', '');
SELECT pg_extension_config_dump('repl.error_piece_data', '');
SELECT pg_extension_config_dump('repl.error_view_data', '');
SELECT pg_extension_config_dump('repl.conflict_data', '');
SELECT pg_extension_config_dump('repl.master_group_data', '');
SELECT pg_extension_config_dump('repl.suspension_data', '');
SELECT pg_extension_config_dump('repl.master_data', '');
SELECT pg_extension_config_dump('repl.member_data', '');
SELECT pg_extension_config_dump('repl.member_data_id_seq', '');
SELECT pg_extension_config_dump('repl.resolution_data', '');
SELECT pg_extension_config_dump('repl.resolution_seq', '');
SELECT pg_extension_config_dump('repl.object_data', '');
SELECT pg_extension_config_dump('repl.procedure_data', '');
SELECT pg_extension_config_dump('repl.version_data', '');
SELECT pg_extension_config_dump('repl.passed_data', '');
SELECT pg_extension_config_dump('repl.template_data', 'WHERE owner::oid IN (SELECT oid FROM pg_roles)');
SELECT pg_extension_config_dump('repl.template_data_id_seq', '');
SELECT pg_extension_config_dump('repl.template_mview_data', '');
SELECT pg_extension_config_dump('repl.template_mview_data_number_seq', '');
SELECT pg_extension_config_dump('repl.template_grant_data',
                                'WHERE role::oid = 0 OR role::oid IN (SELECT oid FROM pg_roles)');
SELECT pg_extension_config_dump('repl.template_grant_data_number_seq', '');

--
-- Privileges
--

-- The level that each routine needs; grant_access() works from this list.
CREATE VIEW repl.access_levels AS
SELECT p.oid::regprocedure::text AS routine, l.level
FROM (VALUES
        ('public', '{site_name, may_monitor, wrapper_handler, validate_options, close_link, set_link_user,
                     create_synonym, refresh_synonym, drop_synonym, execute, remote_default,
                     synonym_comment,
                     query, exec, link_is_open, capture, pending_changes, row_hash,
                     stored_query, refuse_write, staleness, follow_ddl, announce_job, next_run,
                     scheduler_state, running_refreshes, count_scale, add_scale_counts,
                     scale_counts, first_of, any_value, changed_objects, recheck_commit_views,
                     incarnation, queue_size, queued_transactions, queued_calls, describe_records,
                     describe_conflicts}'::name[]),
        ('peer', '{serve, confirm, wait_for_changes, receive, scan_ranges, describe_template}'),
        ('user', '{create_link, alter_link, drop_link, create_log, drop_log, purge_log,
                   create_mview, alter_mview, drop_mview, refresh, explain_mview, compare,
                   submit_job, alter_job, remove_job, run_job, cancel_job, refresh_dependent,
                   create_refresh_group, add_to_refresh_group, remove_from_refresh_group,
                   alter_refresh_group, drop_refresh_group, refresh_group, scheduled_refresh,
                   repair, defer_call, push, schedule_push, set_push_enabled, scheduled_push, purge,
                   restart_push, create_template, alter_template, drop_template, add_template_mview,
                   remove_template_mview, add_template_index, grant_template, revoke_template,
                   instantiate, export_template, load_template}'),
        ('admin', '{set_site_name, grant_access, revoke_access, drop_log_reader, claim_site,
                    retry_error, delete_error, purge_conflicts, create_master_group,
                    drop_master_group, add_table, remove_table, add_procedure, remove_procedure, add_object,
                    add_master, alter_master, remove_master, move_definition_site, replicate_ddl, suspend,
                    resume, resync, add_resolution, drop_resolution, administer, resolve_in_doubt,
                    drop_site}')
     ) l (level, names)
     JOIN pg_proc p ON p.proname = ANY (l.names) AND p.pronamespace = 'repl'::regnamespace;

-- Start from no privileges, whatever ALTER DEFAULT PRIVILEGES has said.
DO $$
DECLARE
    target text;
BEGIN
    FOR target IN
        SELECT 'PUBLIC'
        UNION
        SELECT a.grantee::regrole::text FROM pg_default_acl d, aclexplode(d.defaclacl) a
        WHERE a.grantee NOT IN (0, d.defaclrole) AND pg_get_userbyid(a.grantee) <> current_user
    LOOP
        EXECUTE 'REVOKE ALL ON ALL TABLES IN SCHEMA repl FROM ' || target;
        EXECUTE 'REVOKE ALL ON ALL SEQUENCES IN SCHEMA repl FROM ' || target;
        EXECUTE 'REVOKE ALL ON ALL ROUTINES IN SCHEMA repl FROM ' || target;
    END LOOP;
    FOR target IN SELECT routine FROM repl.access_levels WHERE level = 'public' LOOP
        EXECUTE 'GRANT EXECUTE ON ROUTINE ' || target || ' TO PUBLIC';
    END LOOP;
END
$$;

GRANT USAGE ON SCHEMA repl TO PUBLIC;
GRANT SELECT ON repl.links, repl.logs, repl.log_readers, repl.mviews, repl.refresh_history,
                repl.mview_dependencies,
                repl.jobs, repl.job_runs, repl.refresh_groups, repl.refresh_progress, repl.health,
                repl.destinations, repl.deferred_transactions, repl.deferred_calls,
                repl.deferred_errors, repl.deferred_error_calls, repl.conflicts, repl.resolutions,
                repl.master_groups, repl.masters, repl.in_doubt_transactions,
                repl.synonyms, repl.sites, repl.templates, repl.template_mviews, repl.template_grants,
                repl.access_levels TO PUBLIC;

--
-- Comments
--

COMMENT ON FUNCTION repl.site_name IS 'this database''s global name';
COMMENT ON FUNCTION repl.set_site_name IS 'give this database its global name';
COMMENT ON FUNCTION repl.grant_access IS 'let a role use repl at level peer, user or admin';
COMMENT ON FUNCTION repl.revoke_access IS 'undo grant_access';
COMMENT ON FUNCTION repl.create_link IS 'define a connection to another database';
COMMENT ON FUNCTION repl.alter_link IS 'change where a link leads or who may use it';
COMMENT ON FUNCTION repl.drop_link IS 'remove a link';
COMMENT ON FUNCTION repl.close_link IS 'close this session''s connections of a link';
COMMENT ON FUNCTION repl.set_link_user IS 'store the caller''s own credentials for a link';
COMMENT ON FUNCTION repl.query(text, text) IS 'return the rows of a remote query';
COMMENT ON FUNCTION repl.exec(text, text) IS 'run a remote statement in the caller''s transaction';
COMMENT ON FUNCTION repl.create_synonym IS 'give a table, view or routine a local name';
COMMENT ON FUNCTION repl.refresh_synonym IS 'take up the present columns or signatures of a synonym''s target';
COMMENT ON FUNCTION repl.drop_synonym IS 'remove a synonym';
COMMENT ON FUNCTION repl.execute IS 'run statements in which tables may be written table@link';
COMMENT ON FUNCTION repl.resolve_in_doubt IS 'end a prepared transaction whose other site is gone for good';
COMMENT ON FUNCTION repl.create_log IS 'record a table''s changes for fast refresh';
COMMENT ON FUNCTION repl.drop_log IS 'stop recording a table''s changes';
COMMENT ON FUNCTION repl.purge_log IS 'remove the changes that every reader has';
COMMENT ON FUNCTION repl.drop_log_reader IS 'forget a view that will not come back';
COMMENT ON FUNCTION repl.create_mview IS 'store the result of a local or remote query';
COMMENT ON FUNCTION repl.alter_mview(text, text, bool, text, bool, text, bool)
    IS 'change a materialized view''s method or query';
COMMENT ON FUNCTION repl.drop_mview(text, bool) IS 'remove a materialized view';
COMMENT ON FUNCTION repl.refresh(text, text, bool, bool) IS 'bring materialized views up to date';
COMMENT ON FUNCTION repl.explain_mview(text) IS 'say how a view or query can be refreshed';
COMMENT ON FUNCTION repl.compare IS 'list the rows in which a view or table differs from its query or copy';
COMMENT ON FUNCTION repl.submit_job IS 'run SQL in the background, once or on a schedule';
COMMENT ON FUNCTION repl.alter_job IS 'change a job';
COMMENT ON FUNCTION repl.remove_job IS 'remove a job';
COMMENT ON FUNCTION repl.run_job IS 'run a job now, in the caller''s transaction';
COMMENT ON FUNCTION repl.cancel_job IS 'cancel a job''s present run';
COMMENT ON FUNCTION repl.next_run IS 'try a schedule out';
COMMENT ON FUNCTION repl.refresh_group IS 'refresh a group''s views together';
COMMENT ON FUNCTION repl.drop_refresh_group IS 'remove a refresh group, but not its views';
COMMENT ON FUNCTION repl.alter_refresh_group IS 'change a refresh group''s schedule';
COMMENT ON FUNCTION repl.repair IS 'make a view equal to its query, or a table to its copy';
COMMENT ON FUNCTION repl.claim_site IS 'let a restored copy take the original''s place';
COMMENT ON FUNCTION repl.defer_call(text, text) IS 'queue a call for other sites';
COMMENT ON FUNCTION repl.push IS 'apply queued transactions at their destinations';
COMMENT ON FUNCTION repl.schedule_push IS 'push on a schedule or continuously';
COMMENT ON FUNCTION repl.set_push_enabled IS 'stop or resume pushing to a destination';
COMMENT ON FUNCTION repl.restart_push IS 'push afresh to a destination that is out of step';
COMMENT ON FUNCTION repl.drop_site IS 'forget a site whose views will not come back';
COMMENT ON FUNCTION repl.purge IS 'remove the queued transactions that every destination has';
COMMENT ON FUNCTION repl.retry_error IS 'apply parked transactions';
COMMENT ON FUNCTION repl.delete_error IS 'discard parked transactions';
COMMENT ON FUNCTION repl.purge_conflicts IS 'remove old records of resolved conflicts';
COMMENT ON FUNCTION repl.create_master_group(text, text) IS 'start a group of tables that several sites write to';
COMMENT ON FUNCTION repl.drop_master_group IS 'end a master group, but keep its tables';
COMMENT ON FUNCTION repl.add_table IS 'replicate a table';
COMMENT ON FUNCTION repl.remove_table IS 'stop replicating a table';
COMMENT ON FUNCTION repl.add_procedure IS 'replicate a routine''s calls in place of its rows';
COMMENT ON FUNCTION repl.remove_procedure IS 'undo add_procedure';
COMMENT ON FUNCTION repl.add_object(text, text) IS 'create a view, function, trigger or index at all masters';
COMMENT ON FUNCTION repl.add_master IS 'copy a master group to another site';
COMMENT ON FUNCTION repl.alter_master IS 'make a master synchronous or asynchronous';
COMMENT ON FUNCTION repl.remove_master IS 'take a site out of a master group';
COMMENT ON FUNCTION repl.move_definition_site IS 'administer a master group from another site';
COMMENT ON FUNCTION repl.replicate_ddl IS 'run statements at all masters, in order with the changes';
COMMENT ON FUNCTION repl.suspend IS 'stop a master group''s writes and empty its queues';
COMMENT ON FUNCTION repl.resume IS 'undo suspend';
COMMENT ON FUNCTION repl.resync IS 'make another master''s tables equal to this one''s';
COMMENT ON FUNCTION repl.add_resolution IS 'say how a table''s conflicts are resolved';
COMMENT ON FUNCTION repl.drop_resolution IS 'undo add_resolution';
COMMENT ON FUNCTION repl.create_template IS 'start a set of views that sites can instantiate';
COMMENT ON FUNCTION repl.alter_template IS 'change a template''s schedule or default values';
COMMENT ON FUNCTION repl.drop_template IS 'remove a template, but not the sites built from it';
COMMENT ON FUNCTION repl.add_template_mview IS 'add a view, whose query may have :parameters, to a template';
COMMENT ON FUNCTION repl.remove_template_mview IS 'undo add_template_mview';
COMMENT ON FUNCTION repl.add_template_index IS 'add a CREATE INDEX statement to a template';
COMMENT ON FUNCTION repl.grant_template IS 'let a role instantiate a template with these values';
COMMENT ON FUNCTION repl.revoke_template IS 'undo all of a role''s grant_template';
COMMENT ON FUNCTION repl.instantiate IS 'build the views, indexes and refresh group of a master''s template';
COMMENT ON FUNCTION repl.export_template IS 'write a script that instantiates a template without a connection';
COMMENT ON VIEW repl.templates IS 'deployment templates';
COMMENT ON VIEW repl.template_mviews IS 'the views of deployment templates';
COMMENT ON VIEW repl.template_grants IS 'who may instantiate a template, and with which values';
COMMENT ON VIEW repl.destinations IS 'the links that transactions are queued for';
COMMENT ON VIEW repl.deferred_transactions IS 'queued transactions';
COMMENT ON VIEW repl.deferred_calls IS 'the calls and row changes of queued transactions';
COMMENT ON VIEW repl.deferred_errors IS 'parked transactions';
COMMENT ON VIEW repl.deferred_error_calls IS 'the calls and row changes of parked transactions';
COMMENT ON VIEW repl.conflicts IS 'the conflicts that this site has resolved';
COMMENT ON VIEW repl.resolutions IS 'how conflicts are resolved';
COMMENT ON VIEW repl.master_groups IS 'groups of tables that several sites write to';
COMMENT ON VIEW repl.masters IS 'the sites of master groups';
COMMENT ON VIEW repl.sites IS 'the sites that have views of this one, and when they last refreshed';
COMMENT ON VIEW repl.jobs IS 'background jobs';
COMMENT ON VIEW repl.job_runs IS 'the latest runs of jobs';
COMMENT ON VIEW repl.refresh_groups IS 'views that are refreshed together';
COMMENT ON VIEW repl.refresh_progress IS 'the refreshes that are running';
COMMENT ON VIEW repl.health IS 'what needs attention; empty when all is well';
COMMENT ON VIEW repl.links IS 'database links';
COMMENT ON VIEW repl.synonyms IS 'local names for tables, views and routines';
COMMENT ON VIEW repl.in_doubt_transactions IS 'distributed transactions that wait for another site';
COMMENT ON VIEW repl.logs IS 'materialized view logs';
COMMENT ON VIEW repl.log_readers IS 'the views for which logs keep changes';
COMMENT ON VIEW repl.mviews IS 'materialized views';
COMMENT ON VIEW repl.mview_dependencies IS 'the tables that local materialized views read';
COMMENT ON VIEW repl.refresh_history IS 'the latest refreshes of each materialized view';
COMMENT ON VIEW repl.access_levels IS 'the access level that each routine needs';
