/*
 * index.c
 *		The index by which a fast refresh finds a view's rows.
 *
 * It is on the master's key if the view shows that, and otherwise on a hash of
 * the row or of its slice.  We make one only if the table has none that will do.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "commands/defrem.h"
#include "commands/tablespace.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "apply/locator.h"
#include "base/catalog.h"
#include "base/names.h"
#include "delta/tree.h"
#include "mview/table.h"

static bool
needs_index(const Mview *mview, const Answer *answer)
{
	return answer->key.count > 0 || (answer->can_be_fast && mview_follows_log(mview) &&
									 (!answer->sliced || answer->slice.count > 0));
}

/* The names of the key's columns, or without a key of as many columns as can be hashed. */
static List *
indexed_names(const Mview *mview, const RowKey *key)
{
	List *names = NIL;

	if (key->count == 0)
		return list_truncate(list_copy(mview->table_columns), FUNC_MAX_ARGS);
	for (int i = 0; i < key->count; i++)
		names = lappend(names, list_nth(mview->table_columns, key->columns[i]));
	return names;
}

static Bitmapset *
column_numbers(Oid relid, const List *names)
{
	Bitmapset *columns = NULL;
	ListCell *cell;

	foreach(cell, names)
		columns = bms_add_member(columns, Max(get_attnum(relid, lfirst(cell)), 0));
	return columns;
}

/* The query's key; else, for comparing rows with the query's, the table's own primary key. */
RowKey
table_key(const Mview *mview, const Answer *answer)
{
	RowKey key = answer->slice_is_one_row ? answer->slice : answer->key;
	Relation rel;
	Bitmapset *primary_key;
	int member = -1;

	if (key.count > 0 || !(answer->whole || answer->sliced))
		return key;
	rel = table_open(mview->relid, NoLock);
	primary_key = RelationGetIndexAttrBitmap(rel, INDEX_ATTR_BITMAP_PRIMARY_KEY);
	table_close(rel, NoLock);
	while ((member = bms_next_member(primary_key, member)) >= 0)
	{
		char *name = get_attname(mview->relid,
								 (AttrNumber) (member + FirstLowInvalidHeapAttributeNumber), false);

		key.columns[key.count] = string_position(mview->table_columns, name);
		if (key.columns[key.count++] < 0)
			return (RowKey){0};
	}
	return key;
}

/* InvalidOid if we made none, or the user has dropped or renamed it. */
static Oid
own_index(const Mview *mview)
{
	Oid index = mview->key_index
					? get_relname_relid(mview->key_index, get_rel_namespace(mview->relid))
					: InvalidOid;

	return OidIsValid(index) && IndexGetRelation(index, true) == mview->relid ? index : InvalidOid;
}

/* With column 0 for an expression. */
static Bitmapset *
index_columns(Oid relid)
{
	Relation index = index_open(relid, AccessShareLock);
	Bitmapset *columns = index_leading_columns(index, INDEX_MAX_KEYS);

	index_close(index, AccessShareLock);
	return columns;
}

/* Such an index is of no use to a table that is no longer a view. */
void
index_drop_row_hash(Mview *mview)
{
	Oid index = own_index(mview);

	if (OidIsValid(index) && bms_is_member(0, index_columns(index)))
		index_drop_if_stale(mview, &(Answer){0});
}

/*
 * Rows that are about to come may violate an index made for another key.  One on
 * a hash stays through a refresh, but not through a description of a new query.
 */
void
index_drop_if_stale(Mview *mview, const Answer *answer)
{
	Oid index = own_index(mview);
	Bitmapset *columns = OidIsValid(index) ? index_columns(index) : NULL;
	int attnum = -1;

	if (!OidIsValid(index) ||
		(answer->key.count > 0
			 ? bms_equal(columns, column_numbers(mview->relid, indexed_names(mview, &answer->key)))
			 : bms_is_member(0, columns) && answer->whole))
		return;
	if (!OidIsValid(get_index_constraint(index)))
		run_command("DROP INDEX %s", relation_sql_name(index));
	else
	{
		run_command("ALTER TABLE %s DROP CONSTRAINT %s", mview->label,
					quote_identifier(mview->key_index));
		while ((attnum = bms_next_member(columns, attnum)) >= 0)
			run_command("ALTER TABLE %s ALTER COLUMN %s DROP NOT NULL", mview->label,
						quote_identifier(get_attname(mview->relid, (AttrNumber) attnum, false)));
	}
	mview->key_index = NULL;
}

static void
create_index(Mview *mview, const List *names, bool by_key, bool primary)
{
	Oid tablespace = get_rel_tablespace(mview->relid);
	char *name = ChooseRelationName(get_rel_name(mview->relid), NULL,
									primary	 ? "pkey"
									: by_key ? "key"
											 : "rows",
									get_rel_namespace(mview->relid), primary);
	char *place = OidIsValid(tablespace)
					  ? psprintf("%s TABLESPACE %s", primary ? "USING INDEX" : "",
								 quote_identifier(get_tablespace_name(tablespace)))
					  : "";
	bool unique = by_key && get_rel_relkind(mview->relid) == RELKIND_RELATION;
	char *columns = quote_identifier_list(names);

	if (primary)
		run_command("ALTER TABLE %s ADD CONSTRAINT %s PRIMARY KEY (%s) %s", mview->label,
					quote_identifier(name), columns, place);
	else
		run_command("CREATE %s INDEX %s ON %s (%s) %s", unique ? "UNIQUE" : "",
					quote_identifier(name), mview->label,
					by_key ? columns : psprintf("repl.row_hash(%s)", columns), place);
	mview->key_index = name;
}

static bool
has_primary_key(Oid relid, const List *names)
{
	Bitmapset *columns = NULL;
	ListCell *cell;

	foreach(cell, primary_key_columns(relid))
		columns = bms_add_member(columns, lfirst_int(cell));
	return bms_equal(columns, column_numbers(relid, names));
}

/*
 * Adding a primary key locks readers out, so a prebuilt table gets a plain index unless it takes
 * edits.
 */
void
index_ensure(Mview *mview, const Answer *answer)
{
	bool by_key = answer->key.count > 0;
	List *names = indexed_names(mview, answer->sliced ? &answer->slice : &answer->key);
	Relation rel;
	bool exists;
	bool primary;

	if (!needs_index(mview, answer))
		return;
	rel = table_open(mview->relid, NoLock);
	exists = OidIsValid(find_locator_index(
		rel, column_numbers(mview->relid, by_key || answer->sliced ? names : mview->table_columns),
		by_key));
	primary = by_key && (mview->updatable || (!mview->prebuilt && !exists)) &&
			  catalog_row("SELECT FROM pg_index WHERE indrelid = $1 AND indisprimary", "o",
						  mview->relid) == NULL;
	table_close(rel, NoLock);
	if (!exists || primary)
		create_index(mview, names, by_key, primary);
	if (mview->updatable && !primary && !has_primary_key(mview->relid, names))
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("updatable view %s has another primary key than its master", mview->label),
				errhint("Drop it, or make it one on (%s) that is not deferrable.",
						quote_identifier_list(names)));
}
