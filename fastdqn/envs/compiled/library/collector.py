"""The memory of compiled environments: a generational, copying garbage collector.

A step puts new objects in its thread's *nursery*. After the step, when no variable holds a pointer,
those that the environment still refers to move to its own *heap*, and the nursery is empty again.
A heap that has doubled is copied whole, which drops its garbage. Its first object is the root.

A *context* is a table of int64s for the code on one thread, and a *lane* one for an environment.
"""

from fastdqn.envs.compiled.compiler.emitter import Value
from fastdqn.envs.compiled.compiler.images import ELSEWHERE, OWN
from fastdqn.envs.compiled.compiler.memory import (
    AGE,
    MOST_IN_AN_ITEM,
    MOVED,
    OLD,
    POINTERS_SHIFT,
    REMEMBERED,
    SHARED,
    STRIDE_SHIFT,
    WORD,
    WORDS_SHIFT,
    YOUNG,
)
from fastdqn.envs.compiled.compiler.registry import staged
from fastdqn.envs.compiled.compiler.statements import Frame
from fastdqn.envs.compiled.library.intrinsics import c_call, peek, poke

SHARED_OBJECTS, COUNTER, FREE, END, CHUNK, IN_FULL_CHUNKS, REMEMBERED_COUNT, FAULT, FAULTY_LANE = (
    range(9)
)
FIRST_REMEMBERED, CONTEXT_WORDS = 16, 256
"""A context. The nursery is a chain of chunks. Each begins with the address of the one before."""

HEAP, HEAP_FREE, HEAP_LIMIT, HEAP_END = range(4)
HEAP_WORDS = 4
"""The start of a lane. Past `HEAP_LIMIT` the heap is due to be copied."""

FIRST_CHUNK, SLACK = 2**16, 512
COLLECT = "fastdqn_collect"


def allocate(context: int, size: int) -> int:
    """The address of `size` bytes in the nursery."""
    address = peek(context, FREE)
    if address + size > peek(context, END):
        last = peek(context, CHUNK)
        room = 2 * (size + peek(context, END) - last) + FIRST_CHUNK
        chunk = c_call("malloc", room)
        poke(chunk, 0, last)
        poke(context, IN_FULL_CHUNKS, peek(context, IN_FULL_CHUNKS) + address - last)
        poke(context, CHUNK, chunk)
        poke(context, END, chunk + room)
        address = chunk + WORD
    poke(context, FREE, address + size)
    return address


def remember(context: int, address: int) -> None:
    """Note an old object that may now point to a young one. Past the list's end, all may."""
    poke(address, 0, peek(address, 0) - OLD + REMEMBERED)
    place = FIRST_REMEMBERED + peek(context, REMEMBERED_COUNT)
    poke(context, min(place, CONTEXT_WORDS - 1), address)
    poke(context, REMEMBERED_COUNT, peek(context, REMEMBERED_COUNT) + 1)


def _size(header: int) -> int:
    return WORD * (1 + (header >> WORDS_SHIFT))


