/* SPDX-License-Identifier: MIT */

/* An end that writes junk over all that it can write, and abuses every descriptor that it can get.
 * $SHMD_TEST_SEED picks the junk. */

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/lib/channel/end.h"
#include "client/lib/request/call.h"
#include "tests/isolation/users.h"
#include "tests/support/channels.h"

#define HEAP "team"
#define N_ROUNDS 150
#define SHAPE .slot_size = SLOT_SIZE, .n_slots = 8

static const uint64_t kinds[] = { 0, SHMC_SHARED, SHMC_LATEST };
#define N_KINDS ARRAY_SIZE(kinds)

struct vandal {
        uint64_t flags, random;
        int fds[PROTO_N_FILES];
        size_t n_areas;
        struct {
                volatile uint64_t *words;
                size_t n_words;
        } areas[PROTO_N_FILES];
};

/* The library closes most of them, but no client has to. */
static int fetch_file(shmc_channel *ch, uint32_t file) {
        CALL(call, ch->c, PACKET_CHANNEL_FILE);
        struct error error;

        wire_put(&call.out, msg_channel_file, ch->shape.id, file);
        ASSERT(call_run(&call, &error) >= 0, "%s", error.text);
        return ASSERT_SYS(packet_fds_take(&call.fds, 0));
}

static void map_if_writable(struct vandal *v, int fd) {
        CLEANUP_CLOSE int again = open(format("/proc/self/fd/%d", fd), O_RDWR | O_CLOEXEC);
        struct stat status;
        void *area;

        ASSERT(again < 0, "a descriptor can be opened again for writing");
        ASSERT_SYS(fstat(fd, &status));
        area = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, fd, 0);
        if (area == MAP_FAILED ||
            mprotect(area, (size_t)status.st_size, PROT_READ | PROT_WRITE) < 0)
                return;
        v->areas[v->n_areas].words = area;
        v->areas[v->n_areas++].n_words = (size_t)status.st_size / sizeof(uint64_t);
}

/* Most of these fail, and none may do harm. */
static void abuse(int fd, uint64_t choice) {
        char bytes[64] = "junk";
        long result = 0;

        if (choice == 0)
                result = ftruncate(fd, 0);
        else if (choice == 1)
                result = fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, GIB);
        else if (choice == 2)
                result = fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
        else if (choice == 3)
                result = fchmod(fd, 0);
        else if (choice == 4)
                result = shutdown(fd, SHUT_RDWR);
        else if (choice == 5)
                result = send(fd, bytes, sizeof(bytes), MSG_DONTWAIT | MSG_NOSIGNAL);
        else if (choice == 6)
                result = recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT);
        else if (choice == 7)
                result = connect(fd, &(struct sockaddr){ .sa_family = AF_UNSPEC },
                                 sizeof(sa_family_t));
        else
                result = fcntl(fd, F_SETFL, choice % 2 ? O_NONBLOCK | O_APPEND : 0);
        ASSERT(choice > 3 || choice == 1 || result < 0, "abuse number %" PRIu64 " works", choice);
}

/* Mostly what could pass for a sequence, a ring's word or a hold of about frame @now. */
static uint64_t make_junk(uint64_t *random, uint64_t now) {
        uint64_t near = now + random_below(random, 8) - 4, low = random_below(random, 10);
        const uint64_t values[] = { 0,
                                    low,
                                    near,
                                    near << AREA_SLOT_BITS | low,
                                    near << AREA_MEMBER_BITS | low,
                                    AREA_SEQUENCE_LIMIT - low,
                                    UINT64_MAX - low,
                                    random_below(random, UINT64_MAX) };

        return values[random_below(random, ARRAY_SIZE(values))];
}

static void scribble(struct vandal *v, uint64_t now) {
        bool is_uniform = random_below(&v->random, 4) == 0;
        uint64_t junk = make_junk(&v->random, now);

        for (size_t i = 0; i < v->n_areas; i++)
                for (size_t k = 0; k < v->areas[i].n_words; k++)
                        v->areas[i].words[k] = is_uniform ? junk : make_junk(&v->random, now);
        abuse(v->fds[random_below(&v->random, PROTO_N_FILES)], random_below(&v->random, 10));
}

