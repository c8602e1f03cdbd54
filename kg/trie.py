"""A trie of words of two or more characters in one flat array, which can be memory-mapped and filled in any order.

The array is an open-addressed hash table of edges, and a node is the slot of the edge that leads to it. A slot holds,
from its high bits down: the parent (34 bits), the code point (21 bits), whether a word ends here (1 bit), and which
remainders modulo 8 its children's code points have (8 bits). A first character has no slot: it is its own number as a
parent, and slots are numbered after the code points. Behind the slots comes a bit for each, set where the search for
some word's first two characters begins. Those bits and the remainders end most failing walks without a cache miss.
"""

from typing import NamedTuple

import numpy as np

from kg.kernels import kernel, prefetch
from kg.ragged import Array
from kg.text import Texts

_FLAG_BITS = 9
_WORD_ENDS = 1 << 8
_CODE_BITS = 21
_FIRST_SLOT = 0x110000
_SLOTS_PER_NODE = 1.5
_BLOCK = 2048  # This many walks advance together, so that their cache misses overlap.
_AHEAD = 32  # Slots are prefetched this many walks ahead.


class Matches(NamedTuple):
    """The words found in a text. Those that start at `i` are `first[i]`, `shorter[first[i]]`, … until -1."""

    first: Array
    shorter: Array
    length: Array
    node: Array

    def starting_at(self, starts: Array) -> tuple[Array, Array]:
        """The start and the number of each match at one of `starts`, which all have one, in no particular order."""
        matches = self.first[starts]
        all_starts = [starts]
        all_matches = [matches]
        while len(starts):
            shorter = self.shorter[matches]
            has_shorter = shorter >= 0
            starts = starts[has_shorter]
            matches = shorter[has_shorter]
            all_starts.append(starts)
            all_matches.append(matches)
        return np.concatenate(all_starts), np.concatenate(all_matches)


