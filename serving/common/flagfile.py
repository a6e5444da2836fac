"""Tokenizes command lines and flagfiles into arguments for absl, and writes flagfiles.

absl's own reader takes one `--name=value` per line and reports no line numbers. This one also
accepts comments, quotes, several flags on a line, typographic dashes and other encodings.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from serving.common.errors import UserError
from serving.common.flag_parsers import suggest_name
from serving.common.settings import Setting, Settings, get_settings

MAX_BYTES = 1_000_000
MAX_DEPTH = 16
MAX_FILES = 256

FLAGFILE = Setting("flagfile", "", "Reads flags from this file. May be repeated.", path=True)
UNDEFOK = Setting("undefok", "", "Comma-separated names of unknown flags to ignore.")

DASH = r"\-\u2010-\u2015\u2212"  # word processors replace -- with one of these
# The length is limited because absl's search for a similar name recurses once per character.
FLAG_NAME = re.compile(rf"[{DASH}]{{1,2}}([^\W\d][\w{DASH}]{{0,99}})")
FLAG_START = re.compile(rf"[{DASH}]{{1,2}}[^\W\d]")
SEPARATOR = re.compile(r"\s*=\s*|\s+|$")
COMMENT = re.compile(r"#|//|[\\`^]\s*$")  # or a shell's line continuation
VALUE_END = re.compile(rf"(?<=\s)(#|//(\s|$)|[\\`^]\s*$|(--|[\u2013\u2014][{DASH}]?)[^\W\d])")
WHITESPACE = re.compile(r"\s*")
CLOSING_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019"}


@dataclass(frozen=True)
class FlagToken:
    """One occurrence of a flag.

    Attributes:
        name: The flag's name, with underscores. It may be unknown.
        text: The unquoted value, or None for `--name` and `--noname`.
        location: The prefix for error messages: "file:line: ", or "" on the command line.
    """

    name: str
    text: str | None
    location: str

    @property
    def argument(self) -> str:
        """The flag in absl's syntax."""
        return f"--{self.name}" if self.text is None else f"--{self.name}={self.text}"


@dataclass(frozen=True)
class FlagfileOptions:
    """Where a command's presets are, and how it migrates the text of a stored flagfile."""

    presets_directory: Path | None = None
    migrate: Callable[[str], str] = str


class FlagTokenizer:
    """Splits text into `FlagToken`s, and replaces each `--flagfile` with that file's tokens.

    Its methods raise `UserError` for a syntax error or an unreadable flagfile.
    """

    def __init__(self, settings: Iterable[Setting], options: FlagfileOptions | None = None) -> None:
        self._settings = {
            name: setting
            for setting in (*settings, FLAGFILE, UNDEFOK)
            for name in (setting.name, setting.short_name)
            if name
        }
        self._options = options or FlagfileOptions()
        self._include_stack: list[Path] = []
        self._file_count = 0
        self._byte_count = 0

    def tokenize_arguments(self, arguments: Sequence[str]) -> Iterator[FlagToken]:
        """Yields the flags of a command line, which the shell has already split and unquoted."""
        remaining = deque(arguments)
        while remaining:
            argument = remaining.popleft()
            head, equals, text = argument.partition("=")
            flag = FLAG_NAME.fullmatch(head)
            if not flag:
                raise UserError(f"expected a flag such as --name=value, not {argument!r:.60}")
            value = text if equals else None
            if not equals and remaining and not FLAG_START.match(remaining[0]):
                value = remaining.popleft()
            yield from self._expand_flag(_normalize_name(flag[1]), value, "", Path())

    def tokenize_line(
        self, line: str, location: str, directory: Path = Path(), ascii_only: bool = False
    ) -> Iterator[FlagToken]:
        """Yields the flags of one line.

        Args:
            line: Any number of flags, and an optional comment.
            location: The prefix for error messages.
            directory: The first directory in which an included flagfile is searched for.
            ascii_only: Whether to refuse other characters in values, because the encoding of the
                file is uncertain.
        """
        position = _skip_whitespace(line, 0)
        while position < len(line) and not COMMENT.match(line, position):
            flag = FLAG_NAME.match(line, position)
            separator = flag and SEPARATOR.match(line, flag.end())
            if not flag or not separator:
                text = line[position:].strip()
                raise UserError(f"{location}expected --name=value or a # comment, not {text!r:.60}")
            name = _normalize_name(flag[1])
            value, position = _read_value(line, separator.end(), self._settings.get(name), location)
            if ascii_only and not (value or "").isascii():
                raise UserError(
                    f"{location}this value depends on a code page; save the file as UTF-8"
                )
            if value is None and "=" in separator[0]:
                value = ""
            yield from self._expand_flag(name, value, location, directory)
            position = _skip_whitespace(line, position)

    def _expand_flag(
        self, name: str, text: str | None, location: str, directory: Path
    ) -> Iterator[FlagToken]:
        setting = self._settings.get(name)
        if setting is None:
            negated = self._settings.get(re.sub("^no_?", "", name))
            if negated and negated.item_type is bool:
                if text is not None:
                    raise UserError(f"{location}--{name} takes no value")
                name = f"no{negated.name}"
            yield FlagToken(name, text, location)
        elif setting is FLAGFILE and text:
            yield from self._tokenize_file(text, location, directory)
        elif setting is FLAGFILE or (text is None and setting.item_type is not bool):
            # absl would take the next flag as the value.
            raise UserError(f"{location}--{setting.name} needs a value")
        else:
            yield FlagToken(setting.name, text, location)

    def _tokenize_file(self, name: str, location: str, directory: Path) -> Iterator[FlagToken]:
        try:
            path = self._find_file(name, location, directory)
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except (OSError, ValueError, RuntimeError) as error:
            message = f"{location}cannot read flagfile {name!r:.80}: {error!s:.80}"
            raise UserError(message) from error
        self._file_count += 1
        self._byte_count += len(data)
        for is_violated, cause in (
            (path.resolve() in self._include_stack, "includes itself"),
            (len(self._include_stack) >= MAX_DEPTH, f"is nested more than {MAX_DEPTH} files deep"),
            (self._file_count > MAX_FILES, f"exceeds the limit of {MAX_FILES} flagfiles"),
            (self._byte_count > MAX_BYTES, f"exceeds the limit of {MAX_BYTES:,} bytes of flags"),
        ):
            if is_violated:
                raise UserError(f"{location}{path} {cause}")
        self._include_stack.append(path.resolve())
        text, is_code_page = _decode_file(data, path)
        lines = re.split(r"\r\n|\r|\n", self._options.migrate(text))
        for line_number, line in enumerate(lines, start=1):
            yield from self.tokenize_line(
                line, f"{path}:{line_number}: ", path.parent, is_code_page
            )
        self._include_stack.pop()

    def _find_file(self, name: str, location: str, directory: Path) -> Path:
        # absl searches the working directory, so a file there takes precedence over a preset.
        search_paths = [directory, Path(), *filter(None, [self._options.presets_directory])]
        for search_path in search_paths:
            for spelling in (name, name.replace("\\", "/")):
                path = search_path / Path(spelling).expanduser()
                if path.is_file():
                    return path
        names = [path.name for search_path in search_paths for path in search_path.glob("*.flags")]
        raise UserError(f"{location}no flagfile {name!r:.80}{suggest_name(name, names)}")