def _copy(address: int, header: int, free: int) -> int:
    """Move an object to `free`, and return the address after it."""
    if (size := _size(header)) > 128:
        c_call("memcpy", free, address, size)
    else:
        for word in range(1, size // WORD):
            poke(free, word, peek(address, word))
    poke(free, 0, header & ~AGE | OLD)
    poke(address, 0, free | MOVED)
    return free + size


def _scan(address: int, free: int, oldest: int) -> int:
    """Move what an object points to, up to the age `oldest`; return the new `free`."""
    header = peek(address, 0)
    pointers, first = header >> POINTERS_SHIFT & MOST_IN_AN_ITEM, 1
    while pointers and first <= header >> WORDS_SHIFT:
        for word in range(first, first + pointers):
            if target := peek(address, word):
                if (own := peek(target, 0)) & AGE == MOVED:
                    poke(address, word, own - MOVED)
                elif own & AGE <= oldest:
                    poke(address, word, free)
                    free = _copy(target, own, free)
        first += header >> STRIDE_SHIFT & MOST_IN_AN_ITEM
    return free


def _scan_all(address: int, free: int, oldest: int) -> int:
    while address < free:
        free = _scan(address, free, oldest)
        address += _size(peek(address, 0))
    return free


def _copy_heap(lane: int, young: int) -> None:
    """Into a new block, which also has room for a step that makes `young` bytes."""
    old = peek(lane, HEAP)
    room = 2 * (peek(lane, HEAP_FREE) - old + young) + SLACK
    heap = c_call("malloc", room)
    free = _scan_all(heap, _copy(old, peek(old, 0), heap), REMEMBERED)
    c_call("free", old)
    poke(lane, HEAP, heap)
    poke(lane, HEAP_FREE, free)
    poke(lane, HEAP_LIMIT, 2 * free - heap + SLACK)
    poke(lane, HEAP_END, heap + room)


def collect(context: int, lane: int) -> None:
    """Empty the nursery, after a step of the environment of `lane`."""
    chunk = peek(context, CHUNK)
    if count := peek(context, REMEMBERED_COUNT):
        young = peek(context, IN_FULL_CHUNKS) + peek(context, FREE) - chunk
        first = free = peek(lane, HEAP_FREE)
        lost_count = FIRST_REMEMBERED + count >= CONTEXT_WORDS
        if lost_count or free > peek(lane, HEAP_LIMIT) or free + young > peek(lane, HEAP_END):
            _copy_heap(lane, young)
        else:
            for place in range(FIRST_REMEMBERED, FIRST_REMEMBERED + count):
                address = peek(context, place)
                poke(address, 0, peek(address, 0) - REMEMBERED + OLD)
                free = _scan(address, free, YOUNG)
            poke(lane, HEAP_FREE, _scan_all(first, free, YOUNG))
        poke(context, REMEMBERED_COUNT, 0)
    if chunk:
        _free_chunks(peek(chunk, 0))
        poke(chunk, 0, 0)
        poke(context, IN_FULL_CHUNKS, 0)
        poke(context, FREE, chunk + WORD)


@staged
def collect_after_step(frame: Frame, context: Value, lane: Value) -> None:
    """Call `collect`. It stays out of the caller's module, where LLVM may drop allocations."""
    frame.external("i64", COLLECT, f"i64 {context.register}", f"i64 {lane.register}")


@staged
def prefetch(frame: Frame, address: Value) -> None:
    """Ask for the cache line at an address."""
    pointer = frame.emit(f"inttoptr i64 {address.register} to ptr")
    frame.external("void", "llvm.prefetch.p0", f"ptr {pointer}", "i32 1", "i32 3", "i32 1")


def prefetch_heap(lane: int) -> None:
    """Ask for the root and its neighbours, and for the newest objects."""
    for offset in (0, 64, 128):
        prefetch(peek(lane, HEAP) + offset)
    for offset in (-32, 32):
        prefetch(peek(lane, HEAP_FREE) + offset)


def _free_chunks(chunk: int) -> None:
    while chunk:
        before = peek(chunk, 0)
        c_call("free", chunk)
        chunk = before


def relocate(address: int, size: int, own: int, shared: int, to_image: int) -> None:
    """Turn the pointers in `size` bytes of objects from an image's into addresses, or back.

    `own` and `shared` are the addresses of the heap and of the shared objects.
    """
    stop = address + size
    while address < stop:
        header = peek(address, 0)
        pointers, first = header >> POINTERS_SHIFT & MOST_IN_AN_ITEM, 1
        while pointers and first <= header >> WORDS_SHIFT:
            for word in range(first, first + pointers):
                if not (target := peek(address, word)):
                    continue
                if not to_image:
                    target += shared - ELSEWHERE if target >= ELSEWHERE else own - OWN
                else:
                    target += ELSEWHERE - shared if peek(target, 0) & AGE == SHARED else OWN - own
                poke(address, word, target)
            first += header >> STRIDE_SHIFT & MOST_IN_AN_ITEM
        address += _size(header)


def load(lane: int, image: int, size: int, shared: int) -> None:
    """Give a lane a new heap, with the objects of an image of `size` bytes."""
    c_call("free", peek(lane, HEAP))
    heap = c_call("malloc", size)
    c_call("memcpy", heap, image, size)
    relocate(heap, size, heap, shared, 0)
    poke(lane, HEAP, heap)
    for field in (HEAP_FREE, HEAP_LIMIT, HEAP_END):
        poke(lane, field, heap + size)


def compact(lane: int) -> int:
    """Drop a heap's garbage, and return its size. Its layout then follows from its contents."""
    _copy_heap(lane, 0)
    return peek(lane, HEAP_FREE) - peek(lane, HEAP)


def save(lane: int, image: int, shared: int) -> None:
    """The inverse of `load`, for a heap that has just been compacted."""
    heap = peek(lane, HEAP)
    size = peek(lane, HEAP_FREE) - heap
    c_call("memcpy", image, heap, size)
    relocate(image, size, heap, shared, 1)


def release(lane: int, context: int) -> None:
    """Free a lane's heap, and a context's nursery."""
    c_call("free", peek(lane, HEAP))
    _free_chunks(peek(context, CHUNK))
    poke(lane, HEAP, 0)
    for field in (FREE, END, CHUNK):
        poke(context, field, 0)
