"""Reading an XMP packet's rating, and splicing one into its bytes without other changes."""

import re
from typing import NamedTuple
from xml.parsers import expat

from ..errors import FileError

XMP = "http://ns.adobe.com/xap/1.0/"
RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
UNRATED = 0  # a rejected photo has -1

#: The smallest packet to which a rating can be added.
EMPTY_PACKET = f"""<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{RDF}">
  <rdf:Description rdf:about=""/>
 </rdf:RDF>
</x:xmpmeta>
""".encode()

_TAG_NAME = re.compile(rb"<[^\s/>]+")
_ATTRIBUTE = re.compile(rb"""\s+(?P<name>[^\s=/>]+)\s*=\s*(?P<value>"[^"]*"|'[^']*')""")
_TEXT_ELEMENT = re.compile(rb"(?P<start><(?P<name>[^\s/>]+)[^>]*?)(/>|>[^<]*</(?P=name)\s*>)")


class _Rating(NamedTuple):
    text: str
    offset: int  # of the enclosing tag, in bytes
    attribute: str | None = None  # such as "xmp:Rating", or None if the rating is an element


class _Packet:
    """A parsed XMP packet, reduced to the byte offsets at which a rating is or can be stored."""

    def __init__(self, content: bytes) -> None:
        self.ratings: list[_Rating] = []  # of the photo itself, not its regions or snapshots
        self.description_offset: int | None = None  # of the first `rdf:Description`
        self.prefixes: dict[str, str] = {}  # the namespaces declared up to that offset
        self._open_elements: list[list[str]] = []
        self._parser = expat.ParserCreate(namespace_separator="\n")
        self._parser.namespace_prefixes = True
        self._parser.StartNamespaceDeclHandler = self._handle_namespace
        self._parser.StartElementHandler = self._handle_element
        self._parser.EndElementHandler = lambda _: self._open_elements.pop()
        self._parser.CharacterDataHandler = self._handle_text
        try:
            self._parser.Parse(content.rstrip(b"\0"), True)
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise FileError(f"damaged XMP: {error}") from None
        if self.description_offset is None:
            raise FileError("damaged XMP: it describes no photo")

    def _is_at(self, *children: list[str]) -> bool:
        """Whether the parser is at the path `rdf:RDF/rdf:Description`, followed by `children`."""
        path = [[RDF, "RDF"], [RDF, "Description"], *children]
        return self._open_elements[-len(path) :] == path

    def _handle_namespace(self, prefix: str | None, namespace: str | None) -> None:
        if prefix and namespace and self.description_offset is None:
            self.prefixes[prefix] = namespace

    def _handle_element(self, name: str, attributes: dict[str, str]) -> None:
        # expat joins a name's namespace, local name and prefix with newlines. Keep the first two.
        self._open_elements.append(name.split("\n")[:2])
        offset = self._parser.CurrentByteIndex
        if self._is_at([XMP, "Rating"]):
            self.ratings.append(_Rating("", offset))
        if not self._is_at():  # the rest concerns only the `rdf:Description` tag itself
            return
        if self.description_offset is None:
            self.description_offset = offset
        for attribute, value in attributes.items():
            *full_name, prefix = attribute.split("\n")
            if full_name == [XMP, "Rating"]:
                self.ratings.append(_Rating(value, offset, f"{prefix}:Rating"))

    def _handle_text(self, text: str) -> None:
        if self._is_at([XMP, "Rating"]):
            self.ratings[-1] = self.ratings[-1]._replace(text=self.ratings[-1].text + text)


def read_rating(content: bytes) -> float:
    """The first rating other than 0 in an XMP packet, or `UNRATED` (0) if there is none."""
    texts = [rating.text.strip() for rating in _Packet(content).ratings]
    try:
        for text in texts:
            if text and float(text) != UNRATED:
                return float(text)
    except ValueError:
        raise FileError("damaged XMP: its rating is not a number") from None
    return UNRATED


def set_rating(content: bytes, stars: int) -> bytes:
    """A copy of the packet with its rating set to `stars`, and every other byte unchanged.

    Examples:
        >>> read_rating(set_rating(EMPTY_PACKET, 4))
        4.0
    """
    packet = _Packet(content)
    if b"\0" in content.rstrip(b"\0"):
        raise FileError("XMP that is not in UTF-8 cannot be changed")
    if not packet.ratings:
        return _insert_rating(content, packet, stars)
    for rating in reversed(packet.ratings):  # from the end, so that earlier offsets stay valid
        if rating.attribute:
            match = _parse_attributes(content, rating.offset)[rating.attribute.encode()]
            start, end = match.span("value")
            fragment = b'"%d"' % stars
        else:
            element = _TEXT_ELEMENT.match(content, rating.offset)
            if element is None:
                raise FileError("damaged XMP: its rating is not a number")
            start, end = element.span()
            fragment = b"%s>%d</%s>" % (element["start"], stars, element["name"])
        content = content[:start] + fragment + content[end:]
    return content


def _insert_rating(content: bytes, packet: _Packet, stars: int) -> bytes:
    assert packet.description_offset is not None
    xmp_prefixes = [prefix for prefix, namespace in packet.prefixes.items() if namespace == XMP]
    if xmp_prefixes:
        fragment = f' {xmp_prefixes[0]}:Rating="{stars}"'
    else:
        prefix = "xap" if "xmp" in packet.prefixes else "xmp"
        fragment = f' xmlns:{prefix}="{XMP}" {prefix}:Rating="{stars}"'
    end = _find_tag_name_end(content, packet.description_offset)
    updated = content[:end] + fragment.encode() + content[end:]
    read_rating(updated)  # raises if the prefix is not in scope at this tag
    return updated


def _find_tag_name_end(content: bytes, offset: int) -> int:
    name = _TAG_NAME.match(content, offset)
    if name is None:
        raise FileError("XMP that is built from entities cannot be changed")
    return name.end()


def _parse_attributes(content: bytes, offset: int) -> dict[bytes, re.Match[bytes]]:
    attributes = {}
    attribute = _ATTRIBUTE.match(content, _find_tag_name_end(content, offset))
    while attribute:
        attributes[attribute["name"]] = attribute
        attribute = _ATTRIBUTE.match(content, attribute.end())
    return attributes
