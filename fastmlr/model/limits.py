"""The limit on arrays whose size an option, rather than the data, decides."""

from __future__ import annotations

from fastmlr.errors import FastmlrError

MOST_GIGABYTES = 4


def require_room_for(n_numbers: int, what: str, advice: str) -> None:
    """Refuse before anything is allocated."""
    gigabytes = 8 * n_numbers / 2**30
    if gigabytes > MOST_GIGABYTES:
        raise FastmlrError(f"{what} would take {gigabytes:,.1f} GB, and the limit is {MOST_GIGABYTES} GB. {advice}")
