/* SPDX-License-Identifier: MIT */

/* Compares the daemon's devices with the cards that are here. */

#include <string.h>

#include "client/shmctl/doctor/checks.h"

#define MEND "mend that. shmd tries again within a minute, and at once after 'shmctl enable DEVICE'"

struct survey {
        struct examination *exam;
        bool has_default;
};

static int take_device(const struct msg_device *device, void *userdata) {
        struct survey *survey = userdata;
        struct examination *exam = survey->exam;
        bool is_ready = device->state == PROTO_DEVICE_READY;
        int kind = hal_kind_of(device->name);

        survey->has_default |= strcmp(device->name, exam->default_device) == 0;
        if (kind >= 0) {
                exam->kinds[kind].is_listed = true;
                exam->kinds[kind].is_ready |= is_ready;
                if (kind == HAL_KIND_HOST)
                        exam->host_capacity = device->capacity;
        }

        if (device->state == PROTO_DEVICE_OPENING)
                report_warning(exam, SENTENCE("%s is still being opened", device->name),
                               "wait. If it stays so, look for the driver's complaints in dmesg");
        else if (device->state == PROTO_DEVICE_OFF)
                report_ok(exam, "%s is off: %s", device->name, device->problem);
        else if (device->state == PROTO_DEVICE_DRAINING)
                report_warning(exam, SENTENCE("%s is being drained", device->name),
                               "'shmctl drain %s' lists what is still on it", device->name);
        else if (!is_ready)
                report_failure(exam, SENTENCE("%s: %s", device->name, device->problem),
                               "correct the configuration, or " MEND);
        else if (device->set_aside >
                 sub_saturating(device->capacity, device->reserved + device->dying))
                report_failure(
                        exam,
                        SENTENCE("%s lacks the %s that MinSize= sets aside: %s of its capacity of "
                                 "%s is in use",
                                 device->name, SIZE_TEXT(device->set_aside),
                                 SIZE_TEXT(device->reserved + device->dying),
                                 SIZE_TEXT(device->capacity)),
                        "lower MinSize=, raise Capacity=, or release what 'shmctl usage' shows");
        else if (device->driver_is_old)
                report_warning(
                        exam,
                        SENTENCE("the driver process of %s is old: it is from before an upgrade",
                                 device->name),
                        "it is replaced once it holds nothing, as after 'shmctl drain' and 'shmctl "
                        "enable' of its cards");
        else if (device->capacity > align_up(device->total, device->granularity))
                report_warning(exam,
                               SENTENCE("%s has %s, but a capacity of %s", device->name,
                                        SIZE_TEXT(device->total), SIZE_TEXT(device->capacity)),
                               "lower Capacity= in [Device %s]", device->name);
        else
                report_ok(exam, "%s is ready, with a capacity of %s", device->name,
                          SIZE_TEXT(device->capacity));
        return 0;
}

/* The daemon knows why it lacks a device, and says so to whoever asks for one. */
static void report_absent(struct examination *exam, const char *device, const char *grounds,
                          const char *remedy) {
        struct shmc_heap_info info = { .struct_size = sizeof(info) };
        int r = shmc_heap_get_info(exam_ask(exam), format_word("@%s", device).text, &info);

        if (r == -ENODEV)
                report_failure(exam, SENTENCE("%s, but %s", grounds, shmc_last_error()), "%s",
                               remedy);
        else
                report_unchecked(exam, "%s, and the daemon is still looking for %s", grounds,
                                 device);
}

void check_devices(struct examination *exam) {
        struct survey survey = { .exam = exam };

        if (!exam->connection) {
                report_unchecked(exam, "there is no daemon to ask");
                return;
        }
        if (inspect_devices(exam_ask(exam), take_device, &survey) < 0) {
                report_unchecked(exam, "the daemon does not list them: %s", shmc_last_error());
                return;
        }

        if (!survey.has_default)
                report_absent(exam, exam->default_device,
                              SENTENCE("DefaultDevice= is %s", exam->default_device),
                              "correct DefaultDevice=, or " MEND);
        for (size_t kind = 0; kind < HAL_N_KINDS; kind++)
                if (exam->kinds[kind].has_nodes && !exam->kinds[kind].is_listed)
                        report_absent(exam, format_word("%s:0", hal_kind_name(kind)).text,
                                      "this machine has such a card", MEND);
}
