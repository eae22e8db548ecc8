"""An extension of rdata's parser that gets past the program code in a fitted model."""

import codecs
import re
from contextlib import suppress
from typing import Any

from rdata.parser import CharFlags, parse_data
from rdata.parser._xdr import ParserXDR

_XDR = re.compile(rb"(RDX[23]\n)?X\n")
# rdata lacks these types, so each is read as one that is stored in the same way: raw bytes as a
# string, a package as a namespace, and the base namespace and an unbound value as NULL.
_STORED_LIKE = {24: 9, 248: 249, 250: 254, 252: 254}
_BYTE_CODE, _REPETITION, _DEFINITION = 21, 243, 244
# A cell of a list or a call starts with this many objects: its tag, after any attributes.
_CELLS = {2: 1, 6: 1, 239: 2, 240: 2}


def tree_of(content: bytearray) -> Any:
    """Parse an uncompressed file. Compact sequences are left unexpanded."""
    if (header := _XDR.match(content)) is None:
        extension = ".rda" if content.startswith(b"RD") else ".rds"
        return parse_data(bytes(content), expand_altrep=False, extension=extension).object
    body = memoryview(content)[header.end() :]
    parser = _CodeParser(body, expand_altrep=False, altrep_constructor_dict={})
    tree = parser.parse_all().object
    parser.check_complete()
    return tree


class _CodeParser(ParserXDR):
    """This parser skips byte code, and gives all text in UTF-8."""

    _native_encoding = "utf-8"

    def parse_extra_info(self, versions: Any) -> Any:
        """Note the encoding of the session that saved the file, which its unmarked text has."""
        info = super().parse_extra_info(versions)
        with suppress(LookupError):
            self._native_encoding = codecs.lookup(info.encoding or "utf-8").name
        return info

    def parse_R_object(self, reference_list: Any = None, *_: Any, **__: Any) -> Any:
        # The type is the last of the four bytes that start an object.
        at = self.file.tell() + 3
        with self.file.getbuffer() as stored:
            stored[at] = _STORED_LIKE.get(stored[at], stored[at])
        node = super().parse_R_object(reference_list)
        if isinstance(node.value, bytes) and not node.info.gp & (CharFlags.UTF8 | CharFlags.ASCII):
            # What R calls latin1 is Windows-1252.
            encoding = "cp1252" if node.info.gp & CharFlags.LATIN1 else self._native_encoding
            with suppress(UnicodeError, LookupError):
                node.value = node.value.decode(encoding).encode()
        return node

    def _parse_bytecode(self, reference_list: Any, *_: Any, **__: Any) -> Any:
        """Pass over byte code, keeping only the symbols to which later objects refer."""
        self.parse_int()
        self._skip(_BYTE_CODE, reference_list)

    def _skip(self, kind: int, references: Any) -> None:
        """Pass over one constant of byte code."""
        while kind == _DEFINITION or kind in _CELLS:
            if kind == _DEFINITION:
                _, kind = self.parse_int(), self.parse_int()
            for _ in range(_CELLS[kind]):
                self.parse_R_object(references)
            self._skip(self.parse_int(), references)
            kind = self.parse_int()
        if kind == _REPETITION:
            self.parse_int()
            return
        self.parse_R_object(references)
        for _ in range(self.parse_int() if kind == _BYTE_CODE else 0):
            self._skip(self.parse_int(), references)