def size_for(nodes: int) -> int:
    """The length of the zeroed int64 array that holds up to `nodes` nodes."""
    return (int(nodes * _SLOTS_PER_NODE) // 64 + 1) * 65


def count_nodes(words: Texts) -> int:
    """The most nodes that `words` can need. The count is exact if they are sorted."""
    return _count_nodes(*words)


def insert(trie: Array, words: Texts) -> Array:
    """Add `words`, none shorter than two characters or holding a zero, and return the node of each."""
    return _insert(*_parts(trie), *words)


def find(trie: Array, codes: Array) -> Matches:
    """Every word at every position of `codes`, which ends in a zero."""
    trie = trie.view()
    trie.flags.writeable = False  # A mapped trie is read-only, and this way both share one compiled kernel.
    first = np.empty(len(codes), np.int32)
    capacity = len(codes) + _BLOCK
    while True:
        shorter, length, node = np.empty((3, capacity), np.int32)
        found = _find(*_parts(trie), codes, first, shorter, length, node)
        if found >= 0:
            return Matches(first, shorter[:found], length[:found], node[:found])
        capacity *= 4


def look_up(trie: Array, words: Texts) -> Array:
    """The node of each of `words`, or -1."""
    found = find(trie, words.codes)
    lengths = np.diff(words.offsets) - 1
    longest = found.first[words.offsets[:-1]]
    begun = np.flatnonzero(longest >= 0)
    matches = longest[begun]
    nodes = np.full(len(longest), -1)
    nodes[begun] = np.where(found.length[matches] == lengths[begun], found.node[matches], -1)
    return nodes


def children(trie: Array, nodes: Array, codes: Array) -> Array:
    """The node that each of `codes` leads to from each of `nodes`, or -1."""
    slots, _ = _parts(trie)
    keys = (nodes.astype(np.int64) + _FIRST_SLOT) << _CODE_BITS | codes
    return _follow(slots, keys)


def parents(trie: Array, nodes: Array) -> Array:
    """The parent of each of `nodes`, which must belong to words of three or more characters."""
    return (trie[nodes] >> (_CODE_BITS + _FLAG_BITS)) - _FIRST_SLOT


def last_codes(trie: Array, nodes: Array) -> Array:
    """The code point that leads to each of `nodes`."""
    return trie[nodes] >> _FLAG_BITS & (1 << _CODE_BITS) - 1


def end_words(trie: Array, nodes: Array) -> Array:
    """Let a word end at each of `nodes`, and return where none did before."""
    is_new = trie[nodes] & _WORD_ENDS == 0
    trie[nodes] |= _WORD_ENDS
    return is_new


def _parts(trie: Array) -> tuple[Array, Array]:
    """The slots, and the bytes that hold a bit for each of them."""
    slots = len(trie) // 65 * 64
    return trie[:slots], trie[slots:].view(np.uint8)


@kernel
def _home(key: int, size: int) -> np.uint64:
    """The first slot to try for the edge `key`."""
    mixed = (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
    return (mixed * np.uint64(size)) >> np.uint64(32)


@kernel
def _count_nodes(codes: Array, offsets: Array) -> int:
    """The code points of each word beyond the first, and beyond those that it shares with the word before."""
    nodes = 0
    for word in range(len(offsets) - 1):
        start = offsets[word]
        shared = 0
        while word and codes[start + shared] and codes[start + shared] == codes[offsets[word - 1] + shared]:
            shared += 1
        nodes += offsets[word + 1] - 1 - start - max(shared, 1)
    return nodes


@kernel
def _insert(slots: Array, begun: Array, codes: Array, offsets: Array) -> Array:
    """Add the words of a `Texts` to the trie's two `_parts`, and return the node of each."""
    nodes = np.empty(len(offsets) - 1, np.uint32)
    for word in range(len(nodes)):
        # Prefetch the slots of a later word. They are the right ones until an edge lies off its first slot.
        later = min(word + 4, len(nodes) - 1)
        parent = np.int64(codes[offsets[later]])
        for at in range(offsets[later] + 1, offsets[later + 1] - 1):
            parent = np.int64(_home(parent << _CODE_BITS | codes[at], len(slots))) + _FIRST_SLOT
            prefetch(slots, int(parent) - _FIRST_SLOT)
        parent = np.int64(codes[offsets[word]])
        node = np.int64(0)
        for at in range(offsets[word] + 1, offsets[word + 1] - 1):
            key = parent << _CODE_BITS | codes[at]
            home = np.int64(_home(key, len(slots)))
            if parent < _FIRST_SLOT:
                begun[home >> 3] |= 1 << (home & 7)
            else:
                slots[node] |= 1 << (codes[at] & 7)
            node = home
            while slots[node] and slots[node] >> _FLAG_BITS != key:
                node = node + 1 if node + 1 < len(slots) else np.int64(0)
            slots[node] |= key << _FLAG_BITS
            parent = node + _FIRST_SLOT
        slots[node] |= _WORD_ENDS
        nodes[word] = node
    return nodes


@kernel
def _follow(slots: Array, keys: Array) -> Array:
    """The slot of each edge among `keys`, or -1."""
    nodes = np.empty(len(keys), np.int64)
    for edge in range(len(keys)):
        node = np.int64(_home(keys[edge], len(slots)))
        while slots[node] and slots[node] >> _FLAG_BITS != keys[edge]:
            node = node + 1 if node + 1 < len(slots) else np.int64(0)
        nodes[edge] = node if slots[node] else -1
    return nodes


@kernel
def _find(slots: Array, begun: Array, codes: Array, first: Array, shorter: Array, length: Array, node: Array) -> int:
    """Fill the arrays of `Matches`, and return the number of matches, or -1 if they are too small.

    The walks of a block advance one level at a time. Walk `k` began at `starts[k]` and is about to follow the edge
    `keys[k]`, whose first slot is `homes[k]`. Entries are written whether or not they then count, since a branch would
    be mispredicted half of the time.
    """
    starts = np.empty(_BLOCK, np.uint32)
    keys = np.empty(_BLOCK, np.int64)
    homes = np.zeros(_BLOCK + _AHEAD, np.uint32)
    size = np.uint64(len(slots))
    first[:] = -1
    found = 0
    for block in range(0, len(codes) - 1, _BLOCK):
        # Begin a walk at each pair of code points that may begin a word.
        count = min(_BLOCK, len(codes) - 1 - block)
        pairs = codes[block : block + count + 1]
        for k in range(count):
            homes[k] = _home(np.int64(pairs[k]) << _CODE_BITS | pairs[k + 1], len(slots))
        walks = 0
        depth = 1
        for k in range(count):
            starts[np.uint32(walks)] = k
            walks += begun[homes[k] >> np.uint32(3)] >> (homes[k] & 7) & (pairs[k + 1] != 0)
        for k in range(walks):
            at = starts[k]
            starts[k] = block + at
            homes[k] = homes[at]
            keys[k] = np.int64(pairs[at]) << _CODE_BITS | pairs[at + np.uint32(1)]

        while walks:
            if found + walks > len(node):
                return -1
            depth += 1
            alive = 0
            for k in range(min(walks, _AHEAD)):
                prefetch(slots, homes[k])
            for k in range(walks):
                prefetch(slots, homes[k + _AHEAD])
                prefetch(slots, homes[k + _AHEAD] + 3)
                slot = np.uint64(homes[k])
                key = keys[k]
                start = starts[k]
                edge = slots[slot]
                while edge >> _FLAG_BITS != key and edge:
                    slot = slot + np.uint64(1) if slot + np.uint64(1) < size else np.uint64(0)
                    edge = slots[slot]
                is_word = edge >> 8 & 1
                before = first[start]
                following = codes[np.uint32(start + depth)]

                # Write the match, which counts if a word ends here.
                match = np.uint32(found)
                shorter[match] = before
                length[match] = depth
                node[match] = slot
                first[start] = before + is_word * (found - before)

                # Write the next step, which counts if the node may have a child for the following code point.
                walk = np.uint32(alive)
                starts[walk] = start
                keys[walk] = (np.int64(slot) + _FIRST_SLOT) << _CODE_BITS | following

                found += is_word
                alive += edge >> (following & 7) & (following != 0)
            walks = alive
            for k in range(walks):
                homes[k] = _home(keys[k], len(slots))
    return found
