# SPDX-License-Identifier: MIT
AC_PREREQ([2.69])
AC_INIT([shmd], [0.2])
AC_CONFIG_SRCDIR([client/shmclient.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects -Wall dist-xz no-dist-gzip tar-pax])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_CHECK_DECL([__LP64__], [], [AC_MSG_ERROR([shmd needs a 64-bit machine and compiler])])
AC_PROG_SED
AC_PROG_MKDIR_P
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

PKG_CHECK_MODULES([SYSTEMD], [libsystemd >= 249])
PKG_CHECK_MODULES([JANSSON], [jansson])
PKG_CHECK_MODULES([CHECK], [check >= 0.15], [have_check=yes], [have_check=no])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])
AC_SEARCH_LIBS([dlopen], [dl])
# Only macros are used, so this adds nothing to link.
AC_CHECK_HEADERS([valgrind/memcheck.h])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARNING_CFLAGS="-Wall -Wextra -Wshadow -Wmissing-prototypes -Wstrict-prototypes -Wformat=2"
WARNING_CFLAGS="$WARNING_CFLAGS -Wundef -Wvla -Wno-unused-parameter"
AS_IF([test "$enable_werror" = yes], [WARNING_CFLAGS="$WARNING_CFLAGS -Werror"])
AC_SUBST([WARNING_CFLAGS])

AC_ARG_ENABLE([long-tests],
        [AS_HELP_STRING([--enable-long-tests], [have make check run the crash and failure sweeps too])])
AM_CONDITIONAL([LONG_TESTS], [test "$enable_long_tests" = yes])

AC_ARG_ENABLE([sanitizers],
        [AS_HELP_STRING([--enable-sanitizers=LIST], [build with -fsanitize=LIST])])
AS_CASE([$enable_sanitizers],
        [""|no], [SANITIZER_CFLAGS=],
        [yes], [SANITIZER_CFLAGS="-fsanitize=address,undefined"],
        [SANITIZER_CFLAGS="-fsanitize=$enable_sanitizers"])
AS_IF([test -n "$SANITIZER_CFLAGS"],
        [SANITIZER_CFLAGS="$SANITIZER_CFLAGS -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([SANITIZER_CFLAGS])

# systemd looks below /usr/local/lib and /usr/lib whatever libdir is.
AC_ARG_WITH([systemdsystemunitdir],
        [AS_HELP_STRING([--with-systemdsystemunitdir=DIR], [units @<:@PREFIX/lib/systemd/system@:>@])],
        [], [with_systemdsystemunitdir='${prefix}/lib/systemd/system'])
AC_SUBST([systemdsystemunitdir], [$with_systemdsystemunitdir])
AC_ARG_WITH([sysusersdir],
        [AS_HELP_STRING([--with-sysusersdir=DIR], [sysusers.d entries @<:@PREFIX/lib/sysusers.d@:>@])],
        [], [with_sysusersdir='${prefix}/lib/sysusers.d'])
AC_SUBST([sysusersdir], [$with_sysusersdir])

AC_CONFIG_FILES([Makefile client/lib/libshmclient.pc])
AC_OUTPUT
