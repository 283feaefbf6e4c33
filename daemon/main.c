/* SPDX-License-Identifier: MIT */

/* Reads shmd's arguments and configuration, and starts in one of its roles. */

#include <getopt.h>
#include <sysexits.h>

#include "daemon/common/log.h"
#include "daemon/common/process.h"
#include "daemon/front/card-checker.h"
#include "daemon/front/front.h"
#include "daemon/keeper/main.h"

#define EXIT_USAGE 2
#define CARRY_ON (-1)

struct arguments {
        struct front_options front;
        bool keeper, check_config, verbose;
        bool check_handover; /* this and the next are for the keeper's own use */
        const char *driver;
};

static void print_help(void) {
        puts("Usage: shmd [--socket=ADDRESS] [--config=FILE] [--attach=PATH] [--tenants=FOLDER]\n"
             "            [--no-loader]\n"
             "            [--log-level=LEVEL]\n"
             "       shmd --keeper --socket=PATH [--config=FILE]\n"
             "       shmd --check-config [--config=FILE] [--verbose]\n"
             "\n"
             "Own host and accelerator memory, and share it between processes.\n"
             "\n"
             "  --socket=ADDRESS   listen on this path or @abstract-name\n"
             "  --config=FILE      read this instead of " DEFAULT_CONFIG ",\n"
             "                     and then FILE.d/*.conf\n"
             "  --attach=PATH      use the keeper there instead of a private one\n"
             "  --tenants=FOLDER   keep the tenants' sockets and settings there\n"
             "  --no-loader        leave running \"shmctl load-configured\" to somebody else\n"
             "  --keeper           be the keeper, which holds the memory over restarts\n"
             "  --check-config     read the configuration, report the first mistake and exit\n"
             "  --verbose          with --check-config, list the files that were read\n"
             "  --log-level=LEVEL  err, warning, notice, info (the default) or debug\n"
             "  -h, --help         show this help\n"
             "  --version          show the version\n"
             "\n"
             "See shmd(8) and shmd.conf(5).");
}

static int usage_error(const char *problem) {
        if (problem)
                fprintf(stderr, "shmd: %s.\n", problem);
        fputs("Try 'shmd --help'.\n", stderr);
        return EXIT_USAGE;
}

static int check_arguments(const struct arguments *arguments) {
        const struct front_options *front = &arguments->front;
        const char *keeper_socket = arguments->keeper ? front->socket : front->attach;

        if (arguments->keeper && front->attach)
                return usage_error("--keeper and --attach exclude each other");
        if (arguments->keeper && !front->socket)
                return usage_error("--keeper needs --socket=PATH");
        if (arguments->verbose && !arguments->check_config)
                return usage_error(
                        "--verbose goes with --check-config; for the log, use --log-level=debug");
        if (front->config_path && !*front->config_path)
                return usage_error("--config needs a file");
        if (front->tenants && !*front->tenants)
                return usage_error("--tenants needs a folder");
        if (keeper_socket && keeper_socket[0] == '@')
                return usage_error("the keeper's socket must be a path, since anyone can reach an "
                                   "abstract name");
        return CARRY_ON;
}

/* Returns an exit status, or CARRY_ON. */
static int parse_arguments(int argc, char *argv[], struct arguments *arguments) {
        static const struct option options[] = {
                { "socket", required_argument, NULL, 's' },
                { "config", required_argument, NULL, 'c' },
                { "attach", required_argument, NULL, 'a' },
                { "tenants", required_argument, NULL, 't' },
                { "log-level", required_argument, NULL, 'l' },
                { "no-loader", no_argument, NULL, 'L' },
                { "keeper", no_argument, NULL, 'k' },
                { "check-config", no_argument, NULL, 'C' },
                { "check-handover", no_argument, NULL, 'H' },
                { "check-card", no_argument, NULL, 'P' },
                { "driver", required_argument, NULL, 'd' },
                { "verbose", no_argument, NULL, 'v' },
                { "help", no_argument, NULL, 'h' },
                { "version", no_argument, NULL, 'V' },
                {},
        };
        struct error error;

        for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) >= 0;)
                switch (option) {
                case 's':
                        arguments->front.socket = optarg;
                        break;
                case 'c':
                        arguments->front.config_path = optarg;
                        break;
                case 'a':
                        arguments->front.attach = optarg;
                        break;
                case 't':
                        arguments->front.tenants = optarg;
                        break;
                case 'l':
                        if (log_set_level(optarg, &error) < 0)
                                return usage_error(error.text);
                        break;
                case 'L':
                        arguments->front.no_loader = true;
                        break;
                case 'k':
                        arguments->keeper = true;
                        break;
                case 'C':
                        arguments->check_config = true;
                        break;
                case 'H':
                        arguments->check_handover = true;
                        break;
                case 'P':
                        card_checker_main();
                case 'd':
                        arguments->driver = optarg;
                        break;
                case 'v':
                        arguments->verbose = true;
                        break;
                case 'h':
                        print_help();
                        return EXIT_SUCCESS;
                case 'V':
                        puts("shmd " PACKAGE_VERSION);
                        return EXIT_SUCCESS;
                default:
                        return usage_error(NULL);
                }

        if (optind < argc) {
                fail(&error, -EINVAL, "unexpected argument \"%.80s\"", argv[optind]);
                return usage_error(error.text);
        }
        return check_arguments(arguments);
}

int main(int argc, char *argv[]) {
        struct arguments arguments = {};
        struct config *config;
        struct error error;
        int status;

        status = parse_arguments(argc, argv, &arguments);
        if (status != CARRY_ON)
                return status;
        process_prepare();
        log_open(arguments.keeper || arguments.driver ? "shmd-keeper" : "shmd");
        if (arguments.driver)
                return driver_main(arguments.driver);

        if (config_load(arguments.front.config_path, &config, &error) < 0) {
                log_message(LOG_ERR, MESSAGE_CONFIG_REFUSED, "%s.", error.text);
                if (arguments.keeper && !arguments.check_handover)
                        keeper_start_again(argv);
                return arguments.check_config || error.code == -ENOMEM ? EXIT_FAILURE : EX_CONFIG;
        }
        if (arguments.check_config) {
                for (size_t i = 0; arguments.verbose && i < config->n_files; i++)
                        puts(config->files[i]);
                config_free(config);
                return EXIT_SUCCESS;
        }
        if (arguments.check_handover) {
                config_free(config);
                return keeper_main_trial();
        }
        if (arguments.keeper)
                return keeper_main(config, arguments.front.socket, argv);
        return front_main(&arguments.front, config);
}
