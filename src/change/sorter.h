/*
 * sorter.h
 *		Brings together items with the same key, within a memory budget.
 *
 * An item is bytes: a key made of fields, then a payload.  Keys come back in
 * byte order, which for most types is nearly that of their indexes.
 */
#ifndef REPL_SORTER_H
#define REPL_SORTER_H

#include "change/change.h"

typedef struct Sorter Sorter;

extern Sorter *sorter_create(int key_width, int kilobytes);

/* Write an item to the returned buffer, then call sorter_add. */
extern StringInfo sorter_start_item(Sorter *sorter);
extern void sorter_add(Sorter *sorter);

/*
 * Read each key, then all its payloads in byte order.  A key is valid until the
 * next key is read, and a payload until the next payload.
 */
extern bool sorter_next_key(Sorter *sorter, ByteReader *key);
extern bool sorter_next_payload(Sorter *sorter, ByteReader *payload);

extern void sorter_end(Sorter *sorter);

#endif
