/*
 * steps.c
 *		repl.administer(), by which one master has another take a step, and those steps.
 */
#include "postgres.h"

#include "access/twophase.h"
#include "catalog/pg_type.h"
#include "common/pg_prng.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/hint.h"
#include "base/identity.h"
#include "base/names.h"
#include "base/site.h"
#include "base/subtransaction.h"
#include "defer/applier.h"
#include "defer/inbound.h"
#include "defer/participant.h"
#include "defer/push.h"
#include "link/link.h"
#include "master/blueprint.h"
#include "master/steps.h"

PG_FUNCTION_INFO_V1(repl_administer);

typedef struct StepDefinition
{
	const char *name;
	int arguments; /* at least */
	bool needs_group;
	char *(*take)(const MasterGroup *group, const List *arguments);
} StepDefinition;

char *
text_of_bytes(ByteReader bytes)
{
	char *text = palloc0(2 * bytes_length(bytes) + 1);

	(void) hex_encode(bytes.at, bytes_length(bytes), text);
	return text;
}

static ByteReader
bytes_of_text(const char *text)
{
	char *bytes = palloc(strlen(text) / 2 + 1);

	return byte_reader(bytes, hex_decode(text, strlen(text), bytes));
}

static Member *
member_argument(const MasterGroup *group, const char *number)
{
	Member *member = member_by_number(group->name, pg_strtoint32(number));

	if (member == NULL || !member->active)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("master group \"%s\" has no table number %s", group->name, number));
	require_relation_owner(member->relid);
	return member;
}

/*
 * Given the name that we should have, the group's ID and a site: whether that is its master here.
 */
static char *
identify(const MasterGroup *named, const List *arguments)
{
	MasterGroup *group = group_find(named->name);

	if (strcmp(site_name(), linitial(arguments)) != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the link leads to site \"%s\"", site_name()),
				errhint("Name the link as the site is named, or run repl.set_site_name() there."));
	return group && strcmp(group->id, lsecond(arguments)) == 0 &&
				   string_position(group->others, lthird(arguments)) >= 0
			   ? "yes"
			   : "";
}

/* Given the definition and, if all tables are to be verified, anything more. */
static char *
define(const MasterGroup *named, const List *arguments)
{
	definition_install(named->name, linitial(arguments), list_length(arguments) > 1);
	return "";
}

/* Given tables' names, a digit for each: 1 if it is missing. */
static char *
list_missing(const MasterGroup *named, const List *arguments)
{
	return row_text(
		catalog_row("SELECT coalesce(string_agg((to_regclass(name) IS NULL)::int::text, ''"
					"                           ORDER BY number), '')"
					" FROM unnest($1) WITH ORDINALITY AS t (name, number)",
					"T", arguments),
		0);
}

static char *
create(const MasterGroup *named, const List *blueprint)
{
	blueprint_build(blueprint);
	return "";
}

/* Given what sequence_floors returns. */
static char *
align(const MasterGroup *group, const List *floors)
{
	for (int i = 0; i + 2 < list_length(floors); i += 3)
		sequence_align_past(member_argument(group, list_nth(floors, i)), list_nth(floors, i + 1),
							pg_strtoint64(list_nth(floors, i + 2)));
	return "";
}

/* Given its signature, its definition or to remove it nothing, and its search path. */
static char *
install_procedure(const MasterGroup *group, const List *arguments)
{
	if (*(char *) lsecond(arguments) == '\0')
		procedures_release(group, linitial(arguments));
	else
		procedure_install(group, linitial(arguments), lsecond(arguments), lthird(arguments));
	return "";
}

/*
 * Given a site that is to get a copy of a second one's tables, keeps for it all that the
 * second has not confirmed.  A purge sees this before we commit.
 */
static char *
hold(const MasterGroup *group, const List *arguments)
{
	Feed *feed;

	group_require_master(group, linitial(arguments));
	destination_withhold(linitial(arguments));
	for (int pass = 0; pass < 2; pass++)
	{
		/* The second pass is in case a purge came between the first one's read and write. */
		feed = feed_find(group->queue.id, lsecond(arguments));
		if (feed == NULL)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("site \"%s\" has no queue for site \"%s\"", group->site,
						   (char *) lsecond(arguments)),
					errhint("Run repl.resync() for it first."));
		feed->destination = linitial(arguments);
		feed_store(feed);
	}
	return "";
}

