/* SPDX-License-Identifier: MIT */
#include "daemon/history/log_share.h"

#include <inttypes.h>
#include <sys/param.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/log.h"
#include "daemon/base/time.h"

#define PERIOD (10 * SECOND)

void log_shares_report(struct log_shares *shares, uint64_t now)
{
    if (shares->due_at > now)
        return;
    shares->due_at = NEVER;
    for (struct log_share *share = shares->list; share < shares->list + COUNT_OF(shares->list);
         share++) {
        if (share->lines <= LOG_SHARE_LINES)
            continue;
        if (share->ends_at > now) {
            shares->due_at = MIN(shares->due_at, share->ends_at);
            continue;
        }
        log_warning("%" PRIu64 " more lines about the leases of uid %u were left out; see 'pmuctl "
                    "history'",
                    share->lines - LOG_SHARE_LINES, share->uid);
        share->lines = 0;
    }
}

bool log_shares_take(struct log_shares *shares, const struct identity *owner, uint64_t now)
{
    const uint64_t account = identity_account(owner);
    struct log_share *least = NULL;

    log_shares_report(shares, now);
    for (struct log_share *share = shares->list; share < shares->list + COUNT_OF(shares->list);
         share++) {
        if (share->ends_at <= now)
            share->lines = 0;
        if (share->lines && share->account == account) {
            if (++share->lines > LOG_SHARE_LINES)
                shares->due_at = MIN(shares->due_at, share->ends_at);
            return share->lines <= LOG_SHARE_LINES;
        }
        if (!least || share->lines < least->lines)
            least = share;
    }
    if (least->lines <= LOG_SHARE_LINES)
        *least = (struct log_share){account, now + PERIOD, 1, owner->uid};
    return true;
}
