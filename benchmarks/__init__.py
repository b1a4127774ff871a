"""Speed and memory, each measured beside a peer. Run `nox -s bench`."""
