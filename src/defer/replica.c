/*
 * replica.c
 *		Opening a member for other sites' changes, and putting those in its terms.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "base/catalog.h"
#include "base/compat.h"
#include "base/names.h"
#include "defer/replica.h"
#include "log/storage.h"

#define TABLE_PRIVILEGES (ACL_SELECT | ACL_INSERT | ACL_UPDATE | ACL_DELETE)

/* A column as a heading has it. */
typedef struct Source
{
	int place; /* in the replica's layout; -1 if it has been dropped */
	bool same; /* its fields are ours, byte for byte */
	Codec codec;
	ExprState *cast;
} Source;

typedef struct Binding
{
	Replica *replica; /* NULL if the table has been dropped */
	bool same;
	Source *sources;
	Field *added;
	ExprContext *context;
} Binding;

static void
find_unique_keys(Replica *replica, Relation rel)
{
	ListCell *cell;

	foreach(cell, RelationGetIndexList(rel))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);
		Form_pg_index form = index->rd_index;
		bool other = form->indisunique && !form->indisprimary;
		RowKey *key = palloc0(sizeof(RowKey));

		for (int i = 0; other && i < form->indnkeyatts; i++)
			for (int column = 0; column < replica->layout->width; column++)
				if (replica->layout->columns[column].id == form->indkey.values[i])
					key->columns[key->count++] = column;
		if (other && key->count == form->indnkeyatts && form->indisvalid &&
			index->rd_rel->relam == BTREE_AM_OID && RelationGetIndexPredicate(index) == NIL)
		{
			replica->unique_keys = lappend(replica->unique_keys, key);
			if (!form->indimmediate)
				replica->deferrable_keys = lappend(replica->deferrable_keys, key);
		}
		index_close(index, AccessShareLock);
	}
}

static void
prepare_for_edits(Replica *replica, TupleDesc desc)
{
	const Member *member = &replica->member;
	AclMode *privileges = palloc(replica->layout->width * sizeof(AclMode));

	replica->takes_edits = true;
	replica->passes_them_on = member->versioned || queue_demand(member->log).readers != NIL;
	(void) LookupExplicitNamespace(get_namespace_name(get_rel_namespace(member->relid)), false);
	for (int i = 0; i < replica->layout->width; i++)
	{
		AttrNumber attnum = (AttrNumber) replica->layout->columns[i].id;

		privileges[i] = replica->allowed;
		for (AclMode mode = ACL_INSERT; mode <= ACL_UPDATE; mode <<= 1)
			if ((replica->allowed & mode) == 0 &&
				pg_attribute_aclcheck(member->relid, attnum, replica->receiver, mode) ==
					ACLCHECK_OK)
				privileges[i] |= mode;
		if (TupleDescAttr(desc, attnum - 1)->attidentity == ATTRIBUTE_IDENTITY_ALWAYS)
			privileges[i] &= ~(AclMode) ACL_UPDATE;
		if ((privileges[i] & TABLE_PRIVILEGES) != TABLE_PRIVILEGES)
			replica->column_privileges = privileges;
	}
}

Replica *
replica_open(const Member *member, const char *origin, bool takes_edits)
{
	Replica *replica = palloc0(sizeof(Replica));
	Relation rel = table_open(member->relid, RowExclusiveLock);
	CatalogRow slot = catalog_row("SELECT slot FROM repl.master_data WHERE log = $1 AND site = $2",
								  "it", member->log, origin);
	Layout *layout = table_layout(member->relid, &replica->key);

	replica->member = *member;
	replica->owner = rel->rd_rel->relowner;
	replica->receiver = GetUserId();
	replica->label = relation_sql_name(member->relid);
	replica->allowed = pg_class_aclmask(member->relid, GetUserId(), TABLE_PRIVILEGES, ACLMASK_ALL);
	replica->has_policies = check_enable_rls(member->relid, InvalidOid, true) == RLS_ENABLED;
	if (replica->has_policies && !takes_edits)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("role \"%s\" cannot replicate to table %s, which has row security",
					   GetUserNameFromId(GetUserId(), false), replica->label),
				errhint("Give the role BYPASSRLS, or use the table's owner."));
	replica->layout = layout;
	replica->codecs = palloc(layout->width * sizeof(Codec));
	for (int i = 0; i < layout->width; i++)
		codec_init(&replica->codecs[i],
				   getBaseType(get_atttype(member->relid, (AttrNumber) layout->columns[i].id)),
				   layout->columns[i].typmod, layout->columns[i].binary, layout->encoding);
	replica->heading = heading_encode(member_heading(member, layout));
	replica->rules = rules_load(member, layout, &replica->key);
	find_unique_keys(replica, rel);
	replica->index_checks = checks_create();
	replica->foreign_keys = checks_create();
	replica->origin = origin;
	replica->origin_slot = slot ? DatumGetInt32(slot[0].value) : -1;
	replica->change = make_change(layout->width);
	replica->new_row = make_image(layout->width);
	if (takes_edits)
		prepare_for_edits(replica, RelationGetDescr(rel));
	table_close(rel, NoLock);
	return replica;
}

