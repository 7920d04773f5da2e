"""`.pte` files. An input is a whole file, in which a few numbers are changed so that its offsets mostly stay valid."""

import struct

SUFFIX = ".pte"
ODD_NUMBERS = [0, 1, 2, 3, 4, 5, 8, 11, 49, 255, 65535, 2**31 - 1, 2**31, 2**32 - 1]


def write_seeds(corpus):
    from tests.readers.executorch import programs  # it loads PyTorch, which the other users of `mutate` do without

    contents = [programs.content(name) for name in ("cnn", "block", "8da4w", "cached")]
    contents += [programs.content("cached", delegate=False), programs.content("cnn", extract_delegate_segments=False)]
    contents.append(contents[1].replace(b"XnnpackBackend", b"SomeNewBackend"))
    for number, content in enumerate(contents):
        (corpus / f"{number}{SUFFIX}").write_bytes(content)


def mutate(data, pick):
    words = list(struct.unpack_from(f"<{len(data) // 4}I", data))
    # Indices, sizes and offsets are small, and a union's kind stands alone in the last byte. The rest is weights.
    telling = [at for at, word in enumerate(words) if 0 < word < 4096 or (word and not word & 0xFFFFFF)]
    if not telling:
        return None
    for at in pick.choices(telling, k=pick.randint(1, 3)):
        nearby = (words[at] + pick.choice([-4, -1, 1, 4])) % 2**32
        words[at] = pick.choice([nearby, words[pick.choice(telling)], pick.choice(ODD_NUMBERS)])
    return struct.pack(f"<{len(words)}I", *words) + data[4 * len(words) :]


def as_file(data):
    return data
