"""Text that is safe to open in a spreadsheet."""


def as_text(cell: object) -> object:
    """With an apostrophe before text that would be run as a formula. Numbers stay numbers."""
    if not isinstance(cell, str):
        return cell
    printable = "".join(character if character.isprintable() else " " for character in cell)
    # Where the list separator is a semicolon, a spreadsheet starts a new cell at each.
    return ";".join(
        f"'{part}" if part.lstrip(' "').startswith(tuple("=+-@")) else part for part in printable.split(";")
    )
