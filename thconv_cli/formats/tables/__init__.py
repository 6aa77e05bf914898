"""Tables of matrices, vectors or tokens, streamed an entry at a time. Import all of table I/O from here.

with read_table("scp:feats.scp") as feats, write_table("ark:-") as output:
    for key, matrix in feats:
        output.write(key, matrix)
"""

from .entries import ValueKind
from .lookup import open_lookup
from .mapping import Lookup
from .pairing import Partner, Unpaired, open_partner
from .reading import Table, read_table
from .writers import TableWriter, WrittenKind
from .writing import write_table

__all__ = [
    "Lookup",
    "Partner",
    "Table",
    "TableWriter",
    "Unpaired",
    "ValueKind",
    "WrittenKind",
    "open_lookup",
    "open_partner",
    "read_table",
    "write_table",
]