/* Whoever is connected must have no say in what the owner's code means. */
SavedIdentity
replica_assume_owner(const Replica *replica)
{
	SavedIdentity saved = identity_assume(replica->owner);

	settings_pin_saved(replica->member.search_path, replica->member.time_zone);
	return saved;
}

/* Follows a column through the alterations from this one on.  -1 if one has dropped it. */
static int
place_of_column(const Replica *replica, const char *sent, int first)
{
	const List *alterations = replica->member.alterations;
	const char *name = sent;

	for (int i = first * ALTERATION_WIDTH;
		 name[0] != '\0' && i + ALTERATION_WIDTH <= list_length(alterations); i += ALTERATION_WIDTH)
		if (strcmp(list_nth(alterations, i), name) == 0)
			name = list_nth(alterations, i + 1);
	if (name[0] != '\0' && layout_position(replica->layout, name) < 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("table %s has no column \"%s\"", replica->label, sent),
				errhint("Add it, with repl.allow_local_ddl on, and run repl.retry_error()."));
	return layout_position(replica->layout, name);
}

/* What the origin's rows will have in the columns that it has yet to add; absent in the others. */
static Field *
added_values(const Replica *replica, int first)
{
	const List *alterations = replica->member.alterations;
	Field *image = make_image(replica->layout->width);

	for (int i = first; (i + 1) * ALTERATION_WIDTH <= list_length(alterations); i++)
	{
		const char *before = list_nth(alterations, i * ALTERATION_WIDTH);
		const char *value = list_nth(alterations, i * ALTERATION_WIDTH + 2);
		int place =
			before[0]
				? -1
				: place_of_column(replica, list_nth(alterations, i * ALTERATION_WIDTH + 1), i + 1);
		Codec text;

		if (place < 0)
			continue;
		codec_init(&text, replica->codecs[place].type, replica->codecs[place].typmod, false,
				   GetDatabaseEncoding());
		image[place] = replica_encode(
			replica, place,
			value[0]
				? codec_decode(&text, (Field){value + 1, (int32) strlen(value + 1)}, &(bool){0})
				: (Datum) 0,
			value[0] == '\0');
	}
	return image;
}

static ExprState *
prepare_cast(Oid from, const Codec *to)
{
	CaseTestExpr *value = makeNode(CaseTestExpr);
	Node *cast;

	*value = (CaseTestExpr){.xpr.type = T_CaseTestExpr, .typeId = from, .typeMod = -1};
	cast = coerce_to_target_type(NULL, (Node *) value, from, to->type, to->typmod, COERCION_PLPGSQL,
								 COERCE_IMPLICIT_CAST, -1);
	if (cast == NULL)
		ereport(
			ERROR, errcode(ERRCODE_CANNOT_COERCE),
			errmsg("cannot cast type %s to %s", format_type_be(from), format_type_be(to->type)));
	assign_expr_collations(NULL, cast);
	return ExecInitExpr(expression_planner((Expr *) cast), NULL);
}

