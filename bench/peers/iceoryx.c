/* SPDX-License-Identifier: MIT */

/* Eclipse iceoryx 2, through its C binding, with RouDi's default pools. */

#include <err.h>
#include <stdio.h>
#include <string.h>

#include <iceoryx_binding_c/api.h>

#include "base/util.h"
#include "bench/workers/frames.h"

struct port {
        iox_pub_t publisher;
        iox_sub_t subscriber;
        iox_ws_t wait_set; /* NULL if it polls, which spares the publisher the notification */
};

/* A process has no more than one of each. */
static struct port sender, receiver;

static void leave(void) {
        if (receiver.wait_set)
                iox_ws_deinit(receiver.wait_set);
        if (receiver.subscriber)
                iox_sub_deinit(receiver.subscriber);
        if (sender.publisher)
                iox_pub_deinit(sender.publisher);
}

static void join(void) {
        char name[64];

        if (sender.publisher || receiver.subscriber)
                return;
        snprintf(name, sizeof(name), "shmd-bench-%d", getpid());
        iox_set_loglevel(Iceoryx_LogLevel_Error);
        iox_runtime_init(name);
        require(atexit(leave) == 0, "atexit");
}

struct port *port_open_sender(const char *topic, enum port_use use) {
        static iox_pub_storage_t storage;
        iox_pub_options_t options;

        join();
        iox_pub_options_init(&options);
        if (use == PORT_STREAMS)
                options.subscriberTooSlowPolicy = ConsumerTooSlowPolicy_WAIT_FOR_CONSUMER;
        sender.publisher = iox_pub_init(&storage, "bench", "bench", topic, &options);
        return &sender;
}

struct port *port_open_receiver(const char *topic, enum port_use use) {
        static iox_sub_storage_t storage;
        static iox_ws_storage_t wait_set_storage;
        iox_sub_options_t options;

        join();
        iox_sub_options_init(&options);
        if (use == PORT_STREAMS) {
                options.queueCapacity = STREAM_DEPTH;
                options.queueFullPolicy = QueueFullPolicy_BLOCK_PRODUCER;
        }
        receiver.subscriber = iox_sub_init(&storage, "bench", "bench", topic, &options);
        if (use == PORT_POLLS)
                return &receiver;

        receiver.wait_set = iox_ws_init(&wait_set_storage);
        if (iox_ws_attach_subscriber_state(receiver.wait_set, receiver.subscriber,
                                           SubscriberState_HAS_DATA, 0,
                                           NULL) != WaitSetResult_SUCCESS)
                errx(EXIT_FAILURE, "cannot attach to a wait set");
        return &receiver;
}

static void *loan(void) {
        void *chunk = NULL;

        if (iox_pub_loan_chunk(sender.publisher, &chunk, (uint32_t)work_size) !=
            AllocationResult_SUCCESS)
                errx(EXIT_FAILURE, "cannot loan a chunk");
        return chunk;
}

void port_send(struct port *port, uint64_t word) {
        uint64_t *chunk = loan();

        *chunk = word;
        iox_pub_publish_chunk(port->publisher, chunk);
}

uint64_t port_receive(struct port *port) {
        iox_notification_info_t notification;
        const void *chunk = NULL;
        uint64_t n_missed, word;

        while (iox_sub_take_chunk(port->subscriber, &chunk) != ChunkReceiveResult_SUCCESS)
                if (port->wait_set)
                        iox_ws_wait(port->wait_set, &notification, 1, &n_missed);
        word = *(const uint64_t *)chunk;
        iox_sub_release_chunk(port->subscriber, chunk);
        return word;
}

static void offer_loans(void) {
        port_open_sender("loan", PORT_WAITS);
}

static void loan_and_release(void) {
        sample_begin();
        iox_pub_release_chunk(sender.publisher, loan());
        sample_end();
}

int main(int argc, char *argv[]) {
        static const struct work works[] = {
                { .name = "loan", .set_up = offer_loans, .step = loan_and_release },
                {},
        };

        return stopwatch_main(argc, argv,
                              argc > 1 && strcmp(argv[1], "loan") == 0 ? works : frame_works);
}
