"""Many models at once: by group, by response, and on a moving window."""
