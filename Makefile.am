# Replaces the long list of definitions that configure would pass.
DEFS = -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DCARES_NO_DEPRECATED \
	-DPACKAGE_VERSION='"$(PACKAGE_VERSION)"' -DSYSCONFDIR='"$(sysconfdir)"'
AM_CPPFLAGS = -I$(srcdir)/src $(DEPS_CFLAGS)
# On i386, GCC notes that its version 11 realigned 64-bit atomics. No library is passed one.
AM_CFLAGS = -std=gnu11 -pthread $(HARDEN_CFLAGS) -Wno-psabi \
	-Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes
AM_LDFLAGS = -pie -Wl,-z,relro,-z,now,-z,noexecstack
ARFLAGS = cr

noinst_LIBRARIES = libarknet.a
libarknet_a_SOURCES =
libarknet_a_CFLAGS = $(AM_CFLAGS) $(WERROR_CFLAGS)

sbin_PROGRAMS = arknetd
arknetd_SOURCES =
arknetd_CFLAGS = $(AM_CFLAGS) $(WERROR_CFLAGS)
arknetd_LDADD = libarknet.a $(DEPS_LIBS)

bin_PROGRAMS =
check_PROGRAMS =
check_DATA =
CLEANFILES =
EXTRA_DIST = .clang-format .clang-tidy .flake8 LICENSE conf/arknetd.conf dependencies.txt dev \
	README.md docs tests/build-release.sh tests/lint/layers.py tests/lint/test_layers.py \
	tests/roots/enter.sh tests/roots/run.sh

tests_unit_run_SOURCES =
tests_unit_run_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/tests/unit
tests_unit_run_CFLAGS = $(AM_CFLAGS) $(CHECK_CFLAGS)
tests_unit_run_LDADD = libarknet.a $(DEPS_LIBS) $(CHECK_LIBS)
if HAVE_CHECK
check_PROGRAMS += tests/unit/run
TESTS = tests/unit/run
endif

include src/module.am
include src/admin/page/module.am
include src/config/module.am
include src/offload/module.am
include src/ctl/module.am
include src/bench/module.am
include man/module.am
include systemd/module.am
include tests/unit/module.am
include tests/system/module.am
include tests/faults/module.am
include tests/bench/module.am
include tests/fuzz/module.am

.PHONY: test-programs print-flags
test-programs: all $(check_PROGRAMS) $(check_DATA)

# One flag a line, for the linters.
print-flags:
	@printf '%s\n' $(DEFS) $(tests_unit_run_CPPFLAGS) $(CPPFLAGS) $(tests_unit_run_CFLAGS) $(CFLAGS)

# A configuration that the operator has edited is neither replaced nor removed.
shipped_conf = $(srcdir)/conf/arknetd.conf
installed_conf = $(DESTDIR)$(sysconfdir)/arknetd/arknetd.conf

install-data-local:
	$(MKDIR_P) "$(DESTDIR)$(sysconfdir)/arknetd"
	test -e "$(installed_conf)" || $(INSTALL_DATA) "$(shipped_conf)" "$(installed_conf)"

uninstall-local:
	if cmp -s "$(shipped_conf)" "$(installed_conf)"; then rm -f "$(installed_conf)"; fi