static void
lock_all(void *relids)
{
	int level = NewGUCNestLevel();
	ListCell *cell;

	foreach(cell, (List *) relids)
	{
		LockRelationOid(lfirst_oid(cell), ExclusiveLock);
		setting_pin("lock_timeout", psprintf("%d", Max(DeadlockTimeout / 2, 1)));
	}
	AtEOXact_GUC(false, level);
}

/*
 * Given the tables' numbers, keeps their writers out.  These take them in any order, so while we
 * hold one we give up before their deadlock check would, and start again with the next.
 */
static char *
lock(const MasterGroup *group, const List *numbers)
{
	List *relids = NIL;
	ErrorData *error;
	ListCell *cell;

	foreach(cell, numbers)
		relids = list_concat(
			relids, partition_tree(member_argument(group, lfirst(cell))->relid, AccessShareLock));
	announce_highest_seniority();
	while ((error = try_step(lock_all, relids)) != NULL)
	{
		Oid first = linitial_oid(relids);

		if (list_length(relids) == 1 || !error_is_contention(error))
			ReThrowError(error);
		relids = lappend_oid(list_delete_first(relids), first);
	}
	return "";
}

/* Discards what is queued and parked, and returns the progress with which all feeds start. */
static char *
restart(const MasterGroup *group, const List *unused)
{
	Feed *old = feed_find(group->queue.id, NULL);
	Feed *feed = feed_new(group->queue.id, NULL, group->name);
	int64 lost = 0;
	ListCell *cell;

	foreach(cell, group->others)
	{
		Feed *own;

		destination_withhold(lfirst(cell));
		own = feed_find(group->queue.id, lfirst(cell));
		if (own)
			lost = Max(lost, backlog_size(list_make1(own), NULL).transactions);
	}
	if (lost > 0)
		ereport(
			WARNING,
			errmsg("site \"%s\" discards %lld transactions that it could not push to all masters",
				   group->site, (long long) lost),
			errhint("Use repl.compare() between the other masters."));
	PushActiveSnapshot(GetLatestSnapshot());
	backlog_skip(feed, GetActiveSnapshot());
	PopActiveSnapshot();
	feed->progress.checksum = pg_prng_uint64(&pg_global_prng_state);
	feed->progress.reach =
		(Reach){Max(GetCurrentTimestamp(), old ? old->progress.reach.era + 1 : 0)};
	foreach(cell, group->others)
	{
		feed->destination = lfirst(cell);
		feed_store(feed);
	}
	catalog_query(
		"WITH g AS (UPDATE repl.master_group_data SET incarnation = $2 WHERE log = $1),"
		" v AS (DELETE FROM repl.version_data"
		"       WHERE member IN (SELECT id FROM repl.member_data WHERE log = $1)),"
		" p AS (DELETE FROM repl.passed_data WHERE log = $1),"
		" e AS (DELETE FROM repl.error_data WHERE NOT has_calls"
		"       AND id NOT IN (SELECT error FROM repl.error_view_data)"
		"       AND members <@ ARRAY(SELECT id FROM repl.member_data WHERE log = $1) RETURNING id)"
		" DELETE FROM repl.error_piece_data WHERE error IN (TABLE e)",
		"it", group->queue.id, site_incarnation());
	CacheInvalidateRelcacheByRelid(log_signal_relation(&group->queue));
	return text_of_bytes(progress_encode(&feed->progress));
}

/* Given a site, the progress that we have in its queue, and its incarnation or nothing. */
static char *
expect(const MasterGroup *group, const List *arguments)
{
	Inbound inbound = {group->name, linitial(arguments), lthird(arguments),
					   progress_decode(bytes_of_text(lsecond(arguments)))};

	group_require_master(group, inbound.origin);
	inbound_lock(inbound.channel, inbound.origin);
	inbound_store(&inbound);
	catalog_query("DELETE FROM repl.passed_data WHERE log = $1 AND site = $2", "it",
				  group->queue.id, inbound.origin);
	inbound_enqueue_marker(&inbound);
	return "";
}

