/* SPDX-License-Identifier: MIT */

/* Built as libtorch_cuda.so, with the one function of PyTorch's that the library asks. */

#include <stdint.h>

int32_t aoti_torch_get_current_cuda_stream(int32_t device, void **ret);
void set_current_stream(void *stream);

/* As in the simulators, because of LeakSanitizer. */
static __thread __attribute__((tls_model("initial-exec"))) void *current;

int32_t aoti_torch_get_current_cuda_stream(int32_t device, void **ret) {
        *ret = current;
        return 0;
}

void set_current_stream(void *stream) {
        current = stream;
}
