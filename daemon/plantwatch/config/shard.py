"""Deal whole assets to instances."""

import re
from dataclasses import dataclass
from hashlib import blake2b

from plantwatch.values.errors import UserError

MAX_SHARDS = 1000


@dataclass(frozen=True)
class Shard:
    index: int  # from 0
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        found = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text)
        if not found or not int(found[1]) < int(found[2]) <= MAX_SHARDS:
            raise UserError(f'--shard: "{text}" is not I/N with I from 0 to N-1 and N up to {MAX_SHARDS}, like 0/3')
        return cls(int(found[1]), int(found[2]))

    def owns(self, asset: str) -> bool:
        return self.index == owner(asset, self.count)


def owner(asset: str, count: int) -> int:
    """Rendezvous hashing: a new instance takes its share from the others, and no other asset moves."""
    return max(range(count), key=lambda index: blake2b(f"{index}/{asset}".encode()).digest())
