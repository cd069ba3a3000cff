/* SPDX-License-Identifier: MIT */
/*
 * doctor/ owns `pmuctl doctor`, which tells whether counting works here and what is in its way.
 * broker_probe.c, host.c, selftest.c and perf_users.c observe the machine. findings.c turns what
 * they saw into advice, and doctor.c prints that.
 */
#pragma once

int doctor_main(const char *socket, int argc, char **argv);
