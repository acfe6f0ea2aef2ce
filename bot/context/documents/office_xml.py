"""Finds the parts of an xlsx or docx archive.

Elements are matched without their namespace, because the "strict" form of these formats uses different ones.
"""

import posixpath
from xml.etree import ElementTree
from zipfile import ZipFile


def local_name(name: str) -> str:
    return name.rpartition("}")[2]


def main_part(archive: ZipFile) -> str | None:
    """The path of the workbook or the document, or None if this is some other zip archive."""
    if "_rels/.rels" not in _members(archive):
        return None
    return next(iter(related_parts(archive, "", "officeDocument").values()), None)


def root_name(archive: ZipFile, part: str) -> str:
    with archive.open(part) as xml:
        _, root = next(ElementTree.iterparse(xml, events=["start"]))
    return local_name(root.tag)


def related_parts(archive: ZipFile, part: str, kind: str) -> dict[str, str]:
    """The paths of the parts of one kind to which this part refers, by the ids that it uses for them."""
    folder, file_name = posixpath.split(_path(part))
    members = _members(archive)
    relationships = archive.read(members[posixpath.join(folder, "_rels", f"{file_name}.rels")])
    parts = {}
    for relationship in ElementTree.fromstring(relationships):
        if relationship.get("Type", "").endswith(f"/{kind}"):
            path = posixpath.normpath(posixpath.join("/", folder, relationship.attrib["Target"]))
            parts[relationship.attrib["Id"]] = members[_path(path)]
    return parts


def _members(archive: ZipFile) -> dict[str, str]:
    return {_path(member): member for member in archive.namelist()}


def _path(name: str) -> str:
    """Office ignores case in paths, and some programs write them with backslashes."""
    return name.lower().replace("\\", "/").lstrip("/")
