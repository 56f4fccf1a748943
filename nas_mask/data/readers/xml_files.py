"""XML in the encoding that it declares, and without entities."""

import re
from xml.etree import ElementTree

from nas_mask.base.errors import UserError
from nas_mask.base.files import read_bytes

_DECLARED = re.compile(rb"""<\?xml[^>]{0,64}encoding\s*=\s*["']([\w.-]+)""")


def read_xml(path: str, limit: int) -> ElementTree.Element:
    content = read_bytes(path, limit).lstrip(b" \t\r\n")
    try:
        # The parser itself knows no multi-byte encoding but Unicode's.
        if declared := _DECLARED.match(content):
            content = content.decode(declared[1].decode()).encode()
        if b"<!ENTITY" in content.replace(b"\0", b""):
            raise UserError(f"{path}: defines XML entities, which label files may not; remove them")
        parser = ElementTree.XMLParser(encoding="utf-8" if declared else None)
        return ElementTree.fromstring(content, parser)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(
            f"{path}: is not well-formed XML in UTF-8 or in the encoding that it declares ({error})"
        ) from error
