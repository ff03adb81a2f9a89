/*
 * sql.c
 *		The text of a remote statement.
 *
 * The server's deparser writes it with local names.  We go over that with the server's lexer, put
 * the remote name before each table's alias, and leave gaps for the parameters.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/keywords.h"
#include "nodes/makefuncs.h"
#include "parser/parser.h"
#include "parser/scanner.h"
#include "utils/builtins.h"
#include "utils/cash.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"

#include "base/identity.h"
#include "base/names.h"
#include "link/reference.h"
#include "synonym/ship.h"

typedef struct Splicer
{
	Shipment *shipment;
	SqlTemplate *sql;
	StringInfoData text; /* since the last gap */
	int name_start;		 /* in it, of the latest name with its qualifiers */
	bool after_as;
	Bitmapset *declared; /* the aliases that have got their tables */
} Splicer;

/* No user can know it, and so give anything else such a name. */
static const char *
alias_prefix(void)
{
	static char prefix[32];
	uint64 secret;

	if (prefix[0] == '\0')
	{
		if (!pg_strong_random(&secret, sizeof(secret)))
			elog(ERROR, "could not generate a random number");
		snprintf(prefix, sizeof(prefix), "r%016llx_", (unsigned long long) secret);
	}
	return prefix;
}

char *
shipped_alias(int number)
{
	return psprintf("%s%d", alias_prefix(), number);
}

static void
end_text(Splicer *splicer)
{
	splicer->sql = lappend(splicer->sql, makeString(pstrdup(splicer->text.data)));
	resetStringInfo(&splicer->text);
}

/* "next" is the character that follows.  A list of columns would go by their remote order. */
static void
splice_alias(Splicer *splicer, int number, char next)
{
	Shipment *shipment = splicer->shipment;

	shipment->refused |= number < 1 || next == '(';
	if (!shipment->refused && next != '.' && !bms_is_member(number, splicer->declared))
	{
		splicer->declared = bms_add_member(splicer->declared, number);
		splicer->text.len = splicer->name_start;
		appendStringInfo(&splicer->text, "%s %s",
						 remote_table_name(list_nth(shipment->tables, number - 1)),
						 splicer->after_as ? "AS " : "");
	}
	appendStringInfo(&splicer->text, "r%d", number);
}

static void
splice_value(Splicer *splicer, int number)
{
	appendStringInfoChar(&splicer->text, '(');
	end_text(splicer);
	splicer->sql = lappend(splicer->sql, makeInteger(number - 1));
	appendStringInfo(&splicer->text, "%s)",
					 (char *) list_nth(splicer->shipment->casts, number - 1));
}

/* Strings are written so that they read the same under any standard_conforming_strings. */
static void
splice_token(Splicer *splicer, const Scanner *scanner, bool may_be_call)
{
	Shipment *shipment = splicer->shipment;
	const char *token = scanner_text(scanner);
	bool is_polymorphic = string_position(shipment->polymorphic, token) >= 0;

	if (scanner->token == TOKEN_STRING)
		appendStringInfoString(&splicer->text, quote_literal_cstr(scanner->value.str));
	else if (is_polymorphic && scanner->token == TOKEN_OPERATOR)
		appendStringInfo(&splicer->text, "OPERATOR(pg_catalog.%s)", token);
	else if (is_polymorphic && may_be_call)
	{
		shipment->refused |= string_position(shipment->aliases, token) >= 0;
		appendStringInfo(&splicer->text, "pg_catalog.%s", token);
	}
	else
		appendStringInfoString(&splicer->text, token);
}

static void
splice_all(Splicer *splicer, const char *sql)
{
	size_t prefix_length = strlen(alias_prefix());
	Scanner scanner;
	int previous = 0;
	int end = 0;

	scanner_start(&scanner, sql);
	for (scanner_next(&scanner); scanner.token != 0; scanner_next(&scanner))
	{
		const char *token = scanner_text(&scanner);
		bool is_as = strcmp(token, "AS") == 0;

		if (scanner.location > end && end > 0)
			appendStringInfoChar(&splicer->text, ' ');
		end = scanner.location + (int) strlen(token);
		if (strncmp(token, alias_prefix(), prefix_length) == 0)
			splice_alias(splicer, (int) strtol(token + prefix_length, NULL, 10), sql[end]);
		else if (scanner.token == TOKEN_PARAMETER)
			splice_value(splicer, scanner.value.ival);
		else
		{
			if (scanner.token != '.' && previous != '.' && !is_as)
				splicer->name_start = splicer->text.len;
			splice_token(splicer, &scanner, previous != '.' && sql[end] == '(');
		}
		previous = scanner.token;
		splicer->after_as = is_as;
	}
	scanner_finish(scanner.state);
	end_text(splicer);
}

/* This may still refuse the shipment. */
SqlTemplate *
shipment_sql(Query *query, Shipment *shipment)
{
	Splicer splicer = {shipment};
	int level = NewGUCNestLevel();

	/* With a second entry, columns are qualified, and ORDER BY cannot take one for an output. */
	if (list_length(query->rtable) == 1)
	{
		RangeTblEntry *unused = makeNode(RangeTblEntry);

		unused->rtekind = RTE_RESULT;
		unused->eref = makeAlias("unused", NIL);
		query->rtable = list_make2(linitial(query->rtable), unused);
	}
	settings_pin_text_formats();
	if (!standard_conforming_strings)
		setting_pin("standard_conforming_strings", "on");
	initStringInfo(&splicer.text);
	splice_all(&splicer, pg_get_querydef(query, false));
	AtEOXact_GUC(false, level);
	return splicer.sql;
}

/* Without literals, it shows $1 and so on. */
char *
sql_with_values(const SqlTemplate *sql, char *const *literals)
{
	StringInfoData out;
	ListCell *cell;

	initStringInfo(&out);
	foreach(cell, sql)
		if (IsA(lfirst(cell), String))
			appendStringInfoString(&out, strVal(lfirst(cell)));
		else if (literals)
			appendStringInfoString(&out, literals[intVal(lfirst(cell))]);
		else
			appendStringInfo(&out, "$%d", intVal(lfirst(cell)) + 1);
	return out.data;
}

/* One without a type, but for money, whose text would depend on lc_monetary. */
void
append_literal(StringInfo out, Oid type, Datum value, bool isnull)
{
	int level;
	Oid output;
	bool varlena;

	if (isnull)
	{
		appendStringInfoString(out, "NULL");
		return;
	}
	if (type == MONEYOID)
	{
		append_literal(out, NUMERICOID, DirectFunctionCall1(cash_numeric, value), false);
		appendStringInfoString(out, "::numeric::money");
		return;
	}
	level = NewGUCNestLevel();
	settings_pin_text_formats();
	if (type == REGCLASSOID || type == REGTYPEOID || type == REGPROCEDUREOID || type == REGPROCOID)
		settings_pin_search_path();
	getTypeOutputInfo(type, &output, &varlena);
	appendStringInfoString(out, quote_literal_cstr(OidOutputFunctionCall(output, value)));
	AtEOXact_GUC(false, level);
}

/* For a built-in type.  It cuts no value short. */
char *
type_cast_sql(Oid type)
{
	return psprintf("::%s", format_type_with_typemod(type, -1));
}
