/* SPDX-License-Identifier: MIT */

/* shmctl: parses the command line, connects, runs the verb and reports its failure. */

#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>

#include "client/shmctl/arguments.h"
#include "client/shmctl/io.h"
#include "client/shmctl/json.h"
#include "client/shmctl/process.h"
#include "client/shmctl/users.h"

#define EXIT_USAGE 2

/* A closed standard stream must not become the connection's descriptor. What takes its place is
 * opened the wrong way round, so that using it still fails. */
static int occupy_closed_streams(struct error *error) {
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
                if (fcntl(fd, F_GETFD) < 0 &&
                    open("/dev/null", (fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC) < 0)
                        return fail_errno(error, "cannot open /dev/null: %m");
        return 0;
}

static void *allocate_json(size_t size) {
        return or_exit(malloc(size));
}

static int run_verb(struct shmctl *ctl, const struct verb *verb) {
        int r;

        r = occupy_closed_streams(&ctl->error);
        if (r >= 0 && !verb->offline)
                r = connect_to_daemon(ctl, 0);
        if (r >= 0)
                r = verb->run(ctl);
        processes_forget(ctl);
        tenants_forget(ctl);
        ctl->connection = shmc_disconnect(ctl->connection);
        return r;
}

int main(int argc, char *argv[]) {
        const struct verb *verb = NULL;
        CLEANUP(arguments_done) struct shmctl ctl = {};
        int r;

        setlocale(LC_CTYPE, "");
        json_set_alloc_funcs(allocate_json, free);
        /* Reaching RLIMIT_FSIZE is a write error like any other. */
        signal(SIGXFSZ, SIG_IGN);

        if (arguments_parse(&ctl, argc, argv, &verb) < 0) {
                fprintf(stderr, "shmctl: %s\nTry 'shmctl --help'.\n", ctl.error.text);
                return EXIT_USAGE;
        }

        r = verb ? run_verb(&ctl, verb) : EXIT_SUCCESS;
        if (r >= 0 && flush_stdout(&ctl.error) < 0)
                r = ctl.error.code;
        if (r < 0)
                fprintf(stderr, "shmctl: %s\n", ctl.error.text);
        interrupts_deliver();
        return r < 0 ? EXIT_FAILURE : r;
}
