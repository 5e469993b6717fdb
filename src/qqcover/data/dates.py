"""Recognition of dates and durations in a column, and their conversion to numbers."""

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from qqcover.errors import InputError

EPOCH = pd.Timestamp("1970-01-01").as_unit("s")
UNITS = frozendict(days=np.timedelta64(1, "D"), seconds=np.timedelta64(1, "s"))
PROBE_SIZE = 200  # labels that are matched to decide whether a column holds dates

TIME = r"(?:[ T,]+\d\d?:\d\d.*)?"
MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
YEAR_FIRST = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{TIME}"
MONTH_NAME = rf"(?:\d\d?[ -]?{MONTH}[ ,-]*(?:\d\d){{1,2}}|{MONTH}(?: \d\d?,?)?[ -]\d{{4}}){TIME}"
UNAMBIGUOUS_DATE = re.compile(f"{YEAR_FIRST}|{MONTH_NAME}", re.IGNORECASE)
YEAR_LAST = re.compile(rf"(\d\d?)[-/.](\d\d?)(?:[-/.](?=\d{{4}})|[-/])((?:\d\d){{1,2}})({TIME})")
YEAR_MONTH = re.compile(r"\d{4}-\d\d")
DURATION = re.compile(r"-?\d+ days?(?:,? \+?\d+:\d\d:[\d.]+)?|-?\d+:\d\d:\d\d(?:\.\d+)?")
CLOCK_TIME = re.compile(r"(?:[01]?\d|2[0-3]):[0-5]\d")

# Dates and times that are incomplete or in another notation, such as 1998 Q1, 8/29 and 5:00 a.m.
DATE_LIKE = re.compile(
    rf"\d{{4}}[ :-]?[QWM]\d\d?|Q\d[ -]?\d{{4}}|\d+/\d\d(?:\D.*)?|\d+:\d\d(?:\D.*)?"
    rf"|\d+[ -]?{MONTH}(?:[^a-z].*)?|{MONTH}[ -]?\d.*",
    re.IGNORECASE,
)


