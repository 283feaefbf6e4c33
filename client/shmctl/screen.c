/* SPDX-License-Identifier: MIT */

/* Takes over the terminal for top, and restores it on every way out. */

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <termios.h>

#include "base/clock.h"
#include "client/shmctl/format.h"
#include "client/shmctl/io.h"
#include "client/shmctl/memory.h"
#include "client/shmctl/screen.h"
#include "client/shmctl/width.h"

/* The alternate screen, without a cursor. */
#define ENTER "\033[?1049h\033[?25l"
#define LEAVE COLOR_END "\033[?25h\033[?1049l"
#define HOME "\033[H"
#define ERASE_LINE "\033[2K"
#define ERASE_BELOW "\033[J"

static volatile sig_atomic_t is_entered, has_keyboard;
static struct termios saved_modes;
static sigset_t waiting_mask;

/* Safe in a signal handler. */
void screen_close(void) {
        ssize_t n;

        if (!is_entered)
                return;
        n = write(STDOUT_FILENO, LEAVE, sizeof(LEAVE) - 1);
        (void)n; /* the modes matter more, so go on */
        if (has_keyboard)
                tcsetattr(STDIN_FILENO, TCSAFLUSH, &saved_modes);
        is_entered = false;
}

/* Comes before every frame, since a shell resets the modes after a SIGSTOP that we cannot see. */
static void enter(FILE *frame) {
        struct termios modes;

        if (!is_entered) {
                has_keyboard = tcgetattr(STDIN_FILENO, &saved_modes) == 0;
                fputs(ENTER, frame);
                is_entered = true;
        }
        modes = saved_modes;
        modes.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        modes.c_cc[VMIN] = 1;
        modes.c_cc[VTIME] = 0;
        if (has_keyboard)
                tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

static void handle(int number, void (*handler)(int)) {
        sigaction(number, &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_RESTART },
                  NULL);
}

static void mask(int how, int number) {
        sigset_t set;

        sigemptyset(&set);
        sigaddset(&set, number);
        pthread_sigmask(how, &set, NULL);
}

/* Leaves the terminal, and lets the signal do what it would have done. */
static void on_end_or_stop(int number) {
        int saved = errno;

        screen_close();
        handle(number, SIG_DFL);
        mask(SIG_UNBLOCK, number);
        raise(number);
        handle(number, on_end_or_stop);
        errno = saved;
}

/* It only has to interrupt the wait. */
static void on_change(int number) {
}

void screen_open(void) {
        static const int ending[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP },
                         changing[] = { SIGWINCH, SIGCONT };

        atexit(screen_close);
        for (size_t i = 0; i < ARRAY_SIZE(ending); i++) {
                struct sigaction old;

                if (sigaction(ending[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
                        handle(ending[i], on_end_or_stop);
        }
        /* These are let in only during the wait, so that none is missed just before it. */
        pthread_sigmask(SIG_SETMASK, NULL, &waiting_mask);
        for (size_t i = 0; i < ARRAY_SIZE(changing); i++) {
                mask(SIG_BLOCK, changing[i]);
                sigdelset(&waiting_mask, changing[i]);
                handle(changing[i], on_change);
        }
}

/* Copies up to the end of the line, and returns the next. A line that is cut ends in ">". */
static const char *put_line(FILE *frame, const char *text, size_t limit) {
        const char *end = strchrnul(text, '\n');
        size_t width = 0;

        while (text < end) {
                size_t before = width, length = *text == '\033' ? strcspn(text, "m\n") + 1
                                                                : measure_character(text, &width);
                bool is_last = text + length == end ||
                               strncmp(text + length, COLOR_END "\n", sizeof(COLOR_END)) == 0;

                if (*text == '\033' || width < limit + is_last)
                        fwrite(text, 1, length, frame);
                else if (before < limit)
                        fputc('>', frame);
                text += length;
        }
        return *end ? end + 1 : end;
}

int screen_draw(const char *text, struct error *error) {
        CLEANUP_FREE char *bytes = NULL;
        struct terminal_size size;
        size_t n_bytes, row;
        FILE *frame = or_exit(open_memstream(&bytes, &n_bytes));
        int r;

        /* In the background this stops the process, until the terminal is its own again. */
        while (tcdrain(STDOUT_FILENO) < 0 && errno == EINTR)
                ;
        /* Or the rest of the frame could land on the shell's screen. */
        mask(SIG_BLOCK, SIGTSTP);

        enter(frame);
        size = terminal_size(STDOUT_FILENO);
        fputs(HOME, frame);
        for (row = 0; row < size.height && *text; row++) {
                fputs(row > 0 ? "\r\n" ERASE_LINE : ERASE_LINE, frame);
                text = put_line(frame, text, size.width);
        }
        if (row < size.height)
                fputs("\r\n" ERASE_BELOW, frame);
        r = fclose(frame) != 0 ? fail_oom(error)
                               : write_fully(STDOUT_FILENO, "the terminal", bytes, n_bytes, error);

        mask(SIG_UNBLOCK, SIGTSTP);
        return r;
}

enum screen_event screen_wait(uint64_t deadline) {
        struct pollfd keyboard = { .fd = has_keyboard ? STDIN_FILENO : -1, .events = POLLIN };
        struct timespec timeout = usec_to_timespec(usec_until(deadline, now_usec()));
        int r = ppoll(&keyboard, 1, &timeout, &waiting_mask);
        char key;

        if (r == 0)
                return SCREEN_TIME_IS_UP;
        if (r > 0 && (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q'))
                return SCREEN_QUIT;
        return now_usec() < deadline ? SCREEN_NEEDS_DRAWING : SCREEN_TIME_IS_UP;
}