/* Given a table's number, and versions of its rows as JSON. */
static char *
add_versions(const MasterGroup *group, const List *arguments)
{
	catalog_query("INSERT INTO repl.version_data SELECT $1, key, stamp, slot, history, xid"
				  " FROM json_populate_recordset(NULL::repl.version_data, $2::json)",
				  "it", member_argument(group, linitial(arguments))->id, lsecond(arguments));
	return "";
}

/* Writers see this before we commit. */
static char *
suspend(const MasterGroup *group, const List *unused)
{
	catalog_query("INSERT INTO repl.suspension_data VALUES ($1) ON CONFLICT DO NOTHING", "i",
				  group->queue.id);
	group_wait_for_writers(group);
	return "";
}

/* Given a master.  If the group's transactions are held up, returns whether any has moved. */
static char *
push(const MasterGroup *group, const List *arguments)
{
	const char *site = linitial(arguments);
	Push result = {.waiting_for = group->site};
	Feed *feed;

	group_require_master(group, site);
	if (!destination_is_withheld(site))
		result = push_whole_backlog(site);
	feed = feed_find(group->queue.id, site);
	if (result.waiting_for == NULL || feed == NULL ||
		backlog_size(list_make1(feed), NULL).transactions == 0)
		return "";
	refuse_if_withheld(site);
	return result.moved ? PUSH_MOVED : "stuck";
}

/* The same at masters that have had the same transactions; markers make no difference. */
static char *
describe_state(const MasterGroup *group, const List *unused)
{
	Feed *feed = feed_find(group->queue.id, NULL);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	uint64 sum;
	ListCell *cell;

	if (feed)
		backlog_skip(feed, snapshot);
	UnregisterSnapshot(snapshot);
	sum = feed ? feed->progress.reach.checksum : 0;
	foreach(cell, group->others)
	{
		Inbound inbound;

		(void) inbound_find(group->name, lfirst(cell), &inbound);
		sum += inbound.progress.reach.checksum;
	}
	return psprintf("%llu", (unsigned long long) sum);
}

static char *
require_two_phases(const MasterGroup *named, const List *unused)
{
	if (max_prepared_xacts == 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(
				"site \"%s\" cannot be a synchronous master, since max_prepared_transactions is 0",
				site_name()),
			errhint(
				"At that site, set max_prepared_transactions to max_connections, and restart."));
	return "";
}

/* Given a master: whether it has yet to confirm a transaction that any took synchronously. */
static char *
has_delivered(const MasterGroup *group, const List *arguments)
{
	Feed *feed = feed_find(group->queue.id, linitial(arguments));

	return feed && backlog_has_delivered(feed) ? "yes" : "";
}

static char *
drop(const MasterGroup *named, const List *unused)
{
	if (group_find(named->name))
		group_drop(group_to_administer(named->name));
	return "";
}

static const StepDefinition steps[] = {
	[STEP_IDENTIFY] = {"identify", 3, false, identify},
	[STEP_DEFINE] = {"define", 1, false, define},
	[STEP_LIST_MISSING] = {"list missing", 0, false, list_missing},
	[STEP_CREATE] = {"create", 0, false, create},
	[STEP_ALIGN] = {"align", 0, true, align},
	[STEP_PROCEDURE] = {"procedure", 3, true, install_procedure},
	[STEP_HOLD] = {"hold", 2, true, hold},
	[STEP_LOCK] = {"lock", 0, true, lock},
	[STEP_RESTART] = {"restart", 0, true, restart},
	[STEP_EXPECT] = {"expect", 3, true, expect},
	[STEP_VERSIONS] = {"versions", 2, true, add_versions},
	[STEP_SUSPEND] = {"suspend", 0, true, suspend},
	[STEP_PUSH] = {"push", 1, true, push},
	[STEP_STATE] = {"state", 0, true, describe_state},
	[STEP_CAN_PREPARE] = {"can prepare", 0, false, require_two_phases},
	[STEP_HAS_DELIVERED] = {"has delivered", 1, true, has_delivered},
	[STEP_DROP] = {"drop", 0, false, drop}};

