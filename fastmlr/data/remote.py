"""Sources whose parts are read by Dask workers, which send back only what a task makes of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fastmlr.data.batches import Batch
from fastmlr.data.sources import NO_LABELS, FrameSource, Result, Scan, Source
from fastmlr.errors import FastmlrError, import_extra

ROWS_A_TASK = 1 << 21


def require_client(client: Any) -> None:
    if not isinstance(client, import_extra("distributed", "dask").Client):
        raise FastmlrError(f"client must be a distributed.Client, not a {type(client).__name__}.")


def _run(task: Callable[..., Result], part: Any, names: tuple[str, ...], labels: frozenset[str], number: int) -> Result:
    source = part if isinstance(part, Source) else FrameSource(part, "pandas")
    try:
        return task(source.scan(names, labels, 1)[1], 1)
    except FastmlrError as error:
        raise type(error)(f"In partition {number}, whose rows are counted from its start: {error}") from None


class _Remote(Source):
    is_remote = True

    def __init__(self, client: Any) -> None:
        self._client, self._dask = client, import_extra("dask", "dask")

    def _parts(self, names: tuple[str, ...]) -> list[Any]:
        raise NotImplementedError

    def map(
        self,
        names: tuple[str, ...],
        labels: frozenset[str],
        task: Callable[[Iterable[Batch], int | None], Result],
        threads: int | None,
    ) -> Iterable[Result]:
        """Each task is a pure function of its part, so Dask may rerun one, and no part counts twice."""
        delay, parts = self._dask.delayed(_run, traverse=False), self._parts(names)
        job = self._dask.delayed(task, traverse=False)
        return self._dask.compute(
            *(delay(job, part, names, labels, k) for k, part in enumerate(parts)), scheduler=self._client
        )


class RemoteFiles(_Remote):
    """Files that every worker can reach by the same path."""

    def __init__(self, files: Source, client: Any) -> None:
        super().__init__(client)
        self._files, self.names, self.index, self.n_rows = files, files.names, files.index, files.n_rows
        self.is_text = files.is_text

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        return self._files.scan(names, labels, threads)

    def is_quick_to_read(self) -> bool:
        return self._files.is_quick_to_read()

    def _parts(self, names: tuple[str, ...]) -> list[Any]:
        return self._files.parts(ROWS_A_TASK)


class DaskFrame(_Remote):
    def __init__(self, frame: Any, client: Any) -> None:
        super().__init__(client)
        self._frame, self.names = frame, tuple(map(str, frame.columns))

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        """Brings the partitions here, one at a time."""
        kinds, _ = FrameSource(self._frame._meta_nonempty, "pandas").scan(names)
        columns = [self._frame[self._frame.columns[self.names.index(name)]] for name in names]
        # Categories that Dask does not know differ between partitions, so they declare no order.
        kinds = tuple(
            "text" if k == "ordered" and not column.cat.known else k for k, column in zip(kinds, columns, strict=True)
        )

        def batches() -> Iterator[Batch]:
            frames = (part.compute(scheduler=self._client) for part in self._parts(names))
            yield from itertools.chain.from_iterable(FrameSource(frame, "pandas").scan(names)[1] for frame in frames)

        return kinds, batches()

    def _parts(self, names: tuple[str, ...]) -> list[Any]:
        return self._frame[[key for key in self._frame.columns if str(key) in names]].to_delayed()
