/*
 * options.c
 *		The options of a link's foreign server and user mappings.
 */
#include "postgres.h"

#include "catalog/pg_foreign_server.h"
#include "catalog/pg_user_mapping.h"
#include "commands/defrem.h"
#include "libpq-fe.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"

#include "base/names.h"
#include "link/options.h"

/* Any other, including those of a future libpq, may reach for the server's files or identity. */
static const char *const unprivileged_options[] = {"application_name",
												   "channel_binding",
												   "connect_timeout",
												   "dbname",
												   "fallback_application_name",
												   "gssencmode",
												   "host",
												   "hostaddr",
												   "keepalives",
												   "keepalives_count",
												   "keepalives_idle",
												   "keepalives_interval",
												   "krbsrvname",
												   "load_balance_hosts",
												   "options",
												   "password",
												   "port",
												   "require_auth",
												   "requirepeer",
												   "service",
												   "ssl_max_protocol_version",
												   "ssl_min_protocol_version",
												   "sslcertmode",
												   "sslcompression",
												   "sslmode",
												   "sslnegotiation",
												   "sslsni",
												   "target_session_attrs",
												   "tcp_user_timeout",
												   "user",
												   NULL};

static const char *const reserved_options[] = {"client_encoding", "replication", NULL};

static const PQconninfoOption *
libpq_option(const char *keyword)
{
	static PQconninfoOption *known;

	if (known == NULL)
		known = PQconninfoParse("", NULL);
	if (known == NULL)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	for (const PQconninfoOption *option = known; option->keyword; option++)
		if (strcmp(option->keyword, keyword) == 0)
			return option;
	return NULL;
}

/* These go into a user mapping, whose options the server hides. */
bool
option_is_credential(const char *keyword)
{
	const PQconninfoOption *option = libpq_option(keyword);

	return strcmp(keyword, "user") == 0 || strcmp(keyword, PASSWORD_REQUIRED_OPTION) == 0 ||
		   (option && option->dispchar[0] == '*');
}

/* From a list of DefElem; NULL if it is not there. */
const char *
option_value(const List *options, const char *keyword)
{
	ListCell *cell;

	foreach(cell, options)
		if (strcmp(lfirst_node(DefElem, cell)->defname, keyword) == 0)
			return defGetString(lfirst(cell));
	return NULL;
}

List *
option_append(List *options, const char *keyword, const char *value)
{
	return lappend(options, makeDefElem(pstrdup(keyword), (Node *) makeString(pstrdup(value)), -1));
}

static void
hide_statement(void *unused)
{
	errhidestmt(true);
	errhidecontext(true);
}

/*
 * Keeps a statement that holds a password out of the server log.  The caller
 * pops "callback" from error_context_stack.
 */
void
hide_statement_in_errors(ErrorContextCallback *callback)
{
	callback->callback = hide_statement;
	callback->arg = NULL;
	callback->previous = error_context_stack;
	error_context_stack = callback;
}

static void
check_option_place(const char *keyword, Oid catalog)
{
	bool credential = option_is_credential(keyword);
	bool certificate = strcmp(keyword, "sslcert") == 0 || strcmp(keyword, "sslkey") == 0;

	if ((!credential && libpq_option(keyword) == NULL) ||
		find_keyword(keyword, reserved_options) >= 0)
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
				errmsg("a link cannot have option \"%s\"", keyword),
				errhint("Use libpq's connection options, other than client_encoding and "
						"replication."));
	if (catalog != (credential ? UserMappingRelationId : ForeignServerRelationId) &&
		!(certificate && catalog == UserMappingRelationId))
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_OPTION_NAME),
				errmsg("option \"%s\" is not valid here", keyword),
				errhint("Set it on the link's %s.", credential ? "user mapping" : "server"));
}

static void
check_option(DefElem *option, Oid catalog)
{
	const char *keyword = option->defname;
	const char *value = defGetString(option);

	check_option_place(keyword, catalog);
	if (strcmp(keyword, PASSWORD_REQUIRED_OPTION) == 0)
		(void) defGetBoolean(option);

	/* What follows an unescaped "@" in a URI's password is taken for the host. */
	if (strcmp(keyword, "host") == 0 && value[0] != '/' && value[0] != '@' && strchr(value, '@'))
		ereport(ERROR, errcode(ERRCODE_FDW_INVALID_ATTRIBUTE_VALUE),
				errmsg("a link's host name cannot contain \"@\""),
				errhint("In a URI, write a password's \"@\" as %%40."));

	if (!superuser() && find_keyword(keyword, unprivileged_options) < 0 &&
		!(strcmp(keyword, "sslrootcert") == 0 && strcmp(value, "system") == 0))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("only a superuser may give a link option \"%s\"", keyword),
				errhint("Ask a superuser to create the link, or to put the option in a connection "
						"service."));
}

void
check_link_options(const List *options, Oid catalog)
{
	ErrorContextCallback hiding;
	ListCell *cell;

	hide_statement_in_errors(&hiding);
	foreach(cell, options)
		check_option(lfirst(cell), catalog);
	error_context_stack = hiding.previous;
}
