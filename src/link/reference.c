/*
 * reference.c
 *		Finding table@link in SQL text, with the server's own parser.
 *
 * After a table's name "@" is a syntax error, while as an operator it is not.
 * So wherever the parser stops at an "@", we blank out the link and parse again.
 */
#include "postgres.h"

#include "common/keywords.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/parser.h"
#include "parser/scanner.h"
#include "parser/scansup.h"
#include "utils/memutils.h"

#include "base/names.h"
#include "link/reference.h"

typedef struct Suffix
{
	int name_start; /* where the name that it follows begins */
	int at_sign;
	char *link;
	bool claimed;
} Suffix;

typedef struct Search
{
	List *suffixes;
	List *tables;
	List *qualified_columns; /* of the statement at hand */
	List *with_names;		 /* those in scope */
} Search;

/* On a syntax error, returns NIL and sets *error.  The grammar holds nothing to clean up. */
List *
try_raw_parser(const char *sql, ErrorData **error)
{
	MemoryContext caller = CurrentMemoryContext;
	ErrorContextCallback *callbacks = error_context_stack;
	List *volatile statements = NIL;

	/* An enclosing function's callback could rewrite the error's position. */
	error_context_stack = NULL;
	*error = NULL;
	PG_TRY();
	{
		statements = raw_parser(sql, RAW_PARSE_DEFAULT);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		if (geterrcode() != ERRCODE_SYNTAX_ERROR)
			PG_RE_THROW();
		*error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();
	error_context_stack = callbacks;
	return statements;
}

void
scanner_start(Scanner *scanner, const char *sql)
{
	scanner->state = scanner_init(sql, &scanner->extra, &ScanKeywords, ScanKeywordTokens);
	scanner->extra.escape_string_warning = false;
}

/* As it is written.  The lexer ends the current token with a zero byte in its copy. */
const char *
scanner_text(const Scanner *scanner)
{
	return scanner->extra.scanbuf + scanner->location;
}

void
scanner_next(Scanner *scanner)
{
	scanner->token = core_yylex(&scanner->value, &scanner->location, scanner->state);
}

/* The token as an identifier, or NULL. */
const char *
token_name(const Scanner *scanner, const char *sql)
{
	const char *at = sql + scanner->location;
	bool word = (*at >= 'a' && *at <= 'z') || (*at >= 'A' && *at <= 'Z');

	if (scanner->token == TOKEN_IDENT)
		return scanner->value.str;
	for (int i = 0; word && i < ScanKeywords.num_keywords; i++)
		if (ScanKeywordTokens[i] == scanner->token)
			return scanner->value.keyword;
	return NULL;
}

/* Reads the link's name after the "@" that the scanner is on; returns where it ends. */
static int
read_link_name(Scanner *scanner, const char *sql, StringInfo link)
{
	for (;;)
	{
		const char *name;
		int end;

		scanner_next(scanner);
		name = token_name(scanner, sql);
		if (name == NULL)
			return -1;
		appendStringInfoString(link, name);
		end = scanner->location + (int) strlen(scanner_text(scanner));
		scanner_next(scanner);
		if (scanner->token != '.')
			return end;
		appendStringInfoChar(link, '.');
	}
}

/* Blanks out the @link at this offset.  NULL if no name precedes or follows. */
static Suffix *
cut_suffix(char *sql, int offset)
{
	Suffix *suffix = palloc0(sizeof(Suffix));
	Scanner scanner;
	StringInfoData link;
	int previous = 0;
	int end = -1;

	initStringInfo(&link);
	scanner_start(&scanner, sql);
	for (scanner_next(&scanner); scanner.token != 0 && scanner.location < offset;
		 scanner_next(&scanner))
	{
		if (scanner.token != '.' && previous != '.')
			suffix->name_start = scanner.location;
		previous = scanner.token;
	}
	if (scanner.token != 0 && strcmp(scanner.extra.scanbuf + offset, "@") == 0)
		end = read_link_name(&scanner, sql, &link);
	scanner_finish(scanner.state);
	if (end < 0)
		return NULL;
	memset(sql + offset, ' ', end - offset);
	suffix->at_sign = offset;
	suffix->link = link.data;
	return suffix;
}

static void
add_table(Search *search, RangeVar *table)
{
	TableReference *reference = palloc0(sizeof(TableReference));
	ListCell *cell;

	reference->table = table;
	foreach(cell, search->suffixes)
	{
		Suffix *suffix = lfirst(cell);

		if (suffix->name_start == table->location && reference->link == NULL)
		{
			suffix->claimed = true;
			reference->link = suffix->link;
		}
	}
	if (table->schemaname || string_position(search->with_names, table->relname) < 0)
		search->tables = lappend(search->tables, reference);
	else if (reference->link)
		ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_ALIAS),
				errmsg("\"%s\" names both a WITH query and a remote table", table->relname),
				errhint("Rename the WITH query, or give the table's schema."));
}