static char *
take_step(const StepDefinition *step, const char *name, const List *arguments)
{
	return step->take(step->needs_group ? group_to_administer(name) : &(MasterGroup){.name = name},
					  arguments);
}

Datum
repl_administer(PG_FUNCTION_ARGS)
{
	char *name = text_argument(fcinfo, 1, "step");
	NullableDatum array = {required_argument(fcinfo, 2, "arguments")};
	List *arguments = row_text_list(&array, 0);

	for (int i = 0; i < (int) lengthof(steps); i++)
		if (strcmp(steps[i].name, name) == 0 && list_length(arguments) >= steps[i].arguments)
			PG_RETURN_TEXT_P(
				cstring_to_text(take_step(&steps[i], text_argument(fcinfo, 0, "grp"), arguments)));
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errmsg("unknown step \"%s\"", name),
			errhint("Install the same release of repl at all masters."));
}

char *
step_at(const MasterGroup *group, const char *site, StepKind kind, List *arguments)
{
	const char *values[] = {group->name, steps[kind].name, NULL};
	PGresult *result;
	Link *link;

	if (strcmp(site, group->site) == 0)
		return take_step(&steps[kind], group->name, arguments);
	values[2] = row_text(catalog_row("SELECT $1::text", "T", arguments), 0);
	link = link_open(site, NULL);
	link->use.executed = true;
	link_send(link, "SELECT repl.administer($1, $2, $3)",
			  &(LinkParameters){lengthof(values), NULL, values});
	result = link_finish(link);
	if (PQntuples(result) != 1 || PQnfields(result) != 1)
		report_damaged_data("A master does not answer.");
	return pstrdup(PQgetvalue(result, 0, 0));
}

/* This one first. */
List *
all_masters(const MasterGroup *group)
{
	return lcons(unconstify(char *, group->site), list_copy(group->others));
}

/* Returns whether that site takes this one for a master of the group. */
bool
require_reachable(const MasterGroup *group, const char *site)
{
	ErrorHint hint;
	ErrorHint missing;
	char *answer;

	if (!group->claimed)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("this database is a copy, and does not act for master group \"%s\"",
					   group->name),
				errhint("If the original will not run again, run: SELECT repl.claim_site();"));
	destination_check_access(site);
	hint_begin(
		&hint, ERRCODE_INSUFFICIENT_PRIVILEGE,
		"You must be able to use the link, and its user needs level 'admin' there; see repl.grant_access().");
	hint_begin(&missing, ERRCODE_UNDEFINED_SCHEMA, "Run CREATE EXTENSION repl at that site.");
	answer = step_at(group, site, STEP_IDENTIFY,
					 list_make3(pstrdup(site), pstrdup(group->id), pstrdup(group->site)));
	hint_end(&hint);
	return answer[0] != '\0';
}

typedef struct Announcement
{
	const MasterGroup *group;
	const char *site;
	char *definition;
} Announcement;

static void
publish_to_site(void *argument)
{
	const Announcement *announcement = argument;

	(void) require_reachable(announcement->group, announcement->site);
	(void) step_at(announcement->group, announcement->site, STEP_DEFINE,
				   list_make1(announcement->definition));
}

/* Unless it must get "to_all" masters, one that cannot take it gives a warning. */
void
publish_definition(const char *name, bool to_all)
{
	MasterGroup *group = group_lookup(name);
	Announcement announcement = {group, NULL, definition_write(group)};
	ListCell *cell;

	foreach(cell, group->others)
	{
		ErrorData *error = NULL;

		announcement.site = lfirst(cell);
		if (to_all)
			publish_to_site(&announcement);
		else
			error = try_step(publish_to_site, &announcement);
		if (error)
			report_as_warning(
				error, psprintf("master \"%s\" has not been told", announcement.site),
				"When it is back, repeat this call or make any other change of the group.");
	}
}
