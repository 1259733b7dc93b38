"""Where the tests find the repository's files."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BOOK, FIXTURES, SUPPORT = ROOT / "book", ROOT / "tests/fixtures", ROOT / "tests/support"
