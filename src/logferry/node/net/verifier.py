"""The program of a process that `Verifiers` starts. It ends with its input, and so with its parent."""

import marshal
import sys

from logferry.formats.keys import are_signed

LENGTH_BYTES = 4

if __name__ == "__main__":
    source, answers = sys.stdin.buffer, sys.stdout.buffer
    while length := int.from_bytes(source.read(LENGTH_BYTES)):
        answers.write(bytes(are_signed(marshal.loads(source.read(length)))))
        answers.flush()
