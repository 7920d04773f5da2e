"""GGUF files. Their headers are numbers of 4 and 8 bytes, so those are what is changed."""

from tests.readers.checkpoint.files import write_gguf

SUFFIX = ".gguf"
_NUMBERS = 0, 1, 2, 8, 9, 12, 32, 255, 256, 1 << 16, (1 << 32) - 1, 1 << 62


def write_seeds(corpus):
    for number, kinds in enumerate([("Q4_K", "F16"), ("IQ2_XS", "Q8_0", "I8"), ("TQ1_0", "MXFP4", "BF16")]):
        write_gguf(corpus / f"{number}{SUFFIX}", {f"blk.{at}.attn_q": kind for at, kind in enumerate(kinds)}, words=2)


def as_file(data):
    return data


def mutate(data, pick):
    at, size = pick.randrange(max(min(len(data), 500), 1)), pick.choice([1, 4, 8])
    return data[:at] + pick.choice(_NUMBERS).to_bytes(8, "little")[:size] + data[at + size :]
