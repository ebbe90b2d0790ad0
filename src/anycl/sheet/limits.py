"""How large a workbook may be. docs/sheets.md lists these."""

ROWS = 1 << 20
COLUMNS = 1 << 14
UNPACKED_BYTES = 1 << 31
STRUCTURE_BYTES = 1 << 26  # of a part that is read whole, such as the list of sheets and names
CELLS = 10**8  # counting each column down to its last used row
FORMULA_CHARACTERS = 8192
FORMULA_TOKENS = 20_000  # with defined names written out
NESTING = 100
TEXT_CHARACTERS = 32767
ARRAY_CELLS = 1 << 25  # of an array inside one formula
RECURSION_DEPTH = 1024  # of LAMBDAs that call one another
RECURSIVE_CALLS = 50_000  # that follow from one call
SPILL_RESIZES = 64  # of one formula in one calculation
POPULATION = 10**10  # of the hypergeometric distribution
