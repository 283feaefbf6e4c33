#!/bin/sh
# SPDX-License-Identifier: MIT
# Usage: stage.sh BUILT-LIBRARIES DESTINATION
# Lays the simulator out: two libraries to load, and one driver installation per model.
set -eu

built=$1
destination=$2

rm -rf "$destination"
while read -r model release inner; do
        driver=$destination/models/$model/driver
        mkdir -p "$driver/lib64/driver"
        cp "$built/libascend_sim.so" "$driver/lib64/driver/"
        printf '%s\n' "Version=$release" ascendhal_version=7.35.23 aicpu_version=1.0 \
                "Innerversion=V100R001$inner" \
                'compatible_version=[V100R001C17],[V100R001C18],[V100R001C30]' \
                "package_version=$release" >"$driver/version.info"
done <<END
gva-v1 24.1.rc2.2 C18SPC001B233
gva-v2 24.1.0 C19SPC109B220
gva-v3 25.0.rc1.1 C21SPC002B220
vmm-v1 25.3.rc1 C23SPC002B212
910b 25.5.0 C23SPC005B219
310p 25.5.0 C23SPC005B219
910c 26.0.0 C10B001
950 26.0.0 C10B001
END

# make takes the last file for the whole.
cp "$built/libascendcl.so" "$built/libascend_hal.so" "$destination/"