/* It scribbles once for each number that it hears, and again while the parent goes on. */
static void vandalize(struct child *parent, void *argument) {
        struct vandal *v = argument;
        shmc_channel *ch;

        hear(parent);
        ch = OPEN_CHANNEL(CONNECT(), CHANNEL, .heap = HEAP, .flags = v->flags, SHAPE);
        for (uint32_t i = 0; i < PROTO_N_FILES; i++) {
                v->fds[i] = fetch_file(ch, i);
                map_if_writable(v, v->fds[i]);
        }
        ASSERT_EQ(v->n_areas, 1);
        for (;;) {
                uint64_t now;

                tell(parent, "ready");
                scribble(v, now = hear_number(parent));
                tell(parent, "going on");
                for (uint64_t n = random_below(&v->random, 3); n > 0; n--)
                        scribble(v, now);
        }
}

static struct child *vandal_start(uint64_t flags, uint64_t seed) {
        struct vandal *v = test_alloc(sizeof(*v));

        *v = (struct vandal){ flags, .random = test_seed(11) + seed };
        return child_start_as(flags & SHMC_SEND ? OWNER : MEMBER, vandalize, v);
}

static void vandal_open(struct child *vandal) {
        tell(vandal, "open");
        hear(vandal);
}

static void begin_round(struct child *vandal, uint64_t now) {
        tell_number(vandal, now);
        hear(vandal);
}

static int check_row(const struct msg_channel_row *row, const struct msg_end_row ends[], void *n) {
        for (size_t i = 0; i < row->n_ends; i++)
                ASSERT(ends[i].held <= row->n_slots, "an end holds more than there is");
        return 0;
}

/* The daemon reads every area for a listing, for an open, and when it starts. */
static void end_round(struct child *vandal, struct daemon *d, shmc *c, uint64_t round) {
        ASSERT_OK(inspect_channels(c, NULL, check_row, NULL));
        if (round % 50 == 10)
                daemon_restart(d, SIGKILL);
        if (round % 50 == 40)
                shmc_channel_close(open_end(c, HEAP, 0));
        hear(vandal);
}

static void kill_vandal(struct child *vandal, shmc *c) {
        child_kill(vandal);
        WAIT_UNTIL(daemon_status(c).n_clients == 1);
}

static struct daemon *start_daemon(void) {
        test_needs_root();
        return DAEMON_START(.config = TEAM_HEAP(HEAP, "0640"), .split = true);
}

static void finish(shmc *c, shmc_channel *sender, shmc_channel *const receivers[]) {
        shmc_channel_close(sender);
        for (size_t i = 0; i < N_KINDS; i++) {
                if (receivers[i])
                        ASSERT_ENDS(receivers[i], -EPIPE);
                shmc_channel_close(receivers[i]);
        }
        WAIT_UNTIL(heap_info(c, HEAP).reserved == 0);
        shmc_disconnect(c);
}

/* Each receiver keeps one frame, and checks it again when it has the next. */
static void pass_on(shmc_channel *const receivers[], struct shmc_frame *held[], uint64_t seed) {
        for (size_t i = 0; i < N_KINDS; i++) {
                struct shmc_frame *f = receivers[i] ? RECEIVE(receivers[i]) : NULL;

                if (!f)
                        continue;
                ASSERT_EQ(seed_of(f), seed);
                if (held[i])
                        ASSERT_EQ(seed_of(held[i]), seed - 1);
                shmc_frame_release(held[i]);
                held[i] = f;
                ASSERT_EMPTY(receivers[i]);
        }
}

TEST(a_receiver_that_writes_junk_can_only_hold_the_sender_up, .n_loops = N_KINDS) {
        struct daemon *d = start_daemon();
        struct child *vandal = vandal_start(kinds[_i], _i);
        shmc *c = CONNECT();
        shmc_channel *sender = OPEN_CHANNEL(c, CHANNEL, .heap = HEAP, .flags = SHMC_SEND, SHAPE);
        shmc_channel *receivers[N_KINDS] = {};
        struct shmc_frame *held[N_KINDS] = {};
        uint64_t seed = 0;

        /* The members of a pool trust each other. */
        for (size_t i = 0; i < N_KINDS; i++)
                if (!(kinds[i] & kinds[_i] & SHMC_SHARED))
                        receivers[i] = open_end(c, HEAP, kinds[i]);
        vandal_open(vandal);

        for (uint64_t round = 0; round < N_ROUNDS; round++) {
                begin_round(vandal, seed);
                for (size_t n = 0; n < 3; n++) {
                        struct shmc_frame *f = NULL;
                        int r = shmc_channel_acquire(sender, 0, &f);

                        if (r == -EAGAIN && kinds[_i] != SHMC_LATEST)
                                break;
                        ASSERT_OK(r);
                        ASSERT_OK(shmc_frame_send(fill_frame(f, ++seed)));
                        pass_on(receivers, held, seed);
                }
                end_round(vandal, d, c, round);
        }

        ASSERT(seed > 8, "no slot was reused beside the junk");
        kill_vandal(vandal, c);
        SEND(sender, seed + 1, seed + 1);
        pass_on(receivers, held, seed + 1);
        assert_free_slots(sender, 8 - 1);
        finish(c, sender, receivers);
}

