/* SPDX-License-Identifier: MIT */
/* A server of 1,000 idle threads, which starts another every 20 ms. That one lives for 100 ms. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static void *idle(void *unused)
{
    pause();
    return unused;
}

static void *serve(void *unused)
{
    usleep(100000);
    return unused;
}

int main(void)
{
    pthread_t thread;

    for (int i = 0; i < 1000; i++)
        if (pthread_create(&thread, NULL, idle, NULL) != 0)
            return 1;
    puts("ready");
    fflush(stdout);
    while (pthread_create(&thread, NULL, serve, NULL) == 0 && pthread_detach(thread) == 0)
        usleep(20000);
    return 1;
}
