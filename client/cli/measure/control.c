/* SPDX-License-Identifier: MIT */
#include "client/cli/measure/control.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"
#include "client/cli/common/print_error.h"

enum {
    BYTES_PER_CALL = 4096, /* an endless input must not keep the caller from its other work */
};

static const char *const command_names[] = {
    [CONTROL_ENABLE] = "enable", [CONTROL_DISABLE] = "disable", [CONTROL_STOP] = "stop",
    [CONTROL_PING] = "ping",     [CONTROL_EVLIST] = "evlist",
};

/* A FIFO is opened for both reading and writing, so that its other users may come and go. */
static int fifo_open(const char *path)
{
    const int fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    struct stat info;

    if (fd < 0)
        return fail_with(-1, "--control cannot open '%s': %s; make it with mkfifo", path,
                         strerror(errno));
    if (fstat(fd, &info) == 0 && S_ISFIFO(info.st_mode))
        return fd;
    close(fd);
    return fail_with(-1, "--control: '%s' is not a FIFO; make one with mkfifo", path);
}

static int fd_parse(const char *word, int wrong_access)
{
    char *end;
    const long fd = strtol(word, &end, 10);
    const int flags = end == word || *end || fd < 0 || fd > INT_MAX ? -1 : fcntl((int)fd, F_GETFL);

    if (flags < 0 || (flags & O_ACCMODE) == wrong_access)
        return fail_with(-1, "--control: '%s' is not a descriptor that is open for %s", word,
                         wrong_access == O_WRONLY ? "reading" : "writing");
    return (int)fd;
}

int control_open(struct control *control, const char *text)
{
    char *ack = strdupa(text);
    const char *kind = strsep(&ack, ":");
    const char *commands = strsep(&ack, ",");
    const bool is_fifo = strcmp(kind, "fifo") == 0;

    if (!commands || (!is_fifo && strcmp(kind, "fd") != 0))
        return fail_with(-EINVAL, "--control takes fifo:CTL[,ACK] or fd:CTL[,ACK], not '%s'", text);
    *control = (struct control){.owns_fds = is_fifo, .ack_fd = -1};
    control->fd = is_fifo ? fifo_open(commands) : fd_parse(commands, O_WRONLY);
    control->is_open = control->fd >= 0;
    if (!control->is_open || !ack || !*ack)
        return control->is_open ? 0 : -EINVAL;
    control->ack_fd = is_fifo ? fifo_open(ack) : fd_parse(ack, O_RDONLY);
    return control->ack_fd < 0 ? -EINVAL : 0;
}

void control_close(struct control *control)
{
    if (control->owns_fds && control->fd >= 0)
        close(control->fd);
    if (control->owns_fds && control->ack_fd >= 0)
        close(control->ack_fd);
    *control = (struct control){0};
}

int control_fd(const struct control *control)
{
    return control->is_open ? control->fd : -1;
}

static enum control_command control_end_line(struct control *control)
{
    control->line[control->length] = '\0';
    control->length = 0;

    const size_t length = strcspn(control->line, " \t\r");
    const char *rest = control->line + length;

    control->has_argument = rest[strspn(rest, " \t\r")];
    for (enum control_command command = CONTROL_ENABLE; command <= CONTROL_EVLIST; command++)
        if (length == strlen(command_names[command]) &&
            strncmp(control->line, command_names[command], length) == 0)
            return command;
    if (*control->line)
        print_error("--control: '%s' is not a command; send enable, disable, stop, ping or evlist",
                    control->line);
    return CONTROL_NONE;
}

/* An inherited descriptor may be blocking, and its flags are shared, so it is polled instead. */
static bool fd_is_ready(int fd, short events)
{
    return poll(&(struct pollfd){.fd = fd, .events = events}, 1, 0) > 0;
}

/* As in perf, a command ends with a newline or a NUL, or when no more bytes are waiting. */
enum control_command control_next(struct control *control)
{
    for (size_t n = 0; control->is_open && n < BYTES_PER_CALL; n++) {
        const bool is_ready = fd_is_ready(control->fd, POLLIN);
        char byte = '\0';

        if (is_ready) {
            const ssize_t length = read(control->fd, &byte, 1);

            control->is_open = length > 0 || (length < 0 && (errno == EAGAIN || errno == EINTR));
        }
        if (byte != '\n' && byte != '\0') {
            if (control->length + 1 < sizeof control->line)
                control->line[control->length++] = byte;
            continue;
        }

        const enum control_command command = control_end_line(control);
        if (command != CONTROL_NONE || !is_ready)
            return command;
    }
    return CONTROL_NONE;
}

/* perf sends the NUL too, and programs read 5 bytes. An ack that nobody reads is dropped. */
void control_ack(const struct control *control)
{
    static const char ack[] = "ack\n";

    if (control->ack_fd >= 0 && fd_is_ready(control->ack_fd, POLLOUT) &&
        write(control->ack_fd, ack, sizeof ack) < 0)
        print_error("--control cannot send its ack: %s", strerror(errno));
}
