/* SPDX-License-Identifier: MIT */
#include "daemon/restart/capabilities.h"

#include <errno.h>
#include <sys/capability.h>

/* The kernel keeps the ambient set within the inheritable one. */
int capabilities_pass_on(bool on)
{
    cap_t caps = cap_get_proc();
    cap_flag_value_t value;

    if (!caps)
        return -errno;
    if (on)
        cap_fill(caps, CAP_INHERITABLE, CAP_PERMITTED);
    else
        cap_clear_flag(caps, CAP_INHERITABLE);

    int error = cap_set_proc(caps) < 0 ? -errno : 0;
    for (cap_value_t number = 0; on && !error && number < cap_max_bits(); number++)
        if (cap_get_flag(caps, number, CAP_PERMITTED, &value) == 0 && value == CAP_SET &&
            cap_set_ambient(number, CAP_SET) < 0)
            error = -errno;
    cap_free(caps);
    return error;
}
