/* SPDX-License-Identifier: MIT */

/* The same works on Apache Arrow's Plasma store, through its C++ client, at $PLASMA_SOCKET. */

#include <err.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include <plasma/client.h>

#include "bench/workers/stopwatch.h"

namespace {

std::unique_ptr<plasma::PlasmaClient> client;
std::vector<plasma::ObjectID> published;
int partner;

void must(const arrow::Status &status) {
        if (!status.ok())
                errx(EXIT_FAILURE, "%s", status.ToString().c_str());
}

void connect_to_store() {
        const char *path = getenv("PLASMA_SOCKET");

        client = std::make_unique<plasma::PlasmaClient>();
        must(client->Connect(path ? path : ""));
}

/* Returns the id of a sealed object, to which this client still refers. */
plasma::ObjectID create() {
        static uint64_t name[2] = { static_cast<uint64_t>(getpid()), 0 };
        std::shared_ptr<arrow::Buffer> data;
        plasma::ObjectID id{};

        name[1]++;
        memcpy(id.mutable_data(), name, sizeof(name));
        must(client->Create(id, static_cast<int64_t>(work_size), nullptr, 0, &data));
        must(client->Seal(id));
        return id;
}

void destroy(const plasma::ObjectID &id) {
        must(client->Release(id));
        must(client->Delete(id));
}

/* The objects are released as the result goes out of scope. */
std::vector<plasma::ObjectBuffer> get(const std::vector<plasma::ObjectID> &ids) {
        std::vector<plasma::ObjectBuffer> objects;

        must(client->Get(ids, 0, &objects));
        for (const auto &object : objects)
                if (!object.data || !object.data->data())
                        errx(EXIT_FAILURE, "the store lacks an object");
        return objects;
}

void cycle() {
        sample_begin();
        destroy(create());
        sample_end();
}

void consume(int fd) {
        connect_to_store();
        for (std::vector<plasma::ObjectID> ids(1);;) {
                message_receive(fd, ids.data(), sizeof(ids[0]));
                get(ids);
                message_send(fd, "", 1);
        }
}

void meet_consumer() {
        partner = partner_start(consume);
        connect_to_store();
}

void share() {
        char done;

        sample_begin();
        plasma::ObjectID id = create();
        message_send(partner, &id, sizeof(id));
        message_receive(partner, &done, 1);
        destroy(id);
        sample_end();
}

void publish(int fd) {
        char done;

        connect_to_store();
        for (auto &id : published)
                id = create();
        message_send(fd, published.data(), work_count * sizeof(published[0]));
        message_receive(fd, &done, 1);
}

void meet_publisher() {
        published.resize(work_count);
        message_receive(partner_start(publish), published.data(),
                        work_count * sizeof(published[0]));
        connect_to_store();
}

void get_all() {
        bool is_there;

        sample_begin();
        auto objects = get(published);
        sample_end();
        cpu_pause();
        objects.clear();
        /* Releases have no reply, and must not queue up before the next sample. */
        must(client->Contains(published[0], &is_there));
        cpu_resume();
}

} // namespace

int main(int argc, char *argv[]) {
        static const work works[] = {
                { "cycle", connect_to_store, cycle, nullptr, nullptr, nullptr },
                { "share", meet_consumer, share, nullptr, nullptr, nullptr },
                { "get", meet_publisher, get_all, nullptr, nullptr, nullptr },
                {},
        };

        return stopwatch_main(argc, argv, works);
}
