"""What the metrics cannot find out by asking."""

from collections import Counter
from collections.abc import Callable

# By reason, since this process started.
refusals = Counter[int]()
# Told a namespace's name and the seconds that a commit took.
commit_took: Callable[[str, float], None] | None = None
