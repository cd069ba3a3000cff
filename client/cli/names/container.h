/* SPDX-License-Identifier: MIT */
/* A container's names, and the labels that they become. The keys and meanings are cAdvisor's. */
#pragma once

/* Each is the runtime's text as it is. NULL and "" both mean that it is not known. */
struct container {
    const char *name, *image;
    const char *container, *pod, *namespace; /* in Kubernetes */
};

/* Returns the text for pmuc_label_cgroup(), which the caller frees, or NULL if nothing is known. */
char *container_labels(const struct container *container);

/* Likewise returns the labels for the cgroup of a container's pod, given the container's. */
char *container_pod_labels(const char *labels);