static Source
bind_column(const Replica *replica, const Heading *heading, int column)
{
	const Layout *layout = heading->layout;
	const LayoutColumn *sent = &layout->columns[column];
	Source source = {.place = place_of_column(replica, sent->name, heading->alterations)};
	const Codec *own;

	if (source.place < 0)
		return source;
	own = &replica->codecs[source.place];
	codec_init_foreign(&source.codec, layout, column);

	/* Reading and casting a value can run code of its type's owner, and we are the table's. */
	if (source.codec.type != own->type && !type_is_trusted_by(source.codec.type, replica->owner))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"%s\" of table %s is not of type %s", sent->name, replica->label,
					   format_type_be(source.codec.type)),
				errhint("It is cast only from types of the table's owner or a superuser."));
	if (source.codec.type != own->type || sent->typmod != own->typmod)
		source.cast = prepare_cast(source.codec.type, own);
	source.same =
		source.cast == NULL && sent->binary && own->portable && layout->encoding == own->encoding;
	return source;
}

static Replica *
find_or_open(const Heading *heading, const char *origin, List **open)
{
	Member *member = member_of_heading(heading);
	ListCell *cell;

	foreach(cell, member ? *open : NIL)
	{
		Replica *replica = lfirst(cell);

		if (replica->member.id == member->id && replica->takes_edits == (heading->view != NULL))
			return replica;
	}
	/* Its alterations may change while we wait. */
	if (member && OidIsValid(member->relid))
	{
		LockRelationOid(member->relid, RowExclusiveLock);
		member = member_of_heading(heading);
	}
	if (heading->view && (member == NULL || !member->active))
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
			errmsg("table %s is neither in a master group nor an updatable view", heading->object),
			errhint("Add it to a group, and run repl.retry_error()."));
	if (member == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("table \"%s\" is not in master group \"%s\" at this site", heading->object,
					   heading->group),
				errhint("Run repl.add_table() again at the definition site."));
	if (!OidIsValid(member->relid))
		return NULL;
	*open = lappend(*open, replica_open(member, origin, heading->view != NULL));
	return llast(*open);
}

static Binding *
bind_heading(const Heading *heading, const char *origin, List **open)
{
	Binding *binding = palloc0(sizeof(Binding));
	const Layout *layout = heading->layout;
	Replica *replica = find_or_open(heading, origin, open);
	SavedIdentity saved;

	if (replica == NULL)
		return binding;
	saved = replica_assume_owner(replica);
	binding->replica = replica;
	binding->same = layout->width == replica->layout->width;
	binding->sources = palloc(layout->width * sizeof(Source));
	binding->added = heading->view ? make_image(replica->layout->width)
								   : added_values(replica, heading->alterations);
	binding->context = CreateStandaloneExprContext();
	for (int i = 0; i < layout->width; i++)
	{
		binding->sources[i] = bind_column(replica, heading, i);
		binding->same &= binding->sources[i].same && binding->sources[i].place == i;
	}
	identity_restore(saved);
	return binding;
}

/*
 * The table of a heading, from those that are "open" or added to them; NULL if it has been
 * dropped.  It is kept in "context", for as long as "binder" stays the same.
 */
Replica *
replica_of(Heading *heading, const char *origin, List **open, uint64 binder, MemoryContext context)
{
	if (heading->binder != binder)
	{
		MemoryContext caller = MemoryContextSwitchTo(context);

		heading->binding = bind_heading(heading, origin, open);
		heading->binder = binder;
		MemoryContextSwitchTo(caller);
	}
	return ((Binding *) heading->binding)->replica;
}

Field
replica_encode(const Replica *replica, int column, Datum value, bool isnull)
{
	StringInfoData out = {palloc(32), 0, 32};
	ByteReader in;

	codec_encode(&replica->codecs[column], &out, value, isnull);
	in = bytes_written(&out);
	return read_field(&in);
}

