/* SPDX-License-Identifier: MIT */

/* Built as a chain of three libraries without a run path, as the vendor ships them. */

int FUNCTION(void);

#ifdef NEXT
int NEXT(void);

int FUNCTION(void) {
        return NEXT() + 1;
}
#else
int FUNCTION(void) {
        return 1;
}
#endif
