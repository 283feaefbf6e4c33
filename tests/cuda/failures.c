/* SPDX-License-Identifier: MIT */

/* Each driver call fails in turn: under the two halves alone, and under a daemon and its clients.
 */

#include "tests/cuda/fixture.h"
#include "tests/hal/sweep.h"

/* What one of these was to free is lost when it fails: trying again might free it twice. */
#define FREEING "cuMemUnmap cuMemRelease cuMemAddressFree cuStreamDestroy_v2"
/* These put the thread back as it was, when the work is done already. */
#define RESTORING "cuCtxPopCurrent_v2 cuDevicePrimaryCtxRelease_v2"
/* These are also made on the way out, and before freeing, where they may fail unnoticed. */
#define VISITING "cuDevicePrimaryCtxRetain cuCtxPushCurrent_v2 cuThreadExchangeStreamCaptureMode"
/* If the answer is missing, the wait is tried. */
#define ASKING "cuStreamIsCapturing"
#define NVML                                                            \
        "nvmlInit_v2 nvmlSystemGetDriverVersion nvmlDeviceGetCount_v2 " \
        "nvmlDeviceGetHandleByPciBusId_v2 nvmlDeviceGetMinorNumber nvmlDeviceGetMemoryInfo"

static const char *failing; /* NULL if no call is to fail */
static unsigned n_failures;
static struct error error;

static bool failed_as_planned(int r) {
        if (r >= 0)
                return false;
        ASSERT(failing && r == error.code && ++n_failures == 1, "%s", error.text);
        ASSERT_CONTAINS(error.text, format("%s failed with code " SWEEP_CODE, failing));
        return true;
}

/* A step that fails has to say why, and to work at the next attempt. */
#define TAKE_STEP(step) \
        do {            \
        } while (failed_as_planned(step))

static void use_a_mapping(struct hal_segment *segment, const struct hal_handle *handle) {
        const struct hal_user *user = &hal_cuda_user;
        struct hal_map_request request = { .handle = handle,
                                           .size = GRANULE,
                                           .alignment = 1,
                                           .guard_size = GRANULE,
                                           .target_identity = uuids[0],
                                           .writable = true };
        struct hal_mapping mapping;
        char text[5] = "";

        TAKE_STEP(user->map(&request, &mapping, &error));
        TAKE_STEP(user->transfer(&mapping, HAL_TRANSFER(HAL_WRITE, 0, 4, "abcd"), &error));
        TAKE_STEP(user->transfer(&mapping, HAL_TRANSFER(HAL_CLEAR, 3, 1, NULL), &error));
        TAKE_STEP(user->finish(1, NULL, &error));
        TAKE_STEP(hal_cuda_owner.transfer(segment, HAL_TRANSFER(HAL_READ, 0, 4, text), &error));
        ck_assert_str_eq(text, "abc");

        if (!failing || !call_is_among(failing, FREEING)) {
                user->unmap(&mapping);
                TAKE_STEP(user->remap(&request, &mapping, &error));
        }
        user->release(&mapping);
}

static void live(struct child *parent, void *argument) {
        const struct hal_owner *owner = &hal_cuda_owner;
        static struct hal_device *device;
        unsigned numbers[HAL_DEVICES_MAX];
        struct hal_device_info info;
        struct hal_segment *segment;
        struct hal_handle handle;
        uint64_t n_free;

        TAKE_STEP(owner->enumerate(NULL, numbers, &error));
        TAKE_STEP(owner->open(NULL, 1, &device, &info, &error));
        TAKE_STEP(owner->get_free(device, &n_free, &error));
        TAKE_STEP(owner->create(device, GRANULE, false, &segment, &error));
        TAKE_STEP(owner->share(segment, &(struct hal_peer){}, &handle, &error));
        use_a_mapping(segment, &handle);
        close(handle.fd);
        failed_as_planned(owner->destroy(segment, false, &error));

        if (!failing || !call_is_among(failing, RESTORING))
                ck_assert_ptr_null(current_context());
        if (!failing || !call_is_among(failing, FREEING))
                sim_assert_clean();
        tell_number(parent, n_failures);
}

static uint64_t count_failures_of_a_life(void) {
        struct child *child = child_start(live, NULL);
        uint64_t n = hear_number(child);

        child_join(child);
        return n;
}

/* Without NVML, so that cuMemGetInfo() has its turn. */
TEST(each_call_fails_in_turn_under_the_backend, .timeout_sec = 180) {
        unsigned long count, n_tried = 0;
        const char *calls;

        sim_use(SIM_CUDA);
        setenv("CUDA_SIM_DEVICES", "0,1", 1);
        SIMCTL("fail", "nvmlDeviceGetMemoryInfo");
        ASSERT_EQ(count_failures_of_a_life(), 0);
        ASSERT_EQ(count_calls("cuMemGetInfo_v2"), 1);

        for (calls = SIMCTL("calls").output; next_call(&calls, &failing, &count);) {
                uint64_t n_noticed = 0;

                if (strcmp(failing, "cuCtxGetCurrent") == 0) /* the test's own */
                        continue;
                for (unsigned long nth = 1; nth <= count; nth++, n_tried++) {
                        setenv("CUDA_SIM_FAIL",
                               format("%s:code=" SWEEP_CODE ":nth=%lu", failing, nth), 1);
                        n_noticed += count_failures_of_a_life();
                        if (call_is_among(failing, FREEING))
                                SIMCTL("forget");
                }
                if (call_is_among(failing, VISITING))
                        ck_assert_uint_ge(n_noticed, 8);
                else if (!call_is_among(failing, FREEING " " RESTORING " " ASKING " " NVML))
                        ASSERT(n_noticed == count, "a failure of %s went unnoticed", failing);
        }
        ck_assert_uint_ge(n_tried, 100);
}

static struct sweep new_sweep(void) {
        setenv("CUDA_SIM_DEVICES", "1", 1);
        return (struct sweep){
                .daemon = DAEMON_NEW(.model = SIM_CUDA, .config = "[Limits]\nLogLines=10000\n"),
                .device = "cuda:0",
                .rules_variable = "CUDA_SIM_FAIL",
                .freeing = FREEING,
                .optional = RESTORING " " ASKING " " NVML,
                /* A release has nobody to tell. */
                .sometimes_optional = VISITING " cuCtxSynchronize",
        };
}

TEST(each_call_fails_in_turn_while_serving, .timeout_sec = 180) {
        ck_assert_uint_ge(sweep_serving(new_sweep()), 50);
}

TEST(each_call_fails_in_turn_while_starting) {
        ck_assert_uint_ge(sweep_starting(new_sweep()), 9);
}

TEST(failed_free_is_logged_and_service_goes_on) {
        struct daemon *d = card_daemon();
        shmc *c = daemon_connect(d);
        shmc_buffer *b = ALLOC(c, 100, .heap = "card", .flags = SHMC_DEDICATED);

        SIMCTL("fail", format("cuMemAddressFree:once:pid=%u", device_info(c, "cuda:1").driver_pid));
        shmc_release(b);
        ASSERT_CONTAINS(daemon_wait_for_log(d, "cuMemAddressFree"), "CUDA_ERROR_UNKNOWN");
        ASSERT_EQ(sim_used(), 0);
        shmc_release(ALLOC(c, HEAP_SIZE, .heap = "card", .wait_usec = PATIENCE_USEC));
        shmc_disconnect(c);
}
