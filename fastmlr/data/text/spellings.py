"""Levels that a typed file spells in more than one way: 1 beside 1.0, or Coast beside COAST."""

from __future__ import annotations

import copy
import datetime
import functools
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from fastmlr.data.batches import Batch
from fastmlr.data.buffers import from_texts, whole
from fastmlr.data.columns import Column, Kind
from fastmlr.data.labels import Label, as_moment, label_text, spelled_value
from fastmlr.data.levels import encode
from fastmlr.data.matching import as_a_file_gives_it
from fastmlr.data.sources import NO_LABELS, MayHold, Result, Scan, Source, Task
from fastmlr.data.text import dates, numbers
from fastmlr.errors import DataError

if TYPE_CHECKING:
    from fastmlr.data.file_sets import FileSet
    from fastmlr.data.files import File

_AS_PLAIN = str.maketrans("\u2018\u2019\u2010\u2013", "''--", "\u00ad\u200b\u200e\u200f\u2060\ufeff")
# Lines whose meaning is just their lower case: short whole numbers, and codes such as C1024 or 9f3a-77.
_PLAIN_IDENTIFIERS = re.compile(
    r"(?:(?:0|[1-9][0-9]{0,14}|(?!true\n|false\n)(?=[-\w]{3})[-\w]*?[a-df-su-y_][-\w]*+|[a-z][0-9]++)\n)*+",
    re.ASCII | re.IGNORECASE,
)
_LIKE_A_NUMBER = re.compile(r"[-+]?[0-9,]*\.?[0-9]*")
_LIKE_A_DATE = re.compile(r"[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{2}")


def _value_meant(text: str) -> Label | None:
    """The number or date that this is a spelling of, if any."""
    value = spelled_value(text)
    if isinstance(value, datetime.date):
        return as_moment(value)
    if isinstance(value, float):
        return Decimal(text)
    if not isinstance(value, str):
        return int(value) if isinstance(value, bool) else value
    if _LIKE_A_NUMBER.fullmatch(text):
        number = numbers.parse_number(text, ".")
        return None if number is None else Decimal(number.numeral)
    moment = dates.parse_moment(text, day_first=True) if _LIKE_A_DATE.match(text) else None
    if moment is None:
        return None
    return datetime.datetime(1970, 1, 1) + datetime.timedelta(microseconds=moment.microseconds)


def _word_meant(text: str) -> str:
    """Without regard to case, runs of spaces, invisible characters, curly quotes or a full stop at the end."""
    plain = text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_AS_PLAIN)
    plain = " ".join(plain.casefold().rstrip(".").split())
    is_one_letter = len(plain) < 3 and len(set(plain)) < 2  # A and a, or the genotypes SS and Ss, differ on purpose
    return text if is_one_letter else plain


def _meaning(text: str) -> str:
    """The same for every spelling of one level."""
    value = _value_meant(text)
    return _word_meant(text) if value is None else label_text(value)


class Spellings:
    """One column's spellings so far. Where `numerals_are_text`, 3.1 and 3.10 are plainly different codes."""

    def __init__(self, name: str, numerals_are_text: bool, settled: Sequence[str] = ()) -> None:
        """The `settled` spellings are already levels, even if some are alike."""
        self._name = name
        self._meaning = _word_meant if numerals_are_text else _meaning
        self._settled = frozenset(settled)
        self._meanings = set(map(self._meaning, settled))
        self.seen = dict.fromkeys(settled)  # in the order that they came

    def _meanings_of(self, texts: list[str]) -> list[str]:
        lines = "\n".join(texts) + "\n"
        if _PLAIN_IDENTIFIERS.fullmatch(lines) and lines.count("\n") == len(texts):
            return lines.lower().splitlines()  # the same, without a Python call for each of a million
        return list(map(self._meaning, texts))

    def admit(self, texts: Iterable[str]) -> None:
        """Raises DataError at a second spelling of what may be one level."""
        new = list(itertools.filterfalse(self.seen.__contains__, texts))
        self.seen.update(dict.fromkeys(new))
        n_before = len(self._meanings)
        self._meanings.update(self._meanings_of(new))
        if len(self._meanings) == n_before + len(new):
            return
        first_spellings: dict[str, str] = {}
        for text in self.seen:
            first = first_spellings.setdefault(self._meaning(text), text)
            if first != text and text not in self._settled:
                raise DataError(
                    f"Column {self._name!r} has both {first!r} and {text!r}, which may be one level or two. "
                    "Read the file with spellings='merge' to make them one, or spellings='keep' to keep them apart."
                )


def _commonest_spellings(counts: Counter[str], settled: Sequence[str]) -> dict[str, str]:
    """For each spelling that is not the settled or else the commonest one of its meaning, the one that is."""
    commonest = {_meaning(text): text for text in settled}
    for text in settled:
        del counts[text]
    replacements = {}
    for text, _ in counts.most_common():
        winner = commonest.setdefault(_meaning(text), text)
        if winner != text:
            replacements[text] = winner
    return replacements


