/*
 * connection.c
 *		Opening, keeping and closing the connections of links.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "link/definition.h"
#include "link/link.h"
#include "link/options.h"

PG_FUNCTION_INFO_V1(repl_close_link);
PG_FUNCTION_INFO_V1(repl_link_is_open);

bool link_global_names = false;
List *all_links = NIL;

/* With these, a peer that has vanished is given up within a minute. */
static const char *const default_options[][2] = {
	{"fallback_application_name", "repl"}, {"connect_timeout", "10"}, {"keepalives_idle", "30"},
	{"keepalives_interval", "10"},		   {"keepalives_count", "3"}, {"tcp_user_timeout", "60000"},
};

static void
mark_outdated(Datum unused, int cache, uint32 hash)
{
	ListCell *cell;

	foreach(cell, all_links)
	{
		Link *link = lfirst(cell);

		if (hash == 0 || cache == USERMAPPINGOID ||
			hash == (cache == AUTHOID ? link->role_hash : link->server_hash))
			link->outdated = true;
	}
}

static void
disconnect_all(int code, Datum unused)
{
	ListCell *cell;

	foreach(cell, all_links)
		link_disconnect(lfirst(cell));
}

static Link *
add_link(Oid server, Oid role, int lane)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	Link *link = palloc0(sizeof(Link));

	if (all_links == NIL)
	{
		CacheRegisterSyscacheCallback(FOREIGNSERVEROID, mark_outdated, 0);
		CacheRegisterSyscacheCallback(USERMAPPINGOID, mark_outdated, 0);
		CacheRegisterSyscacheCallback(AUTHOID, mark_outdated, 0);
		on_proc_exit(disconnect_all, 0);
	}
	link->server = server;
	link->role = role;
	link->lane = lane;
	link->server_hash = GetSysCacheHashValue1(FOREIGNSERVEROID, ObjectIdGetDatum(server));
	link->role_hash = GetSysCacheHashValue1(AUTHOID, ObjectIdGetDatum(role));
	all_links = lappend(all_links, link);
	MemoryContextSwitchTo(caller);
	return link;
}

static Link *
find_lane(Oid server, Oid role, int lane)
{
	ListCell *cell;

	foreach(cell, all_links)
	{
		Link *link = lfirst(cell);

		if (link->server == server && link->role == role && link->lane == lane)
			return link;
	}
	return NULL;
}

/* NULL if this session has never used it. */
Link *
link_known(Oid server, Oid role)
{
	return find_lane(server, role, 0);
}

/* The current role's entry for a link that it may use.  Does not connect. */
Link *
link_get(const char *name)
{
	return link_get_lane(name, 0);
}

static Link *
usable_lane(const ForeignServer *server, Oid role, int lane)
{
	Link *link;

	if (foreign_server_aclcheck(server->serverid, role, ACL_USAGE) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for link \"%s\"", server->servername),
				errhint("Its owner can make it public, or GRANT USAGE ON FOREIGN SERVER %s.",
						quote_identifier(server->servername)));
	link = find_lane(server->serverid, role, lane);
	if (link == NULL)
		link = add_link(server->serverid, role, lane);
	namestrcpy(&link->name, server->servername);
	return link;
}

/* The same for any role. */
Link *
link_get_as(Oid server, Oid role)
{
	AcceptInvalidationMessages();
	return usable_lane(GetForeignServer(server), role, 0);
}

Link *
link_get_lane(const char *name, int lane)
{
	AcceptInvalidationMessages();
	return usable_lane(link_lookup(name), GetUserId(), lane);
}

static List *
connection_options(const Link *link)
{
	List *options = list_concat_copy(link_credentials(link->server, link->role),
									 GetForeignServer(link->server)->options);
	bool has_service = option_value(options, "service") != NULL;

	if (option_value(options, "user") == NULL && !has_service)
		options = option_append(options, "user", GetUserNameFromId(link->role, false));
	for (int i = 0; i < (int) lengthof(default_options); i++)
		options = option_append(options, default_options[i][0], default_options[i][1]);
	return option_append(options, "client_encoding", GetDatabaseEncodingName());
}

static bool
password_is_required(const Link *link, const List *options)
{
	const char *setting = option_value(options, PASSWORD_REQUIRED_OPTION);
	bool required = true;

	if (setting)
		(void) parse_bool(setting, &required);
	return required && !superuser_arg(link->role);
}

