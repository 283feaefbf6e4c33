/* SPDX-License-Identifier: MIT */

/*
 * The library against a daemon whose replies are tampered with. A call may fail, with a sentence.
 * What it returns otherwise has to be usable: a buffer's bytes can be reached, and text is text.
 */

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/socket.h"
#include "client/lib/inspect.h"
#include "daemon/front/connection.h"
#include "tests/fuzz/rig.h"

#define N_SLOTS 8
#define STEPS_MAX 40
#define TIMEOUT_USEC (400 * USEC_PER_MSEC)

static struct {
        struct rig rig;
        struct input input;
        int listener;
        char address[64];
        uint64_t step_start;
        bool has_tampered;
        shmc *c;
        shmc_set *set;
        shmc_buffer *buffers[N_SLOTS];
        char tokens[N_SLOTS][SHMC_TOKEN_MAX];
} run;

static int open_wrong_file(unsigned choice) {
        int fd = choice % 2 ? open("/dev/null", O_RDONLY | O_CLOEXEC)
                            : memfd_create("wrong", MFD_CLOEXEC);

        REQUIRE(fd >= 0 && (choice % 2 || ftruncate(fd, (off_t)(choice * KIB)) == 0));
        return fd;
}

static void tamper_with(struct connection *connection, struct packet *packet) {
        unsigned choice = take_byte(&run.input);
        struct input bytes;

        if (choice < 160)
                return;
        run.has_tampered = true;
        if (choice < 240) {
                for (unsigned n = 1 + choice % 3; n > 0; n--)
                        take_damage(&run.input, packet->wire.data, packet->wire.position);
        } else if (choice < 246 && packet->fds.n_fds == 1) {
                packet_drop_fds(packet); /* the daemon's cache may share it */
                packet->fds.fds[packet->fds.n_fds++] = open_wrong_file(take_byte(&run.input));
        } else if (choice < 250) {
                /* An early copy, without the descriptors. */
                send(connection->stream.fd, packet->wire.data, packet->wire.position, MSG_NOSIGNAL);
        } else if (choice < 253) {
                bytes = take_bytes(&run.input, take_byte(&run.input));
                send(connection->stream.fd, bytes.data, bytes.size, MSG_NOSIGNAL);
        } else {
                shutdown(connection->stream.fd, SHUT_RDWR);
        }
}

static void tamper(struct rig *rig) {
        LIST_FOREACH (struct connection, connection, &rig->server->dirty, dirty_link)
                LIST_FOREACH (struct packet, packet, &connection->stream.output, link)
                        tamper_with(connection, packet);
}

/* The daemon has its turn when the library waits, and waiting in vain takes no real time. */
static void serve(void) {
        int fd;

        /* A request whose reply went astray waits as long as pings are answered, so that ends. */
        if (now_usec() >= run.step_start + 2 * TIMEOUT_USEC)
                return;
        fd = accept4(run.listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd >= 0)
                rig_accept(&run.rig, fd, 0);
        rig_run(&run.rig);
}

__typeof__(ppoll) __wrap_ppoll;
__typeof__(epoll_wait) __wrap_epoll_wait, __real_epoll_wait;

int __wrap_ppoll(struct pollfd *fds, nfds_t n, const struct timespec *timeout,
                 const sigset_t *mask) {
        int r;

        serve();
        r = poll(fds, n, 0);
        rig_pass_time(r > 0 ? 1
                            : (uint64_t)timeout->tv_sec * USEC_PER_SEC +
                                      (uint64_t)timeout->tv_nsec / 1000);
        return r;
}

int __wrap_epoll_wait(int fd, struct epoll_event *events, int n, int msec) {
        int r;

        if (msec == 0) /* the daemon's own */
                return __real_epoll_wait(fd, events, n, 0);
        serve();
        r = __real_epoll_wait(fd, events, n, 0);
        rig_pass_time(r > 0 ? 1 : (uint64_t)msec * USEC_PER_MSEC);
        return r;
}

/* The name that it has under _FORTIFY_SOURCE. */
__typeof__(__wrap_ppoll) __wrap___ppoll_chk __attribute__((alias("__wrap_ppoll")));

static bool succeeds(int r) {
        if (r < 0)
                REQUIRE_SENTENCE(r, shmc_last_error());
        return r >= 0;
}

void __asan_unpoison_memory_region(const volatile void *address, size_t size) __attribute__((weak));

static void use(shmc_buffer *b) {
        uint64_t size = shmc_buffer_size(b);
        char text[256];
        uint8_t byte;

        REQUIRE(text_is_printable(shmc_buffer_device(b)));
        if (size == 0 || !shmc_buffer_address(b))
                return;
        /* A damaged reply can make buffers overlap, so that one's slack is poisoned in another. */
        if (run.has_tampered && __asan_unpoison_memory_region)
                __asan_unpoison_memory_region((uint8_t *)shmc_buffer_address(b) + size - 1, 1);
        if (succeeds(shmc_read(b, size - 1, &byte, 1)))
                succeeds(shmc_write(b, size - 1, &byte, 1));
        if (succeeds(shmc_explain(run.c, shmc_buffer_address(b), text, sizeof(text))))
                REQUIRE(text_is_printable(text));
}

