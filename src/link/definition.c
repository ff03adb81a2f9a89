/*
 * definition.c
 *		Creating, changing and dropping links.
 *
 * A fixed user's credentials are the PUBLIC user mapping.  The commands are
 * built as parse trees, so that no password becomes part of a statement.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "commands/defrem.h"
#include "libpq-fe.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "link/definition.h"
#include "link/options.h"

#define WRAPPER_NAME "repl"

PG_FUNCTION_INFO_V1(repl_create_link);
PG_FUNCTION_INFO_V1(repl_alter_link);
PG_FUNCTION_INFO_V1(repl_drop_link);
PG_FUNCTION_INFO_V1(repl_set_link_user);

typedef struct ConnectionOptions
{
	List *server;
	List *credentials;
} ConnectionOptions;

bool
server_is_link(Oid server)
{
	return GetSysCacheOid1(FOREIGNSERVEROID, Anum_pg_foreign_server_srvfdw,
						   ObjectIdGetDatum(server)) ==
		   get_foreign_data_wrapper_oid(WRAPPER_NAME, true);
}

/* NULL if there is no such link. */
ForeignServer *
link_find(const char *name)
{
	ForeignServer *server = GetForeignServerByName(name, true);

	if (server == NULL || !server_is_link(server->serverid))
		return NULL;
	return server;
}

ForeignServer *
link_lookup(const char *name)
{
	ForeignServer *server = link_find(name);

	if (server == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("link \"%s\" does not exist", name),
				errhint("Create it with repl.create_link(), or see repl.links for its name."));
	return server;
}

/* From a function's first argument. */
char *
link_name_argument(FunctionCallInfo fcinfo, const char *argument)
{
	return parse_global_name(text_argument(fcinfo, 0, argument), "link");
}

static bool
mapping_exists(Oid server, Oid role)
{
	return SearchSysCacheExists2(USERMAPPINGUSERSERVER, ObjectIdGetDatum(role),
								 ObjectIdGetDatum(server));
}

/* The role's own, else the fixed user's, else none. */
List *
link_credentials(Oid server, Oid role)
{
	if (!mapping_exists(server, role) && !mapping_exists(server, InvalidOid))
		return NIL;
	return GetUserMapping(role, server)->options;
}

static ConnectionOptions
parse_conninfo(const char *link, const char *conninfo)
{
	/* libpq's complaint would quote the string, which may hold a password. */
	PQconninfoOption *parsed = PQconninfoParse(conninfo, NULL);
	ConnectionOptions options = {NIL, NIL};

	if (parsed == NULL)
		ereport(
			ERROR, errcode(ERRCODE_SYNTAX_ERROR),
			errmsg("invalid connection string for link \"%s\"", link),
			errhint("Write libpq's options as in 'host=h port=5432 dbname=d user=u password=p', "
					"with single quotes around a value that holds blanks, or write a "
					"postgresql:// URI."));
	PG_TRY();
	{
		for (PQconninfoOption *option = parsed; option->keyword; option++)
		{
			List **list =
				option_is_credential(option->keyword) ? &options.credentials : &options.server;

			if (option->val)
				*list = option_append(*list, option->keyword, option->val);
		}
	}
	PG_FINALLY();
	{
		PQconninfoFree(parsed);
	}
	PG_END_TRY();
	return options;
}

/* Whether the role connects as the link's fixed user. */
bool
link_is_fixed_for(Oid server, Oid role)
{
	return mapping_exists(server, InvalidOid) && !mapping_exists(server, role);
}

/* Replaces the fixed user's mapping or the caller's; no options remove it. */
static void
set_mapping(const ForeignServer *server, bool fixed_user, List *options)
{
	RoleSpec role = {.type = T_RoleSpec,
					 .roletype = fixed_user ? ROLESPEC_PUBLIC : ROLESPEC_CURRENT_USER,
					 .location = -1};
	ObjectAddress mapping;

	if (mapping_exists(server->serverid, fixed_user ? InvalidOid : GetUserId()))
		RemoveUserMapping(&(DropUserMappingStmt){
			.type = T_DropUserMappingStmt, .user = &role, .servername = server->servername});
	CommandCounterIncrement();
	if (options == NIL)
		return;
	mapping = CreateUserMapping(&(CreateUserMappingStmt){.type = T_CreateUserMappingStmt,
														 .user = &role,
														 .servername = server->servername,
														 .options = options});

	/* So that DROP OWNED takes the link without CASCADE.  A dump does not keep this. */
	recordDependencyOn(&mapping, &(ObjectAddress){ForeignServerRelationId, server->serverid, 0},
					   DEPENDENCY_AUTO);
	CommandCounterIncrement();
}

