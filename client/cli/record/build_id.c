/* SPDX-License-Identifier: MIT */
#include "client/cli/record/build_id.h"

#include <fcntl.h>
#include <gelf.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "client/cli/common/alloc.h"

struct build_id build_id_of_bytes(const uint8_t *bytes, size_t size)
{
    struct build_id id = {.size = (uint32_t)MIN(size, BUILD_ID_MAX)};

    if (id.size)
        memcpy(id.bytes, bytes, id.size);
    return id;
}

static struct build_id build_id_of_notes(Elf_Data *notes)
{
    GElf_Nhdr note;
    size_t name, body;

    for (size_t at = 0; notes && (at = gelf_getnote(notes, at, &note, &name, &body));) {
        const uint8_t *bytes = notes->d_buf;

        if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
            memcmp(bytes + name, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) == 0)
            return build_id_of_bytes(bytes + body, note.n_descsz);
    }
    return (struct build_id){0};
}

/* The file is read and not mapped, since its owner could truncate it and so raise SIGBUS. */
struct elf_summary elf_summarize(int fd)
{
    enum {
        NOTES_MAX = 1 << 20,
        HEADERS_MAX = 256
    };
    struct elf_summary summary = {0};
    GElf_Phdr header;
    GElf_Shdr section;
    Elf *elf = fd >= 0 && elf_version(EV_CURRENT) ? elf_begin(fd, ELF_C_READ, NULL) : NULL;

    for (int i = 0; elf && i < HEADERS_MAX && gelf_getphdr(elf, i, &header); i++) {
        if (header.p_type == PT_LOAD)
            ARRAY_APPEND(summary.segments, summary.n_segments,
                         (struct segment){header.p_vaddr, header.p_offset, header.p_filesz,
                                          header.p_flags & PF_X});
        if (header.p_type == PT_NOTE && !summary.id.size && header.p_filesz < NOTES_MAX)
            summary.id = build_id_of_notes(
                elf_getdata_rawchunk(elf, (int64_t)header.p_offset, header.p_filesz,
                                     header.p_align == 8 ? ELF_T_NHDR8 : ELF_T_NHDR));
    }
    /* Go's linker leaves the note out of PT_NOTE, so only a section has it. */
    for (Elf_Scn *at = NULL; elf && !summary.id.size && (at = elf_nextscn(elf, at));)
        if (gelf_getshdr(at, &section) && section.sh_type == SHT_NOTE &&
            section.sh_size < NOTES_MAX)
            summary.id = build_id_of_notes(elf_getdata(at, NULL));
    elf_end(elf);
    return summary;
}

struct build_id build_id_of_file(int fd)
{
    const struct elf_summary summary = elf_summarize(fd);

    free(summary.segments);
    return summary.id;
}

/* /sys/kernel/notes is no ELF file, so libelf cannot read it. The kernel's id has 20 bytes. */
struct build_id build_id_of_kernel(void)
{
    static const struct {
        GElf_Nhdr note;
        char name[sizeof ELF_NOTE_GNU];
    } head = {{sizeof ELF_NOTE_GNU, BUILD_ID_MAX, NT_GNU_BUILD_ID}, ELF_NOTE_GNU};
    uint8_t notes[4096];
    const int fd = open("/sys/kernel/notes", O_RDONLY | O_CLOEXEC);
    const ssize_t size = fd < 0 ? 0 : read(fd, notes, sizeof notes);
    const uint8_t *found =
        size > BUILD_ID_MAX ? memmem(notes, (size_t)size - BUILD_ID_MAX, &head, sizeof head) : NULL;

    if (fd >= 0)
        close(fd);
    return found ? build_id_of_bytes(found + sizeof head, BUILD_ID_MAX) : (struct build_id){0};
}

bool build_id_equal(struct build_id a, struct build_id b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

struct build_id_text build_id_format(struct build_id id)
{
    struct build_id_text text = {""};

    for (size_t i = 0; i < id.size; i++)
        snprintf(text.hex + 2 * i, 3, "%02x", id.bytes[i]);
    return text;
}