static void
translate_image(const Heading *heading, ByteReader *in, Field *image, bool whole)
{
	Binding *binding = heading->binding;
	ExprContext *context = binding->context;

	for (int i = 0; i < binding->replica->layout->width; i++)
		image[i] = whole ? binding->added[i] : absent_field;
	for (int i = 0; i < heading->layout->width; i++)
	{
		Source *source = &binding->sources[i];
		Field field = read_field(in);

		if (source->place >= 0 && !source->same && field.length >= 0)
		{
			context->caseValue_datum =
				codec_decode(&source->codec, field, &context->caseValue_isNull);
			if (source->cast)
				context->caseValue_datum = ExecEvalExpr(source->cast, context, &(bool){0});
			field =
				replica_encode(binding->replica, source->place, context->caseValue_datum, false);
		}
		if (source->place >= 0)
			image[source->place] = field;
	}
}

/* A bound heading's record with the replica's columns, in fields that can be compared with ours. */
ByteReader
replica_translate(const Heading *heading, ByteReader body)
{
	const Binding *binding = heading->binding;
	Change *change = &binding->replica->change;
	SavedIdentity saved;
	StringInfoData out;

	if (binding->same)
		return body;
	saved = replica_assume_owner(binding->replica);
	out = (StringInfoData){palloc(bytes_length(body) + 32), 0, bytes_length(body) + 32};
	write_number(&out, read_number(&body));
	change->kind = read_change_kind(&body);
	if (change->kind != CHANGE_INSERT)
		translate_image(heading, &body, change->old_row, true);
	if (change->kind != CHANGE_DELETE)
		translate_image(heading, &body, change->new_row, change->kind == CHANGE_INSERT);
	write_change(&out, change, binding->replica->layout->width);
	identity_restore(saved);
	return bytes_written(&out);
}

/* For the replica's "change". */
static bool
columns_allow(const Replica *replica, AclMode needed)
{
	const Change *change = &replica->change;

	for (int i = 0; i < replica->layout->width; i++)
	{
		bool is_read = change->kind != CHANGE_INSERT && change->old_row[i].length != FIELD_ABSENT;
		bool is_written = needed == ACL_DELETE || change->new_row[i].length != FIELD_ABSENT ||
						  (needed == ACL_INSERT && is_read);
		AclMode wanted = (is_read ? ACL_SELECT : 0) | (is_written ? needed : 0);

		if ((replica->column_privileges[i] & wanted) != wanted)
			return false;
	}
	return true;
}

void
replica_require_privilege(const Replica *replica, ChangeKind kind)
{
	AclMode needed = kind == CHANGE_INSERT	 ? ACL_INSERT
					 : kind == CHANGE_UPDATE ? ACL_UPDATE
											 : ACL_DELETE;

	if (replica->column_privileges ? !columns_allow(replica, needed)
								   : (replica->allowed & needed) == 0)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for table %s", replica->label),
				errhint("Grant INSERT, UPDATE and DELETE on it to role \"%s\".",
						GetUserNameFromId(replica->receiver, false)));
}

/* Rows are found by "key".  Constraints are left to replica_check. */
Access
replica_access(const Replica *replica, const RowKey *key, Snapshot snapshot)
{
	Access access = {replica_assume_owner(replica)};
	WriteOptions options = {.triggers_may_query = true,
							.check_domains = true,
							.absent_is_default = true,
							.author = replica->takes_edits ? replica->receiver : InvalidOid,
							.keys_may_change = replica->takes_edits,
							.skipped_triggers = {replica->takes_edits ? NULL : &member_triggers},
							.index_checks = replica->index_checks,
							.foreign_keys = replica->foreign_keys};

	if (replica->has_policies)
	{
		options.inspect = policies_enforce;
		options.inspector_argument = access.policies = policies_begin(
			replica->member.relid, replica->layout->columns[replica->key.columns[0]].name,
			replica->receiver);
	}
	access.target = target_open(replica->member.relid, RowExclusiveLock, replica->layout,
								layout_names(replica->layout), key, snapshot);
	access.writer = writer_begin(access.target, options);
	return access;
}

void
replica_release(Access access)
{
	(void) writer_end(access.writer);
	target_close(access.target);
	if (access.policies)
		policies_end(access.policies);
	identity_restore(access.saved);
}

void
replica_check(Replica *replica)
{
	SavedIdentity saved = replica_assume_owner(replica);

	checks_run(replica->index_checks);
	checks_run(replica->foreign_keys);
	identity_restore(saved);
}
