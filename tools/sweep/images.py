from collections.abc import Callable, Iterator

from tools.sweep import Case, Setup

GROUPS: list[Callable[[Setup], Iterator[Case]]] = []
