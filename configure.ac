AC_PREREQ([2.69])
AC_INIT([arknetd], [0.2.0])
AC_CONFIG_SRCDIR([src/base/ip.c])
AC_CONFIG_AUX_DIR([build-aux])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_PROG_RANLIB

PKG_CHECK_MODULES([DEPS], [libuv >= 1.44 libconfig >= 1.5 libsystemd jansson libmicrohttpd libcares libbpf >= 1.1 openssl >= 3])
AC_ARG_VAR([CLANG], [the compiler of the eBPF program])
AC_CHECK_PROG([CLANG], [clang], [clang])
AS_IF([test -z "$CLANG"], [AC_MSG_ERROR([clang is missing; install it, or set CLANG])])
dnl For the target bpf, clang does not look where Debian keeps the asm headers.
dnl Only gcc can name that folder: the clang of Debian 13 has no -print-multiarch.
AC_SUBST([BPF_CFLAGS],
    ["-target bpf -ffreestanding -idirafter /usr/include/$(gcc -print-multiarch 2>/dev/null)"])
AC_SEARCH_LIBS([log], [m])
PKG_CHECK_MODULES([JANSSON], [jansson])
AC_CHECK_LIB([http_parser], [http_parser_execute], [DEPS_LIBS="$DEPS_LIBS -lhttp_parser"],
    [AC_MSG_ERROR([http-parser is missing; install libhttp-parser-dev])])
AC_CHECK_HEADER([uthash.h], [], [AC_MSG_ERROR([uthash.h is missing; install uthash-dev])])
PKG_CHECK_MODULES([CHECK], [check >= 0.15], [have_check=yes],
    [have_check=no; AC_MSG_WARN([Check is missing, so the unit tests will not be built])])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make warnings in src/ errors])])
AS_IF([test "$enable_werror" = yes], [WERROR_CFLAGS=-Werror])
AC_SUBST([WERROR_CFLAGS])

AC_ARG_WITH([systemdsystemunitdir],
    [AS_HELP_STRING([--with-systemdsystemunitdir=DIR],
        [where to install arknetd.service @<:@PREFIX/lib/systemd/system@:>@])],
    [], [with_systemdsystemunitdir='${prefix}/lib/systemd/system'])
AS_CASE([$with_systemdsystemunitdir], [yes|no|''],
    [AC_MSG_ERROR([--with-systemdsystemunitdir needs a directory])])
AC_SUBST([systemdsystemunitdir], [$with_systemdsystemunitdir])

dnl ARKNET_HARDEN(FLAG) adds FLAG to HARDEN_CFLAGS if this compiler and target take it.
AC_DEFUN([ARKNET_HARDEN], [
    AC_MSG_CHECKING([whether $CC takes $1])
    saved_CFLAGS=$CFLAGS
    CFLAGS="$CFLAGS -Werror $1"
    AC_COMPILE_IFELSE([AC_LANG_SOURCE([extern int probe;])],
        [AC_MSG_RESULT([yes]); HARDEN_CFLAGS="$HARDEN_CFLAGS $1"], [AC_MSG_RESULT([no])])
    CFLAGS=$saved_CFLAGS
])
HARDEN_CFLAGS=-fPIE
ARKNET_HARDEN([-fstack-protector-strong])
ARKNET_HARDEN([-fstack-clash-protection])
ARKNET_HARDEN([-fcf-protection])

dnl Fortified calls need the optimiser, and would bypass the sanitizers' own checks.
AC_MSG_CHECKING([whether to define _FORTIFY_SOURCE])
AS_CASE([$CFLAGS], [*-fsanitize=*], [fortify=no], [
    AC_COMPILE_IFELSE([AC_LANG_SOURCE([[
#if !defined __OPTIMIZE__ || defined _FORTIFY_SOURCE
#error not optimising, or fortified already
#endif
extern int probe;
]])], [fortify=yes], [fortify=no])])
AC_MSG_RESULT([$fortify])
AS_IF([test "$fortify" = yes], [HARDEN_CFLAGS="$HARDEN_CFLAGS -D_FORTIFY_SOURCE=2"])
AC_SUBST([HARDEN_CFLAGS])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