static bool find_tables(Node *node, void *argument);

/* A WITH query's name is known to those after it, or with RECURSIVE to all. */
static void
find_tables_in_select(const SelectStmt *select, Search *search)
{
	int outer_names = list_length(search->with_names);
	WithClause *with = select->withClause;
	SelectStmt body = *select;
	ListCell *cell;

	if (with && with->recursive)
		foreach(cell, with->ctes)
			search->with_names =
				lappend(search->with_names, lfirst_node(CommonTableExpr, cell)->ctename);
	foreach(cell, with ? with->ctes : NIL)
	{
		(void) find_tables(lfirst(cell), search);
		search->with_names =
			lappend(search->with_names, lfirst_node(CommonTableExpr, cell)->ctename);
	}
	body.withClause = NULL;
	(void) raw_expression_tree_walker((Node *) &body, find_tables, search);
	search->with_names = list_truncate(search->with_names, outer_names);
}

/* The parts of a utility statement that can name a table to read or write. */
static List *
utility_parts(Node *node)
{
	switch (nodeTag(node))
	{
		case T_CopyStmt:
			return list_make2(((CopyStmt *) node)->relation, ((CopyStmt *) node)->query);
		case T_CreateFunctionStmt:
			return list_make1(((CreateFunctionStmt *) node)->sql_body);
		case T_CreatePolicyStmt:
			return list_make2(((CreatePolicyStmt *) node)->qual,
							  ((CreatePolicyStmt *) node)->with_check);
		case T_CreateSchemaStmt:
			return ((CreateSchemaStmt *) node)->schemaElts;
		case T_CreateStmt:
			return ((CreateStmt *) node)->tableElts;
		case T_CreateTableAsStmt:
			return list_make1(((CreateTableAsStmt *) node)->query);
		case T_DeclareCursorStmt:
			return list_make1(((DeclareCursorStmt *) node)->query);
		case T_ExplainStmt:
			return list_make1(((ExplainStmt *) node)->query);
		case T_PrepareStmt:
			return list_make1(((PrepareStmt *) node)->query);
		case T_ReturnStmt:
			return list_make1(((ReturnStmt *) node)->returnval);
		case T_RuleStmt:
			return ((RuleStmt *) node)->actions;
		case T_TableLikeClause:
			return list_make1(((TableLikeClause *) node)->relation);
		case T_TruncateStmt:
			return ((TruncateStmt *) node)->relations;
		case T_ViewStmt:
			return list_make1(((ViewStmt *) node)->query);
		default:
			return NIL;
	}
}

static bool
find_tables(Node *node, void *argument)
{
	Search *search = argument;

	if (node == NULL)
		return false;
	if (IsA(node, RangeVar))
		add_table(argument, (RangeVar *) node);
	else if (IsA(node, ColumnRef) && list_length(((ColumnRef *) node)->fields) == 3)
		search->qualified_columns = lappend(search->qualified_columns, node);
	else if (IsA(node, SelectStmt))
		find_tables_in_select((SelectStmt *) node, argument);
	else if (!IsA(node, IntoClause) && !IsA(node, LockingClause))
		return raw_expression_tree_walker(node, find_tables, argument);
	return false;
}

/* The server's walker knows queries and expressions only. */
static void
find_tables_in_statement(Node *node, Search *search)
{
	ListCell *cell;

	if (node == NULL)
		return;
	if (IsA(node, SelectStmt) || IsA(node, InsertStmt) || IsA(node, UpdateStmt) ||
		IsA(node, DeleteStmt) || IsA(node, MergeStmt) || IsA(node, RangeVar))
		(void) find_tables(node, search);
	else if (IsA(node, ReturnStmt) || IsA(node, CreatePolicyStmt))
		(void) find_tables((Node *) utility_parts(node), search);
	else
		foreach(cell, IsA(node, List) ? (List *) node : utility_parts(node))
			find_tables_in_statement(lfirst(cell), search);
}

