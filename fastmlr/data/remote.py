"""Sources whose parts are read by Dask workers, which send back only what a task makes of them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from fastmlr.data.batches import Batch
from fastmlr.data.columns import Kind
from fastmlr.data.frames import PandasSource
from fastmlr.data.sources import NO_LABELS, MayHold, Result, Scan, Source, Task, Traits
from fastmlr.data.text.spellings import Spelled
from fastmlr.errors import FastmlrError, import_extra

ROWS_A_TASK = 1 << 21


def require_client(client: Any) -> None:
    if not isinstance(client, import_extra("distributed", "dask").Client):
        raise FastmlrError(f"client must be a distributed.Client, not a {type(client).__name__}.")


def _run(task: Task[Result], part: Any, names: tuple[str, ...], labels: frozenset[str], number: int) -> Result:
    source = part if isinstance(part, Source) else PandasSource(part)
    try:
        _, batches = source.scan(names, labels, 1)
        return task(batches, 1)
    except FastmlrError as error:
        raise type(error)(f"In partition {number}, whose rows are counted from its start: {error}") from None


def _map_on_workers(
    client: Any, names: tuple[str, ...], labels: frozenset[str], parts: list[Any], task: Task[Result]
) -> Iterable[Result]:
    """One graph for all the parts. Each task is a pure function of its part, so Dask may run it again."""
    dask = import_extra("dask", "dask")
    run = dask.delayed(_run, traverse=False)
    shared_task = dask.delayed(task, traverse=False)
    calls = [run(shared_task, part, names, labels, number) for number, part in enumerate(parts)]
    return dask.compute(*calls, scheduler=client)


class RemoteFiles(Source):
    """Files that every worker can reach by the same path."""

    def __init__(self, files: Source, client: Any) -> None:
        self._files = files
        self._client = client
        self.names = files.names
        self.index = files.index
        self.traits = files.traits._replace(is_remote=True)

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        return self._files.scan(names, labels, threads)

    def map(
        self, names: tuple[str, ...], labels: frozenset[str], task: Task[Result], threads: int | None
    ) -> Iterable[Result]:
        on_workers = functools.partial(_map_on_workers, self._client, names, labels)
        if isinstance(self._files, Spelled):
            return self._files.map_apart(names, labels, task, on_workers)
        return on_workers(self._files.parts(ROWS_A_TASK), task)

    def skipping(self, may_hold: MayHold) -> Source:
        return RemoteFiles(self._files.skipping(may_hold), self._client)


def _share_work(partitions: list[Any]) -> bool:
    """Whether some task feeds several others, as in a shuffle, so that separate partitions would each repeat it."""
    from dask.core import get_deps

    _, dependents = get_deps(dict(partitions[0].dask))  # they all have the whole frame's graph
    return any(len(users) > 1 for users in dependents.values())


class DaskFrame(Source):
    """A Dask DataFrame. Its index counts as a column, outside `.`, if it has a name."""

    traits = Traits(
        is_remote=True,
        keeps_order=False,
        order_advice="A shuffle, merge or sort may order its rows differently each time: persist() the frame first.",
    )

    def __init__(self, frame: Any, client: Any) -> None:
        dispatch = import_extra("dask.dataframe.dispatch", "dask")
        self._frame = frame
        self._client = client
        self._example = PandasSource(dispatch.meta_nonempty(dispatch.make_meta(frame)))
        self._keys = {str(key): key for key in frame.columns}
        self.names = self._example.names
        self.index = self._example.index

    def _partitions(self, names: tuple[str, ...]) -> list[Any]:
        wanted = [key for name, key in self._keys.items() if name in names]
        return self._frame[wanted].to_delayed()

    def _kind(self, name: str, kind: Kind) -> Kind:
        """Categories that Dask does not know differ between partitions, so they declare no order."""
        column = self._frame[self._keys[name]] if name in self._keys else self._frame.index
        if kind == "ordered" and column.dtype == "category" and not column.cat.known:
            return "text"
        return kind

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        kinds, _ = self._example.scan(names)
        return tuple(map(self._kind, names, kinds)), self._batches(names)

    def _persisted(self, partitions: list[Any]) -> list[Any]:
        """Older versions of dask.persist bring them all here, unless the client is the default one."""
        if self._client is None:
            return list(import_extra("dask", "dask").persist(*partitions))
        return list(self._client.persist(partitions))

    def _batches(self, names: tuple[str, ...]) -> Iterator[Batch]:
        """Brings the partitions here, one at a time."""
        partitions = self._partitions(names)
        if _share_work(partitions):
            partitions = self._persisted(partitions)
        for partition in partitions:
            yield from PandasSource(partition.compute(scheduler=self._client)).scan(names)[1]

    def map(
        self, names: tuple[str, ...], labels: frozenset[str], task: Task[Result], threads: int | None
    ) -> Iterable[Result]:
        return _map_on_workers(self._client, names, labels, self._partitions(names), task)
