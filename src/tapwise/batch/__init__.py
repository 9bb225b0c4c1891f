"""Many jobs at once: making the list, running it on cores or a cluster, and resuming it."""