def matches_most_labels(labels: Any, pattern: re.Pattern[str]) -> bool:
    """Return whether `pattern` matches more than half of an evenly spaced sample of `labels`."""
    probe = [label for label in labels[:: len(labels) // PROBE_SIZE + 1] if label]
    return 2 * sum(bool(pattern.fullmatch(label)) for label in probe) > len(probe)


def is_temporal(values: Any) -> bool:
    """Return whether `values` is a date, a duration or a Series of either."""
    if isinstance(values, pd.Series):
        return values.dtype.kind in "Mm"
    return isinstance(values, pd.Timestamp | pd.Timedelta)


def convert_temporal_objects(column: pd.Series, inferred_type: str) -> pd.Series | None:
    """Return `column` as datetime64 or timedelta64, or None if `inferred_type` is neither."""
    match inferred_type:
        case "datetime64" | "timedelta64":
            return column
        case "date" | "datetime":
            has_zone = any(getattr(value, "tzinfo", None) for value in column.dropna())
            return pd.to_datetime(column, utc=has_zone)
        case "period":
            return pd.Series(pd.PeriodIndex(column).to_timestamp(), column.index, name=column.name)
        case "timedelta":
            return pd.to_timedelta(column)
        case "time":
            return pd.to_timedelta(column.map(str, na_action="ignore"))
    return None


def parse_temporal_labels(levels: pd.Categorical, rows: pd.Index) -> pd.Series | None:
    """Parse text as dates or durations, or return None if most of its labels are neither.

    Raises InputError if a label is invalid, or if the order of day and month is ambiguous.
    """
    labels = [label.strip() for label in levels.categories]
    matches_most = partial(matches_most_labels, labels)

    def select_matches(pattern: re.Pattern[str]) -> list[str | None]:
        return [label if pattern.fullmatch(label) else None for label in labels]

    if matches_most(UNAMBIGUOUS_DATE):
        parsed = _parse_dates(select_matches(UNAMBIGUOUS_DATE))
    elif matches_most(YEAR_LAST):
        parsed = _parse_year_last(labels)
    elif matches_most(DURATION):
        parsed = pd.to_timedelta(select_matches(DURATION), errors="coerce")
    elif matches_most(YEAR_MONTH):
        # Seasons such as 2010-11 and 2011-12 are labels.
        if all(
            label[5:] == f"{(int(label[:4]) + 1) % 100:02}"
            for label in filter(None, select_matches(YEAR_MONTH))
        ):
            return None
        parsed = _parse_dates(select_matches(YEAR_MONTH))
    # Ratios such as 1:10 and 1:20 are labels. Only a time has a leading zero.
    elif matches_most(CLOCK_TIME) and any(re.search(r"\b0\d", label) for label in labels):
        times = [label and f"{label}:00" for label in select_matches(CLOCK_TIME)]
        parsed = pd.to_timedelta(times, errors="coerce")
    else:
        return None
    column = pd.Series(parsed.array.take(levels.codes, allow_fill=True), rows)
    is_present = np.array([*map(bool, labels), False])[levels.codes]
    if (is_invalid := column.isna().to_numpy() & is_present).any():
        index = is_invalid.argmax()
        raise InputError(f"row {rows[index]} holds {levels[index]!r:.60}, not a date or a time.")
    return column


def _parse_dates(labels: list[str | None]) -> pd.DatetimeIndex:
    """Parse `labels`, with NaT for an invalid one. A time with a UTC offset is converted to UTC."""
    is_iso = all(re.match(r"\d{4}-", label) and label[-1] not in "mM" for label in labels if label)
    date_format = "ISO8601" if is_iso else "mixed"
    return pd.to_datetime(labels, format=date_format, errors="coerce", utc=True).tz_localize(None)


def _parse_year_last(labels: list[str]) -> pd.DatetimeIndex:
    """Parse day/month/year or month/day/year, whichever makes more of `labels` valid."""

    def reorder(label: str, month_group: int) -> str | None:
        if not (match := YEAR_LAST.fullmatch(label)) or int(match[month_group]) > 12:
            return None
        year = int(match[3])
        if year < 100:  # the pivot of strptime's %y
            year += 1900 if year >= 69 else 2000
        return f"{year}-{match[month_group]:0>2}-{match[3 - month_group]:0>2}{match[4]}"

    first, second = (_parse_dates([reorder(label, group) for label in labels]) for group in (1, 2))
    if first.isna().sum() == second.isna().sum() == labels.count("") and not first.equals(second):
        label = labels[((first != second) & first.notna()).argmax()]
        raise InputError(f"{label!r} may have the day or the month first. Write it as 2020-01-31.")
    return min(first, second, key=lambda dates: dates.isna().sum())


def choose_time_unit(columns: Iterable[pd.Series]) -> str:
    """Return "days" if the temporal `columns` hold only whole days, and otherwise "seconds"."""
    days = (convert_time_to_numbers(column, "days") for column in columns if is_temporal(column))
    return "seconds" if any((values % 1 > 0).any() for values in days) else "days"


def convert_time_to_numbers(values: Any, unit: str) -> Any:
    """Return temporal `values` as floats in `unit`, with dates counted from `EPOCH` in UTC."""
    if not isinstance(values, pd.Series):
        return convert_time_to_numbers(pd.Series([values]), unit).iloc[0]
    if values.dtype.kind == "M":
        values = (values if values.dt.tz is None else values.dt.tz_convert(None)) - EPOCH
    return values / UNITS[unit]


def format_time_unit(column: pd.Series, unit: str) -> str:
    """Return `unit`, followed by the epoch if the temporal `column` holds dates."""
    return f"{unit} since {EPOCH.date()}" if column.dtype.kind == "M" else unit