static void acquire(size_t slot, bool imports) {
        static const char *const heaps[] = { NULL, "team", "guarded", "made" };
        size_t n = min_u64(1 + take_byte(&run.input) % 3, N_SLOTS - slot);
        uint64_t flags = take_byte(&run.input), sizes[N_SLOTS];
        const char *tokens[N_SLOTS], *heap = TAKE_ONE_OF(&run.input, heaps);
        shmc_buffer *made[N_SLOTS];
        int r;

        for (size_t i = 0; i < n; i++) {
                sizes[i] = imports ? 0 : take_number(&run.input) % (256 * KIB);
                tokens[i] = run.tokens[slot + i];
        }
        if (imports)
                r = shmc_import_many(run.c, n, tokens,
                                     SHMC_OPTIONS(import, .flags = flags & PROTO_IMPORT_FLAGS),
                                     made);
        else
                r = shmc_alloc_many(run.c, n, sizes,
                                    SHMC_OPTIONS(alloc, .flags = flags & PROTO_ALLOC_FLAGS,
                                                 .heap = heap, .label = "label"),
                                    made);
        if (!succeeds(r))
                return;
        for (size_t i = 0; i < n; i++) {
                REQUIRE(imports || shmc_buffer_size(made[i]) == sizes[i]);
                use(made[i]);
                shmc_release(run.buffers[slot + i]);
                run.buffers[slot + i] = made[i];
        }
}

static int require_printable(const char *const texts[]) {
        for (; *texts; texts++)
                REQUIRE(text_is_printable(*texts));
        return 0;
}

#define PRINTABLE(...) require_printable((const char *const[]){ __VA_ARGS__, NULL })

static int on_status(const struct msg_status *row, void *userdata) {
        return PRINTABLE(row->version, row->default_device);
}

static int on_device(const struct msg_device *row, void *userdata) {
        return PRINTABLE(row->name, row->model, row->driver, row->route, row->problem,
                         row->identity);
}

static int on_heap(const struct msg_heap *row, void *userdata) {
        return PRINTABLE(row->name, row->device);
}

static int on_client(const struct msg_client *row, void *userdata) {
        return PRINTABLE(row->name);
}

static int on_buffer(const struct msg_buffer_row *row, const struct msg_holder holders[],
                     void *userdata) {
        for (size_t i = 0; i < row->n_listed; i++)
                PRINTABLE(holders[i].name);
        return PRINTABLE(row->device, row->heap, row->label, row->set);
}

static int on_set(const struct msg_set_row *row, const struct msg_holder holders[],
                  void *userdata) {
        return PRINTABLE(row->name, row->heap, row->device, row->fingerprint);
}

static int on_segment(const struct msg_segment_row *row, const struct msg_holder holders[],
                      void *userdata) {
        REQUIRE(row->state < PROTO_N_SEGMENT_STATES);
        return PRINTABLE(row->device, row->heap);
}

static int on_damage(const struct msg_damage *row, void *userdata) {
        return PRINTABLE(row->sentence);
}

static int look(shmc_buffer *b) {
        struct shmc_heap_info info = { .struct_size = sizeof(info) };

        switch (take_byte(&run.input) % 10) {
        case 0:
                return inspect_status(run.c, on_status, NULL);
        case 1:
                return inspect_devices(run.c, on_device, NULL);
        case 2:
                return inspect_heaps(run.c, on_heap, NULL);
        case 3:
                return inspect_clients(run.c, on_client, NULL);
        case 4:
                return inspect_buffers(run.c, NULL, on_buffer, NULL);
        case 5:
                return inspect_check(run.c, b ? shmc_buffer_id(b) : 0, on_damage, NULL);
        case 6:
                return shmc_check(b);
        case 7:
                return inspect_sets(run.c, NULL, on_set, NULL);
        case 8:
                return inspect_segments(run.c, NULL, on_segment, NULL);
        default:
                return succeeds(shmc_heap_get_info(run.c, "team", &info)) ? PRINTABLE(info.device)
                                                                          : 0;
        }
}

static void use_set(void) {
        PRINTABLE(shmc_set_fingerprint(run.set));
        for (size_t i = 0; i < shmc_set_count(run.set); i++) {
                const struct shmc_entry *entry = shmc_set_entry(run.set, i);

                REQUIRE(entry && shmc_set_find(run.set, entry->key) == entry && entry->meta);
                REQUIRE(range_within(entry->offset, entry->size, shmc_buffer_size(entry->buffer)));
                PRINTABLE(entry->key);
                use(entry->buffer);
        }
}