def _texts_in(column: Column) -> list[str]:
    """There are none in a file of a set where the column is blank throughout, and so was not read as text."""
    array = whole(column)
    return array.dictionary.to_pylist() if pa.types.is_dictionary(array.type) else []


def _respelled(column: Column, replacements: dict[str, str]) -> Column:
    texts = [replacements.get(text, text) for text in _texts_in(column)]
    if not texts:
        return column
    return pa.chunked_array([from_texts(texts).dictionary_encode().take(whole(column).indices)])


class _Plan(NamedTuple):
    """What one pass does with each categorical column: record its spellings, or replace some of them."""

    records: dict[str, Spellings]
    replacements: dict[str, dict[str, str]]

    def applied(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            for name, record in self.records.items():
                record.admit(_texts_in(batch.column(name)))
            changed = {name: _respelled(batch.column(name), own) for name, own in self.replacements.items() if own}
            yield batch.with_columns(changed)


def _run_on_part(
    task: Task[Result], plan: _Plan, batches: Iterable[Batch], threads: int | None
) -> tuple[Result, dict[str, list[str]]]:
    own = plan._replace(records=copy.deepcopy(plan.records))  # a worker's threads share the plan
    result = task(own.applied(batches), threads)
    return result, {name: list(record.seen) for name, record in own.records.items()}


class Spelled(Source):
    """Typed files, in whose categories a second spelling is refused, or else merged or kept as `choice` says."""

    def __init__(self, files: File | FileSet, choice: str | None, settled: Mapping[str, Sequence[str]]) -> None:
        self._files = files
        self._settled = settled
        self._choice = choice
        self._replacements: dict[tuple[str, bool], dict[str, str]] = {}
        self.names = files.names
        self.index = files.index
        self.traits = files.traits

    def _replacements_in(self, name: str, labels: frozenset[str]) -> dict[str, str]:
        """Which spelling is the commonest is known only after a pass of its own."""
        key = name, name in labels
        if key not in self._replacements:
            counts: Counter[str] = Counter()
            for batch in self._files.scan((name,), labels)[1]:
                encoded = encode(batch.column(name))
                tally = np.bincount(encoded.whole_codes(len(encoded.levels)), minlength=len(encoded.levels))
                counts.update(dict(zip(map(str, encoded.levels), tally.tolist(), strict=False)))
            self._replacements[key] = _commonest_spellings(counts, self._settled.get(name, ()))
        return self._replacements[key]

    def _plan(self, kinds: dict[str, Kind], labels: frozenset[str]) -> _Plan:
        plan = _Plan({}, {})
        for name, kind in kinds.items():
            if kind not in ("text", "codes"):
                continue
            if self._choice is None:
                numerals_are_text = kind == "text" and self._files.is_quoted(name)
                plan.records[name] = Spellings(name, numerals_are_text, self._settled.get(name, ()))
            elif self._choice == "merge":
                plan.replacements[name] = self._replacements_in(name, labels)
        return plan

    def scan(self, names: tuple[str, ...], labels: frozenset[str] = NO_LABELS, threads: int | None = None) -> Scan:
        found, batches = self._files.scan(names, labels, threads)
        kinds = dict(zip(names, found, strict=True))
        plan = self._plan(kinds, labels)
        if self._choice == "keep":
            for name in names:
                if kinds[name] == "codes" and self._replacements_in(name, labels):
                    kinds[name] = "text"
        return tuple(kinds[name] for name in names), plan.applied(batches)

    def beside_levels(self, known: Mapping[str, Iterable[Label]]) -> Source:
        settled = {}
        for name, levels in known.items():
            texts = [level for level in levels if isinstance(level, str)]
            settled[name] = list(map(as_a_file_gives_it, texts))
        return Spelled(self._files, self._choice, settled)

    def skipping(self, may_hold: MayHold) -> Source:
        other: Spelled = copy.copy(self)
        other._files = cast("File | FileSet", self._files.skipping(may_hold))
        return other

    def map_apart(
        self,
        names: tuple[str, ...],
        labels: frozenset[str],
        task: Task[Result],
        on_workers: Callable[[list[Source], Task[Any]], Iterable[Any]],
    ) -> list[Result]:
        """The task's result for each file, from workers. They send back their spellings, to be compared here."""
        kinds, _ = self._files.scan(names, labels)
        plan = self._plan(dict(zip(names, kinds, strict=True)), labels)
        results = []
        for result, records in on_workers(self._files.parts(1), functools.partial(_run_on_part, task, plan)):
            for name, texts in records.items():
                plan.records[name].admit(texts)
            results.append(result)
        return results

    def tables(self) -> Iterator[pa.Table]:
        return self._files.tables()
