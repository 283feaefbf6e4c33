/* SPDX-License-Identifier: MIT */

/* Uses every part of shmclient.hpp against the daemon at $SHMD_SOCKET. */

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <poll.h>
#include <unistd.h>

#include <shmclient.hpp>

using namespace shmclient;
using namespace std::chrono_literals;

static void expect(bool holds, const char *what, int line) {
        if (!holds) {
                std::fprintf(stderr, "line %d: not so: %s\n", line, what);
                std::exit(EXIT_FAILURE);
        }
}

template <class Call> static int errno_of(Call call) {
        try {
                call();
        } catch (const error &e) {
                return e.code().value();
        }
        return 0;
}

#define EXPECT(condition) expect(static_cast<bool>(condition), #condition, __LINE__)
#define EXPECT_ERROR(call, code) EXPECT(errno_of([&] { static_cast<void>(call); }) == (code))

template <class... Types>
constexpr bool only_move = (... && (std::is_nothrow_move_constructible_v<Types> &&
                                    std::is_nothrow_move_assignable_v<Types> &&
                                    !std::is_copy_constructible_v<Types>));
static_assert(only_move<connection, buffer, set, channel, frame>);
static_assert(usec(2s) == 2000000 && usec(1ns) == 1 && usec(-1s) == 0 && usec(0.5ms) == 500);
static_assert(usec(std::chrono::nanoseconds::max()) == SHMC_FOREVER &&
              usec(std::chrono::hours::max() / 2) == SHMC_FOREVER);

static uint64_t n_buffers(const connection &c) {
        c.sync();
        return c.heap_info().n_buffers;
}

static void errors(const connection &c) {
        try {
                c.open_set("absent");
                EXPECT(false);
        } catch (const std::system_error &e) {
                EXPECT(e.code() == std::errc::no_such_file_or_directory);
                EXPECT(std::strstr(e.what(), "absent"));
        }
        try {
                export_options both;

                both.flags = SHMC_HOLD | SHMC_ONCE;
                c.alloc(1).export_token(both);
                EXPECT(false);
        } catch (const error &e) {
                EXPECT(std::strstr(e.what(), "SHMC_HOLD and SHMC_ONCE"));
                EXPECT(std::strstr(e.marked(), "\037SHMC_HOLD\037 and \037SHMC_ONCE\037"));
        }
        EXPECT_ERROR(c.open_set(std::string("a\0b", 3)), EINVAL);
        EXPECT_ERROR(connection().sync(), EINVAL);
        EXPECT_ERROR(buffer().export_token(), EINVAL);
        EXPECT_ERROR(set().commit(), EINVAL);
        EXPECT_ERROR(channel().receive(), EINVAL);
        EXPECT_ERROR(frame().send(), EINVAL);
        EXPECT_ERROR(frame()->size, EINVAL);
        EXPECT(buffer().device().empty() && set().fingerprint().empty() && !set().is_draft());
}

static void heaps(const connection &c) {
        heap_options options;

        options.max_size = 4 << 20;
        c.create_heap("small", options);
        EXPECT(c.heap_info("small").max_size == options.max_size);
        c.remove_heap("small");
        EXPECT_ERROR(c.heap_info("small"), ENOENT);
}

static void buffers(const connection &c) {
        alloc_options options;
        char text[6] = "";

        options.flags = SHMC_DEDICATED | SHMC_GUARD;
        buffer b = connect().alloc(sizeof(text), options);
        std::string token = b.export_token();
        buffer other = c.import_token(token);

        b.write(0, "hello", sizeof(text));
        b.wait();
        other.read(0, text, sizeof(text));
        EXPECT(std::strcmp(text, "hello") == 0 && other.id() == b.id() && other.size() == 6);
        EXPECT(b.flags() == options.flags && b.device() == "host" && b.local_device() == 0);
        EXPECT(c.explain(other.address()).find(std::to_string(b.id())) != std::string::npos);

        auto [fd, offset] = b.get_fd();
        EXPECT(pread(fd, text, 1, static_cast<off_t>(offset + 4)) == 1 && text[0] == 'o');
        close(fd);
        static_cast<char *>(b.address())[sizeof(text)]++;
        EXPECT_ERROR(b.check_canary(), EUCLEAN);
        static_cast<char *>(b.address())[sizeof(text)]--;

        c.revoke(token);
        EXPECT_ERROR(c.import_token(token), ESTALE);
        other = c.alloc(1);
        EXPECT(n_buffers(c) == 2);
}

