/* SPDX-License-Identifier: MIT */

/* The floor's ports for frames.h: a shared word each way, which the receiver polls. */

#include <stdatomic.h>
#include <sys/mman.h>

#include "base/util.h"
#include "bench/workers/frames.h"

struct port {
        _Atomic uint64_t *word;
        uint64_t last;
};

static uint8_t *pages;

/* Before the partner is forked. */
__attribute__((constructor)) static void map_pages(void) {
        pages = mmap(NULL, 2 * page_size(), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
                     0);
        require(pages != MAP_FAILED, "mmap");
}

struct port *port_open_sender(const char *topic, enum port_use use) {
        struct port *port = array_new(1, sizeof(*port));

        port->word = (void *)(pages + (topic[0] == 'f' ? 0 : page_size())); /* forth, or back */
        return port;
}

struct port *port_open_receiver(const char *topic, enum port_use use) {
        return port_open_sender(topic, use);
}

void port_send(struct port *port, uint64_t word) {
        atomic_store_explicit(port->word, word, memory_order_release);
}

uint64_t port_receive(struct port *port) {
        uint64_t word;

        while ((word = atomic_load_explicit(port->word, memory_order_acquire)) == port->last)
                continue;
        port->last = word;
        return word;
}
