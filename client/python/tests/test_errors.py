# SPDX-License-Identifier: MIT
"""Errors speak of Python's keywords, and not of the C interface."""

import errno
import re

from support import MIB, TOP, fails_with

import shmclient
from shmclient._errors import from_errno

LITERAL = r'"(?:[^"\\\n]|\\.)*"'
TOKENS = re.compile(rf"/\*.*?\*/|'(?:[^'\\]|\\.)'|((?:{LITERAL}\s*)+)", re.S)
C_NAME = re.compile(r"\bSHMC_[A-Z_]+\b(?!=)|\bshmc_\w+|\w_usec\b|\bshould_stop\b")
NOT_FOR_PYTHON = ("client/shmctl/", "client/examples/")


def sentences():
    for folder in ("base", "client", "daemon", "hal", "proto"):
        for path in (TOP / folder).rglob("*.[ch]"):
            if not str(path.relative_to(TOP)).startswith(NOT_FOR_PYTHON):
                for run in TOKENS.findall(path.read_text()):
                    text = "".join(part[1:-1] for part in re.findall(LITERAL, run))
                    if " " in text:
                        yield text.replace('\\"', "'").replace("`", "\x1f")


def test_no_sentence_in_the_sources_names_a_c_option():
    """Each needs backquotes, and a new one belongs in shmclient/_errors.py."""
    with_names = [text for text in sentences() if C_NAME.search(text)]
    assert len(with_names) > 10
    translated = [from_errno(errno.EINVAL, text).strerror for text in with_names]
    assert [text for text in translated if C_NAME.search(text)] == []


def test_refusals_name_keywords(c):
    with fails_with(errno.EINVAL, "build=True and replace=True exclude"):
        c.open_set("s", build=True, replace=True)
    with fails_with(errno.EINVAL, "any_user=True needs .* dedicated=True"):
        c.alloc(1).export(any_user=True)
    c.create_heap("small", max_size=MIB)
    with c.alloc(MIB, heap="small"), fails_with(errno.EDQUOT, "wait=SECONDS"):
        c.alloc(MIB, heap="small")


def test_a_sentence_within_another_names_keywords(c):
    with c.alloc(1) as gone:
        stale = gone.export()
    with c.alloc(1) as kept, fails_with(errno.ESTALE, "item 1 of the batch: .* hold=True"):
        c.import_many([kept.export(), stale])


def test_a_users_names_stay_as_they_are(c, tmp_path):
    with fails_with(errno.ENOENT, "/wait_usec/SHMC_BUILD:"):
        shmclient.connect(tmp_path / "wait_usec" / "SHMC_BUILD")
    with fails_with(errno.EINVAL, r'"\?SHMC_BUILD\?"'):
        c.open_set("\x1fSHMC_BUILD\x1f")
    with fails_with(errno.ENOENT, '"SHMC_BUILD wait_usec"'):
        c.open_set("SHMC_BUILD wait_usec")
    with fails_with(errno.ENOENT, "wait_usec"):
        c.alloc(1, heap="wait_usec")