static void batches(const connection &c) {
        std::vector<buffer> made = c.alloc_many({ 1, 2, 3 });
        std::vector<buffer> imported = c.import_many(export_many(made));

        release_many(made);
        EXPECT(made.empty() && imported.at(2).size() == 3 && n_buffers(c) == 3);
        EXPECT(c.import_many(export_many(c.alloc_many({}))).empty());
        EXPECT_ERROR(c.import_many({ imported[0].export_token(), "junk" }), EINVAL);
}

static set publish(const connection &c, const char *contents) {
        set_options options;

        options.flags = SHMC_REPLACE;
        options.fingerprint = contents;
        set draft = c.open_set("net", options);
        buffer_ref b = draft.alloc(draft.footprint(3));

        EXPECT(draft.is_draft());
        b.write(0, contents, 3);
        draft.add("weight", b, 0, 3, "text");
        draft.commit();
        return draft;
}

static void sets(const connection &c) {
        uint64_t first = publish(c, "one").version();
        set s = c.open_set("net");
        const shmc_entry *weight = s.find("weight");
        pollfd newer = { s.get_fd(), POLLIN, 0 };

        EXPECT(!s.is_draft() && s.version() == first && s.count() == 1 && s.entry(0) == weight);
        EXPECT(!s.find("bias") && buffer_ref(weight->buffer).flags() & SHMC_READ_ONLY);
        s.suspend();
        publish(c, "two");
        EXPECT(poll(&newer, 1, 20000) == 1);
        s.resume();
        EXPECT(s.fingerprint() == "two" && std::memcmp(weight->address, "two", 3) == 0);
        c.unlink_set("net");
}

static channel open_sender(const connection &c, uint64_t n_slots) {
        channel_options options;

        options.flags = SHMC_SEND;
        options.slot_size = 100;
        options.n_slots = n_slots;
        return c.open_channel("camera", options);
}

static void send(channel &out, char letter) {
        frame f = out.acquire();

        f.write(0, &letter, 1);
        f->size = 1;
        f.set_meta({ &letter, 1 });
        f.wait();
        f.send();
        EXPECT(!f);
}

static void frames(const connection &c) {
        channel out = open_sender(c, 1), in = c.open_channel("camera");
        pollfd ready = { in.get_fd(), POLLIN, 0 };
        char letter = 0;

        EXPECT_ERROR(out.acquire().set_meta(std::string(SHMC_FRAME_META_MAX + 1, 'x')), E2BIG);
        EXPECT(in.info().slot_size == 100 && !in.try_receive(usec(1ms)));
        send(out, 'a');
        EXPECT(poll(&ready, 1, 0) == 1);

        frame f = in.receive();
        EXPECT_ERROR(f.set_meta("b"), EACCES);
        EXPECT(!out.try_acquire());
        in = c.open_channel("camera");
        f.read(0, &letter, 1);
        EXPECT(letter == 'a' && f.meta() == "a" && f->sequence == 1 && !out.try_acquire());
        f = frame();
        send(out, 'b');

        in.shutdown();
        EXPECT_ERROR(in.receive(), ESHUTDOWN);
}

static void loops(const connection &c) {
        channel out = open_sender(c, 4), in = c.open_channel("camera");
        frame unsent = out.acquire(), kept;
        std::string letters;

        for (char letter : { 'a', 'b', 'c' })
                send(out, letter);
        out.reset();
        for (frame &f : in) {
                letters += f.meta();
                if (!kept)
                        kept = std::move(f);
        }
        EXPECT(letters == "abc" && kept.meta() == "a");
        EXPECT_ERROR(in.try_receive(), EPIPE);
        EXPECT_ERROR(unsent.send(), ESHUTDOWN);
}

int main() try {
        connection c = connect();

        for (auto part : { errors, heaps, buffers, batches, sets, frames, loops }) {
                part(c);
                for (int i = 0; n_buffers(c) > 0 && i < 20000; i++) /* another connection's */
                        usleep(1000);
                EXPECT(n_buffers(c) == 0);
        }
        std::puts("all is well");
} catch (const std::exception &e) {
        std::fprintf(stderr, "%s\n", e.what());
        return EXIT_FAILURE;
}
