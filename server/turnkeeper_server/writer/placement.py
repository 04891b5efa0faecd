"""Which server should write which namespace. Servers that see the same roll reach the same plan."""

from collections.abc import Collection, Mapping


def moves(writers: Mapping[str, str], takers: Collection[str]) -> dict[str, str]:
    """The fewest changes of writer that leave the namespaces spread evenly over the takers."""
    seats: dict[str, list[str]] = {taker: [] for taker in sorted(takers)}
    unseated: list[str] = []
    for name in sorted(writers):
        seats.get(writers[name], unseated).append(name)
    if not seats:
        return {name: "" for name in unseated if writers[name]}

    def load(taker: str) -> int:
        return len(seats[taker])

    for name in unseated:
        seats[min(seats, key=load)].append(name)
    while load(fullest := max(seats, key=load)) > load(emptiest := min(seats, key=load)) + 1:
        seats[emptiest].append(seats[fullest].pop())
    return {name: taker for taker, names in seats.items() for name in names if writers[name] != taker}