def _normalize_name(name: str) -> str:
    return re.sub(f"[{DASH}]", "_", name)


def _decode_file(data: bytes, path: Path) -> tuple[str, bool]:
    """Returns the text, and whether its encoding is a detected code page instead of Unicode."""
    from charset_normalizer import from_bytes

    matches = from_bytes(data, threshold=10.0)  # flagfiles are too short for the default threshold
    match = min(matches, key=lambda match: "utf_8" not in match.could_be_from_charset, default=None)
    if match is None:
        raise UserError(f"{path}:1: this is not a text file")
    return str(match), not any(name.startswith("utf") for name in match.could_be_from_charset)


def _skip_whitespace(line: str, position: int) -> int:
    whitespace = WHITESPACE.match(line, position)
    return whitespace.end() if whitespace else position


def _read_value(
    line: str, start: int, setting: Setting | None, location: str
) -> tuple[str | None, int]:
    """Returns the unquoted value that begins at `start`, if any, and the index after it."""
    if quote := CLOSING_QUOTES.get(line[start : start + 1]):
        pattern = re.compile(f"((?:[^{quote}]|{quote}{quote})*+){quote}(?!\\S)")
        quoted = pattern.match(line, start + 1)
        if not quoted:
            raise UserError(f"{location}the quote is not closed where the value ends")
        return quoted[1].replace(quote * 2, quote), quoted.end()
    # In `--arm=name: --seed=1`, the second flag is part of the value, even under `--undefok=arm`.
    contains_flags = setting.is_repeated if setting else False
    stop = len(line)
    for end in VALUE_END.finditer(line, start):
        if setting is None and not contains_flags:
            contains_flags = line[start : end.start()].rstrip().endswith(":")
        if contains_flags and FLAG_START.match(end[0]):
            continue
        if setting and setting.path and end[0] == "#":
            next_character = line[end.end() : end.end() + 1]
            if next_character.isdigit():  # "take #2"
                continue
            if next_character.strip("# \t"):
                raise UserError(
                    f"{location}is '#' part of the path? Quote the path, or write '# comment'"
                )
        stop = end.start()
        break
    return line[start:stop].rstrip() or None, stop


def format_flags(settings: Settings) -> str:
    """Returns every recorded setting, as a flagfile that parses to the same values."""
    lines = []
    for name, setting in get_settings(type(settings)).items():
        text = setting.format(getattr(settings, name))
        if not re.fullmatch(r"[\w.,:/+{}-]*", text):
            text = "'" + text.replace("'", "''") + "'"
        if setting.recorded:
            lines.append(f"--{name}={text}")
    return "\n".join(lines) + "\n"
