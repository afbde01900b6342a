/* How many CPUs the daemon can keep busy. */
#pragma once

/* Those of the affinity mask, or the cgroup's quota rounded up if that is fewer. At least 1. */
unsigned cpus_count(void);