static void
search_statement(Node *statement, Search *search)
{
	int earlier = list_length(search->tables);
	ListCell *table;
	ListCell *cell;

	search->qualified_columns = NIL;
	find_tables_in_statement(statement, search);
	for_each_from(table, search->tables, earlier)
	{
		TableReference *reference = lfirst(table);
		const RangeVar *name = reference->table;

		foreach(cell, name->schemaname && !name->alias ? search->qualified_columns : NIL)
			if (strcmp(strVal(linitial(lfirst_node(ColumnRef, cell)->fields)), name->schemaname) ==
					0 &&
				strcmp(strVal(lsecond(lfirst_node(ColumnRef, cell)->fields)), name->relname) == 0)
				reference->columns = lappend(reference->columns, lfirst(cell));
	}
}

static int
byte_offset(const char *sql, int character)
{
	return pg_mbcharcliplen(sql, (int) strlen(sql), character - 1);
}

/* An error callback that makes a position point into "sql" instead of the user's statement. */
void
point_into_sql(void *sql)
{
	int position = geterrposition();

	if (position <= 0)
		return;
	errposition(0);
	internalerrposition(position);
	internalerrquery(sql);
}

/* Makes the error point into "sql" instead of the user's statement. */
void
report_syntax_error(ErrorData *error, const char *sql)
{
	error->internalquery = pstrdup(sql);
	error->internalpos = error->cursorpos;
	error->cursorpos = 0;
	ReThrowError(error);
}

/* The statements of a script, of which there must be some.  "purpose" completes the complaint. */
List *
parse_script(const char *sql, const char *purpose)
{
	ErrorData *error;
	List *statements = try_raw_parser(sql, &error);

	if (error)
		report_syntax_error(error, sql);
	if (statements == NIL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("there is no statement %s", purpose));
	return statements;
}

/* Returns the statements.  Each try's garbage goes, or memory would grow quadratically. */
static List *
cut_suffixes(char *sql, List **suffixes)
{
	MemoryContext caller = CurrentMemoryContext;

	for (;;)
	{
		MemoryContext attempt = AllocSetContextCreate(caller, "repl parse", ALLOCSET_DEFAULT_SIZES);
		ErrorData *error;
		List *statements;
		Suffix *suffix;

		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(attempt);
		statements = try_raw_parser(sql, &error);
		suffix = error && error->cursorpos > 0 && sql[byte_offset(sql, error->cursorpos)] == '@'
					 ? cut_suffix(sql, byte_offset(sql, error->cursorpos))
					 : NULL;
		MemoryContextSwitchTo(caller);
		if (error == NULL)
			return statements;
		if (suffix == NULL)
			report_syntax_error(error, sql);
		if (list_length(*suffixes) == MAX_LINK_REFERENCES)
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("a statement can name at most %d remote tables", MAX_LINK_REFERENCES),
					errhint("Put a part of the query into a view at the remote site."));
		suffix = memcpy(palloc(sizeof(Suffix)), suffix, sizeof(Suffix));
		suffix->link = pstrdup(suffix->link);
		*suffixes = lappend(*suffixes, suffix);
		MemoryContextDelete(attempt);
	}
}

LinkedSql
parse_linked_sql(const char *sql)
{
	LinkedSql parsed = {.text = pstrdup(sql)};
	Search search = {0};
	ListCell *cell;

	parsed.statements = cut_suffixes(parsed.text, &search.suffixes);
	foreach(cell, parsed.statements)
		search_statement(lfirst_node(RawStmt, cell)->stmt, &search);
	foreach(cell, search.suffixes)
	{
		Suffix *suffix = lfirst(cell);

		if (!suffix->claimed)
			ereport(
				ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("\"@%s\" does not follow the name of a table to read or write",
					   suffix->link),
				errhint(
					"Write [schema.]table@link, then any alias.  For remote DDL, use repl.exec()."),
				internalerrquery(sql),
				internalerrposition(pg_mbstrlen_with_len(sql, suffix->at_sign) + 1));
	}
	parsed.tables = search.tables;
	return parsed;
}
