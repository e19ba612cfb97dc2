"""Count the signs on which descriptors differ, in compiled loops. Only a large search imports this."""

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic
from numpy.typing import NDArray

Words = NDArray[np.uint64]
Indices = NDArray[np.intp]

_HALF_WORDS = 8
# Targets compared at once. They stay in the processor's first cache while every query passes by.
_TILE = 128


def tiled(signs: Words) -> Words:
    """Lay out targets' signs, 16 words each, so that one instruction reads the same word of several."""
    padded = np.pad(signs, ((0, -len(signs) % _TILE), (0, 0)))
    return np.ascontiguousarray(padded.reshape(-1, _TILE, 2 * _HALF_WORDS).swapaxes(1, 2)).reshape(-1)


def _count_ones(context: Any, word: Any) -> Any:
    return numba.int64(numba.uint64), lambda context, builder, signature, arguments: builder.ctpop(arguments[0])


_ones: Any = intrinsic(_count_ones)


@numba.njit(cache=True, nogil=True)
def closest(queries: Words, query_groups: Indices, tiles: Words, groups: Indices, most: int) -> Indices:
    """Return for each query the ``most`` targets of other groups that differ in the fewest signs; −1 fills a row.

    The second half of the signs counts as it is or flipped, whichever is closer.
    """
    places = np.full((len(queries), most), -1)
    distances = np.full((len(queries), most), 2**20)
    here = np.empty(_TILE, np.int64)
    for start in range(0, len(groups), _TILE):
        tile = tiles[start * 2 * _HALF_WORDS :]
        for row in range(len(queries)):
            query, least = queries[row], 2**20
            for place in range(_TILE):
                even = odd = 0
                for word in range(_HALF_WORDS):
                    even += _ones(query[word] ^ tile[word * _TILE + place])
                    odd += _ones(query[_HALF_WORDS + word] ^ tile[(_HALF_WORDS + word) * _TILE + place])
                distance = even + min(odd, 64 * _HALF_WORDS - odd)
                here[place], least = distance, min(least, distance)
            if least >= distances[row, -1]:
                continue
            for place in range(min(_TILE, len(groups) - start)):
                if here[place] < distances[row, -1] and groups[start + place] != query_groups[row]:
                    rank = most - 1
                    while rank and distances[row, rank - 1] > here[place]:
                        distances[row, rank], places[row, rank] = distances[row, rank - 1], places[row, rank - 1]
                        rank -= 1
                    distances[row, rank], places[row, rank] = here[place], start + place
    return places
