/* SPDX-License-Identifier: MIT */

/*
 * overrun [WIDTH HEIGHT]
 *
 * Draws a line down the left edge of a frame. It has a bug on purpose, which docs/guards.md finds.
 */

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <shmclient.h>

#define CAPTION "camera 1"
#define SIDE_MAX 16384

static void draw_left_edge(char *pixels, size_t width, size_t height) {
        for (size_t y = 0; y <= height; y++)
                pixels[y * width] = '#';
}

static size_t parse_side(const char *text) {
        char *end;
        unsigned long side = strtoul(text, &end, 10);

        if (*end || side < 1 || side > SIDE_MAX)
                errx(2, "a side is a number from 1 to %d", SIDE_MAX);
        return side;
}

int main(int argc, char *argv[]) {
        size_t width = 640, height = 480;
        shmc_buffer *frame, *caption;
        shmc *c;

        if (argc == 3) {
                width = parse_side(argv[1]);
                height = parse_side(argv[2]);
        } else if (argc != 1) {
                errx(2, "usage: overrun [WIDTH HEIGHT]");
        }

        if (shmc_connect(NULL, &c) < 0 ||
            shmc_alloc(c, width * height, SHMC_OPTIONS(alloc, .heap = "@host", .label = "frame"),
                       &frame) < 0 ||
            shmc_alloc(c, sizeof(CAPTION), SHMC_OPTIONS(alloc, .heap = "@host", .label = "caption"),
                       &caption) < 0)
                errx(1, "%s", shmc_last_error());

        memcpy(shmc_buffer_address(caption), CAPTION, sizeof(CAPTION));
        draw_left_edge(shmc_buffer_address(frame), width, height);
        printf("drew %zux%zu for %s\n", width, height, (char *)shmc_buffer_address(caption));

        shmc_release(caption);
        shmc_release(frame);
        shmc_disconnect(c);
        return 0;
}
