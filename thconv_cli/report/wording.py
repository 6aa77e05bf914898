"""Numbers, lists and names, made short enough to take in."""

from collections.abc import Iterator, Sequence

_MOST_RUNS = 12


def amount(value: float) -> str:
    """Three digits and a prefix: 950, 18.4k, 2.36G."""
    for prefix in ("", "k", "M", "G", "T", "P"):
        if value < 999.5 or prefix == "P":
            break
        value /= 1000
    return f"{value:.3g}{prefix}"


def percent(share: float) -> str:
    """Never 0.0% or 100.0% for a share that is only close to that."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def elided(items: Sequence[str], most: int) -> list[str]:
    """At most so many items, with "..." for those in the middle."""
    if len(items) <= most:
        return list(items)
    return [*items[: most // 2], "...", *items[len(items) - (most - 1) // 2 :]]


def runs(values: Sequence[int], separator: str = ",") -> str:
    """Integers, with the inclusive ranges of index lists for runs: -1,0,1,40:43,50:80:10."""
    return separator.join(elided(list(_runs(values)), _MOST_RUNS))


def _runs(values: Sequence[int]) -> Iterator[str]:
    first = 0
    while first < len(values):
        last = min(first + 1, len(values) - 1)
        step = values[last] - values[first]
        while last + 1 < len(values) and values[last + 1] - values[last] == step:
            last += 1
        if step > 0 and last - first >= 3:
            yield f"{values[first]}:{values[last]}" + (f":{step}" if step > 1 else "")
            first = last + 1
        else:
            yield str(values[first])
            first += 1


def printable(name: str) -> str:
    """A name from a file, with control codes and stray bytes as escapes, so that it stays text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)


def shortened(name: str, most: int) -> str:
    """Both ends of a long name, which is where paths and layer names differ."""
    return "".join(elided(name, most))