static void
set_credentials(const ForeignServer *server, List *credentials)
{
	bool fixed_user = option_value(credentials, "user") != NULL;

	/* A superuser who names the remote user vouches for whoever may use the link. */
	if (fixed_user && superuser() && superuser_arg(server->owner))
		credentials = option_append(credentials, PASSWORD_REQUIRED_OPTION, "false");
	set_mapping(server, true, fixed_user ? credentials : NIL);
	if (credentials && !fixed_user)
		set_mapping(server, false, credentials);
}

static void
set_public(const char *name, bool public)
{
	run_command("%s USAGE ON FOREIGN SERVER %s %s PUBLIC", public ? "GRANT" : "REVOKE",
				quote_identifier(name), public ? "TO" : "FROM");
}

static void
replace_server_options(const ForeignServer *server, List *options)
{
	AlterForeignServerStmt *alter = makeNode(AlterForeignServerStmt);
	ListCell *cell;

	foreach(cell, server->options)
		alter->options =
			lappend(alter->options, makeDefElemExtended(NULL, lfirst_node(DefElem, cell)->defname,
														NULL, DEFELEM_DROP, -1));
	alter->options = list_concat(alter->options, options);
	alter->servername = server->servername;
	AlterForeignServer(alter);
	CommandCounterIncrement();
}

/* Starts a command whose arguments may hold a password. */
static char *
begin_definition(FunctionCallInfo fcinfo, ErrorContextCallback *hiding)
{
	hide_statement_in_errors(hiding);
	PreventCommandIfReadOnly("a change of a link");
	return link_name_argument(fcinfo, "name");
}

Datum
repl_create_link(PG_FUNCTION_ARGS)
{
	ErrorContextCallback hiding;
	char *name = begin_definition(fcinfo, &hiding);
	ConnectionOptions options = parse_conninfo(name, text_argument(fcinfo, 1, "conninfo"));

	if (link_find(name))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("link \"%s\" already exists", name),
				errhint("Change it with repl.alter_link()."));
	CreateForeignServer(&(CreateForeignServerStmt){.type = T_CreateForeignServerStmt,
												   .servername = name,
												   .fdwname = WRAPPER_NAME,
												   .options = options.server});
	CommandCounterIncrement();
	set_credentials(link_lookup(name), options.credentials);
	if (DatumGetBool(required_argument(fcinfo, 2, "public")))
		set_public(name, true);
	error_context_stack = hiding.previous;
	PG_RETURN_VOID();
}

Datum
repl_alter_link(PG_FUNCTION_ARGS)
{
	ErrorContextCallback hiding;
	ForeignServer *server = link_lookup(begin_definition(fcinfo, &hiding));

	if (!object_ownercheck(ForeignServerRelationId, server->serverid, GetUserId()))
		aclcheck_error(ACLCHECK_NOT_OWNER, OBJECT_FOREIGN_SERVER, server->servername);
	if (!PG_ARGISNULL(1))
	{
		ConnectionOptions options =
			parse_conninfo(server->servername, text_argument(fcinfo, 1, "conninfo"));

		replace_server_options(server, options.server);
		set_credentials(server, options.credentials);
	}
	if (!PG_ARGISNULL(2))
		set_public(server->servername, PG_GETARG_BOOL(2));
	error_context_stack = hiding.previous;
	PG_RETURN_VOID();
}

Datum
repl_set_link_user(PG_FUNCTION_ARGS)
{
	ErrorContextCallback hiding;
	ForeignServer *server = link_lookup(begin_definition(fcinfo, &hiding));
	List *credentials = NIL;

	if (!PG_ARGISNULL(1))
		credentials = option_append(credentials, "user", text_argument(fcinfo, 1, "remote_user"));
	if (!PG_ARGISNULL(2))
		credentials = option_append(credentials, "password", text_argument(fcinfo, 2, "password"));
	set_mapping(server, false, credentials);
	error_context_stack = hiding.previous;
	PG_RETURN_VOID();
}

/* User mappings are part of a link, and so no reason to ask for "cascade". */
static void
drop_mappings(const ForeignServer *server)
{
	ListCell *cell;

	foreach(cell, catalog_query("SELECT coalesce(nullif(umuser, 0)::regrole::text, 'PUBLIC')"
								" FROM pg_user_mapping WHERE umserver = $1",
								"o", server->serverid))
		run_command("DROP USER MAPPING FOR %s SERVER %s", row_text(lfirst(cell), 0),
					quote_identifier(server->servername));
}

Datum
repl_drop_link(PG_FUNCTION_ARGS)
{
	ForeignServer *server = link_lookup(link_name_argument(fcinfo, "name"));
	bool cascade = DatumGetBool(required_argument(fcinfo, 1, "cascade"));

	/* Dependent views need the credentials to take leave of their master. */
	if (!cascade)
		drop_mappings(server);
	run_command("DROP SERVER %s %s", quote_identifier(server->servername),
				cascade ? "CASCADE" : "");
	PG_RETURN_VOID();
}
