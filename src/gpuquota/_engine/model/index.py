from collections.abc import Collection, Hashable, Iterable
from typing import Generic, TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_Item = TypeVar("_Item", bound=Hashable)


class Index(Generic[_Key, _Item]):
    """Files each item under some keys, in order of arrival, and forgets keys that fall empty."""

    def __init__(self) -> None:
        self._items: dict[_Key, dict[_Item, None]] = {}
        self._keys: dict[_Item, tuple[_Key, ...]] = {}

    def __getitem__(self, key: _Key) -> Collection[_Item]:
        return self._items.get(key, ())

    def __len__(self) -> int:
        return len(self._items)

    def keys(self) -> Collection[_Key]:
        return self._items.keys()

    def keys_of(self, item: _Item) -> tuple[_Key, ...]:
        return self._keys.get(item, ())

    def set_keys(self, item: _Item, keys: Iterable[_Key]) -> None:
        """Replace an item's keys. With none, the item is removed."""
        new, old = tuple(keys), self._keys.get(item, ())
        if new == old:
            return
        for key in set(old).difference(new) if old else ():
            del self._items[key][item]
            if not self._items[key]:
                del self._items[key]
        for key in new:
            self._items.setdefault(key, {})[item] = None
        if new:
            self._keys[item] = new
        else:
            del self._keys[item]
