/* SPDX-License-Identifier: MIT */

/* Eclipse iceoryx 2, through its C binding, with RouDi's default pools. */

#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include <iceoryx_binding_c/api.h>

#include "base/util.h"
#include "bench/workers/stopwatch.h"

static iox_pub_t publisher;
static iox_sub_t subscriber;
static iox_ws_t wait_set;
static atomic_bool has_ended;

static void leave(void) {
        if (subscriber) {
                iox_ws_deinit(wait_set);
                iox_sub_deinit(subscriber);
        }
        iox_pub_deinit(publisher);
}

static void offer(const char *topic) {
        static iox_pub_storage_t storage;
        char name[64];

        snprintf(name, sizeof(name), "shmd-bench-%d", getpid());
        iox_set_loglevel(Iceoryx_LogLevel_Error);
        iox_runtime_init(name);
        publisher = iox_pub_init(&storage, "bench", "bench", topic, NULL);
        require(atexit(leave) == 0, "atexit");
}

static void subscribe(const char *topic) {
        static iox_sub_storage_t subscriber_storage;
        static iox_ws_storage_t wait_set_storage;

        subscriber = iox_sub_init(&subscriber_storage, "bench", "bench", topic, NULL);
        wait_set = iox_ws_init(&wait_set_storage);
        if (iox_ws_attach_subscriber_state(wait_set, subscriber, SubscriberState_HAS_DATA, 0,
                                           NULL) != WaitSetResult_SUCCESS)
                errx(EXIT_FAILURE, "cannot attach to a wait set");
        while (!iox_pub_has_subscribers(publisher))
                usleep(1000);
}

static void *loan(void) {
        void *chunk = NULL;

        if (iox_pub_loan_chunk(publisher, &chunk, (uint32_t)work_size) != AllocationResult_SUCCESS)
                errx(EXIT_FAILURE, "cannot loan a chunk");
        return chunk;
}

/* Sleeps until a chunk comes, and releases it. False once the other process has ended. */
static bool receive(void) {
        iox_notification_info_t notification;
        const void *chunk = NULL;
        uint64_t n_missed;

        /* A notification can outlast its chunk, so a wake-up may find none. */
        do {
                if (has_ended)
                        return false;
                iox_ws_wait(wait_set, &notification, 1, &n_missed);
        } while (iox_sub_take_chunk(subscriber, &chunk) != ChunkReceiveResult_SUCCESS);
        iox_sub_release_chunk(subscriber, chunk);
        return true;
}

static void offer_loans(void) {
        offer("loan");
}

static void loan_and_release(void) {
        sample_begin();
        iox_pub_release_chunk(publisher, loan());
        sample_end();
}

static void *await_end(void *fd) {
        char byte;

        require(read(*(int *)fd, &byte, 1) == 0, "read");
        has_ended = true;
        iox_ws_mark_for_destruction(wait_set);
        return NULL;
}

static void answer(int fd) {
        pthread_t thread;

        offer("pong");
        subscribe("ping");
        errno = pthread_create(&thread, NULL, await_end, &fd);
        require(errno == 0, "pthread_create");
        message_send(fd, "", 1);
        while (receive())
                iox_pub_publish_chunk(publisher, loan());
        pthread_join(thread, NULL);
}

static void meet_partner(void) {
        int fd = partner_start(answer);
        char ready;

        offer("ping");
        subscribe("pong");
        message_receive(fd, &ready, 1);
}

static void round_trip(void) {
        sample_begin();
        iox_pub_publish_chunk(publisher, loan());
        receive();
        sample_end();
}

int main(int argc, char *argv[]) {
        static const struct work works[] = {
                { .name = "loan", .set_up = offer_loans, .step = loan_and_release },
                { .name = "round-trip", .set_up = meet_partner, .step = round_trip },
                {},
        };

        return stopwatch_main(argc, argv, works);
}