/* It may say that it has received any of the frames, but no more than were sent. */
TEST(the_only_receiver_cannot_mislead_the_next) {
        shmc *c = (start_daemon(), CONNECT());
        shmc_channel *sender = OPEN_CHANNEL(c, CHANNEL, .heap = HEAP, .flags = SHMC_SEND, SHAPE);

        for (uint64_t seed = 1; seed < 120; seed += 3) {
                struct child *vandal = vandal_start(seed % 2 ? SHMC_SHARED : 0, seed);
                shmc_channel *next;
                uint64_t last = 0;

                vandal_open(vandal);
                SEND(sender, seed, seed + 1);
                begin_round(vandal, seed);
                kill_vandal(vandal, c);

                next = open_end(c, HEAP, 0);
                for (bool is_sent = false; last != seed + 2;) {
                        struct shmc_frame *f = NULL;

                        if (!is_sent && !is_readable(next)) {
                                SEND(sender, seed + 2, seed + 2);
                                is_sent = true;
                        }
                        f = RECEIVE(next);
                        ASSERT(seed_of(f) == f->sequence && (last == 0 || f->sequence == last + 1),
                               "frame %" PRIu64 " came after %" PRIu64, f->sequence, last);
                        last = f->sequence;
                        shmc_frame_release(f);
                }
                assert_free_slots(sender, 8);
                shmc_channel_close(next);
        }
        finish(c, sender, (shmc_channel *[N_KINDS]){});
}

static void receive_anything(shmc_channel *receiver) {
        for (size_t n = 0; n < 4; n++) {
                uint8_t bytes[SLOT_SIZE];
                struct shmc_frame *f = NULL;
                int r = shmc_channel_receive(receiver, n == 3 ? 100 : 0, &f);

                ASSERT(r == 0 || r == -EAGAIN || r == -EBADMSG || r == -EPIPE || r == -ECONNRESET,
                       "that gave %s", errno_name(r));
                if (r < 0)
                        continue;
                ASSERT(f->size <= SLOT_SIZE && f->meta_size <= SHMC_FRAME_META_MAX,
                       "it is too big");
                memcpy(bytes, f->meta, f->meta_size);
                ASSERT_OK(shmc_frame_read(f, 0, bytes, f->size));
                shmc_frame_release(f);
        }
        is_readable(receiver);
}

TEST(a_sender_that_writes_junk_misleads_only_its_receivers) {
        struct daemon *d = start_daemon();
        shmc *c = CONNECT();
        shmc_channel *receivers[N_KINDS] = {}, *sender = NULL;

        for (uint64_t round = 0; round < 2 * N_ROUNDS;) {
                struct child *vandal = vandal_start(SHMC_SEND, round);
                struct shmc_frame *held[N_KINDS] = {};

                shmc_channel_close(sender);
                vandal_open(vandal);
                for (size_t i = 0; i < N_KINDS; i++)
                        receivers[i] = receivers[i] ?: open_end(c, HEAP, kinds[i]);
                do {
                        begin_round(vandal, round);
                        for (size_t i = 0; i < N_KINDS; i++)
                                receive_anything(receivers[i]);
                        end_round(vandal, d, c, round);
                } while (++round % 10 != 0);
                kill_vandal(vandal, c);

                /* The channel stays all along, with whatever that left in it. */
                sender = OPEN_CHANNEL(c, CHANNEL, .heap = HEAP, .flags = SHMC_SEND, SHAPE);
                for (size_t i = 0; i < N_KINDS; i++) {
                        shmc_channel_close(receivers[i]);
                        receivers[i] = open_end(c, HEAP, kinds[i]);
                }
                for (uint64_t seed = 1; seed <= 20; seed++) {
                        SEND(sender, seed, seed);
                        pass_on(receivers, held, seed);
                }
                assert_free_slots(sender, 8 - 1);
                for (size_t i = 0; i < N_KINDS; i++)
                        shmc_frame_release(held[i]);
        }
        finish(c, sender, receivers);
}
