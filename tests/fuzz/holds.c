/* SPDX-License-Identifier: MIT */
/*
 * The input is the journal of detached holds in SOCKET.state. A broker on a simulated machine must
 * start with it, have nothing but holds with distinct ids from before its start, and empty the
 * file.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/broker/broker.h"
#include "daemon/restart/boot_file.h"
#include "daemon/sim/sim.h"
#include "tests/fuzz/fuzz.h"

enum {
    HEAD_SIZE = 48, /* the boot id and the last lease id */
    LAST_ID = 1000,
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct settings settings = SETTINGS_DEFAULT;
    const int fd = memfd_create("holds", MFD_CLOEXEC);
    struct errmsg errmsg;
    struct broker *broker;
    struct sim *sim;

    REQUIRE(ftruncate(fd, HEAD_SIZE) == 0 && pwrite(fd, data, size, HEAD_SIZE) == (ssize_t)size);
    REQUIRE(sim_new(&sim, "arm-server", &errmsg) == 0);

    struct backend backend = {.pmu = sim_pmu(sim), .tasks = sim_tasks(sim)};
    REQUIRE(broker_new(&broker, &backend, sim_catalog(sim), &settings) == 0);
    broker->last_id = LAST_ID;
    boot_file_restore_holds(fd, broker);
    broker_settle(broker);
    REQUIRE(lseek(fd, 0, SEEK_END) == HEAD_SIZE);
    list_each(lease, &broker->leases, const struct lease, link) {
        REQUIRE(lease->request.mode == PMUC_HOLD && lease->state == LEASE_ACTIVE && !lease->client);
        REQUIRE(lease->id <= LAST_ID && broker_find_lease(broker, lease->id) == lease);
    }
    broker_free(broker);
    REQUIRE(sim_stats(sim).handles == 0 && sim_stats(sim).targets == 0);
    sim_free(sim);
    close(fd);
    return 0;
}
