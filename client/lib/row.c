/* SPDX-License-Identifier: MIT */
/* Arithmetic on rows that have been read. None of it needs the broker. */
#include <errno.h>
#include <stdbool.h>

#include "client/lib/error.h"
#include "client/lib/sized.h"
#include "proto/count.h"

static int row_import(struct pmuc_count *ours, const struct pmuc_count *theirs, size_t size)
{
    if (!theirs)
        return error_null("a row");
    if (size < offsetof(struct pmuc_count, cpu))
        return error_set(-EINVAL, "%zu bytes is too small for a struct pmuc_count", size);
    sized_copy(ours, sizeof *ours, theirs, size);
    if (!ours->cgroup)
        ours->cgroup = "";
    return 0;
}

int pmuc_interval_sized(const struct pmuc_count *earlier, const struct pmuc_count *later,
                        struct pmuc_count *out, size_t size)
{
    struct pmuc_count base;
    struct pmuc_count row;
    int result = out ? row_import(&base, earlier, size) : error_null("the place for the interval");

    if (result == 0)
        result = row_import(&row, later, size);
    if (result < 0)
        return result;
    if (row.raw < base.raw || row.enabled_ns < base.enabled_ns)
        return error_set(-EINVAL, "the later row is behind the earlier one; give two reads of one "
                                  "row, in order, with no reset between them");

    /* Later reads may revise part of each read's variance, so add that part from both reads. */
    const double unsettled = count_unsettled_variance(&base) + count_unsettled_variance(&row);

    row.value = count_increase(base.value, row.value);
    row.raw -= base.raw;
    row.enabled_ns -= base.enabled_ns;
    row.running_ns = count_increase(base.running_ns, row.running_ns);
    row.lost_ns = count_increase(base.lost_ns, row.lost_ns);
    row.reasons = row.reasons & ~base.reasons ? row.reasons & ~base.reasons : row.reasons;
    row.gaps = count_increase(base.gaps, row.gaps);
    row.variance = row.variance > base.variance ? row.variance - base.variance : 0;
    count_set_error(&row, unsettled);
    count_update_status(&row);
    /* Use `raw` here, since the growth in `value` may include a late estimate for earlier time. */
    if (row.status == PMUC_EXACT || row.value < row.raw)
        row.value = row.raw;
    sized_copy(out, size, &row, sizeof row);
    return 0;
}

int pmuc_add_sized(struct pmuc_count *sum, const struct pmuc_count *part, size_t size)
{
    struct pmuc_count total;
    struct pmuc_count row;
    int result = row_import(&total, sum, size);

    if (result == 0)
        result = row_import(&row, part, size);
    if (result < 0)
        return result;
    count_add_row(&total, &row);
    memcpy(sum, &total, size < sizeof total ? size : sizeof total);
    return 0;
}

const char *pmuc_status_name(enum pmuc_status status)
{
    static const char *const names[] = {
        [PMUC_EXACT] = "exact",
        [PMUC_SCALED] = "scaled",
        [PMUC_NOT_COUNTED] = "not-counted",
        [PMUC_PARTIAL] = "partial",
        [PMUC_NOT_SUPPORTED] = "not-supported",
    };

    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown";
}