static int build_set(void) {
        static const char *const keys[] = { "a", "b", "c" };
        size_t n = take_byte(&run.input) % (ARRAY_SIZE(keys) + 1);
        shmc_buffer *b = NULL;
        int r = 0;

        for (size_t i = 0; r >= 0 && i < n; i++) {
                r = i % 2 ? 0 : shmc_set_alloc(run.set, 100, &b);
                if (r >= 0)
                        r = shmc_set_add(run.set, keys[i], b, i, 50, "{}");
        }
        return r < 0 ? r : shmc_set_commit(run.set);
}

/* A table is written by a set's builder, who may be another user. */
static void damage_tables(void) {
        TREE_FOREACH (struct version, version, &run.rig.server->model.versions) {
                uint8_t bytes[256];
                ssize_t size;
                int fd;

                if (!version->table)
                        continue;
                fd = stand_in_segment_fd(&run.rig.keeper, version->table->segment->node.key);
                size = pread(fd, bytes, min_u64(version->table->size, sizeof(bytes)), 0);
                REQUIRE(size >= 0);
                take_damage(&run.input, bytes, (size_t)size);
                REQUIRE(pwrite(fd, bytes, (size_t)size, 0) == size);
        }
}

static int step_with_set(size_t choice) {
        static const uint64_t usual[] = { SHMC_BUILD,   0,
                                          SHMC_REPLACE, SHMC_BUILD | SHMC_WRITABLE,
                                          SHMC_NO_MAP,  SHMC_POPULATE };
        const struct shmc_set_options *options =
                SHMC_OPTIONS(set, .flags = TAKE_ONE_OF(&run.input, usual));
        int r;

        if (choice == 4) {
                damage_tables();
                return 0;
        }
        if (choice == 5)
                return shmc_set_suspend(run.set);
        if (choice == 6)
                return shmc_set_unlink(run.c, NULL, "net");
        if (choice == 7) {
                r = shmc_set_resume(run.set, options);
        } else {
                run.set = shmc_set_close(run.set);
                r = shmc_set_open(run.c, "net", options, &run.set);
        }
        if (r > 0)
                r = build_set();
        if (r >= 0)
                use_set();
        return r;
}

static int step(void) {
        size_t slot = take_byte(&run.input) % N_SLOTS;
        unsigned action = take_byte(&run.input) % 20;
        shmc_buffer *b = run.buffers[slot];
        uint64_t flags;

        run.step_start = now_usec();
        switch (action) {
        case 0 ... 4:
                acquire(slot, action >= 3);
                return 0;
        case 5 ... 6:
                flags = take_byte(&run.input) * SHMC_READ_ONLY & PROTO_EXPORT_FLAGS;
                return succeeds(shmc_export(b, SHMC_OPTIONS(export, .flags = flags),
                                            run.tokens[slot]))
                               ? PRINTABLE(run.tokens[slot])
                               : 0;
        case 7:
                run.buffers[slot] = shmc_release(b);
                return 0;
        case 8:
                return slot % 2 ? shmc_revoke(run.c, run.tokens[slot])
                                : inspect_drop(run.c, b ? shmc_buffer_id(b) : 0);
        case 9:
                return slot % 2 ? shmc_heap_remove(run.c, "made")
                                : shmc_heap_create(run.c, "made", NULL);
        case 10:
                return shmc_sync(run.c);
        case 11:
                run.rig.keeper.damages_canaries = slot % 2;
                rig_kill(&run.rig);
                rig_start(&run.rig);
                return 0;
        case 12 ... 15:
                return look(b);
        default:
                return step_with_set(slot);
        }
}

static void start_listening(void) {
        struct socket_address address;
        struct error error;

        snprintf(run.address, sizeof(run.address), "@shmd-fuzz-%d", getpid());
        run.listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        REQUIRE(socket_address_parse(run.address, &address, &error) == 0);
        REQUIRE(bind(run.listener, (struct sockaddr *)&address.un, address.length) == 0);
        REQUIRE(listen(run.listener, 16) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
        memset(&run, 0, sizeof(run));
        run.input = (struct input){ data, size };
        start_listening();
        rig_init(&run.rig, rig_config(take_chance(&run.input, 4)));
        run.rig.before_writing = tamper;
        run.step_start = now_usec();

        if (succeeds(shmc_connect(SHMC_OPTIONS(connect, .address = run.address, .name = "fuzz",
                                               .timeout_usec = TIMEOUT_USEC),
                                  &run.c)))
                for (size_t i = 0; i < STEPS_MAX && run.input.size > 0; i++)
                        succeeds(step());

        for (size_t i = 0; i < N_SLOTS; i++)
                shmc_release(run.buffers[i]);
        shmc_set_close(run.set);
        shmc_disconnect(run.c);
        rig_deinit(&run.rig);
        close(run.listener);
        return 0;
}
