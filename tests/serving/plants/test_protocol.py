from hypothesis import given, settings
from hypothesis import strategies as st

from serving.plants import protocol


def compute_documented_crc(text):
    crc = 0xFFFF
    for byte in text:
        crc ^= byte << 8
        for _ in range(8):
            crc = (crc << 1 ^ (0x1021 if crc & 0x8000 else 0)) & 0xFFFF
    return crc


def test_encode_uses_documented_crc():
    assert protocol.encode("R", 17) == b"R 17*%04X\n" % compute_documented_crc(b"R 17")


def test_decode_accepts_firmware_formatting():
    body = b"O 17 1.0000 -0.0100 2e-3"
    line = b"%s*%X\r" % (body, compute_documented_crc(body))
    assert protocol.decode(line) == ("O", 17, [1, -0.01, 0.002])


@settings(deadline=None, database=None, derandomize=True)
@given(
    values=st.lists(st.integers(-9999, 9999), max_size=4),
    index=st.integers(0, 99),
    byte=st.integers(0, 255),
    noise=st.binary(),
)
def test_line_reader_drops_corrupt_lines_and_recovers(values, index, byte, noise):
    line, reader = protocol.encode("O", 5, values), protocol.LineReader()
    index %= len(line) - 1
    head, tail = line[:index], line[index:]
    expected = [("O", 5, values)]
    assert reader.feed(head + bytes([byte]) + tail[1:]) in ([], expected)
    assert reader.feed(head + b"\n") in ([], expected)
    assert reader.feed(tail) in ([], expected)
    reader.feed(noise * 100 + b"\n")
    assert reader.feed(head) + reader.feed(tail) == expected
