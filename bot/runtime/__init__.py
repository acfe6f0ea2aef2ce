"""Working on threads: the pool of workers, each worker's jobs, and timers."""