static void
report_password_needed(Link *link, const char *detail)
{
	link_disconnect(link);
	ereport(ERROR, errcode(ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
			errmsg("link \"%s\" needs a password", NameStr(link->name)),
			errdetail_internal("%s", detail),
			errhint("Give one with repl.set_link_user() or in the link's connection string, and "
					"have the remote server ask for it."));
}

/* Of options with the same keyword, the first counts. */
static void
start_connecting(Link *link, const List *options)
{
	const char **keywords = palloc0((list_length(options) + 1) * sizeof(char *));
	const char **values = palloc0((list_length(options) + 1) * sizeof(char *));
	int count = 0;
	ListCell *cell;

	foreach(cell, options)
	{
		const char *keyword = lfirst_node(DefElem, cell)->defname;

		if (strcmp(keyword, PASSWORD_REQUIRED_OPTION) == 0)
			continue;
		keywords[count] = keyword;
		values[count++] = option_value(options, keyword);
	}
	if (!AcquireExternalFD())
		ereport(
			ERROR, errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
			errmsg("could not connect to link \"%s\": too many open files", NameStr(link->name)),
			errhint("Close links with repl.close_link(), or raise max_files_per_process."));
	link->conn = PQconnectStartParams(keywords, values, false);
	if (link->conn == NULL)
	{
		ReleaseExternalFD();
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	}
	PQsetNoticeReceiver(link->conn, link_forward_notice, link);
}

static void
finish_connecting(Link *link, int timeout)
{
	PostgresPollingStatusType status =
		PQstatus(link->conn) == CONNECTION_BAD ? PGRES_POLLING_FAILED : PGRES_POLLING_WRITING;
	char *reason;

	link_start_deadline(link, timeout);
	while (
		(status == PGRES_POLLING_READING || status == PGRES_POLLING_WRITING) &&
		link_wait(link, status == PGRES_POLLING_READING ? WL_SOCKET_READABLE : WL_SOCKET_WRITEABLE))
		status = PQconnectPoll(link->conn);
	link->deadline = NO_DEADLINE;
	if (status == PGRES_POLLING_OK && PQsetnonblocking(link->conn, true) == 0)
		return;

	reason = status == PGRES_POLLING_FAILED
				 ? pchomp(PQerrorMessage(link->conn))
				 : psprintf("No answer came within %d s.", timeout / 1000);
	link_disconnect(link);
	ereport(ERROR, errcode(ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION),
			errmsg("could not connect to link \"%s\"", NameStr(link->name)),
			errdetail_internal("%s", reason),
			errhint("Check that the server is up, and the link's address and credentials."));
}

/*
 * Without a password of the role's own, the remote server would be trusting this
 * one, or its password file, and not the role.
 */
void
link_require_password(Link *link)
{
	List *options = connection_options(link);
	const char *password = option_value(options, "password");

	if (password_is_required(link, options) && (password == NULL || password[0] == '\0'))
		report_password_needed(link,
							   "A role that is not a superuser must have a password of its own.");
}

static void
prepare_waits(Link *link)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	WaitEventSet *waits = create_wait_event_set(3);

	MemoryContextSwitchTo(caller);
	AddWaitEventToSet(waits, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	if (IsUnderPostmaster)
		AddWaitEventToSet(waits, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
	AddWaitEventToSet(waits, WL_SOCKET_READABLE, PQsocket(link->conn), NULL, NULL);
	link->waits = waits;
}

/* "patience", if above 0, is the milliseconds to wait in place of the link's timeout. */
void
link_connect(Link *link, int patience)
{
	List *options;
	const char *settings;
	bool needs_password;

	link->outdated = false;
	link_require_password(link);
	options = connection_options(link);
	needs_password = password_is_required(link, options);
	settings = option_value(options, "options");
	link->has_own_lock_timeout = settings && strstr(settings, "lock_timeout");
	link->partner_since = 0;
	namestrcpy(&link->site, "");
	link->timeout =
		1000 * (int) Min(Max(strtol(option_value(options, "connect_timeout"), NULL, 10), 0),
						 PG_INT32_MAX / 1000);
	start_connecting(link, options);
	finish_connecting(link, patience > 0 ? patience : link->timeout);
	if (needs_password && !PQconnectionUsedPassword(link->conn))
		report_password_needed(link, "The remote server did not ask for the password.");
	prepare_waits(link);
}

/* Raises no error. */
void
link_disconnect(Link *link)
{
	if (link->conn == NULL)
		return;
	PQclear(link->result);
	PQfreemem(link->copy_data);

	/* Closing on unread data would reset the connection. */
	if (link->busy)
		(void) PQconsumeInput(link->conn);
	if (link->waits)
		FreeWaitEventSet(link->waits);
	link->waits = NULL;
	PQfinish(link->conn);
	ReleaseExternalFD();
	link->conn = NULL;
	link->result = NULL;
	link->copy_data = NULL;
	link->lost |= link->depth > 0;
	link->busy = false;
	link->polling = false;
	link->posted = false;
	link->deadline = NO_DEADLINE;
}

Datum
repl_close_link(PG_FUNCTION_ARGS)
{
	Oid server = link_lookup(link_name_argument(fcinfo, "name"))->serverid;
	ListCell *cell;

	foreach(cell, all_links)
	{
		Link *link = lfirst(cell);

		if (link->server != server)
			continue;
		if (link->depth > 0)
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("link \"%s\" is in use by this transaction", NameStr(link->name)),
					errhint("Commit or roll back first."));
		link_disconnect(link);
	}
	PG_RETURN_VOID();
}

Datum
repl_link_is_open(PG_FUNCTION_ARGS)
{
	ListCell *cell;

	foreach(cell, all_links)
		if (((Link *) lfirst(cell))->server == PG_GETARG_OID(0) && ((Link *) lfirst(cell))->conn)
			PG_RETURN_BOOL(true);
	PG_RETURN_BOOL(false);
}
