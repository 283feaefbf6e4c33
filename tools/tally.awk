# SPDX-License-Identifier: MIT
# Prints "PASSED FAILED SKIPPED" for one program's log. Its exit status is in the variable "status".

# Check: "97%: Checks: 208, Failures: 5, Errors: 0". It takes a skipped test for a pass.
/^[0-9]+%: Checks: / { itemized = 1; passed += $3 - $5 - $7; failed += $5 + $7 }
/^SKIP [^ ]+: / { passed--; skipped++ }

# TAP
/^1\.\.[0-9]/ { itemized = 1 }
/^ok .*# SKIP/ { skipped++; next }
/^ok / { passed++ }
/^not ok / { failed++ }

END {
        if (status != 0 && status != 77 && !failed)
                failed = 1
        else if (!itemized && passed + failed + skipped == 0) {
                passed = status == 0
                skipped = status == 77
        }
        print (passed > 0 ? passed : 0), failed + 0, skipped + 0
}
