/* SPDX-License-Identifier: MIT */

/* SHMC_REPORT_FAULTS=1: one line about the buffer, and then whatever would have happened anyway. */

#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "client/lib/process/faults.h"
#include "client/lib/process/library.h"
#include "client/lib/process/region.h"

#define PREFIX "shmclient: "

static const int signals[] = { SIGSEGV, SIGBUS };
static struct sigaction previous[ARRAY_SIZE(signals)];

static void report(const void *address) {
        char line[1536] = PREFIX;
        size_t length = strlen(PREFIX);

        if (!regions_describe((uintptr_t)address, true, line + length, sizeof(line) - length))
                return;
        length = strlen(line);
        line[length++] = '\n';
        (void)!write(STDERR_FILENO, line, length);
}

static void on_fault(int number, siginfo_t *info, void *context) {
        struct sigaction earlier = previous[number == signals[1]];
        bool was_sent = info->si_code <= 0; /* by kill() or raise(), so it has no address */
        int saved_errno = errno;

        if (!was_sent)
                report(info->si_addr);
        errno = saved_errno;

        if (earlier.sa_handler == SIG_IGN && was_sent)
                return;
        if (earlier.sa_handler == SIG_DFL || earlier.sa_handler == SIG_IGN) {
                /* Returning repeats the access, so that a core dump shows it. */
                signal(number, SIG_DFL);
                if (was_sent)
                        raise(number);
                return;
        }

        if (earlier.sa_flags & SA_RESETHAND)
                signal(number, SIG_DFL);
        if (earlier.sa_flags & SA_SIGINFO)
                earlier.sa_sigaction(number, info, context);
        else
                earlier.sa_handler(number);
}

static void install(void) {
        for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
                struct sigaction action = { .sa_sigaction = on_fault };

                /* The earlier handler runs under the mask that it asked for. */
                sigaction(signals[i], NULL, &previous[i]);
                action.sa_mask = previous[i].sa_mask;
                action.sa_flags = SA_SIGINFO | SA_ONSTACK |
                                  (previous[i].sa_flags & (SA_NODEFER | SA_RESTART));
                sigaction(signals[i], &action, NULL);
        }
}

bool faults_are_wanted(bool by_default) {
        static const char name[] = "SHMC_REPORT_FAULTS";

        return *(secure_getenv(name) ?: "") ? library_switch_is_on(name) : by_default;
}

void faults_start_reporting(void) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;

        pthread_once(&once, install);
}
