/* SPDX-License-Identifier: MIT */
#include "daemon/config/key.h"

#include <assert.h>

static void store_integer(void *field, size_t size, int64_t number)
{
    assert(size == sizeof(bool) || size == sizeof(uint32_t) || size == sizeof(int64_t));
    if (size == sizeof(bool))
        *(bool *)field = number;
    else if (size == sizeof(uint32_t))
        *(uint32_t *)field = (uint32_t)number;
    else
        *(int64_t *)field = number;
}

int key_store(const struct key *key, void *object, char *value, struct errmsg *errmsg)
{
    void *field = (char *)object + key->offset;
    int64_t number = 0;
    int result;

    if (key->type == KEY_CPUS)
        return value_cpus(value, field, errmsg);
    if (key->type == KEY_PERCENT)
        value_cut_percent(value);
    if (key->type == KEY_INTEGER || key->type == KEY_PERCENT)
        result = value_integer(value, key->min, key->max, &number, errmsg);
    else if (key->type == KEY_CHOICE)
        number = result = value_choose(value, key->words, key->n_words, key->noun, errmsg);
    else
        number = result = value_bool(value, errmsg);
    if (result < 0)
        return result;
    if (key->type == KEY_FLAG)
        *(uint32_t *)field |= number ? key->flag : 0;
    else
        store_integer(field, key->size, key->type == KEY_NOT_BOOL ? !number : number);
    return 0;
}
